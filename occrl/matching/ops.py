"""Registers `torch.ops.occrl.*`, or `torch.ops.occrl_matching.*` in that distribution.

The matchers do this themselves when a tensor first arrives. Import this module to load an exported
program that contains them.
"""

__all__: list[str] = []
