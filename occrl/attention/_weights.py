"""Reads a state dict of our module, or of lucidrains' `slot-attention` package."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

# That package's names for our parameters and layers, where they differ.
_LUCIDRAINS = {
    "slots_log_sigma": "slots_logsigma",
    "norm_inputs": "norm_input",
    "mlp.0": "norm_pre_ff",
    "mlp.1": "mlp.0",
    "mlp.3": "mlp.2",
}
# Its early releases learn the scale itself, not the logarithm.
_EARLY_SCALE = "slots_sigma"
# Its other modules, each known by a key that only it has.
_OTHER_MODULES = {
    "combine_heads.weight": "MultiHeadSlotAttention, and this module has only one head",
    "inputs_ff.gru.weight_ih": "SlotAttentionExperimental, which also updates its inputs",
}


class Sizes(NamedTuple):
    dim: int
    hidden_dim: int
    bias: bool
    sinkhorn: bool


class SavedWeights:
    """The entries of `state` under `prefix`. Errors name them as the state dict does."""

    def __init__(self, state: Mapping[str, Tensor], prefix: str) -> None:
        self._state, self._prefix = _entries_under(state, prefix), prefix
        for key, module in _OTHER_MODULES.items():
            if key in self._state:
                raise ValueError(f"cannot load these weights: they are of lucidrains' {module}")
        self._names: dict[str, str] = {}
        if any(key.startswith(("norm_input.", "norm_pre_ff.")) for key in self._state):
            self._names |= _LUCIDRAINS
            if _EARLY_SCALE in self._state:
                self._names["slots_log_sigma"] = _EARLY_SCALE

    def sizes(self) -> Sizes:
        """Sizes that a damaged state dict does not give are 1, and `renamed` then refuses it."""
        first_layer = self._state.get(self._key("mlp.1.weight"), torch.empty(1))
        return Sizes(
            dim=max((1, *self._state["slots_mu"].shape[-1:])),
            hidden_dim=max((1, *first_layer.shape[:1])),
            bias=any(f"to_{role}.bias" in self._state for role in "qkv"),
            sinkhorn="weigh.weight" in self._state,
        )

    @property
    def device(self) -> torch.device:
        return self._state["slots_mu"].device

    @property
    def dtype(self) -> torch.dtype:
        """The widest, so that no weight is rounded."""
        return reduce(torch.promote_types, (weight.dtype for weight in self._state.values()))

    def renamed(self, template: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights with the names and shapes of `template`, our module's own state dict."""
        keys = {name: self._key(name) for name in template}
        self._check_keys(keys.values())
        weights = {}
        for name, key in keys.items():
            weight, shape = self._state[key], template[name].shape
            saved_shape = (1, 1, *shape) if self._names and name.startswith("slots_") else shape
            if weight.shape != saved_shape:
                sizes = self.sizes()
                raise ValueError(
                    f"{self._prefix}{key} has shape {list(weight.shape)}, but needs "
                    f"{list(saved_shape)}: slots_mu gives dim={sizes.dim}, and "
                    f"{self._key('mlp.1.weight')} gives hidden_dim={sizes.hidden_dim}"
                )
            if key == _EARLY_SCALE:
                # The noise is symmetric, so a negative scale gives the same distribution.
                weight = weight.abs().clamp(min=torch.finfo(weight.dtype).tiny).log()
            weights[name] = weight.reshape(shape)
        return weights

    def _key(self, name: str) -> str:
        layer, dot, parameter = name.rpartition(".")
        return self._names.get(name) or self._names.get(layer, layer) + dot + parameter

    def _check_keys(self, wanted: Collection[str]) -> None:
        missing = [self._prefix + key for key in wanted if key not in self._state]
        unknown = [self._prefix + key for key in self._state if key not in wanted]
        problems = []
        if missing:
            problems.append(f"lacks {_some(missing)}")
        if unknown:
            problems.append(
                f"has {_some(unknown)}, which SlotAttention does not. If its layers were changed, "
                "change those of a new module in the same way and call load_state_dict"
            )
        if problems:
            raise ValueError(f"the state dict {', and '.join(problems)}")


def _entries_under(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    if not isinstance(state, Mapping):
        raise TypeError(
            "expected a state dict, as module.state_dict() or torch.load(path) gives, "
            f"got {type(state).__name__}"
        )
    if f"{prefix}slots_mu" not in state:
        raise ValueError(f"the state dict has no {prefix}slots_mu: {_where_to_look(state)}")
    entries = {}
    for key, weight in state.items():
        if not str(key).startswith(prefix):
            continue
        if not isinstance(weight, Tensor) or not weight.is_floating_point():
            found = weight.dtype if isinstance(weight, Tensor) else type(weight).__name__
            raise TypeError(f"{key} must be a floating-point tensor, got {found}")
        entries[str(key).removeprefix(prefix)] = weight
    return entries


def _prefixes(state: Mapping[str, object]) -> list[str]:
    return [key.removesuffix("slots_mu") for key in map(str, state) if key.endswith("slots_mu")]


def _where_to_look(state: Mapping[str, object]) -> str:
    if prefixes := _prefixes(state):
        return "pass " + " or ".join(f"prefix={prefix!r}" for prefix in prefixes)
    for key, value in state.items():
        if isinstance(value, Mapping) and _prefixes(value):
            return f"pass its entry {key!r}, which holds the weights"
    return f"it has {_some(list(map(str, state)))}" if state else "it is empty"


def _some(keys: list[str], most: int = 6) -> str:
    rest = f" and {len(keys) - most} more" if len(keys) > most else ""
    return ", ".join(keys[:most]) + rest
