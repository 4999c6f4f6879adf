"""The baseline's presets, each with the data, networks and schedule of one of the paper's."""

from collections.abc import Mapping
from typing import Any

from occrl.config import override, settings_of
from occrl.factors._config import GroupsRunConfig
from occrl.factors.mathieu._method import MathieuConfig

_TUNED: dict[str, Mapping[str, Any]] = {
    "mnist": {"loss.adversarial_weight": 0.1},
    "sprites": {"model.softmax_sum": 0.0, "loss.kl_weight": 0.3, "loss.discriminator_rate": 0.3},
}


def presets_like(others: Mapping[str, GroupsRunConfig]) -> dict[str, MathieuConfig]:
    """Those that were tuned follow a `-plain` preset, and the rest one with our additions."""
    own, presets = settings_of(MathieuConfig()), {}
    for name in (each for each in others if "-" not in each):
        like = settings_of(others[f"{name}-plain" if name in _TUNED else name])
        shared = {key: value for key, value in like.items() if key in own}
        presets[f"{name}-mathieu"] = override(MathieuConfig(), {**shared, **_TUNED.get(name, {})})
    return presets
