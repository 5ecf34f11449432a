"""`allow="offset"` without the rows. A shift only turns Fourier sums, so it can be undone there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._compute.moments import AXIS_FREQUENCIES, EDGES
from bochner.adjust.allowances import sparing
from bochner.data.fitted import layout_of
from bochner.design.problem import Nuisance
from bochner.embeddings.summary import Summary
from bochner.inference.estimate import Estimate
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.effects import Attribution, signed_root
from bochner.instruments.maps import Allowance, by_column
from bochner.results.sizes import ColumnEffects
from bochner.two_sample.question import Allow
from bochner.two_sample.statistics import LOW, SHAPE, Statistic, shift_between
from bochner.two_sample.sums import Sums


def adjust_for_offsets(sums: Sums, null: SignFlips, allow: Allow) -> Sums:
    """Return the sums with B's columns and pairs moved back onto A's, where `allow` lets them."""
    encoding, (a, b) = sums.features.encoding, sums.values.parts
    layout = replace(layout_of(encoding, encoding.names, named=True), details=sums.details)
    maps = {name: Allowance(words) for name, words in by_column(allow, layout).items()}
    shifts = np.zeros(encoding.width)
    for name, each in attribute_sums(sums, null, [*maps]).items():
        error = np.ptp(each.effects.offset_interval or 0) / (2 * 1.96)
        maps[name] = replace(maps[name], shift=each.shift, error=error)
        shifts[encoding.numeric.index(name)] = each.shift
    shifts[: len(encoding.scale)] /= encoding.scale
    b = _moved_back(sums.features.turned(b, shifts), shifts, sums.features.pairs)
    for j in np.flatnonzero(shifts).tolist():
        gap, counts = b.mean("axes", j) - a.mean("axes", j), b.totals["histograms"]
        counts[j] = counts[j].sum() * _shares_beside(a.totals["histograms"][j], gap)
    sources = [replace(sums.values, parts=[a, b]), *sums.sources[1:]]
    shown = sources[: len(sums.shown)]
    return replace(sums, sources=sources, shown=shown, nuisances=(OffsetEffect(maps),))


@dataclass(frozen=True, eq=False)
class OffsetEffect(Nuisance):
    """The offsets of the columns that may have one."""

    maps: Mapping[str, Allowance]

    def restrict(self, statistics: Sequence[Statistic]) -> Sequence[Statistic]:
        """Judge those columns by what no offset moves, so that a fit's error does not matter."""
        kept = [replace(SHAPE, role="maximum")] * (SHAPE in statistics)
        for each in statistics:
            if (each.counted and each.needs != "tails") or each.needs.endswith("pairs"):
                kept.append(each)
            elif each is not SHAPE and each.role != "all":  # those are of whole rows
                kept.append(sparing(each, self.maps))
        return kept


def _moved_back(b: Summary, shifts: Floats, pairs: Codes) -> Summary:
    """Return the moments and products that the rows less some `shifts` would give."""
    sums, totals = dict(b.sums), {**b.totals, "histograms": b.totals["histograms"].copy()}
    (first, second), own = np.moveaxis(sums["moments"], 2, 0), shifts[: sums["moments"].shape[1]]
    moved = first - own * b.present("moments")[..., 0]
    sums["moments"] = np.dstack([moved, second - own * (first + moved)])
    if len(pairs):
        means = np.append(b.mean("moments")[:, 0], b.mean("levels")[0])
        change = (means - shifts)[pairs].prod(axis=1) - means[pairs].prod(axis=1)
        totals["products"] = totals["products"] + change * b.present("pairs").sum(axis=0)[:, 0]
    return replace(b, sums=sums, totals=totals)


def _shares_beside(counts: Floats, gap: Floats) -> Floats:
    """Return the histogram whose characteristic function is higher by `gap` (Gil-Pelaez, 1951).

    B's own may have all its rows in an end bin. Frequencies up to 1 apart see as far as ±π.
    """
    x, omega = EDGES[1:, None], AXIS_FREQUENCIES
    integral = np.trapezoid((np.exp(-1j * x * omega) * gap).imag / omega * (abs(x) < np.pi), omega)
    below = np.cumsum(counts) / (counts.sum() or 1) - integral / np.pi
    return np.diff(np.maximum.accumulate(below.clip(0, 1)), prepend=0)


def attribute_sums(sums: Sums, null: SignFlips, names: Sequence[str]) -> dict[str, Attribution]:
    """Read each column's shift and extra variance off its characteristic functions."""
    encoding, parts, omega = sums.features.encoding, sums.values.parts, AXIS_FREQUENCIES[LOW]
    runs = [null.difference("axes", run, slice(1)) for run in null.chunks("axes", some=slice(1))]
    p, q = (part.mean("axes")[: len(encoding.numeric)] for part in parts)
    by_means = parts[1].mean("moments")[:, 0] - parts[0].mean("moments")[:, 0]
    n_values = np.count_nonzero(sums.values.total("histograms"), axis=1)
    shares_only = (n_values <= 2) & (np.abs(by_means) < 3)  # two values, whose shares have changed
    used = np.isin(encoding.numeric, names) & (p[:, 0] != 0) & (q[:, 0] != 0) & ~shares_only
    p, q = p[used], q[used]
    # Phases give the shift only up to whole turns, and means can be led astray by outliers.
    starts, cross = np.array([by_means[used], shift_between(p, q)]), (q * p.conj())[:, LOW]
    starts += np.angle(cross[:, 0] * np.exp(-1j * starts * omega[0])) / omega[0]
    fits = (cross * np.exp(-1j * starts[..., None] * omega)).real.sum(axis=2)
    astray = (fits[1] > fits[0] + 1e-3) & (np.abs(q[:, 0]) > 0.2)
    radian = np.array(encoding.scale)[used] / omega[0]  # in the column's units
    shifts = radian * omega[0] * np.where(astray, starts[1], starts[0])
    damping = np.abs(p[:, 0] / q[:, 0])
    variances = 2 * np.log(damping) * radian**2
    relative = Estimate.joined(runs)[np.flatnonzero(used)] / (p[:, 0] * (1 + 1 / damping) / 2)
    lows, highs = replace(relative * radian * damping.clip(1), value=shifts).interval()
    clear = replace(relative.real, value=np.log(damping)).excludes_zero()
    found, numbers = {}, np.c_[shifts, variances, lows, highs, clear].tolist()
    for name, own in zip(compress(encoding.numeric, used), numbers, strict=True):
        shift, variance, low, high, differs = own
        noise, interval = float(signed_root(variance)), (low, high)
        effects = ColumnEffects(shift, 1.0, noise, interval)
        found[name] = Attribution(effects, shift, None, variance, bool(differs))
    return found
