"""Configuration: nested frozen dataclasses, addressed by dotted keys and stored as TOML."""

import dataclasses
import difflib
import enum
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform, get_origin, get_type_hints

import pydantic
import tomlkit
from tomlkit.exceptions import TOMLKitError

__all__ = ["settings"]

FORMAT = 2
"""The version of `config.toml` and of the run folder around it."""

_MAX_BYTES = 1_000_000

Config = TypeVar("Config", bound=Any)
Idle: TypeAlias = Iterator[tuple[str, str]]
"""What a section's `idle` method yields: names with spaces between, and when they do nothing."""


class Role(enum.Enum):
    """What a run must know of a setting. It goes in the field's `Annotated`."""

    PATH = "names data, which may move"
    ADJUSTABLE = "may change when a run is resumed"
    RECORDED = "is settled when training reads the data"


@dataclass_transform(frozen_default=True)
def settings(kind: type[Config]) -> type[Config]:
    """Make a class a frozen dataclass whose values are checked against their annotations."""
    rules = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.dataclasses.dataclass(kind, frozen=True, config=rules)  # type: ignore[return-value]


def between(low: float, high: float) -> Any:
    """The bounds of a number, for its `Annotated`."""
    return pydantic.Field(ge=low, le=high)


def require_few_pixels(key: str, count: int, size: int, most: int = 2**27) -> None:
    """Refuse `count` images of side `size` if they are too many to hold at once."""
    if count * size**2 > most:
        raise ValueError(
            f"{key} = {count} at {size} × {size} pixels is over the limit of {most:,} pixels at "
            "once; lower one or the other"
        )


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{"a": {"B": 1}}` into `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}".lower()
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def settings_of(config: Any) -> dict[str, Any]:
    """Return every value of a configuration under its dotted key."""
    return flatten(dataclasses.asdict(config))


def keys_with(role: Role, config: Any) -> Iterator[str]:
    """Yield the dotted keys of the settings that have a role."""
    for name, kind in get_type_hints(type(config), include_extras=True).items():
        if dataclasses.is_dataclass(section := getattr(config, name)):
            yield from (f"{name}.{key}" for key in keys_with(role, section))
        elif role in getattr(kind, "__metadata__", ()):
            yield name


def idle_settings(config: Any) -> dict[str, str]:
    """Return the settings that the others leave without effect, each with the reason."""
    own = config.idle() if hasattr(config, "idle") else ()
    found = {key: reason for keys, reason in own for key in keys.split()}
    for name, section in vars(config).items():
        if dataclasses.is_dataclass(section):
            found |= flatten({name: idle_settings(section)})
    return found


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Return `config` with the values of a nested or dotted mapping, checked against its types."""
    values = flatten(overrides)
    known = list(settings_of(config))
    for key in values:
        if key not in known:
            raise ValueError(f"unknown key '{key}'; the nearest is '{_nearest(key, known)}'")
    return _replace(config, values, "")


def _nearest(key: str, known: list[str]) -> str:
    def likeness(candidate: str) -> float:
        # A missing or wrong section is as common a slip as a misspelt name.
        pairs = (key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return max(known, key=likeness)


def _replace(config: Config, values: Mapping[str, Any], prefix: str) -> Config:
    changes = {}
    for name, kind in get_type_hints(type(config)).items():
        key, old = prefix + name, getattr(config, name)
        if dataclasses.is_dataclass(old):
            changes[name] = _replace(old, values, f"{key}.")
        elif key in values:
            changes[name] = _as_meant(key, values[key], kind)
    try:
        return dataclasses.replace(config, **changes)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    # A section's own complaint starts with a field's name, which the prefix makes a whole key.
    if not error["loc"]:
        raise ValueError(f"{prefix}{error['ctx']['error']}")
    complaint = error["msg"].removeprefix("Input ")
    raise ValueError(f"{prefix}{error['loc'][0]} {complaint}, got {error['input']!r}")


def _as_meant(key: str, value: Any, kind: Any) -> Any:
    if isinstance(value, bool) and kind is not bool:
        raise ValueError(f"{key} is not a switch, so it cannot be {str(value).lower()}")
    if get_origin(kind) is Literal:
        return str(value).strip().lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def parse_assignment(text: str) -> tuple[str, Any]:
    """Read `KEY=VALUE`, where the value is a boolean, a number or else text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise ValueError(f"expected KEY=VALUE, as in train.steps=1000, got '{text}'")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    for number in (int, float):
        try:
            return key, number(value)
        except ValueError:
            continue
    return key, value.strip("\"'")


def read_toml(path: Path) -> dict[str, Any]:
    """Return a configuration file's values under dotted keys."""
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over 1 MB, so it is no configuration; data goes after --data")
    try:
        table = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except TOMLKitError as error:
        raise ValueError(
            f'{path} is not valid TOML: {error}. Write lines such as name = "text", rate = 0.5 '
            "or flag = true, and put # before a title"
        ) from None
    values = flatten(table)
    if len(values) < _count_values(table):
        raise ValueError(f"{path} sets a key twice, in different letter cases")
    if not values:
        raise ValueError(f"{path} holds no settings")
    return values


def _count_values(table: Mapping[str, Any]) -> int:
    return sum(_count_values(each) if isinstance(each, Mapping) else 1 for each in table.values())


def require_unicode(config: Any) -> None:
    """Refuse text that TOML cannot hold, such as a path whose bytes are not UTF-8."""
    for key, value in settings_of(config).items():
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ValueError(
                f"{key} = {value!r} is not UTF-8 text, so config.toml cannot record it; rename it"
            )


def to_toml(preset: str, config: Any) -> str:
    """Write out every value, so that the file does not depend on a preset's defaults."""
    return tomlkit.dumps({"format": FORMAT, "preset": preset, **dataclasses.asdict(config)})
