"""All that is known of format 1. A folder is upgraded as it is read, and rewritten only if resumed.

Every method keeps its parameters in the order of format 1, so optimisers' states need no change.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from occrl.config import FORMAT, settings_of
from occrl.io import FULL_RANGE
from occrl.runs._registry import DEFAULT_PRESET, PRESETS
from occrl.training import RunFolder

# Settings that some or all stored runs lack, with the values that behave as those runs did.
_ADDED = {
    "data.first_frame": 0,
    "data.frame_column": "",
    "data.generated": 0,
    "data.id_column": "",
    "data.levels": FULL_RANGE,
    "data.tracks": "",
    "loss.discriminator_noise": 0.0,
    "loss.discriminator_rate": 1.0,
    "loss.mismatched_weight": 0.0,
    "model.bounded_colours": False,
    "model.discriminator_halvings": 0,
    "model.encoder": "",
    "model.encoder_revision": "",
    "model.head_gain": 1.0,
    "model.implicit": False,
    "model.networks": "dcgan",
    "model.sinkhorn": False,
    "model.smallest_map": 8,
    "model.softmax_sum": 0.0,
    "model.starts": 1,
}
_ARCHITECTURES = {
    "small": {"model.encoder": "patches", "model.decoder": "mlp", "model.head": "shared"},
    "paper": {
        "model.encoder": "pixels",
        "model.decoder": "convolutional",
        "model.head": "separate",
    },
}
# Where the preset `pairs` differed from `pairs-slots`.
_OF_PAIRS = {
    "loss.foreground_weight": 1.0,
    "loss.reconstruction_weight": 2.0,
    "train.batch_size": 8,
    "train.log_every": 50,
    "train.validate_every": 500,
}
_WEIGHTS = {
    "background": "target.background",
    "gain": "target.gain",
    "embed_seed.weight": "initialiser.embed_seed.weight",
    "embed_seed.bias": "initialiser.embed_seed.bias",
}
# The checkpoints of Mathieu et al. hold this, which they never read.
_UNUSED_WEIGHT = "counterparts.rows"


def upgrade(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a configuration file's values in today's format, without the number of its own."""
    values = dict(values)
    version = values.pop("format", FORMAT)
    if str(version) not in ("1", str(FORMAT)):
        raise ValueError(f"it has format {version!r}, but this occrl reads up to format {FORMAT}")
    old = _choice(values, "preset") or DEFAULT_PRESET
    if old not in PRESETS:
        return values
    if str(version) != "1":
        return _completed(values, old)
    new, architecture = old, _choice(values, "model.architecture")
    if architecture in _ARCHITECTURES or (architecture, old) == ("objectness", "pairs"):
        del values["model.architecture"]
        values |= _ARCHITECTURES.get(architecture, {})
        new = "pairs-slots" if old == "pairs" and architecture != "objectness" else old
    if (old, new) == ("pairs", "pairs-slots"):
        values = _OF_PAIRS | values
    if _choice(values, "model.discriminator") == "labels":
        new = f"{old.partition('-')[0]}-mathieu"
        # These did nothing to the baseline then.
        values |= {"loss.discriminator_noise": 0.0, "loss.mismatched_weight": 0.0}
    if new == "pairs" and _choice(values, "loss.matcher") == "minimum":
        values["loss.matcher"] = "exact"
    # Objectness had all the settings of slots, and the two methods of factors had each other's.
    known = settings_of(PRESETS[new]).keys()
    sharing = (
        ["pairs-slots"] if old == "pairs" else ["digits", "digits-mathieu"] * ("data.kind" in known)
    )
    unread = {key for name in sharing for key in settings_of(PRESETS[name])} - known
    values = {key: value for key, value in values.items() if key not in unread}
    values = _completed(values, new)
    return values if new == old else values | {"preset": new}


def _completed(values: dict[str, Any], preset: str) -> dict[str, Any]:
    """A run's file has every setting of its day. Any other takes the rest from today's preset."""
    known = settings_of(PRESETS[preset]).keys()
    if known - values.keys() <= _ADDED.keys():
        return {key: _ADDED[key] for key in known & _ADDED.keys()} | values
    return values


def refuse_removed(values: Mapping[str, Any]) -> None:
    """Name what replaces a setting of format 1."""
    if "model.architecture" in values:
        parts = ", ".join(f"{key}={value}" for key, value in _ARCHITECTURES["paper"].items())
        raise ValueError(
            "model.architecture is gone. On your own pairs, the preset pairs learns objectness, "
            f'and the preset pairs-slots has slot attention. For "paper", set {parts}'
        )
    if _choice(values, "model.discriminator") == "labels":
        presets = ", ".join(name for name in PRESETS if name.endswith("-mathieu"))
        raise ValueError(f"model.discriminator=labels is now a method of its own; train {presets}")


def _choice(values: Mapping[str, Any], key: str) -> str:
    return str(values.get(key, "")).strip().lower()


class MigratingFolder(RunFolder):
    """Weights are known by their names, since a resumed run's files are replaced one by one."""

    def restore(self, module: nn.Module, state: Mapping[str, Tensor]) -> None:
        own = module.state_dict().keys()
        renamed = {
            name if name in own else _WEIGHTS.get(name, name): value
            for name, value in state.items()
            if name in own or name != _UNUSED_WEIGHT
        }
        if "scene_moments" in own and renamed.keys() & {"moments", "scene_moments"} == {"moments"}:
            # The camera stood still, so moves against the scene were those in the image.
            renamed |= {"scene_moments": renamed["moments"], "drops_strays": torch.tensor(False)}
        super().restore(module, renamed)
