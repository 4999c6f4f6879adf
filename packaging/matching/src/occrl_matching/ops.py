"""Registers `torch.ops.occrl_matching.*`, as loading an exported program needs."""

from .matching import ops  # noqa: F401

__all__: list[str] = []
