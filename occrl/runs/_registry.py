"""The recipes and their presets, and the way from a name or a file to a configuration."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from occrl import factors, objects
from occrl.config import override, read_toml, settings_of
from occrl.training import Recipe

Config: TypeAlias = Any
"""The `config_type` of any recipe."""
Source: TypeAlias = str | os.PathLike[str] | Config

DEFAULT_PRESET = "balls"
RECIPES: dict[type, Recipe] = {}
PRESETS: dict[str, Config] = {}


def register(recipe: Recipe) -> None:
    RECIPES[recipe.config_type] = recipe
    PRESETS.update(recipe.presets)


for _recipe in (*objects.RECIPES, *factors.RECIPES):
    register(_recipe)


def recipe_of(config: Config) -> Recipe:
    for kind in type(config).__mro__:
        if kind in RECIPES:
            return RECIPES[kind]
    raise TypeError(
        f"expected a preset's name, a TOML file or a configuration, got {type(config).__name__}"
    )


def resolve(source: Source) -> tuple[str, Config]:
    """Return the preset's name and the configuration for a name, a TOML file or a configuration."""
    if not isinstance(source, str | os.PathLike):
        recipe = recipe_of(source)
        return recipe.preset_of(source) if recipe.preset_of else next(iter(recipe.presets)), source
    if isinstance(source, str) and source in PRESETS:
        return source, PRESETS[source]
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"'{path}' is neither a preset ({', '.join(PRESETS)}) nor a TOML file")
    values = read_toml(path)
    for key in ("data.path", "data.tracks"):
        if isinstance(data := values.get(key), str) and data:
            values[key] = str((path.parent / Path(data).expanduser()).resolve())
    try:
        return _from_values(values)
    except ValueError as error:
        assumed = "" if "preset" in values else f" (with no preset named, it is {DEFAULT_PRESET})"
        raise ValueError(f"{path}: {error}{assumed}") from None


def _from_values(values: Mapping[str, Any]) -> tuple[str, Config]:
    name = str(values.get("preset", DEFAULT_PRESET)).strip().lower()
    if name not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, got '{name}'")
    preset, settings = PRESETS[name], {key: values[key] for key in values if key != "preset"}
    later = recipe_of(preset).later_settings
    # A file with every other setting is an older run's, which today's preset must not change.
    if settings_of(preset).keys() - settings.keys() <= later.keys():
        settings = {**later, **settings}
    return name, override(preset, settings)
