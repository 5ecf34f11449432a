"""Blocks of work on our own threads, in an order that does not depend on their number."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from bochner._errors import check_count

T = TypeVar("T")
R = TypeVar("R")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def count_threads(n_jobs: int | None) -> int:
    """Return how many threads `n_jobs` asks for. None and -1 mean one for each usable core."""
    if n_jobs is None or n_jobs == -1:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    check_count("n_jobs", n_jobs)
    return n_jobs


def ordered_map(
    work: Callable[[T], R], blocks: Iterable[T], n_jobs: int | None, *, ahead: int = 0
) -> Iterator[R]:
    """Yield `work(block)` for each block in order, with a few blocks under way, or `ahead` more.

    The threads live for one call, which makes it safe after a fork, and an interrupt waits only
    for the blocks that have begun. BLAS runs on one thread meanwhile.
    """
    n_threads, abandoned = count_threads(n_jobs), threading.Event()
    with serial_blas():
        if n_threads == 1 or (isinstance(blocks, list | range) and len(blocks) <= 1):
            for block in blocks:
                stop_if_abandoned()
                yield work(block)
            return
        pool = ThreadPoolExecutor(n_threads, initializer=_abandoned.set, initargs=(abandoned,))
        pending: deque[Future[R]] = deque()
        try:
            for block in blocks:
                stop_if_abandoned()
                pending.append(pool.submit(work, block))
                if len(pending) > 2 * n_threads + ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def run_together(tasks: Sequence[Callable[[], Any]], n_jobs: int | None) -> list[Any]:
    """Return the results of unlike tasks. A long one must call `stop_if_abandoned` now and then."""
    return list(ordered_map(lambda task: task(), list(tasks), n_jobs, ahead=len(tasks)))


def run_beside(own: Callable[[], T], other: Callable[[], R], n_jobs: int | None) -> tuple[T, R]:
    """As `run_together`, but the first task stays on this thread, and so reuses its memory."""
    results = []

    def tasks() -> Iterator[Callable[[], R]]:
        yield other
        results.append(own())

    [theirs] = ordered_map(lambda task: task(), tasks(), n_jobs)
    return results[0], theirs


def stop_if_abandoned() -> None:
    """End this thread's block if its caller was interrupted, or another block has failed."""
    if (event := _abandoned.get()) and event.is_set():
        raise CancelledError


class _BlasLimit:
    """A limit belongs to the process or to the thread that set it, depending on the library.

    So every caller lifts its own, and the last one out goes back to what the first one found.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            own = _controller().limit(limits=1, user_api="blas").__enter__()
            if self.holders == 0:
                self.first = own
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                (own if self.holders else self.first).__exit__(None, None, None)

    def renew_lock(self) -> None:
        self.lock = threading.Lock()


_controller = cache(ThreadpoolController)
serial_blas = _BlasLimit()
"""Hold BLAS to one thread: its idle threads spin, and take cores from ours."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.renew_lock)
