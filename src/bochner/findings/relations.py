"""The kinds of finding among several columns, and in the differences within paired rows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._errors import listing
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import spread_rows
from bochner.embeddings.summary import ratio
from bochner.findings.kind import (
    NOISE_COULD,
    Change,
    Rejection,
    change_in_share,
    declare,
)
from bochner.results.sizes import cohens_h
from bochner.results.units import digits_of, percent
from bochner.two_sample.sums import Sums

# These shape the words for a change that a test has found, and move no p-value.
_BANDS = 4  # of a number's values: its quartiles
_LEAST_MOVE = 0.03  # of a correlation, for two decimals to show it
_TERMS = 5  # of a combination, that are written out
_ROWS = 20_000
_LIMITS = 2_000  # amounts by which pairs may be said to rise


@declare("dependence", caveat='Shared noise could explain it, unless noise is "independent".')
def dependence(found: Rejection) -> Change:
    """B's correlation less A's. The words are for that, a level's mean, or the share of a cell."""
    if found.within_pairs:
        return (_dependence_within_pairs if found.of_differences else _telling_cell)(found)
    sums, columns = found.sums, found.columns
    source = sums.values if found.levels else sums.source("pairs")
    encoding, (first, second) = source.features.encoding, columns
    every = [""] * len(encoding.numeric) + [v for own in encoding.levels.values() for v in own]
    levels = found.levels or tuple(every[j] for j in source.features.pairs[found.position])
    r, given = _of_rows(found, levels) if sums.rows else _of_sketches(found)
    error = np.sqrt(sum(1 / part.effective_rows for part in source.parts))
    moved = abs(r[1] - r[0]) > max(_LEAST_MOVE, 3 * error * (1 - (r**2).min()))

    if second in encoding.numeric and moved:
        plain, among = change_in_correlation(columns, r), sums.among
        change = plain._replace(clause=lambda sides: among + plain.clause(sides))
    elif first in encoding.numeric and second in encoding.levels and moved:
        scale = encoding.scale[encoding.numeric.index(first)]
        words = partial(sums.units(first).value, scale=10 * scale)
        change = change_within_level(columns, repr(levels[1]), "the mean of", given, words)
    elif sums.rows:
        change = _telling_cell(found)
    elif first in encoding.levels:
        cell = repr(levels[0]), repr(levels[1])
        change = change_in_cell(columns, cell, given.clip(0, 1).round(6))._replace(strength=0.0)
    else:
        change = change_in_relation(columns, ". Compare rows to see where")
    return change._replace(size=r[1] - r[0])


def _of_rows(found: Rejection, levels: tuple[str, ...]) -> tuple[Floats, Floats]:
    """Return each sample's correlation, and its mean of the first column where the second is 1."""
    sums, columns = found.sums, dict[str, Any]()
    assert sums.rows is not None
    for name, level in zip(found.columns, levels, strict=True):
        columns[name] = column = sums.rows.column(name)
        if isinstance(column, Labels):
            columns[name] = np.where(column.codes < 0, np.nan, column.positions([level]) == 0)
    c = sums.covariances(columns)
    given = [ratio(w @ (x * y), w @ y) for (x, y), w in sums.samples(*columns.values())]
    return ratio(c[:, 0, 1], c[:, 0, 0] ** 0.5 * c[:, 1, 1] ** 0.5).clip(-1, 1), np.array(given)


def _of_sketches(found: Rejection) -> tuple[Floats, Floats]:
    """The same from sums. Only the products are of the rows that have both columns."""
    source = found.sums.source("pairs")
    encoding, (a, b) = source.features.encoding, source.features.pairs[found.position]
    (mean_a, variance_a), (mean_b, variance_b) = source.moments(a), source.moments(b)
    products = np.array([part.totals["products"][found.position] for part in source.parts])
    weights = np.array([part.present("pairs", [found.position]).sum() for part in source.parts])
    covariance = ratio(products, weights) - mean_a * mean_b
    given = mean_a + ratio(covariance, mean_b)
    if a < len(encoding.numeric):
        given = encoding.center[a] + encoding.scale[a] * given
    return ratio(covariance, np.sqrt(variance_a * variance_b)).clip(-1, 1), given


def change_in_correlation(columns: tuple[str, ...], r: Floats, robust: bool = False) -> Change:
    subject = f"the {'robust ' * robust}correlation of {columns[0]!r} and {columns[1]!r}"
    return _change_in_value(subject, r, spell_correlation)


def spell_correlation(r: float) -> str:
    return f"{r:+.{3 if abs(r) > 0.99 else 2}f}"


def change_within_level(
    columns: tuple[str, ...], level: str, centre: str, values: Floats, words: Callable[[float], str]
) -> Change:
    subject = f"where {columns[1]!r} is {level}, {centre} {columns[0]!r}"
    return _change_in_value(subject, values, words)


def change_in_cell(columns: tuple[str, ...], cell: tuple[str, str], shares: Floats) -> Change:
    event = f"where {columns[1]!r} is {cell[1]}, {columns[0]!r} is {cell[0]}"
    return change_in_share(event, shares)


def change_in_relation(columns: tuple[str, ...], advice: str = "") -> Change:
    text = "{!r} and {!r} are related differently, in a way that no correlation shows"
    return Change(0.0, lambda _: text.format(*columns) + advice)


def _change_in_value(subject: str, values: Floats, words: Callable[[float], str]) -> Change:
    x, y = map(words, values)
    return Change(
        values[1] - values[0], lambda sides: f"{subject} is {x} in {sides[0]} and {y} in {sides[1]}"
    )


def _telling_cell(found: Rejection) -> Change:
    """Find where the share of one column's level or band changed most, given the other's."""
    sums, columns = found.sums, found.columns
    rows, words = sums.rows, [sums.units(name).value for name in columns]
    assert rows is not None
    (first, second), bands = zip(*map(_bands, map(rows.column, columns), words), strict=True)
    weights = sums.weights(present := (first >= 0) & (second >= 0))
    counts = np.zeros((2, *map(len, bands)))
    cells = rows.design.sample[present], first[present], second[present]
    np.add.at(counts, cells, 1 if weights is None else weights[present])
    if len(bands[0]) < len(bands[1]):  # it reads best given the column with fewer levels
        counts, bands, columns = counts.mT, bands[::-1], columns[::-1]
    totals = counts.sum(axis=1, keepdims=True)
    h = cohens_h(shares := ratio(counts, totals))
    i, j = np.unravel_index(np.argmax(h**2 * totals.min(axis=0)), h.shape)
    strength = float(h[i, j] * (totals[..., j].sum() / totals.sum()) ** 0.5)
    change = change_in_cell(columns, (bands[0][i], bands[1][j]), shares[:, i, j])
    return change._replace(size=strength, strength=strength)


def _bands(column: Column, word: Callable[..., str]) -> tuple[Codes, list[str]]:
    """Return each row's level, or its band of values, and what to call those."""
    if isinstance(column, Labels):
        return column.codes, [*map(repr, column.levels)]
    missing = is_missing(column)
    cuts = np.unique(np.quantile(column[~missing], np.arange(1, _BANDS) / _BANDS, method="lower"))
    digits = digits_of(np.abs(cuts).max(), np.ptp(cuts) * 10, 4)
    cuts = np.unique([float(f"{cut:.{digits}g}") for cut in cuts])  # as they are written
    ends = [word(cut, digits=digits) for cut in cuts]
    names = [f"up to {ends[0]}", *(f"over {a} and up to {b}" for a, b in pairwise(ends))]
    return np.where(
        missing, -1, np.searchsorted(cuts.astype(np.result_type(column, np.float32)), column)
    ), [*names, f"over {ends[-1]}"]


def asymmetry_within_pairs(found: Rejection) -> Change:
    """The share of pairs that rise by some amount, less the share that fall as far."""
    (name,), sums = found.columns, found.sums
    changes, weights = changes_within_pairs(sums, name)
    below = np.append(0, weights.cumsum()) / weights.sum()
    some = np.unique(np.abs(changes[spread_rows(len(changes), _LIMITS)]))
    limits = np.array([float(f"{each:.3g}") for each in some])  # as they are written
    up = 1 - below[np.searchsorted(changes, limits * (1 - 1e-9))]
    down = below[np.searchsorted(changes, -limits * (1 - 1e-9), "right")]
    top = int(np.argmax(ratio((up - down) ** 2, up + down) * (limits > 0)))
    rise, fall = np.round([up[top], down[top]], 12)
    text = (
        f"within pairs, {name!r} rises by {sums.units(name).amount(limits[top])} or more in "
        f"{percent(rise)}, but falls as far in {percent(fall)}"
    )
    # It matters as much as the shift that it makes, beside the spread between the subjects.
    spread = sums.features.encoding.scale[sums.features.encoding.numeric.index(name)]
    return Change(rise - fall, lambda _: text, float(limits[top] * abs(rise - fall) / spread))


def _dependence_within_pairs(found: Rejection) -> Change:
    """The mean change in one column where the other is at some level, less that in all pairs."""
    sums, columns = found.sums, found.columns
    changes, other = (_within_pairs(sums, name) for name in columns)
    if isinstance(changes, Labels):
        return _telling_cell(found)
    present = ~is_missing(changes) & ~is_missing(other)
    changes, weights = changes[present], _weights_of_pairs(sums)[present]
    amount, overall = sums.units(columns[0]).amount, np.average(changes, weights=weights)
    codes, bands = _bands(other, sums.units(columns[1]).amount)
    counts, totals = (np.bincount(codes[present], w) for w in (weights, weights * changes))
    means = ratio(totals, counts)
    top = int(np.argmax(counts * (means - overall) ** 2))
    subject = "the change in " * (not isinstance(other, Labels)) + repr(columns[1])
    text = (
        f"within pairs, {columns[0]!r} changes by {amount(means[top])} on average where {subject} "
        f"is {bands[top]}, against {amount(overall)} in all"
    )
    return Change(means[top] - overall, lambda _: text)


def changes_within_pairs(sums: Sums, name: str) -> tuple[Floats, Floats]:
    """Return B's number less A's in each whole pair, in rising order, and the pairs' weights."""
    changes = np.asarray(_within_pairs(sums, name))
    order = np.flatnonzero(~is_missing(changes))
    order = order[np.argsort(changes[order])]
    return changes[order], _weights_of_pairs(sums)[order]


def _weights_of_pairs(sums: Sums) -> Floats:
    assert sums.differences is not None
    weight, n_pairs = sums.differences[0].design.weight, sums.differences[0].n_rows[0]
    return np.ones(n_pairs) if weight is None else weight[:n_pairs]


def _within_pairs(sums: Sums, name: str) -> Column:
    """Return B's value less A's in each pair, or the pair's level."""
    assert sums.differences is not None
    half = [*sums.differences[0].tables.values()][1][name]
    return half if isinstance(half, Labels) else 2 * half


@declare(
    "interaction", diagnosed_after=("combination",), caveat=NOISE_COULD, precedence=2, omnibus=True
)
def interaction(found: Rejection) -> Change | None:
    """The change in the mean product of three standard scores."""
    if found.within_pairs or np.linalg.matrix_rank(found.frequencies) == 1:
        return None
    _, columns, samples = _learned_columns(found)
    means = np.array([np.average(_standard(x, w)[0].prod(axis=1), weights=w) for x, w in samples])
    subject = (
        f"{found.sums.among}{listing(columns)} are tied together in another way: the mean product "
        "of their standard scores"
    )
    return _change_in_value(subject, means, "{:z.2f}".format)._replace(columns=columns)


@declare("combination", caveat=NOISE_COULD, omnibus=True)
def combination(found: Rejection) -> Change | None:
    """The shift of a weighted sum of columns, in its standard deviations."""
    if found.within_pairs or np.linalg.matrix_rank(found.frequencies) > 1:
        return None
    (chosen, columns, samples), encoding = _learned_columns(found), found.sums.features.encoding
    along = found.frequencies[0, chosen]
    along = along / np.linalg.norm(along) * np.sign(along[0])
    moments = []
    for x, w in samples:
        scores, mean, sd = _standard(x @ along, w)
        moments.append((mean, sd, np.average(scores**3, weights=w)))
    labels = [*map(repr, encoding.numeric)]
    labels += [f"[{n!r} is {v!r}]" for n, levels in encoding.levels.items() for v in levels]
    terms = " ".join(f"{along[i]:+.2f} {labels[j]}" for i, j in enumerate(chosen[:_TERMS]))
    more = f" and {len(chosen) - _TERMS:,} smaller terms" * (len(chosen) > _TERMS)
    among = found.sums.among
    in_a, in_b = ("{:z.2f}, {:z.2f} and {:z.2f}".format(*each) for each in moments)
    return Change(
        float((moments[1][0] - moments[0][0]) / (moments[0][1] or 1)),
        lambda sides: (
            f"{among}a combination of standardised columns differs: {terms}{more}. Its mean, sd "
            f"and skewness are {in_a} in {sides[0]}, and {in_b} in {sides[1]}"
        ),
        columns=columns,
    )


KINDS = (dependence, interaction, combination)


def _learned_columns(
    found: Rejection,
) -> tuple[Codes, tuple[str, ...], list[tuple[Floats, Floats | None]]]:
    """Return the encoded columns involved, their names, and each sample's values and weights."""
    sums, frequencies = found.sums, found.frequencies
    assert sums.rows is not None
    design = sums.rows.design
    x = sums.rows.adjusted.encoded(rows := spread_rows(len(design.sample), _ROWS))
    sizes = np.linalg.norm(frequencies, axis=0) * np.nanstd(x.clip(-10, 10), axis=0)
    chosen = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    complete = (np.abs(x := x[:, chosen]) < 1e99).all(axis=1)
    x, rows, weights = x[complete].clip(-10, 10), rows[complete], design.balanced()
    samples = [
        (x[own], None if weights is None else weights[rows][own])
        for own in (design.sample[rows] == j for j in (0, 1))
    ]
    return chosen, found.columns[:_TERMS], samples


def _standard(x: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    mean = np.average(x, 0, weights)
    sd = np.average((x - mean) ** 2, 0, weights) ** 0.5
    return (x - mean) / np.maximum(sd, 1e-12), mean, sd
