"""Ctrl-C and SIGTERM, put off until every process is at a point where the run can be saved."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import TypeVar

from landmark_retrieval import distributed

T = TypeVar("T")


class Signals:
    """Remembers a request to stop."""

    def __init__(self) -> None:
        self._received = 0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Inside, the signals only take effect at `check`. Python gives them to the main thread alone."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        # A handler that was not set from Python could not be put back.
        handlers = {n: signal.signal(n, self._note) for n in numbers if signal.getsignal(n) is not None}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def until(self, items: Iterable[T]) -> Iterator[T]:
        """`items`, cut short by a signal. Call `check` before using what came of them."""
        return takewhile(lambda _: not self._received, items)

    def check(self) -> None:
        """Stop every process if any has had a signal. All must call it; it does not wait for a GPU."""
        received = max(distributed.gather(self._received))
        if received == signal.SIGINT:
            raise KeyboardInterrupt
        if received:
            raise SystemExit(128 + received)

    def _note(self, number: int, frame: object) -> None:
        self._received = number
