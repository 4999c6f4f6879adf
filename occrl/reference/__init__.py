"""Plain-Python oracles for the kernels: slow, and short enough to check by eye."""
