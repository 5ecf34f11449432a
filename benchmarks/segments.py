"""The search for segments: planted changes, changes in all rows, nulls, real incidents and time."""

import json
import time
from functools import cache
from itertools import combinations

import numba
import numpy as np
import pandas as pd
from scipy import special, stats

import bochner as bo
from benchmarks.common import DATA, generators, header, main, row

ALPHA = 0.05
FEW = {"n_resamples": 199, "n_jobs": 1}
ROWS = 16_000  # of both halves
KINDS = "shift", "unit", "noise", "blank", "vanish"


@cache
def table(name):
    """Return a table, and the columns that changes are planted in."""
    if name == "flights":
        rows = pd.read_parquet(DATA / "designs/flights_2013.parquet")
        return rows.drop(columns=["date", "tailnum"]), ["air_time", "arr_delay", "dep_delay"]
    if name == "census":
        rows = pd.read_parquet(DATA / "models/census_employment.parquet")
        labels = rows[["MAR", "RELP", "CIT", "ANC", "SEX", "RAC1P"]].astype(int).astype(str)
        numbers = rows[["AGEP", "SCHL", "predicted_probability"]].astype(float)
        return pd.concat([numbers, "level " + labels], axis=1), [*numbers]
    rows = pd.read_parquet(DATA / f"two_sample/{name}.parquet").drop_duplicates()
    numbers = [each for each in rows if each not in ("label", "source")][-10:]
    return rows[numbers].astype(float), numbers


def halves(name, rng, n_rows=ROWS):
    rows = table(name)[0]
    rows = rows.iloc[rng.choice(len(rows), n_rows, replace=False)].reset_index(drop=True)
    return rows[: n_rows // 2], rows[n_rows // 2 :].copy()


def rows_of(rows, segment):
    inside = np.ones(len(rows), bool)
    for name, held in segment.items():
        column = rows[name]
        if isinstance(held, tuple):
            inside &= (column > held[0]) & (column <= held[1])
        else:
            inside &= column.isna() if held is None else column == held
    return np.asarray(inside)


def draw_segment(rows, names, n_conditions, rng):
    """Draw until its share is near one between 0.5% and 10%, and it needs each condition."""
    target = np.exp(rng.uniform(np.log(0.005), np.log(0.1)))
    for _ in range(10_000):
        segment, widths = {}, target ** rng.dirichlet(np.full(n_conditions, 4))
        for name, width in zip(rng.choice(names, n_conditions, False), widths, strict=True):
            if rows[name].dtype == object:
                segment[str(name)] = rows[name].iloc[rng.integers(len(rows))]
                continue
            low = rng.choice([0, 1 - width, rng.uniform(0, 1 - width)])
            ends = np.nanquantile(rows[name], [low, min(low + width, 1)])
            segment[str(name)] = ends[0] if low else -np.inf, ends[1] if low < 1 - width else np.inf
        share = rows_of(rows, segment).mean()
        if max(0.005, target / 2) <= share <= min(0.1, 2 * target):
            shorter = (dict(each) for each in combinations(segment.items(), n_conditions - 1))
            if all(rows_of(rows, each).mean() > 1.5 * share for each in shorter):
                return segment
    return draw_segment(rows, names, n_conditions, rng)


def plant(name, n_conditions, kind, rng):
    """Return A, B, B before the change, the segment and the column."""
    a, before = halves(name, rng)
    column, b = str(rng.choice(table(name)[1])), before.copy()
    segment = draw_segment(b, [each for each in b if each != column], n_conditions, rng)
    inside, sd = rows_of(b, segment), stats.iqr(b[column], nan_policy="omit", scale="normal")
    if kind == "vanish":
        return a, b[~inside], before, segment, None
    values = b.loc[inside, column]
    b.loc[inside, column] = {
        "shift": values + sd,
        "unit": values * 1.609,
        "noise": values + rng.normal(0, 2 * sd, len(values)),
        "blank": values.where(rng.random(len(values)) < 0.5),
    }[kind]
    return a, b, before, segment, column


@numba.njit
def _largest_gaps(cell, in_b, order, last_of_tie, sizes):
    below, gaps, since = np.zeros(sizes.shape), np.zeros(len(sizes)), 0
    for place in range(len(order)):
        i = order[place]
        below[cell[i], in_b[i]] += 1 / sizes[cell[i], in_b[i]]
        if last_of_tie[place]:
            for i in order[since : place + 1]:
                gaps[cell[i]] = max(gaps[cell[i]], abs(below[cell[i], 0] - below[cell[i], 1]))
            since = place + 1
    return gaps


def ks_in_groups(a, b):
    """Bonferroni over every group of up to three levels or quartiles.

    Each has a KS test of every other number, with blanks as its least, and a test of its size.
    """
    rows, in_b = pd.concat([a, b], ignore_index=True), np.repeat([0, 1], [len(a), len(b)])
    codes, sorted_numbers, pvalues = {}, {}, []
    for name, column in rows.items():
        if column.dtype != object:
            order = np.argsort(values := column.fillna(-1e300).to_numpy())
            sorted_numbers[name] = order, np.append(np.diff(values[order]) > 0, True)
            column = pd.qcut(column, 4, labels=False, duplicates="drop")
        codes[name] = pd.factorize(column, use_na_sentinel=False)[0]
    for names in (each for k in range(4) for each in combinations(codes, k)):
        cell = np.zeros(len(rows), int)
        for name in names:
            cell = cell * (codes[name].max() + 1) + codes[name]
        cell = pd.factorize(cell)[0]
        sizes = np.bincount(2 * cell + in_b, minlength=2 * cell.max() + 2).reshape(-1, 2) * 1.0
        fewer, n = sizes[(large := sizes.sum(axis=1) >= 10)].T, sizes.sum(axis=1)[large]
        tails = special.bdtr(fewer, n.astype(int), [[1 - in_b.mean()], [in_b.mean()]])
        pvalues.append(2 * tails.min(axis=0))
        both = sizes.min(axis=1) >= 5
        for name in sorted_numbers.keys() - names:
            gaps = _largest_gaps(cell, in_b, *sorted_numbers[name], sizes)[both]
            pvalues.append(special.kolmogorov(gaps * (1 / sizes[both]).sum(axis=1) ** -0.5))
    pvalues = np.concatenate(pvalues)
    return pvalues.min() * len(pvalues)


def boosted_classifier(a, b, rng):
    """Train on half of the rows, and test the others' scores by Mann and Whitney."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    rows, in_b = pd.concat([a, b], ignore_index=True), np.repeat([0, 1], [len(a), len(b)])
    rows = rows.astype({name: "category" for name in rows if rows[name].dtype == object})
    train = rng.random(len(rows)) < 0.5
    model = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    scores = model.fit(rows[train], in_b[train]).decision_function(rows[~train])
    return stats.mannwhitneyu(*(scores[in_b[~train] == j] for j in (0, 1)), alternative="less")[1]


def is_named(findings, before, segment, column):
    """Say whether the first finding has the column, and rows with a Jaccard index of 0.8."""
    if not findings:
        return False
    found, true = rows_of(before, findings[0].segment), rows_of(before, segment)
    right = findings[0].columns == (column,) if column else {*findings[0].columns} & {*segment}
    return bool(right) and (found & true).sum() >= 0.8 * (found | true).sum()


def planted(options):
    """Changes in 0.5% to 10% of 8,000 + 8,000 rows: how often each method finds them."""
    runs = []
    for name in ("flights", "census", "higgs"):
        for k in (1, 2, 3):
            for kind in KINDS:
                for rng in generators(options, (name, k, kind), 8):
                    a, b, *truth = plant(name, k, kind, rng)
                    result = bo.compare(a, b, rng=rng, **FEW)
                    pvalues = result.pvalue, ks_in_groups(a, b), boosted_classifier(a, b, rng)
                    found = [each <= ALPHA for each in pvalues]
                    named = is_named(result.findings, *truth) if found[0] else np.nan
                    runs.append((name, k, kind, *found, float(named)))
    methods = ["Bochner", "KS in groups", "boosting", "named, of Bochner's finds"]
    runs = pd.DataFrame(runs, columns=["table", "conditions", "change", *methods])
    header("runs", "number", *methods)
    row("all", len(runs), *runs[methods].mean())
    for by in ("table", "conditions", "change"):
        for key, own in runs.groupby(by, sort=False):
            row(f"{by}: {key}", len(own), *own[methods].mean())
    cells = runs.groupby(["table", "conditions", "change"])[methods].mean()
    print("\nCells in which a baseline is ahead:\n")
    print(cells[cells[methods[1:3]].max(axis=1) > cells["Bochner"]].to_string())


def change_all_rows(b, column, kind, size, rng):
    values = b[column]
    sd = stats.iqr(values, nan_policy="omit", scale="normal")
    some = rng.random(len(b))
    b[column] = {
        "shift": lambda: values + 0.06 * size * sd,
        "gain": lambda: values * (1 + 0.03 * size),
        "noise": lambda: values + rng.normal(0, 0.2 * size**0.5 * sd, len(b)),
        "blank": lambda: values.where(some > 0.003 * size),
        "shuffle": lambda: values.where(some > 0.08 * size, rng.permutation(values)),
    }[kind]()


def all_rows(options):
    """Changes in all of 2,000 + 2,000 rows: power with and without the search, and wrong blame."""
    header("change", "runs", "found", "with segments=False", "a segment comes first")
    for size, repeats in ((1, 16), (8, 8)):
        for kind in ("shift", "gain", "noise", "blank", "shuffle"):
            found = []
            for name in ("flights", "census", "magic", "higgs"):
                for rng in generators(options, (name, kind, size), repeats):
                    a, b = halves(name, rng, 4_000)
                    change_all_rows(b, rng.choice(table(name)[1]), kind, size, rng)
                    on = bo.compare(a, b, rng=(seed := rng.integers(2**31)), **FEW)
                    off = bo.compare(a, b, rng=seed, segments=False, **FEW) if size == 1 else None
                    first = any(each.segment for each in on.findings[:1])
                    found.append(
                        (on.pvalue <= ALPHA, off.pvalue <= ALPHA if off else np.nan, first)
                    )
            row(f"{kind}, {'faint' if size == 1 else 'plain'}", len(found), *np.mean(found, axis=0))


def nulls(options):
    """Random halves of 1,500 + 1,500 rows, as they are or with noise in B: false alarms."""
    header("B", "runs", "alarms")
    for case in ("as it is", "noise in two columns", "noise in a segment"):
        alarms = []
        for name in ("flights", "census", "magic", "higgs"):
            for rng in generators(options, (name, case), 75):
                a, b = halves(name, rng, 3_000)
                columns = rng.choice(table(name)[1], 1 + ("two" in case), replace=False)
                inside = case != "as it is"
                if "segment" in case:
                    others = [each for each in b if each not in columns]
                    inside = 2 * rows_of(b, draw_segment(b, others, rng.integers(1, 4), rng))
                for each in columns:
                    sd = stats.iqr(b[each], nan_policy="omit", scale="normal")
                    b[each] += inside * rng.uniform(0.1, 1.5) * sd * rng.normal(size=len(b))
                result = bo.compare(a, b, rng=rng, **FEW)
                alarms.append(
                    (result.pvalue if case == "as it is" else result.signal_pvalue) <= ALPHA
                )
        row(case, len(alarms), np.mean(alarms))


def incidents():
    """Yield the counts before the alarm and at it, the attributes and the causes."""
    for _, case in pd.read_parquet(DATA / "models/video_incidents.parquet").groupby("case"):
        case = case.dropna(axis=1, how="all")
        fixed = {"case", "minutes_from_alarm", "stalled", "viewers", "causes"}
        names = [name for name in case if name not in fixed]
        before, alarm = case[case.minutes_from_alarm < 0], case[case.minutes_from_alarm == 0]
        yield before, alarm, names, json.loads(case.causes.iloc[0])


def expanded(counts, names):
    """Return a row for each viewer."""
    stalled = np.minimum(counts.stalled, counts.viewers).to_numpy()
    repeats = np.r_[stalled, counts.viewers - stalled]
    labels = pd.concat([counts[names]] * 2).astype(str).astype("category")
    return (
        labels.assign(stalled=np.repeat([1, 0], len(counts)))
        .iloc[np.random.default_rng(0).permutation(np.repeat(np.arange(len(repeats)), repeats))]
        .reset_index(drop=True)
    )


def video(options):
    """Incidents of a video service: the four minutes before against the alarm's, by viewer."""
    right = []
    for before, alarm, names, causes in [*incidents()][:: 10 if options.quick else 1]:
        a, b = expanded(before, names), expanded(alarm, names)
        result = bo.compare(a, b, given=names, categorical=names, rng=0, **FEW)
        first = [{k: str(v) for k, v in each.segment.items()} for each in result.findings[:1]]
        right.append(any(each in causes for each in first))
    header("incidents", "the labelled cause comes first")
    row(len(right), sum(right))


def speed(options):
    """Processor time of `compare` with the search, over that without it."""
    rng = np.random.default_rng(options.seed)
    cases = {f"{n:,} × {d}": rng.normal(size=(2, n, d)) for n, d in _SHAPES}
    cases |= {name: halves(name, rng) for name in ("flights", "census", "magic")}
    cases["flights, with a segment"] = plant("flights", 2, "shift", rng)[:2]
    wines = (DATA / f"two_sample/winequality-{each}.csv" for each in ("red", "white"))
    cases["red and white wine"] = [pd.read_csv(each, sep=";") for each in wines]
    header("a side", "seconds without", "ratio")
    for name, (a, b) in cases.items():
        times = np.full(2, np.inf)
        for segments in (True, False) * 3:
            start = time.process_time()
            bo.compare(a, b, segments=segments, n_resamples=999, n_jobs=1, rng=0)
            times[+segments] = min(times[+segments], time.process_time() - start)
        row(name, times[0], times[1] / times[0])


_SHAPES = (300, 5), (1_000, 10), (10_000, 10), (500_000, 10), (2_000, 50), (1_000, 500)

if __name__ == "__main__":
    main(planted, all_rows, nulls, video, speed)
