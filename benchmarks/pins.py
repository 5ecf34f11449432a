"""Seeded results of the main calls, to show that a change of structure changes no result.

    python -m benchmarks.pins --save before.json      # on the old code
    python -m benchmarks.pins --against before.json   # on the new; -k PATTERN picks calls

Pins hold on one processor, so they are made anew for each change and are not kept.
"""

import argparse
import json
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bochner as bo

RELATIVE, ABSOLUTE = 1e-3, 1e-6  # sums of float32 features may be added in another order
MOST_LINES = 8  # of differences, for each call


def table(seed, n=300, *, shift=0.0, noise=0.0):
    """Skewed columns a, b and c, where b depends on a."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.gamma(2, size=(3, n)) + noise * rng.normal(size=(3, n))
    return pd.DataFrame({"a": a + shift, "b": b + 0.5 * a, "c": c})


def labelled(frame, name, n_levels):
    return frame.assign(**{name: [f"{name}{i % n_levels}" for i in range(len(frame))]})


def weighted(frame):
    return frame.assign(w=np.random.default_rng(len(frame)).uniform(0.3, 3, len(frame)))


def series(seed, n=600, shift=0.0):
    return table(seed, n, shift=shift).ewm(alpha=0.4).mean()


def dated(seed, start, n_days, **change):
    frame = table(seed, 60 * n_days, **change)
    return frame.assign(ts=pd.date_range(start, periods=len(frame), freq="24min"))


def designs():
    """Two samples that differ by a shift, with the options of each design."""
    x, y = table(0), table(1, shift=0.6)
    return {
        "plain": (x, y, {}),
        "paired": (x, x + 0.3 * table(2) - [0.4, 0.9, 0.6], {"paired": True}),
        "groups": (labelled(x, "p", 15), labelled(y, "q", 12).rename(columns={"q": "p"}),
                   {"groups": "p"}),
        "paired groups": (labelled(x, "p", 12), labelled(y, "p", 12),
                          {"groups": "p", "paired": True}),
        "strata": (labelled(x, "s", 4), labelled(y[:200], "s", 4), {"strata": "s"}),
        "weights": (weighted(x), weighted(y[:250]), {"weights": "w"}),
        "block_length": (series(0), series(1, shift=0.6), {"block_length": "auto"}),
    }  # fmt: skip


def comparisons():
    x, y, same = table(0), table(1, shift=0.6), table(3)
    rng = np.random.default_rng(4)
    wide = [pd.DataFrame(rng.normal(size=(300, 12))).add_prefix("v") for _ in "xy"]
    wide[1].iloc[:45] += 3
    kinds = [
        each.assign(kind=rng.choice(list("uvw"), len(each), p=shares))
        for each, shares in [(x, [0.5, 0.3, 0.2]), (same, [0.3, 0.3, 0.4])]
    ]
    holes = x.mask(rng.random(x.shape) < 0.03), y.mask(rng.random(y.shape) < [0.03, 0.03, 0.2])
    cases = designs() | {
        "same": (x, same, {}),
        "noise": (table(0, 600), table(1, 600, noise=1.5), {}),
        "independent noise": (x, same.assign(b=same.b.to_numpy()[::-1]), {"noise": "independent"}),
        "unit": (x, same.assign(c=same.c * 1000), {}),
        "rounding": (x, same.assign(c=same.c.round()), {}),
        "outliers": (x, same.assign(c=same.c + 40 * (same.index < 15)), {}),
        "tiny": (x[:12], y[:9] + 2, {}),
        "unequal": (table(0, 5000), y[:80], {}),
        "large": (table(0, 6000), table(1, 6000, shift=0.1), {}),
        "search": (x, y, {"search": "more"}),
        "given": (x, y.assign(b=y.b + 0.3), {"given": "a"}),
        "given, a change": (x, y.assign(b=y.b + 0.3, c=y.c + 0.7), {"given": "a"}),
        "allow offset": (x, y, {"allow": "offset"}),
        "allow gain": (x, y * [1, 1.5, 1], {"allow": ["offset", "gain"]}),
        "given and allow": (x, y * [1, 1, 1.5], {"given": "a", "allow": ["offset", "gain"]}),
        "tolerance": (x, y, {"tolerance": 0.3}),
        "tolerance met": (x, same, {"tolerance": 0.6}),
        "vectors": (*wide, {"vectors": "v*"}),
        "categories": (*kinds, {}),
        "missing cells": (*holes, {}),
    }
    for name, (a, b, options) in cases.items():
        yield f"compare {name}", partial(bo.compare, a, b, **options)

    def sketches(a, b, rng, **options):
        first = bo.sketch(a, rng=rng, **options)
        return bo.compare(first, bo.sketch(b, like=first, rng=rng + 1), rng=rng)

    yield "sketches plain", partial(sketches, table(0, 2000), table(1, 1500, shift=0.3))
    yield "sketches categories", partial(sketches, *kinds)
    yield "sketches weights", partial(sketches, weighted(x), weighted(y), weights="w")

    many = pd.concat([table(i, 100, shift=i == 2).assign(site=f"s{i}") for i in range(14)])
    yield "compare_groups few", partial(bo.compare_groups, many[:300], "site")
    yield "compare_groups many", partial(bo.compare_groups, many, "site")
    yield "monitor batches", partial(bo.monitor, x, [same, y])
    new = pd.concat([dated(1, "2024-03-01", 2), dated(2, "2024-03-03", 1, shift=2)])
    yield "monitor periods", partial(bo.monitor, dated(0, "2024-01-01", 45), new, time="ts")


def two_sample_tests():
    for name, (x, y, options) in designs().items():
        for test in (bo.mmd_test, bo.phase_test, bo.asymmetry_test):
            yield f"{test.__name__} {name}", partial(test, x, y, **options)
    x, y = table(0), table(1, shift=0.2)
    yield "mmd_test features", partial(bo.mmd_test, x, y, method="features")
    yield "mmd_test kernel", partial(bo.mmd_test, x, y, bo.kernels.Laplace(2.0))
    yield "mmd_test energy", partial(bo.mmd_test, x, y, bo.kernels.Brownian())
    yield "mmd_test search", partial(bo.mmd_test, x, y, search="more")
    yield "phase_test search", partial(bo.phase_test, x, y, search="more")
    yield "asymmetry_test sme", partial(bo.asymmetry_test, x, y, "sme")
    yield "phase_discrepancy", partial(bo.phase_discrepancy, x, y)
    yield "distances", lambda rng: [bo.mmd2(x, y), bo.energy_distance(x, y)]


def dependence_tests():
    rows = table(0, 240).assign(b=lambda t: t.b - 0.35 * t.a)
    index = np.arange(len(rows))
    cases = {
        "plain": (rows, {}),
        "groups": (rows, {"groups": index // 8}),
        "uneven groups": (rows, {"groups": np.sqrt(4 * index).astype(int)}),
        "strata": (rows, {"strata": index % 3}),
        "weights": (rows, {"weights": weighted(rows).w.to_numpy()}),
        "block_length": (series(0, 400), {"block_length": "auto"}),
    }
    for name, (t, options) in cases.items():
        yield f"hsic_test {name}", partial(bo.hsic_test, t.a, t.b, **options)
        yield f"hsic_test joint {name}", partial(bo.hsic_test, t.a, t.b, t.c, **options)
        for test in (bo.interaction_test, bo.conditional_independence_test):
            yield f"{test.__name__} {name}", partial(test, t.a, t.b, t.c, **options)
        yield f"pairwise_dependence {name}", partial(bo.pairwise_dependence, t, **options)
    a, b, c = rows.a, rows.b, rows.c
    for test in (bo.hsic_test, bo.interaction_test, bo.conditional_independence_test):
        yield f"{test.__name__} features", partial(test, a, b, c, method="features")
    yield "hsic_test kernel", partial(bo.hsic_test, a, b, kernel=bo.kernels.Brownian())
    yield "hsic_test categories", partial(bo.hsic_test, labelled(rows, "k", 3).k, b)
    ci_test, wiggle = bo.conditional_independence_test, np.sin(25 * c)
    yield "conditional_independence_test levels", partial(ci_test, a, b, labelled(rows, "k", 3).k)
    yield "conditional_independence_test rough", partial(ci_test, wiggle + a / 9, wiggle + b / 9, c)
    yield "hsic", partial(bo.hsic, a, b)
    yield "distance_correlation", lambda rng: bo.distance_correlation(a, b)
    bags = [table(i, 30, shift=0.3 * (i % 2)).to_numpy() for i in range(20)]
    yield "association_test", partial(bo.association_test, bags, np.arange(20) % 2)


def flattened(value, path=""):
    """Yield each number and text of a result, with its path."""
    if hasattr(value, "to_dict"):
        value = value.to_dict() | {"text": str(value) if hasattr(value, "verdict") else ""}
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(each, f"{path}.{key}")
    else:
        yield path.lstrip("."), value.item() if isinstance(value, np.generic) else value


def pin(call):
    try:
        return dict(flattened(call(rng=0)))
    except bo.InputError as error:
        return {"error": str(error)}


def differences(old, new):
    """Yield a line for each pinned value that has changed or gone. New fields are no change."""
    for path, was in old.items():
        now = new.get(path, "<absent>")
        if isinstance(was, float) and isinstance(now, float | int):
            if np.isclose(now, was, RELATIVE, ABSOLUTE, equal_nan=True):
                continue
        elif now == was:
            continue
        yield f"    {path}: {was!r} -> {now!r}"


def run():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--save", type=Path, metavar="FILE", help="write the results here")
    action.add_argument("--against", type=Path, metavar="FILE", help="list what differs from it")
    parser.add_argument("-k", default="", metavar="PATTERN", help="a regular expression of calls")
    parser.add_argument("--all", action="store_true", help="list every difference of a call")
    options, _ = parser.parse_known_args()  # the scoreboard passes its own options to everything
    if not (options.save or options.against):
        return parser.print_help()
    warnings.simplefilter("ignore", bo.DataWarning)
    calls = dict([*comparisons(), *two_sample_tests(), *dependence_tests()])
    pins = {name: pin(call) for name, call in calls.items() if re.search(options.k, name)}
    print(f"{len(pins)} calls in {time.process_time():.0f} s of CPU")
    if options.save:
        options.save.write_text(json.dumps(pins, indent=1), encoding="utf-8")
        return None
    saved = json.loads(options.against.read_text(encoding="utf-8"))
    moved = {name: [*differences(saved[name], pins[name])] for name in pins if name in saved}
    moved = {name: lines for name, lines in moved.items() if lines}
    for name, lines in moved.items():
        shown = lines if options.all else [line[:300] for line in lines[:MOST_LINES]]
        print(f"{name}: {len(lines)} moved", *shown, sep="\n")
    return f"{len(moved)} call(s) moved." if moved else print("Nothing moved.")


if __name__ == "__main__":
    sys.exit(run())
