"""Blocks of work on our own threads, in an order that does not depend on their number."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from bochner._errors import check_count

T = TypeVar("T")
R = TypeVar("R")


def count_threads(n_jobs: int | None) -> int:
    """Return how many threads `n_jobs` asks for. None and -1 mean one for each usable core."""
    if n_jobs is None or n_jobs == -1:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    check_count("n_jobs", n_jobs)
    return n_jobs


def ordered_map(work: Callable[[T], R], blocks: Iterable[T], n_jobs: int | None) -> Iterator[R]:
    """Yield `work(block)` for each block in order, with only a few blocks under way at a time.

    The threads live for one call, which makes it safe after a fork, and an interrupt waits only
    for the blocks that have begun. BLAS runs on one thread meanwhile.
    """
    n_threads = count_threads(n_jobs)
    with serial_blas():
        if n_threads == 1 or (isinstance(blocks, list | range) and len(blocks) <= 1):
            yield from map(work, blocks)
            return
        pool = ThreadPoolExecutor(n_threads)
        pending: deque[Future[R]] = deque()
        try:
            for block in blocks:
                pending.append(pool.submit(work, block))
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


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
