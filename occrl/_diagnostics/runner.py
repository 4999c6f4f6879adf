"""Runs every check in every place, and reports as it goes."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from occrl._diagnostics import attention, matchers
from occrl._diagnostics.checks import Check, FallbackError, Place, WrongResultError
from occrl._diagnostics.facts import aligned, facts
from occrl.matching.launching import core


def places() -> list[Place]:
    """The CPU with each instruction set that it has, and each GPU."""
    usable = [name for name, isa in core.Isa.__members__.items() if core.supports(isa)]
    gpus = range(torch.cuda.device_count())
    return [
        *(Place(f"CPU, {name}", torch.device("cpu"), name) for name in usable),
        *(Place(f"GPU {index}", torch.device("cuda", index)) for index in gpus),
    ]


def check_kernels(write: Callable[[str], None]) -> bool:
    """Whether every check passed. Lines are written at once, so that a crash leaves them."""
    outcomes = []
    try:
        write(aligned(facts()))
    except Exception:
        write(f"The installation could not be described:\n{traceback.format_exc()}")
        outcomes.append(False)
    for place in places():
        write(f"\n{place.name}")
        for family in matchers, attention:
            for name, check in family.checks(place).items():
                passed, text = _outcome(check, place, family.ON_A_GPU)
                outcomes.append(passed)
                write(f"  {name:<31} {text}")
    if all(outcomes):
        write(f"\nAll {len(outcomes)} checks passed.")
    else:
        write(f"\n{outcomes.count(False)} of {len(outcomes)} checks did not pass.")
    return all(outcomes)


def _outcome(check: Check, place: Place, on_a_gpu: str) -> tuple[bool, str]:
    try:
        with _prepared(place):
            check(place)
            kernels = on_a_gpu if place.is_gpu else f"C++, {core.active_isa().name}"
        return True, f"passed ({kernels})"
    except FallbackError as error:
        return False, f"FELL BACK to {error}"
    except WrongResultError as error:
        return False, f"WRONG: {error}"
    except Exception:
        return False, f"ERROR\n{traceback.format_exc()}"


@contextmanager
def _prepared(place: Place) -> Iterator[None]:
    """Selects the instruction set and seeds the inputs, and leaves both as they were."""
    before = core.active_isa()
    core.select_isa(core.Isa.__members__[place.isa] if place.isa else before)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        core.select_isa(before)
