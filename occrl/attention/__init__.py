"""Slot attention (Locatello et al. 2020): one step, the module, and a decoder of slots."""

from occrl.attention._decoder import BroadcastDecoder
from occrl.attention._module import SlotAttention
from occrl.attention._op import slot_attention
from occrl.attention._projections import Projections
from occrl.attention._routing import triton_unsupported_reason

__all__ = ["BroadcastDecoder", "SlotAttention", "slot_attention"]
