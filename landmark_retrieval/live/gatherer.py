"""Requests from many threads, done together by one."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Gatherer(Generic[T, R]):
    """Requests of one kind that arrive while the thread is busy are done in one go. None waits for company.

    Args:
        work: From a kind and some requests of it to a result for each.
        most: How many requests `work` may be given at once.
    """

    def __init__(self, work: Callable[[Any, list[T]], Sequence[R]], most: int) -> None:
        self._work, self._most = work, most
        self._lock, self._thread = threading.Lock(), ThreadPoolExecutor(1)
        self._waiting: dict[Hashable, list[tuple[T, Future[R]]]] = {}

    def ask(self, kind: Hashable, request: T) -> R:
        answer: Future[R] = Future()
        with self._lock:
            if kind not in self._waiting or len(self._waiting[kind]) == self._most:
                group: list[tuple[T, Future[R]]] = []
                self._thread.submit(self._serve, kind, group)
                self._waiting[kind] = group
            self._waiting[kind].append((request, answer))
        return answer.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _serve(self, kind: Hashable, group: list[tuple[T, Future[R]]]) -> None:
        with self._lock:
            if self._waiting.get(kind) is group:
                del self._waiting[kind]
        try:
            results = self._work(kind, [request for request, _ in group])
        except BaseException as error:
            for _, answer in group:
                answer.set_exception(error)
        else:
            for (_, answer), result in zip(group, results, strict=True):
                answer.set_result(result)
