"""Sentences about two columns together, and about the differences within paired rows."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from bochner.comparison.evidence import Evidence, moments_of
from bochner.data.columns import Column, Labels, concatenate, is_missing
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.buckets import Codes
from bochner.results.finding import Finding
from bochner.results.units import percent

_BANDS = 4


def describe_pair(evidence: Evidence, index: int) -> Finding:
    """Say what moved: a correlation, a level's mean, or the share of one cell of the two."""
    source = evidence.source("pairs")
    encoding, (a, b) = source.features.encoding, source.features.pairs[index]
    first, second = columns = encoding.owners[a], encoding.owners[b]
    levels = [""] * len(encoding.numeric) + [v for own in encoding.levels.values() for v in own]
    moments = np.array([_moments(part, index, a, b) for part in source.parts]).T
    mean_a, variance_a, mean_b, variance_b, covariance = moments
    r = ratio(covariance, np.sqrt(variance_a * variance_b)).clip(-1, 1)
    given = mean_a + ratio(covariance, mean_b)  # the mean of the first where the second is 1
    error = np.sqrt(sum(1 / part.effective_rows for part in source.parts))
    moved = abs(r[1] - r[0]) > max(0.03, 3 * error * (1 - (r**2).min()))
    strength = 0.0
    where = f"Where {second!r} is {levels[b]!r}"

    if second in encoding.numeric and moved:
        x, y = (f"{each:+.{3 if abs(each) > 0.99 else 2}f}" for each in r)
        text = f"The correlation of {first!r} and {second!r} is {x} in A and {y} in B"
    elif first in encoding.numeric and second in encoding.levels and moved:
        x, y = map(evidence.units(first).value, encoding.center[a] + encoding.scale[a] * given)
        text = f"{where}, the mean of {first!r} is {x} in A and {y} in B"
    elif evidence.rows:
        text, strength = _telling_cell(evidence, columns)
    elif first in encoding.levels:
        x, y = map(percent, given.clip(0, 1).round(6))
        text = f"{where}, {first!r} is {levels[a]!r} in {x} of A and {y} of B"
    else:
        text = (
            f"{first!r} and {second!r} are related differently, in a way that no correlation "
            "shows. Compare rows to see where"
        )
    return Finding(columns, "dependence", float(r[1] - r[0]), text, strength=strength)


def describe_within_pairs(evidence: Evidence, kind: str, columns: tuple[str, ...]) -> Finding:
    """Describe differences within pairs that are not symmetric about zero."""
    assert evidence.differences is not None
    table = [*evidence.differences[0].tables.values()][1]
    first, second = table[columns[0]], table[columns[-1]]
    if isinstance(first, Labels):
        text, strength = _telling_cell(evidence, columns)
        return Finding(columns, kind, strength, text, strength=strength)
    changes, present = 2 * first, ~is_missing(first) & ~is_missing(second)
    amount, other = (evidence.units(columns[i]).amount for i in (0, -1))
    if kind == "dependence":
        codes, bands = _bands(second if isinstance(second, Labels) else 2 * second, other)
        counts, sums = (np.bincount(codes[present], w) for w in (None, changes[present]))
        gaps = ratio(sums, counts) - changes[present].mean()
        top = int(np.argmax(counts * gaps**2))
        subject = (
            repr(columns[1]) if isinstance(second, Labels) else f"the change in {columns[1]!r}"
        )
        text = (
            f"Within pairs, {columns[0]!r} changes by {amount(sums[top] / counts[top])} on average "
            f"where {subject} is {bands[top]}, against {amount(changes[present].mean())} in all"
        )
        return Finding(columns, kind, float(gaps[top]), text)
    changes = np.sort(changes[present])
    limits = np.abs(changes)
    up = len(changes) - np.searchsorted(changes, limits)
    down = np.searchsorted(changes, -limits, "right")
    top = int(np.argmax((up - down) ** 2 / (up + down) * (limits > 0)))
    rise, fall = up[top] / len(changes), down[top] / len(changes)
    text = (
        f"Within pairs, {columns[0]!r} rises by {amount(limits[top])} or more in {percent(rise)}, "
        f"but falls as far in {percent(fall)}"
    )
    # It matters as much as the shift that it makes, beside the spread between the subjects.
    spread = evidence.features.encoding.scale[evidence.features.encoding.numeric.index(columns[0])]
    strength = float(limits[top] * abs(rise - fall) / spread)
    return Finding(columns, kind, float(rise - fall), text, strength=strength)


def _moments(summary: Summary, index: int, a: int, b: int) -> tuple[float, ...]:
    (mean_a, variance_a), (mean_b, variance_b) = moments_of(summary, a), moments_of(summary, b)
    product = ratio(summary.totals["products"][index], summary.present("pairs", [index]).sum())
    return mean_a, variance_a, mean_b, variance_b, float(product - mean_a * mean_b)


def _telling_cell(evidence: Evidence, columns: tuple[str, ...]) -> tuple[str, float]:
    """Find where the share of one column's level or band changed most, given the other's."""
    rows, words = evidence.rows, [evidence.units(name).value for name in columns]
    assert rows is not None
    pooled = (concatenate([table[name] for table in rows.tables.values()]) for name in columns)
    (first, second), bands = zip(*map(_bands, pooled, words), strict=True)
    present, weights = (first >= 0) & (second >= 0), rows.design.balanced()
    counts = np.zeros((2, *map(len, bands)))
    cells = rows.design.sample[present], first[present], second[present]
    np.add.at(counts, cells, 1 if weights is None else weights[present])
    if len(bands[0]) < len(bands[1]):  # it reads best given the column with fewer levels
        counts, bands, columns = counts.mT, bands[::-1], columns[::-1]
    totals = counts.sum(axis=1, keepdims=True)
    shares = ratio(counts, totals)
    angles = np.diff(np.arcsin(shares.clip(0, 1) ** 0.5), axis=0)[0]
    i, j = np.unravel_index(np.argmax(angles**2 * totals.min(axis=0)), angles.shape)
    x, y = map(percent, shares[:, i, j])
    text = (
        f"Where {columns[1]!r} is {bands[1][j]}, {columns[0]!r} is {bands[0][i]} in {x} of A and "
        f"{y} of B"
    )
    return text, float(2 * abs(angles[i, j]) * (totals[..., j].sum() / totals.sum()) ** 0.5)


def _bands(column: Column, word: Callable[[float], str]) -> tuple[Codes, list[str]]:
    """Return each row's level, or its band of values, and what to call those."""
    if isinstance(column, Labels):
        return column.codes, [*map(repr, column.levels)]
    missing = is_missing(column)
    cuts = np.unique(np.quantile(column[~missing], np.arange(1, _BANDS) / _BANDS, method="lower"))
    ends = [*map(word, cuts)]
    names = [f"up to {ends[0]}", *(f"over {a} and up to {b}" for a, b in pairwise(ends))]
    return np.where(missing, -1, np.searchsorted(cuts, column)), [*names, f"over {ends[-1]}"]
