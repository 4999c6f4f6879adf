"""From a preset's name, a file or an object, and a user's changes, to a run's configuration."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from occrl.config import Role, idle_settings, keys_with, override, read_toml, settings_of
from occrl.runs._registry import DEFAULT_PRESET, PRESETS, nearest_preset
from occrl.runs.migrations import refuse_removed, upgrade
from occrl.training import RunConfig, RunFolder

Source: TypeAlias = str | os.PathLike[str] | RunConfig


def resolve(source: Source) -> tuple[str, Any]:
    """Return the preset's name and the configuration."""
    if not isinstance(source, str | os.PathLike):
        return nearest_preset(source), source
    if isinstance(source, str) and source in PRESETS:
        return source, PRESETS[source]
    path = Path(source).expanduser()
    if RunFolder(path).config.is_file():
        raise ValueError(f"{path} is a run folder; to resume or repeat it, name its config.toml")
    if not path.is_file():
        raise ValueError(f"'{path}' is neither a preset ({', '.join(PRESETS)}) nor a TOML file")
    stated = read_toml(path)
    try:
        values = upgrade(stated)
        name = str(values.pop("preset", DEFAULT_PRESET)).strip().lower()
        if name not in PRESETS:
            known = ", ".join(PRESETS)
            raise ValueError(
                f"preset must be one of {known}, got '{name}'; register your own first"
            )
        for key in keys_with(Role.PATH, PRESETS[name]):
            if isinstance(data := values.get(key), str) and data:
                values[key] = str((path.parent / Path(data).expanduser()).resolve())
        return name, changed(PRESETS[name], values)
    except ValueError as error:
        assumed = "" if "preset" in stated else f" (with no preset named, it is {DEFAULT_PRESET})"
        raise ValueError(f"{path}: {error}{assumed}") from None


def changed(config: Any, changes: Mapping[str, Any]) -> Any:
    refuse_removed(changes)
    own = settings_of(config)
    for key in changes.keys() - own.keys():
        alike = (name for name, each in PRESETS.items() if vars(each).keys() == vars(config).keys())
        others = [name for name in alike if key in settings_of(PRESETS[name])]
        if others:
            raise ValueError(
                f"this method has no {key}; the presets with it are {', '.join(others)}"
            )
    return override(config, changes)


def require_effect(source: Source, config: Any, changes: Collection[str]) -> None:
    """Refuse a setting that the user has changed, and that the others leave without effect."""
    values, (preset, start) = settings_of(config), resolve(source)
    usual = [settings_of(PRESETS[preset])]
    # An object may have been made from any preset of its kind.
    if source is start:
        usual = [settings_of(each) for each in PRESETS.values() if type(each) is type(config)]
    # Another run's configuration has what training recorded.
    recorded = set(keys_with(Role.RECORDED, config)) - set(changes)
    for key, reason in idle_settings(config).items():
        if key not in recorded and all(each[key] != values[key] for each in usual):
            raise ValueError(f"{key} has no effect {reason}; leave it at {usual[0][key]!r}")


def for_new_run(config: Any, changes: Mapping[str, Any]) -> Any:
    """Apply a user's changes. What a run recorded of its inputs does not hold for other ones.

    A recorded setting is of the data, or else of the setting that its name starts with.
    """
    new, old = changed(config, changes), settings_of(config)
    if not signature(config):
        return new
    inputs = [f"{key}_" for key, value in settings_of(new).items() if value != old[key]]
    inputs += ["data."] * (data_paths(new) != data_paths(config))
    blank = settings_of(type(config)())
    stale = (key for key in keys_with(Role.RECORDED, config) if key.startswith(tuple(inputs)))
    return changed(config, {key: blank[key] for key in stale} | dict(changes))


def continued(run: RunFolder, source: Source, changes: Mapping[str, Any]) -> Any:
    """Return the settings that a resumed run is asked to have."""
    (preset, saved), (_, requested) = resolve(run.config), resolve(source)
    # A preset's name leaves the run its own settings, whereas a file or an object is complete.
    if source in (preset, read_toml(run.config).get("preset")):
        return changed(saved, changes)
    if type(saved) is not type(requested):
        raise ValueError(f"cannot resume {run.path} with another method: it is a run of {preset}")
    if isinstance(source, str) and source in PRESETS:
        raise ValueError(f"cannot resume {run.path} as {source}: it is a run of {preset}")
    own, usual, asked = map(settings_of, (saved, PRESETS[preset], requested))
    blanks = [key for key in keys_with(Role.RECORDED, saved) if asked[key] == usual[key]]
    return changed(requested, {key: own[key] for key in blanks} | dict(changes))


def signature(config: Any) -> str:
    return settings_of(config).get("data.signature", "")


def require_same_run(run: RunFolder, config: Any) -> None:
    """Refuse to resume with other data, or with a setting that would make another run of it."""
    saved = resolve(run.config)[1]
    if signature(saved) != signature(config):
        raise ValueError(
            f"cannot resume {run.path}: the data is not what it was started with, so other items "
            "would be held out. Files are known by their names and lengths"
        )
    before, free = settings_of(saved), {*keys_with(Role.ADJUSTABLE, saved), *data_paths(saved)}
    for key, value in settings_of(config).items():
        if value != before[key] and key not in free:
            raise ValueError(
                f"cannot resume {run.path} with {key} = {value}: it was started with {before[key]}"
            )


def data_paths(config: Any) -> dict[str, Path]:
    """Return the settings that name data. One that is empty is the current folder."""
    return {key: Path(settings_of(config)[key]) for key in keys_with(Role.PATH, config)}
