"""Named configurations, and the way from a name or a file to a complete one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from occrl.factors import FACTOR_PRESETS
from occrl.objects import OBJECT_PRESETS
from occrl.factors import FactorsConfig
from occrl.objects import ConvNetConfig, ObjectsConfig, PairsConfig
from occrl.config import override, read_toml

Config: TypeAlias = ObjectsConfig | PairsConfig | ConvNetConfig | FactorsConfig
Source: TypeAlias = str | os.PathLike[str] | Config

DEFAULT_PRESET = "balls"
PRESETS: dict[str, Config] = {**OBJECT_PRESETS, **FACTOR_PRESETS}


def resolve(source: Source) -> tuple[str, Config]:
    """Return the preset's name and the configuration for a name, a TOML file or a configuration."""
    if isinstance(source, ObjectsConfig):
        return DEFAULT_PRESET, source
    if isinstance(source, PairsConfig):
        return "pairs", source
    if isinstance(source, ConvNetConfig):
        return "convnet", source
    if isinstance(source, FactorsConfig):
        alike = (
            name for name, each in FACTOR_PRESETS.items() if each.data.kind == source.data.kind
        )
        return next(alike), source
    if isinstance(source, str) and source in PRESETS:
        return source, PRESETS[source]
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"'{path}' is neither a preset ({', '.join(PRESETS)}) nor a TOML file")
    values = read_toml(path)
    if isinstance(data := values.get("data.path"), str) and data:
        values["data.path"] = str((path.parent / Path(data).expanduser()).resolve())
    try:
        return _from_values(values)
    except ValueError as error:
        assumed = "" if "preset" in values else f" (with no preset named, it is {DEFAULT_PRESET})"
        raise ValueError(f"{path}: {error}{assumed}") from None


def _from_values(values: Mapping[str, Any]) -> tuple[str, Config]:
    name = str(values.get("preset", DEFAULT_PRESET)).strip().lower()
    if name not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, got '{name}'")
    return name, override(PRESETS[name], {key: values[key] for key in values if key != "preset"})
