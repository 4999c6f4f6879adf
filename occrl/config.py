"""Configuration: nested frozen dataclasses, addressed by dotted keys and stored as TOML."""

import dataclasses
import difflib
import math
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import tomlkit
from tomlkit.exceptions import TOMLKitError

__all__: list[str] = []

FORMAT = 1
"""The version of `config.toml` and of the run folder around it."""

_MOST_BYTES = 1_000_000

Config = TypeVar("Config", bound=Any)

_KINDS = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: (str, "text"),
}


def require_between(config: object, low: float, high: float, *names: str) -> None:
    """Refuse any of the named fields that lies outside `[low, high]`."""
    for name in names:
        value = getattr(config, name)
        if not low <= value <= high:
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"{name} must be {bounds}, got {value}")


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
        if dataclasses.is_dataclass(kind):
            changes[name] = _replace(getattr(config, name), values, f"{prefix}{name}.")
        elif prefix + name in values:
            changes[name] = _checked(prefix + name, values[prefix + name], kind)
    try:
        return dataclasses.replace(config, **changes)
    except ValueError as error:
        # A section's complaint starts with a field's name, which the prefix makes a whole key.
        raise ValueError(f"{prefix}{error}") from None


def _checked(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        choice = str(value).strip().lower()
        if choice not in get_args(kind):
            raise ValueError(f"{key} must be one of {', '.join(get_args(kind))}, got {value!r}")
        return choice
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if kind is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted, description = _KINDS[kind]
    if (
        not isinstance(value, accepted)
        or isinstance(value, bool) != (kind is bool)
        or (isinstance(value, float) and not math.isfinite(value))
    ):
        raise ValueError(f"{key} must be {description}, got {value!r}")
    return kind(value)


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
    """Return a configuration file's values under dotted keys, once its format is found readable."""
    if path.stat().st_size > _MOST_BYTES:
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
    version = values.pop("format", FORMAT)
    if str(version) != str(FORMAT):
        raise ValueError(f"{path} has format {version!r}, but this occrl reads format {FORMAT}")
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
