"""Defers Ctrl-C and a scheduler's signals until the training step has finished."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

# Slurm, through submitit, announces pre-emption with SIGUSR2. Windows has no such signal.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


@dataclass
class StopRequest:
    signal_number: int = 0
    """0 until a signal arrives."""


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        if number == request.signal_number == signal.SIGINT:  # A second Ctrl-C stops at once.
            raise KeyboardInterrupt
        request.signal_number = number

    # Python delivers signals to the main thread only.
    handled = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, note) for number in handled}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
