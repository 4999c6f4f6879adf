"""Whether a layer's weights may be read in place of calling it."""

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.modules import module as torch_module

Kind = type[nn.Module]

_WEIGHTS: dict[Kind, tuple[str, ...]] = {
    nn.Linear: ("weight", "bias"),
    nn.LayerNorm: ("weight", "bias"),
    nn.GRUCell: ("weight_ih", "weight_hh", "bias_ih", "bias_hh"),
    nn.ReLU: (),
    nn.Sequential: (),
}
_FORWARDS = {kind: kind.forward for kind in _WEIGHTS}
# The last two stand for ordinary tensors while torch traces.
_ORDINARY = (nn.Parameter, Tensor, FakeTensor, FunctionalTensor)


def is_untouched(layer: nn.Module, kind: Kind | tuple[Kind, ...]) -> bool:
    """Whether calling `layer` would do just what torch's `kind` does, with ordinary weights.

    A tuple of kinds stands for an `nn.Sequential` of them. The answer says nothing of how the layer
    was built: it may have any size, and a weight or bias of None. Ask on each call, since hooks
    come and go.
    """
    if isinstance(kind, tuple):
        if not is_untouched(layer, nn.Sequential) or len(layer._modules) != len(kind):
            return False
        parts = zip(layer._modules.values(), kind, strict=True)
        return all(part is not None and is_untouched(part, own) for part, own in parts)
    if (
        type(layer) is not kind
        or kind.forward is not _FORWARDS[kind]
        or "forward" in layer.__dict__
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    ):
        return False
    for name in _WEIGHTS[kind]:
        weight = getattr(layer, name)
        if weight is not None and (type(weight) not in _ORDINARY or weight.layout != torch.strided):
            return False
    return True
