"""What the benchmarks share: options, timing, memory, seeds and tables.

Run one from the checkout's root as `python -m benchmarks.NAME [SECTION ...] [--quick] [--runs N]`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SEED = 2027  # for reported figures only: tune with another --seed


def main(*sections):
    """Run the sections named on the command line, or all. Each takes the parsed options."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(by_name)}")
    parser.add_argument("--quick", action="store_true", help="fewer repeats and smaller sizes")
    parser.add_argument("--runs", type=int, help="only the first so many repeats of anything")
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(by_name):
        parser.error(f"unknown section: {', '.join(unknown)}")
    for name in options.sections or by_name:
        print(f"\n### {name}: {by_name[name].__doc__.splitlines()[0]}\n", flush=True)
        try:
            by_name[name](options)
        except FileNotFoundError:
            if DATA.is_dir():
                raise
            print("Skipped: the public data sets are not in ../shared/data.")


def generators(options, label, repeats):
    """Return a generator for each repeat of the experiment `label`; a tenth of them if quick."""
    repeats = max(2, repeats // 10) if options.quick else repeats
    repeats = min(repeats, options.runs or repeats)
    key = zlib.crc32(str(label).encode())
    return [np.random.default_rng([options.seed, key, i]) for i in range(repeats)]


def as_saved(sketch):
    """Return a sketch as it comes back from a file, without what rests on few rows."""
    import bochner as bo

    with tempfile.TemporaryDirectory() as folder:
        bo.save(sketch, path := Path(folder, "sketch"))
        return bo.load(path)


def best_times(contenders, rounds=5):
    """Return each callable's least time in seconds. They take turns, so noise hits all alike."""
    times = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.15)  # the last contender's idle threads spin for a while
            start = time.perf_counter()
            run()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


def run_python(code):
    """Run code in a new process. Return what it printed, its seconds and its peak memory in MB.

    The code may call `peak_mb()` itself, to tell the data's memory from the job's. Linux only.
    """
    prelude = (
        "import atexit\n"
        "def peak_mb():\n"
        "    return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024\n"
        "atexit.register(lambda: print(peak_mb()))\n"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", prelude + code], stdout=subprocess.PIPE, text=True, check=True
    )
    *printed, peak = done.stdout.splitlines()
    return "\n".join(printed), time.perf_counter() - start, float(peak)


def header(*names):
    """Start a Markdown table."""
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    text = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(text)} |", flush=True)
