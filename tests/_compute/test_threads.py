import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np  # noqa: F401 (loads a BLAS)
import pytest
from threadpoolctl import ThreadpoolController

from bochner._compute import threads


@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_blas_is_restored_whichever_of_two_threads_leaves_first(monkeypatch, leaving):
    blas = ThreadpoolController().select(user_api="blas")
    monkeypatch.setattr(threads, "_controller", lambda: blas)

    def counts():
        return {each["num_threads"] for each in blas.info()}

    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        callers, holds = (a, b), (threads.serial_blas(), threads.serial_blas())
        with ThreadPoolExecutor(1) as setter:  # a thread that ends, and so owns no limit
            limit = setter.submit(blas.limit, limits=2).result()
        before = [caller.submit(counts).result() for caller in callers]
        for caller, hold in zip(callers, holds, strict=True):
            caller.submit(hold.__enter__).result()
            assert caller.submit(counts).result() <= {1}
        for i in leaving:
            callers[i].submit(holds[i].__exit__, None, None, None).result()
        assert [caller.submit(counts).result() for caller in callers] == before
    with limit:
        pass


def test_a_long_task_ends_when_another_fails():
    started, steps = threading.Event(), []

    def fails():
        started.wait(10)
        raise KeyError

    def long():
        started.set()
        for step in range(10_000):
            threads.stop_if_abandoned()
            steps.append(step)
            time.sleep(0.001)

    with pytest.raises(KeyError):
        threads.run_together([fails, long], 2)
    assert len(steps) < 10_000


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_task_beside_the_callers_own_gets_another_thread(n_jobs):
    own, other = threads.run_beside(threading.get_ident, threading.get_ident, n_jobs)
    assert own == threading.get_ident()
    assert (other == own) == (n_jobs == 1)
