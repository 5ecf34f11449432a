"""Speed and memory of the two-sample tests, as ratios to peers in one run. All use every core."""

import signal
import subprocess
import sys
import time

import numpy as np

import bochner as bo
from benchmarks.common import DATA, best_times, header, main, row, run_python
from bochner.kernels import Gaussian


def _chunked(x, frequencies, library, rows):
    cosines = sines = 0
    for start in range(0, len(x), rows):
        angles = x[start : start + rows] @ frequencies.T
        cosines, sines = cosines + library.cos(angles).sum(0), sines + library.sin(angles).sum(0)
    return cosines / len(x), sines / len(x)


def characteristic_function(options):
    """256,000 float32 rows at 512 frequencies, beside the best chunk size of NumPy and PyTorch."""
    import torch

    rng = np.random.default_rng(options.seed)
    square = rng.normal(size=(2048, 2048)).astype(np.float32)
    header("d", "ours (ms)", "NumPy", "PyTorch", "speed-up", "BLAS (billions a second)", "share")
    for d in (16,) if options.quick else (1, 4, 16, 128, 768):
        x = rng.standard_normal((256_000, d), np.float32)
        w = (rng.normal(size=(512, d)) / d**0.5).astype(np.float32)
        runs = {"ours": lambda x=x, w=w: bo.characteristic_function(x, w)}
        runs["blas"] = lambda: square @ square
        for library, args in ((np, (x, w)), (torch, (torch.tensor(x), torch.tensor(w)))):
            for rows in (256, 1024, 4096):
                runs[library, rows] = lambda a=(*args, library, rows): _chunked(*a)
        times = best_times(runs, rounds=5 if d < 768 else 2)
        peers = [min(t for key, t in times.items() if key[0] is each) for each in (np, torch)]
        ours, rate = times["ours"], len(square) ** 3 / times["blas"]
        milliseconds = (f"{1000 * t:.0f}" for t in (ours, *peers))
        share = len(x) * len(w) * (d + 9) / ours / rate
        row(d, *milliseconds, peers[1] / ours, f"{rate / 1e9:.0f}", f"{share:.0%}")


def accuracy(options):
    """The largest error of the float32 loop against NumPy in float64, at d = 16."""
    rng = np.random.default_rng(options.seed)
    x, w = (
        rng.normal(size=(25_600 if options.quick else 256_000, 16)),
        rng.normal(size=(512, 16)) / 4,
    )
    outliers = x * np.where(rng.random((len(x), 1)) < 0.01, 1e6, 1)
    header("rows", "error")
    for name, rows in {"plain": x, "plus 100,000": x + 1e5, "1% times 1e6": outliers}.items():
        narrow = rows.astype(np.float32)
        cosines, sines = _chunked(narrow.astype(float), w, np, 1024)
        row(name, np.abs(bo.characteristic_function(narrow, w) - cosines - 1j * sines).max())


def _dense_torch_test(x, y, bandwidth):
    import torch

    z, n = torch.tensor(np.vstack([x, y]), dtype=torch.float32), len(x)
    gram = torch.cdist(z, z).square_().mul_(-0.5 / bandwidth**2).exp_()
    signs = torch.cat([torch.ones(n), -torch.ones(n)])
    weights = torch.stack([signs, *(signs[torch.randperm(2 * n)] for _ in range(999))])
    statistics = (weights @ gram).mul_(weights).sum(1)
    return (statistics >= statistics[0]).float().mean()


def exact_test(options):
    """One-kernel exact `mmd_test`, d = 10, 999 permutations."""
    from dcor.homogeneity import energy_test

    peers = {
        "`dcor.homogeneity.energy_test`": (1000, lambda x, y: energy_test(x, y, num_resamples=999)),
        "dense float32 PyTorch": (5000, lambda x, y: _dense_torch_test(x, y, 4.0)),
    }
    header("peer", "rows each", "ours (s)", "peer (s)", "speed-up")
    for name, (n, peer) in peers.items():
        x, y = np.random.default_rng(options.seed).normal(
            size=(2, n // (1 + 2 * options.quick), 10)
        )
        peer(x[:50], y[:50])
        ours = best_times({0: lambda x=x, y=y: bo.mmd_test(x, y, Gaussian(), "exact")})[0]
        theirs = best_times({0: lambda x=x, y=y, peer=peer: peer(x, y)}, 1 if n == 1000 else 3)[0]
        row(name, f"{len(x):,}", ours, theirs, theirs / ours)


def scaling(options):
    """`compare` in memory, on a long table and on a wide one."""
    header("rows each", "columns", "seconds", "MB beyond the data and the imports")
    for n, d in [(100_000, 10), (2000, 2000)][: 1 if options.quick else 2]:
        printed, _, _ = run_python(f"""
import time, numpy as np, bochner as bo
bo.compare(*np.random.default_rng(0).normal(size=(2, 2100, 2)))
x, y = np.random.default_rng({options.seed}).normal(size=(2, {n}, {d}))
before, times = peak_mb(), []
for _ in range(2):
    start = time.perf_counter()
    bo.compare(x, y)
    times.append(time.perf_counter() - start)
print(min(times), peak_mb() - before)
""")
        row(f"{n:,}", f"{d:,}", *map(float, printed.split()))


def start_up(options):
    """Whole processes, with the compiled loops cached."""
    wines = [DATA / "two_sample" / f"winequality-{color}.csv" for color in ("red", "white")]
    wines[0].stat()
    commands = {
        "`import numpy`": ["-c", "import numpy"],
        "`import bochner`": ["-c", "import bochner"],
        "`bochner --help`": ["-m", "bochner", "--help"],
        "`bochner compare` on the wine files": ["-m", "bochner", "compare", *wines],
        "`import hyppo.ksample`": ["-c", "import hyppo.ksample"],
    }
    runs = {
        name: lambda a=args: subprocess.run([sys.executable, *a], check=True, capture_output=True)
        for name, args in commands.items()
    }
    header("command", "seconds")
    for name, seconds in best_times(runs, rounds=3).items():
        row(name, seconds)


def interrupts(options):
    """Seconds from Ctrl-C to the end of the process, four seconds into a long run."""
    data = "x = np.random.default_rng(0).normal(size=(2_000_000, 20)); small = x[:50_000]"
    calls = [
        "bo.compare(x, x[::-1])",
        "bo.compare(x[:4000].reshape(40, -1), x[-4000:].reshape(40, -1), n_resamples=9999)",
        "bo.mmd_test(small, small[::-1], method='exact')",
        "bo.mmd2(small, small[::-1])",
        "bo.hsic_test(small, small[::-1], method='exact')",
        "bo.BagRegressor(noise=1).fit(x.reshape(-1, 100, 20), x[::100, 0])",
    ]
    header("call", "seconds")
    for call in calls[:: 3 if options.quick else 1]:
        code = f"""
import signal, numpy as np, bochner as bo
signal.signal(signal.SIGINT, signal.default_int_handler)
{data}
print(flush=True)
while True: {call}
"""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
            process.stdout.readline()
            time.sleep(4)
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate()[1]
        row(f"`{call}`", time.perf_counter() - start)


if __name__ == "__main__":
    main(characteristic_function, accuracy, exact_test, scaling, start_up, interrupts)
