"""Registers `torch.ops.occrl.*`.

The matchers do this themselves when a tensor first arrives. Import this module to load an exported
program that contains them.
"""

from occrl.matching import _double_ops, _hungarian_ops  # noqa: F401

__all__: list[str] = []
