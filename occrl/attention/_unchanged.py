"""Runs a `SlotAttention` whose layers are all as it built them through the one fused op."""

from typing import Any

import torch
from torch import Tensor, nn

from occrl.attention._layers import Kind, is_untouched
from occrl.attention._layout import weight_shapes
from occrl.attention._routing import (
    MAX_FUSED_DIM,
    as_rows,
    is_fusable,
    is_under_autocast,
    read_dtype,
    sum_dtype,
)
from occrl.attention._whole import bind_slots

_KINDS: dict[str, Kind | tuple[Kind, ...]] = {
    "norm_inputs": nn.LayerNorm,
    "norm_slots": nn.LayerNorm,
    "to_q": nn.Linear,
    "to_k": nn.Linear,
    "to_v": nn.Linear,
    "gru": nn.GRUCell,
    "mlp": (nn.LayerNorm, nn.Linear, nn.ReLU, nn.Linear),
}


def bind_if_unchanged(
    module: Any, inputs: Tensor, slots: Tensor, mask: Tensor | None, maps: bool
) -> tuple[Tensor, Tensor] | None:
    """The slots and, if `maps`, the attention; or None if the layers have to be called."""
    if module.dim > MAX_FUSED_DIM or not is_fusable(slots.shape[1], inputs, inputs):
        return None
    layers: list[Any] = [getattr(module, name) for name in _KINDS]
    if not all(map(is_untouched, layers, _KINDS.values())):
        return None
    norm_inputs, norm_slots, to_q, to_k, to_v, gru, (norm_mlp, to_hidden, _, to_output) = layers

    # What the layers would refuse, they should refuse in their own words.
    device, own_dtype = inputs.device, to_q.weight.dtype
    autocast = is_under_autocast(device) and own_dtype != torch.float64
    lower = torch.get_autocast_dtype(device.type) if autocast else None
    if (
        (inputs.shape[2], slots.device, to_q.weight.device) != (module.dim, device, device)
        or slots.dtype not in (own_dtype, lower)
        or not sum_dtype(inputs.dtype) == sum_dtype(slots.dtype) == sum_dtype(own_dtype)
    ):
        return None

    biases = [to_q.bias, to_k.bias, to_v.bias]
    if any(bias is None for bias in biases):
        zeros = to_q.weight.new_zeros(module.dim)
        biases = [zeros if bias is None else bias for bias in biases]
    weights = [
        *(norm_slots.weight, norm_slots.bias, *biases, gru.bias_ih, gru.bias_hh),
        *(norm_mlp.weight, norm_mlp.bias, to_hidden.bias, to_output.bias),
        *(norm_inputs.weight, norm_inputs.bias, to_q.weight, to_k.weight, to_v.weight),
        *(gru.weight_ih, gru.weight_hh, to_hidden.weight, to_output.weight),
    ]
    hidden_dim = to_hidden.weight.shape[0]
    shapes = [None if weight is None else weight.shape for weight in weights]
    norm_eps = [float(norm.eps) for norm in (norm_inputs, norm_slots, norm_mlp)]
    # The kernels pad with slots of zeros, which a layer norm without eps would turn to NaN.
    if shapes != weight_shapes(module.dim, hidden_dim) or not hidden_dim or min(norm_eps) <= 0:
        return None

    if module.sinkhorn:
        weigh = module.weigh
        if not is_untouched(weigh, nn.Linear):
            return None
        if weigh.weight.shape != (1, module.dim) or weigh.bias is not None:
            return None
        weights.append(weigh.weight)

    # Under autocast, torch's GRU gives the lower precision on a GPU, but not on the CPU.
    result_dtype = lower if lower and not inputs.is_cpu else slots.dtype
    new_slots, attention, *_ = bind_slots(
        as_rows(inputs, read_dtype(inputs.dtype, device)),
        slots,
        torch.cat([weight.flatten() for weight in weights]),
        *(mask, maps, module.iters, hidden_dim),
        *(read_dtype(lower or dtype, device) for dtype in (inputs.dtype, own_dtype)),
        1 if module.implicit else module.iters,
        *(to_k.bias is not None, float(module.eps), norm_eps, module.sinkhorn),
    )
    return new_slots.to(result_dtype), attention.to(result_dtype) if maps else attention
