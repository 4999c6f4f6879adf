"""Figures, and the self-contained HTML report that holds them."""

__all__: list[str] = []
