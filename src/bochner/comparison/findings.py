"""Which columns and pairs differ, how, and by how much in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bochner._compute.moments import EDGES
from bochner.comparison.evidence import Evidence
from bochner.embeddings.feature_map import AXIS_FREQUENCIES
from bochner.embeddings.summary import Summary
from bochner.inference.combine import adjusted_pvalues
from bochner.inference.nulls import Null
from bochner.two_sample.columns import shift_between
from bochner.two_sample.counts import telling_tail
from bochner.two_sample.statistics import TABLE, scores


@dataclass(frozen=True)
class Finding:
    """One way in which the second data set, B, differs from the first, A.

    Attributes
    ----------
    columns
        One column, or two for a dependence.
    kind, size
        "shift": B's mean less A's. "shape": the largest gap between the two distribution functions,
        once the shift is taken out. "spread": the sd of the noise that B would have to have more
        than A (negative if A has more). "dependence": B's correlation less A's. "category_shares":
        the change in share of the level that stands out most.
        "missingness": the change in the share missing. "outliers": the change in the share of
        values far out on one side.
    description
        The same in a sentence.
    signal
        Whether noise of the assumed kind is ruled out as the cause.
    interval
        For a shift, a 95% interval of the size. It is not adjusted for the search.
    pvalue
        Adjusted over all candidate findings, and never below the p-value of the verdict.
    """

    columns: tuple[str, ...]
    kind: str
    size: float
    description: str
    signal: bool = True
    interval: tuple[float, float] | None = None
    pvalue: float = 1.0


def find(
    evidence: Evidence, null: Null, overall: tuple[float, float], noise: str, alpha: float
) -> tuple[Finding, ...]:
    """Describe the candidates that stand out among all of them, strongest first.

    Among those with one p-value, signal comes before what noise could explain.
    """
    used = [each for each in TABLE if each.finding and null.has(each.needs)]
    values = [(null.for_counts if s.counted else null).once(s.compute) for s in used]
    places = [(s, i) for s, each in zip(used, values, strict=True) for i in range(each.shape[1])]
    statistics = np.hstack(values)
    pvalues = adjusted_pvalues(np.hstack([scores(each, null) for each in used]))
    # Resampling cannot rank beyond its smallest p-value, but chi-squares still can.
    order = np.lexsort((statistics[1:].mean(axis=0) - statistics[0], pvalues))
    found: dict[tuple[tuple[str, ...], str], Finding] = {}
    for best in order[: np.count_nonzero(pvalues <= alpha)]:
        statistic, index = places[best]
        kind, signal = str(statistic.finding), noise in statistic.blind_to
        if kind in ("shape", "spread") and _has_two_values(evidence, index):
            kind, signal = "shift", True  # all that can change is the share of each value
        finding = replace(_DESCRIBERS[kind](evidence, index), signal=signal)
        finding = replace(finding, pvalue=max(float(pvalues[best]), overall[signal]))
        earlier = found.get(key := (finding.columns, finding.kind))
        if finding.pvalue <= alpha and (earlier is None or finding.signal > earlier.signal):
            found[key] = finding
    # A spread is only a symptom of a change in shape, or of outliers that noise cannot explain.
    causes = {f.columns for f in found.values() if f.signal and f.kind in ("shape", "outliers")}
    return tuple(
        replace(each, description=each.description + ("." if each.signal else _CAVEATS[each.kind]))
        for each in sorted(found.values(), key=lambda each: (each.pvalue, not each.signal))
        if not (each.kind == "spread" and each.columns in causes)
    )


_CAVEATS = {
    "spread": ". Noise could explain it.",
    "outliers": ". Look at these rows, though noise with heavy tails is not ruled out.",
    "dependence": ". Noise shared by the columns could explain it; if each column has its own "
    'noise, set noise to "independent".',
}


def _shift(evidence: Evidence, j: int) -> Finding:
    encoding, x, y = evidence.features.encoding, evidence.values.x, evidence.values.y
    name, scale = encoding.numeric[j], encoding.scale[j]
    (mean_x, error_x), (mean_y, error_y) = _mean_and_error(x, j), _mean_and_error(y, j)
    size, reach = scale * (mean_y - mean_x), scale * float(np.hypot(error_x, error_y))
    if abs(size) > reach:
        text = (
            f"The mean of {name!r} is {abs(size):.3g} {_higher(size)} in B "
            f"(95% interval {abs(size) - reach:.3g} to {abs(size) + reach:.3g})"
        )
        return Finding((name,), "shift", size, text, interval=(size - reach, size + reach))
    size = scale * float(shift_between(_phi(x, j), _phi(y, j)))
    text = f"Typical values of {name!r}, if not the mean, are {abs(size):.3g} {_higher(size)} in B"
    return Finding((name,), "shift", size, text)


def _shape(evidence: Evidence, j: int) -> Finding:
    encoding, x, y = evidence.features.encoding, evidence.values.x, evidence.values.y
    name, scale = encoding.numeric[j], encoding.scale[j]
    shifts = 0.0, shift_between(_phi(x, j), _phi(y, j))  # counts line up unshifted
    below_x, below_y = (np.cumsum(s.totals["histograms"][j]) / s.n_rows for s in (x, y))
    moved = (np.interp(EDGES[1:] + shift, EDGES[1:], below_y, left=0) for shift in shifts)
    size = min(float(np.abs(below_x - each).max()) for each in moved)
    sd_x, sd_y = (scale * moments_of(s, j)[1] ** 0.5 for s in (x, y))
    text = (
        f"{name!r} has another shape in B: beyond any shift, the share of rows below a given "
        f"value differs by up to {100 * size:.1f} points in 100, and the sd is {sd_y:.3g} "
        f"against {sd_x:.3g}"
    )
    return Finding((name,), "shape", size, text)


def _spread(evidence: Evidence, j: int) -> Finding:
    """Normal noise of sd σ multiplies |φ(ω)| by exp(−σ²ω²/2), whatever the signal."""
    encoding, x, y = evidence.features.encoding, evidence.values.x, evidence.values.y
    name, scale = encoding.numeric[j], encoding.scale[j]
    moduli = np.abs([_phi(x, j), _phi(y, j)]).clip(1e-9)
    variances = 2 * np.log(moduli[0] / moduli[1]) / AXIS_FREQUENCIES**2
    variance = variances[1 if moduli[:, 1].min() > 0.3 else 0]
    if moduli[:, 0].min() < 0.3:  # so wide that its phase and amplitude are lost in sampling error
        variance = moments_of(y, j)[1] - moments_of(x, j)[1]
    size = scale * float(np.sign(variance) * abs(variance) ** 0.5)
    gaps = moduli[0] - moduli[1]
    text = f"{'B' if size > 0 else 'A'} has extra spread of sd {abs(size):.3g} in {name!r}"
    if (gaps * size).min() < -0.5 * (gaps * size).max():  # plain noise lowers all moduli together
        text = f"{name!r} differs symmetrically, in its tails or its peaks more than in its width"
    return Finding((name,), "spread", size, text, signal=False)


def _dependence(evidence: Evidence, index: int) -> Finding:
    encoding, pair = evidence.pairs.features.encoding, evidence.pairs.features.pairs[index]
    columns = tuple(encoding.owners[j] for j in pair)
    labels = [repr(name) for name in encoding.numeric]
    labels += [f"{name!r} = {level!r}" for name, own in encoding.levels.items() for level in own]
    r_x, r_y = (_correlation(s, index, *pair) for s in (evidence.pairs.x, evidence.pairs.y))
    joint = ": their correlation is" if abs(r_y - r_x) >= 0.02 else ", though their correlation is"
    text = (
        f"{labels[pair[0]]} and {labels[pair[1]]} vary together differently{joint} "
        f"{r_x:+.2f} in A and {r_y:+.2f} in B"
    )
    return Finding(columns, "dependence", r_y - r_x, text)


def _category_shares(evidence: Evidence, index: int) -> Finding:
    name = list(evidence.features.encoding.levels)[index]
    labels, (in_x, in_y) = evidence.level_shares(name)
    top = int(np.argmax(np.abs(in_y - in_x) / np.sqrt(in_x + in_y + 1e-12)))
    level = f"is {labels[top]!r}"
    if top == len(labels) - 1:
        level = f"has a new level, such as {evidence.new_levels[name]!r},"
    text = f"{name!r} {level} in {100 * in_x[top]:.3g}% of A and {100 * in_y[top]:.3g}% of B"
    return Finding((name,), "category_shares", float(in_y[top] - in_x[top]), text)


def _missingness(evidence: Evidence, j: int) -> Finding:
    assert evidence.gaps is not None
    name = evidence.gap_columns[j]
    in_x, in_y = (float(s.mean("missing")[j, 0]) for s in (evidence.gaps.x, evidence.gaps.y))
    text = f"{name!r} is missing in {100 * in_x:.3g}% of A and {100 * in_y:.3g}% of B"
    return Finding((name,), "missingness", in_y - in_x, text)


def _outliers(evidence: Evidence, j: int) -> Finding:
    encoding, (limit, (in_x, in_y)) = evidence.features.encoding, telling_tail(evidence.values, j)
    name, value = encoding.numeric[j], encoding.center[j] + limit * encoding.scale[j]
    text = (
        f"{name!r} is far from its usual values, {'above' if limit > 0 else 'below'} {value:.4g}, "
        f"in {100 * in_x:.3g}% of A and {100 * in_y:.3g}% of B"
    )
    return Finding((name,), "outliers", float(in_y - in_x), text)


_DESCRIBERS: dict[str, Callable[[Evidence, int], Finding]] = {
    "shift": _shift,
    "shape": _shape,
    "spread": _spread,
    "dependence": _dependence,
    "category_shares": _category_shares,
    "missingness": _missingness,
    "outliers": _outliers,
}


def _has_two_values(evidence: Evidence, j: int) -> bool:
    counts = evidence.values.x.totals["histograms"][j] + evidence.values.y.totals["histograms"][j]
    return bool(np.count_nonzero(counts) <= 2 and not counts[[0, -1]].any())


def _phi(summary: Summary, j: int) -> np.ndarray:
    return summary.sums["axes"][:, j].sum(axis=0) / summary.n_rows


def moments_of(summary: Summary, j: int) -> tuple[float, float]:
    """Return the mean and variance of an encoded column."""
    if j < (d := summary.sums["moments"].shape[1]):
        mean, square = summary.sums["moments"][:, j].sum(axis=0) / summary.n_rows
    else:
        mean = square = summary.sums["levels"][:, 0, j - d].sum() / summary.n_rows
    return float(mean), max(float(square - mean**2), 0.0)


def _mean_and_error(summary: Summary, j: int) -> tuple[float, float]:
    """Return a column's mean and the half-width of its 95% interval, from its buckets' spread."""
    mean, freedom = moments_of(summary, j)[0], len(summary.counts) - 1
    residuals = summary.sums["moments"][:, j, 0] - summary.counts * mean
    error = np.sqrt(residuals @ residuals * (1 + 1 / freedom)) / summary.n_rows
    return mean, float(stdtrit(freedom, 0.975) * error)


def _correlation(summary: Summary, index: int, a: int, b: int) -> float:
    (mean_a, variance_a), (mean_b, variance_b) = moments_of(summary, a), moments_of(summary, b)
    covariance = summary.totals["products"][index] / summary.n_rows - mean_a * mean_b
    spread = (variance_a * variance_b) ** 0.5
    return float(np.clip(covariance / spread, -1, 1)) if spread > 1e-12 else 0.0


def _higher(size: float) -> str:
    return "higher" if size > 0 else "lower"
