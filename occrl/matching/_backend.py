"""Loads the compiled kernels, and reads the environment's instruction set and thread count."""

import operator
import os

# "occrl", or "occrl_matching" in the distribution that holds only the matchers.
PACKAGE = __name__.partition(".")[0]

try:
    from .. import _core as core
except ImportError as error:
    if error.name != PACKAGE:  # the kernels are there, but failed to load
        raise
    raise ImportError(
        f"{PACKAGE} was imported from {os.path.dirname(os.path.dirname(__file__))}, which has no "  # noqa: PTH120
        f"compiled kernels ({PACKAGE}._core). A source checkout hides the installed package when "
        "Python starts inside it: start Python elsewhere, or install with `pip install -e .`."
    ) from error

__all__ = ["PACKAGE", "core", "thread_limit"]

_MAX_THREADS = 256


def _select_instruction_set(name: str) -> None:
    usable = {key: isa for key, isa in core.Isa.__members__.items() if core.supports(isa)}
    if name not in usable:
        raise ImportError(f"OCCRL_ISA={name}: this processor and build offer {', '.join(usable)}")
    core.select_isa(usable[name])


def _environment_threads() -> int:
    """OMP_NUM_THREADS, which torchrun and job schedulers set; 0 stands for every processor."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(outermost), _MAX_THREADS) if outermost.isdecimal() else 0


if _requested := os.environ.get("OCCRL_ISA", "").strip().lower():
    _select_instruction_set(_requested)
_DEFAULT_THREADS = _environment_threads()


def thread_limit(threads: int | None) -> int:
    """Checks a `threads` argument, and gives the limit that the kernels take."""
    if threads is None:
        return _DEFAULT_THREADS
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, or None for the default; got {threads}")
    return min(operator.index(threads), _MAX_THREADS)
