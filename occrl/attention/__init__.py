"""Slot attention (Locatello et al. 2020): the attention step and the module that iterates it."""

from occrl.attention._module import SlotAttention
from occrl.attention._op import slot_attention
from occrl.attention._projections import Projections
from occrl.attention._routing import triton_unsupported_reason

__all__ = ["SlotAttention", "slot_attention"]
