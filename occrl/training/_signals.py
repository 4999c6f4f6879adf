"""The signals on which a run saves and stops."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_RECEIVED: ContextVar[list[int]] = ContextVar("received")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP, so that the step in hand can finish and be saved."""
    received: list[int] = []
    with ExitStack() as stack:
        stack.callback(_RECEIVED.reset, _RECEIVED.set(received))
        if threading.current_thread() is threading.main_thread():
            for number in _stopping_signals():
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, previous)
        yield received


def stop_as_on(number: int) -> None:
    """Make the run that this thread is training save and stop, as if a signal had arrived."""
    _RECEIVED.get([]).append(number)


def _stopping_signals() -> Iterator[int]:
    yield from (signal.SIGINT, signal.SIGTERM)
    # `nohup` ignores SIGHUP so that the run goes on.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        yield signal.SIGHUP
