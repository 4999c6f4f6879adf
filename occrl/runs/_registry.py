"""The presets: each is a name for a method, its configuration, and any parts of the user's own."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from occrl import factors, objects
from occrl.config import settings_of
from occrl.training import Method, RunConfig

DEFAULT_PRESET = "balls"


class Builder(NamedTuple):
    method: type[Method]
    parts: Mapping[str, Any]


PRESETS: dict[str, Any] = {}
BUILDERS: dict[str, Builder] = {}
for _method, _presets in (objects.PRESETS | factors.PRESETS).items():
    PRESETS |= _presets
    BUILDERS |= dict.fromkeys(_presets, Builder(_method, {}))
_BUILT_IN = frozenset(PRESETS)


def register(name: str, method: type[Method], config: RunConfig, **parts: Any) -> None:
    """Add a preset, which `occrl.train` then takes by name. `parts` go to the method's constructor.

    A run folder holds no code, so register the preset again before loading or resuming its runs.
    """
    if name in _BUILT_IN or name != name.strip().lower():
        raise ValueError(f"a preset needs a name of its own, in lower case; got '{name}'")
    inspect.signature(method).bind_partial(config, **parts)
    PRESETS[name], BUILDERS[name] = config, Builder(method, parts)


def nearest_preset(config: Any) -> str:
    """Return the preset to record for a configuration that was given as an object."""
    # Parts of the user's own are asked for by their preset's name, and never by chance.
    names = [x for x in PRESETS if type(PRESETS[x]) is type(config) and not BUILDERS[x].parts]
    names = [name for name in names if name in _BUILT_IN] or names
    if len({BUILDERS[name].method for name in names}) > 1:
        raise ValueError(f"several methods take this configuration; name one of {', '.join(names)}")
    if not names:
        raise TypeError(
            "expected a preset's name, a TOML file or the configuration of a registered method, "
            f"got {type(config).__name__}"
        )
    own = settings_of(config).items()
    return min(names, key=lambda name: len(own - settings_of(PRESETS[name]).items()))
