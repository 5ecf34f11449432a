"""The statistics of a comparison that is repeated as its rows arrive, and their e-values.

Every look must measure the same features with the same prior weights, or it would be a new chance
of a false alarm. So both are settled by the first rows, and nothing is drawn at random.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bochner._arrays import Floats, spans
from bochner.data.columns import Column, Labels, concatenate, is_missing
from bochner.design.problem import Problem
from bochner.inference.contrast import Contrast, Formula
from bochner.inference.e_values import e_value, joint_e_value
from bochner.inference.estimate import Estimate, amplitude_contrast, phase_contrast

MOST_PAIRED_COLUMNS = 24  # a bound on time: 276 pairs
_PAIRED_LEVELS = 3  # the first of a category, which are tested in pairs; a bound on time too
_JOINTLY = 64  # tests of one family; a bound on memory
_CELLS = 2**17  # that are measured at a time, which stay in the cache
_FIRST_STEPS = 16  # of each sample, which give a column's scale to about 20%
_FARTHEST = 1e50  # so that the squares of products stay finite
_ROUNDING = 1e-18  # of a variance, in features of about 1
_FREQUENCIES = 0.5, 1.0, 2.0, 4.0
_OCTAVES = 2.0 ** np.arange(-4, 6)
# Prior weights, which are conventions. A column's is shared among what can change in it.
_MEAN, _RANKS, _PHASES, _SPREAD, _SHAPE, _MISSING, _PAIRS = 0.25, 0.15, 0.1, 0.2, 0.15, 0.05, 0.1
_LEVELS = 1 - _MISSING - _PAIRS
_ALONE, _JOINT, _SHARED = 0.7, 0.2, 0.1  # one column changes, many do, or all do alike


class ScaledVariable(NamedTuple):
    """A column's `values` on a fixed scale, or the indicator of a `level`. NaN is missing."""

    name: str
    level: str
    values: Callable[[], Floats]


class Test(NamedTuple):
    """A variable or a pair of them, with its prior weight."""

    variables: tuple[ScaledVariable, ...]
    weight: float


class TestFamily(NamedTuple):
    """Tests that share their `features` and `formula`, and the kind of `finding` that they give.

    The features are a function of each variable's values. Noise cannot change a `signal`.
    """

    finding: str
    signal: bool
    features: Callable[..., Sequence[Floats]]
    formula: Formula
    tests: Sequence[Test]

    def features_of(self, tests: Sequence[Test]) -> Floats:
        """Return the features in shape (tests, features, rows)."""
        found = [self.features(*(each.values() for each in test.variables)) for test in tests]
        return np.array(found, np.float64)


class Evidence(NamedTuple):
    """Some tests' z-scores and e-values, along the last axis, and the e-value of all `together`.

    The e-values are multiplied by the prior weights.
    """

    family: TestFamily
    z: Floats
    alone: Floats
    together: Any


Measure: TypeAlias = Callable[[TestFamily], tuple[Floats, Floats]]
"""Gives a family's statistics (..., m), and two covariance matrices of them (2, ..., m, m)."""


def weigh(families: Iterable[TestFamily], measure: Measure, precision: Any) -> Iterator[Evidence]:
    """Yield the evidence of each family, under the less favourable of two covariances."""
    for whole in families:
        for part in spans(len(whole.tests), _JOINTLY):
            values, covariances = measure(family := whole._replace(tests=whole.tests[part]))
            errors = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1).clip(0) + _ROUNDING)
            z, correlation = values / errors, covariances / errors[..., None] / errors[..., None, :]
            weights, least = np.array([each.weight for each in family.tests]), np.abs(z).min(axis=0)
            alone = weights * e_value(least, np.asarray(precision)[..., None])
            joint = joint_e_value(z, correlation, precision).min(axis=0)
            summed = z.sum(axis=-1) / np.sqrt(correlation.sum(axis=(-2, -1)).clip(1))
            shared = e_value(np.abs(summed).min(axis=0), precision)
            together = _ALONE * alone.sum(axis=-1) + weights.sum() * (
                _JOINT * joint + _SHARED * shared
            )
            yield Evidence(family, least, alone, together)


def pvalues_of(evidence: Sequence[Evidence]) -> tuple[Floats, Floats]:
    """Return those of one distribution and of one signal, from weighted means of e-values."""
    of_noise = (test.weight for e in evidence if not e.family.signal for test in e.family.tests)
    of_signal = sum(e.together for e in evidence if e.family.signal) / (1 - sum(of_noise))
    pvalue = 1 / np.maximum(sum(e.together for e in evidence), 1)
    return pvalue, np.maximum(pvalue, 1 / np.maximum(of_signal, 1))


def families_of(problem: Problem, noise: str) -> Iterator[TestFamily]:
    """Yield all that is tested. The weights add up to 1 at most, whatever levels are to come."""
    parts = {name: [table[name] for table in problem.tables.values()] for name in problem.columns}
    labels = {name: own for name, own in parts.items() if isinstance(own[0], Labels)}
    numbers = [_number(name, own) for name, own in parts.items() if name not in labels]

    def of_numbers(weight: float) -> list[Test]:
        return [Test((each,), weight / len(parts)) for each in numbers]

    yield TestFamily("shift", True, _itself, _difference, of_numbers(_MEAN))
    yield TestFamily("shift", True, partial(_waves, _OCTAVES), _phases, of_numbers(_RANKS))
    n = len(_FREQUENCIES)
    for omega in _FREQUENCIES:
        waves = partial(_waves, [omega])
        yield TestFamily("shift", True, waves, _phases, of_numbers(_PHASES / n))
        yield TestFamily("spread", False, waves, _moduli, of_numbers(_SPREAD / n))
    for omega in _FREQUENCIES[:-1]:
        waves = partial(_waves, [omega, 2 * omega])
        yield TestFamily("shape", True, waves, _bispectra, of_numbers(_SHAPE / (n - 1)))
    columns = [[(each, 1.0)] for each in numbers]  # as they enter pairs, each with a weight
    for name, own in labels.items():
        indicator = partial(_indicator, name, concatenate(own))
        tests = [Test((indicator(v),), _LEVELS * w / len(parts)) for v, w in _level_weights(own)]
        yield TestFamily("category_shares", True, _itself, _difference, tests)
        firsts = _in_order_of_arrival(own[0])[:_PAIRED_LEVELS]
        columns.append([(indicator(level), 1 / _PAIRED_LEVELS) for level in firsts])

    shared = problem.shared_columns
    gaps = (name for name in shared if any(t.n_missing[name] for t in problem.whole.values()))
    tests = [Test((_missing(problem, name),), _MISSING / len(shared)) for name in gaps]
    yield TestFamily("missingness", True, _itself, _difference, tests)
    if len(parts) <= MOST_PAIRED_COLUMNS:
        pairs = [*combinations(columns, 2)]
        tests = [
            Test((x, y), _PAIRS * v * w / len(pairs))
            for pair in pairs
            for (x, v), (y, w) in product(*pair)
        ]
        yield TestFamily("dependence", noise == "independent", _products, _covariances, tests)


def contrast_of(problem: Problem) -> Contrast:
    """Return the design as a regression. Subjects that only one sample has stay on their own."""
    design, partly = problem.design, problem.design.subject is not None
    weight = np.ones(len(design.sample)) if design.weight is None else design.weight
    stratum, cluster = design.stratum, design.stratum if design.paired else design.unit
    if partly and not design.block_length:
        stratum, cluster = None, design.subject
    assert cluster is not None
    return Contrast(
        design.sample,
        weight if partly or design.contrast_weight is None else design.contrast_weight,
        np.zeros(len(weight), np.intp) if stratum is None else stratum,
        np.nan_to_num(np.reshape([*_covariates(problem)], (-1, len(weight)))),
        cluster,
        paired=design.paired,
    )


def measure_rows(contrast: Contrast, n_rows: int, family: TestFamily) -> tuple[Floats, Floats]:
    """The `Measure` of the rows as they are now."""
    parts = spans(len(family.tests), max(1, _CELLS // n_rows))
    found = (contrast.measure(family.formula, family.features_of(family.tests[p])) for p in parts)
    values, terms = zip(*found, strict=True)
    errors = np.concatenate(terms, axis=1)
    return np.concatenate(values), errors @ errors.mT


def _covariates(problem: Problem) -> Iterator[Floats]:
    """Yield each level, and each number with its waves, which fit a smooth curve."""
    for name, column in problem.covariates.columns.items() if problem.covariates else ():
        yield 1.0 * is_missing(column)
        if isinstance(column, Labels):
            yield from (1.0 * (column.codes == code) for code in range(len(column.levels)))
        else:
            parts = [column[problem.design.sample == j] for j in (0, 1)]
            yield (values := _number(name, parts).values())
            yield from _waves(_FREQUENCIES[:-1], values)


def _number(name: str, parts: Sequence[Column]) -> ScaledVariable:
    """The scale is the median of the first steps from one value to another.

    That is about the sd of a normal column, and the size of a purchase in one that is mostly 0.
    """
    seen = [np.asarray(part[~is_missing(part)], np.float64) / 2 for part in parts]
    steps = [np.abs(np.diff(each)) for each in seen]
    first = np.concatenate([each[each > 0][:_FIRST_STEPS] for each in steps])
    starts = np.concatenate([each[:1] for each in seen]) if any(map(len, seen)) else np.zeros(1)
    scale = np.median(first) if len(first) else np.ptp(starts) or 1.0
    column = np.asarray(concatenate(parts), np.float64) / 2  # halves, whose differences are finite
    with np.errstate(over="ignore"):
        values = ((column - starts.mean()) / scale).clip(-_FARTHEST, _FARTHEST)
    values[is_missing(column)] = np.nan
    return ScaledVariable(name, "", lambda: values)


def _in_order_of_arrival(part: Any) -> list[str]:
    codes, first = np.unique(part.codes[part.codes >= 0], return_index=True)
    return [part.levels[code] for code in codes[np.argsort(first)]]


def _level_weights(parts: Sequence[Any]) -> list[tuple[str, float]]:
    """Weigh levels by their order of arrival, so that a new one takes from no other.

    The commonest are listed first, since which are tested jointly must not follow the samples.
    """
    weights, column = defaultdict[str, float](float), concatenate(parts)
    for part in parts:
        for j, level in enumerate(_in_order_of_arrival(part)):
            weights[level] += (4 / (j + 4) - 4 / (j + 5)) / len(parts)
    counts = dict(zip(column.levels, column.counts(), strict=True))
    return sorted(weights.items(), key=lambda each: (-counts[each[0]], each[0]))


def _indicator(name: str, column: Any, level: str) -> ScaledVariable:
    code = column.levels.index(level)
    return ScaledVariable(
        name, level, lambda: np.where(column.codes < 0, np.nan, column.codes == code)
    )


def _missing(problem: Problem, name: str) -> ScaledVariable:
    kept = zip(problem.whole.values(), problem.by_table(problem.positions), strict=True)
    values = np.concatenate([is_missing(table[name])[rows] for table, rows in kept])
    return ScaledVariable(name, "", lambda: 1.0 * values)


def _itself(x: Floats) -> list[Floats]:
    return [x]


def _products(x: Floats, y: Floats) -> list[Floats]:
    return [x, y, x * y]


def _waves(frequencies: Sequence[float] | Floats, x: Floats) -> list[Floats]:
    """Whole turns are taken off first, so that single precision is enough."""
    turns = np.multiply.outer(np.divide(frequencies, 2 * np.pi), x)
    angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return [wave(each) for each in angles for wave in (np.cos, np.sin)]


def _phi(means: Estimate) -> Estimate:
    return means[0::2] + means[1::2] * 1j


def _difference(a: Estimate, b: Estimate) -> Estimate:
    return b[0] - a[0]


def _phases(a: Estimate, b: Estimate) -> Estimate:
    """Over many octaves this is near Wilcoxon's statistic: sign(d) ∝ ∫ sin(ωd) d log ω."""
    return phase_contrast(_phi(b), _phi(a)).map(lambda each: each.sum(axis=-1))


def _moduli(a: Estimate, b: Estimate) -> Estimate:
    return amplitude_contrast(_phi(a), _phi(b))[0]


def _bispectra(a: Estimate, b: Estimate) -> Estimate:
    """The phase of φ(2ω)·conj φ(ω)² is the same after a shift, and after symmetric noise."""
    p, q = (phi[1] * (phi[0] * phi[0]).conj() for phi in map(_phi, (a, b)))
    return phase_contrast(q, p)


def _covariances(a: Estimate, b: Estimate) -> Estimate:
    return (b[2] - b[0] * b[1]) - (a[2] - a[0] * a[1])
