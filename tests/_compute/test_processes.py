"""Threads, forks and interrupts."""

import csv
import gc
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bochner as bo
from bochner._compute.threads import ordered_map

X, Y = np.random.default_rng(0).exponential(size=(2, 500, 2))
BAGS = np.random.default_rng(1).normal(size=(30, 20, 2))
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGINT")


def work(seed):
    model = bo.BagRegressor(random_state=seed, n_jobs=2).fit(BAGS, BAGS.std(axis=(1, 2)))
    return (
        bo.compare(X, Y, n_resamples=99, n_jobs=2, rng=seed).to_dict(),
        bo.hsic_test(X, Y, n_resamples=99, n_jobs=2, rng=seed).pvalue,
        model.predict(BAGS).round(6).tolist(),
    )


def test_calls_from_several_threads_agree_and_leave_blas_as_it_was():
    alone = [work(seed) for seed in range(4)]
    with threadpool_limits(2):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(4))) == alone
        assert threadpool_info() == before


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_calls_after_a_fork_agree():
    expected, context = work(0), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: os._exit(work(0) != expected), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_an_interrupt_abandons_the_blocks_not_yet_begun():
    begun = []

    def consume():
        for _ in ordered_map(begun.append, range(10_000), 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        consume()
    assert 1 <= len(begun) <= 5


@posix
def test_ctrl_c_stops_an_endless_sketch():
    code = """
import signal, numpy as np, bochner as bo
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).normal(size=(50_000, 3))
def endless():
    while True:
        yield x
        print("running", flush=True)
bo.sketch(endless(), like=bo.sketch(x[:100]))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        assert process.stdout.readline().strip() == b"running"
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=120)[1]


def test_a_users_own_function_compiles_after_ours():
    bo.compare(X, Y, n_resamples=99)
    exec("def square(x): return x * x", generated := {})  # as SymPy's have, it has no module
    assert numba.njit(generated["square"])(3.0) == 9


def test_a_command_leaves_the_settings_of_its_process_alone(cli, tmp_path):
    def settings():
        log = logging.getLogger("bochner")
        own = gc.get_threshold(), csv.field_size_limit(), log.level, [*log.handlers]
        return own, np.geterr(), [*warnings.filters], np.get_printoptions()

    rows = "".join(f"{u},{'x' * 200_000 * (not i)}\n" for i, u in enumerate(X[:, 0]))
    (path := tmp_path / "long.csv").write_text(f"u,note\n{rows}")
    cli("compare", path, path)  # libraries add filters of warnings as they are imported
    gc.set_threshold(700), csv.field_size_limit(2**17), logging.getLogger("bochner").setLevel(0)
    before = settings()
    assert cli("compare", path, path)[0] == 0
    assert settings() == before
