"""Registers `torch.ops.occrl.*`, or `torch.ops.occrl_matching.*` in that distribution.

The matchers do this themselves when a tensor first arrives. Import this module to load an exported
program that contains them.
"""

from .assignment import _capacity_ops, _hungarian_ops  # noqa: F401
from .double import _double_ops  # noqa: F401

__all__: list[str] = []
