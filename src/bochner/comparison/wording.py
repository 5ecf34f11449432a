"""The size of a finding in one column, in the user's units, and a sentence that says it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from bochner._compute.moments import EDGES
from bochner.comparison.effect import LARGEST
from bochner.comparison.evidence import Evidence, moments_of
from bochner.comparison.finding import Finding
from bochner.comparison.profiles import distinct_in_as_many
from bochner.comparison.units import number, percent
from bochner.data.columns import Labels, concatenate
from bochner.embeddings.feature_map import AXIS_FREQUENCIES
from bochner.inference.combine import Floats
from bochner.inference.nulls import SignFlips
from bochner.two_sample.columns import shift_between
from bochner.two_sample.counts import level_counts, telling_tail


@dataclass(frozen=True, eq=False)
class Wording:
    """Describes what the tests found. The `null` gives the errors of means."""

    evidence: Evidence
    null: SignFlips

    def describe(self, kind: str, name: str, signal: bool) -> Iterator[Finding]:
        """Yield what a statistic of this kind has found, and any cause that shows in the values."""
        evidence = self.evidence
        if kind == "missingness":
            yield self._missingness(name)
        elif kind == "category_shares":
            yield self._shares(name)
            yield from self._fewer_levels(name)
        elif name not in evidence.features.encoding.numeric:
            return  # a column that differs within pairs by less than its rounding
        elif kind == "repeats":
            yield from self._repeats(name)
        elif kind == "shift" or (kind != "outliers" and self._has_two_values(name)):
            yield self._shift(name)  # with two values, all that can change is the share of each
            yield from self._unit(name)
            yield from self._fewer_values(name)
        else:
            describer = {"shape": self._shape, "spread": self._spread, "outliers": self._outliers}
            yield replace(describer[kind](name), signal=signal)

    def mean_gap(self, name: str) -> tuple[float, float, float]:
        """Return B's mean less A's, how far its 95% interval reaches, and the column's sd."""
        (j, scale), evidence = self._place(name), self.evidence
        means, variances = np.array([moments_of(part, j) for part in evidence.values.parts]).T
        errors = self.null.difference("moments", j)[1][:, 0].astype(np.float64)
        freedom = np.bincount(evidence.buckets.sample).min() - 1
        size = scale * float(means[1] - means[0])
        reach = scale * float(stdtrit(freedom, 0.975) * np.linalg.norm(errors))
        if variances.max() > 1e24:  # absurd values, whose terms were clipped
            reach = max(
                reach, 2 * scale * float(variances @ (1 / evidence.profile(name).n_rows)) ** 0.5
            )
        return size, reach, scale * float(variances.mean()) ** 0.5

    def _shift(self, name: str) -> Finding:
        (size, reach, sd), evidence = self.mean_gap(name), self.evidence
        profile, lead = evidence.profile(name), "Within pairs, t" if evidence.differences else "T"
        amount = evidence.units(name).amount
        typical = profile.typical_shift()
        if typical and (abs(size) <= reach or profile.code is not None):
            text = (
                f"{lead}ypical values of {name!r}, if not the mean, are {amount(abs(typical))} "
                f"{_higher(typical)} in B"
            )
            spread = profile.quantiles[:, 10:-10].std(axis=1).mean()
            return Finding((name,), "shift", typical, text, strength=_in_sds(typical, spread))
        text = (
            f"{lead}he mean of {name!r} is {amount(abs(size))} {_higher(size)} in B "
            f"(95% interval {amount(abs(size) - reach, abs(size) + reach)})"
        )
        strength = _in_sds(size, sd)
        interval = size - reach, size + reach
        return Finding((name,), "shift", size, text, interval=interval, strength=strength)

    def _unit(self, name: str) -> Iterator[Finding]:
        if factor := self.evidence.profile(name).factor():
            times = max(factor, 1 / factor)
            if self.evidence.mix and times < 1.5:
                return  # the adjusted shift says more, since it has an interval
            text = (
                f"Values of {name!r} are about {number(times, 3 if times < 10 else 2)} times as "
                f"large in {'B as in A' if factor > 1 else 'A as in B'}, as in another unit"
            )
            yield Finding((name,), "unit", factor, text, strength=self._shift(name).strength)

    def _shape(self, name: str) -> Finding:
        (j, scale), parts = self._place(name), self.evidence.values.parts
        shifts = 0.0, shift_between(*self.evidence.phi(j))  # counts line up unshifted
        counts = [np.cumsum(part.totals["histograms"][j]) for part in parts]
        below_x, below_y = (each / each[-1] for each in counts)
        moved = (np.interp(EDGES[1:] + shift, EDGES[1:], below_y, left=0) for shift in shifts)
        size = min(float(np.abs(below_x - each).max()) for each in moved)
        amount = self.evidence.units(name).amount
        sd_x, sd_y = (amount(scale * moments_of(part, j)[1] ** 0.5) for part in parts)
        text = (
            f"{name!r} has another shape in B: beyond any shift, the share of rows below a given "
            f"value differs by up to {100 * size:.1f} points in 100, and the sd is {sd_y} "
            f"against {sd_x}"
        )
        return Finding((name,), "shape", size, text)

    def _spread(self, name: str) -> Finding:
        """Normal noise of sd σ multiplies |φ(ω)| by exp(−σ²ω²/2), whatever the signal."""
        j, scale = self._place(name)
        moduli = np.abs(self.evidence.phi(j)).clip(1e-9)
        variances = 2 * np.log(moduli[0] / moduli[1]) / AXIS_FREQUENCIES**2
        variance = variances[1 if moduli[:, 1].min() > 0.3 else 0]
        in_x, in_y = (moments_of(part, j)[1] for part in self.evidence.values.parts)
        if moduli[:, 0].min() < 0.3:  # so wide that its amplitude is lost in sampling error
            variance = in_y - in_x
        size = scale * float(np.sign(variance) * abs(variance) ** 0.5)
        sd = self.evidence.units(name).amount(abs(size))
        text = f"{'B' if size > 0 else 'A'} has extra spread of sd {sd} in {name!r}"
        losses = (moduli[0] - moduli[1]) * size
        if max(in_x, in_y) > 25 * min(in_x, in_y) and (
            factor := self.evidence.profile(name).factor()
        ):
            times = number(max(factor, 1 / factor), 2)
            text += f", or another unit, with values about {times} times as large"
        elif losses.min() < -0.5 * losses.max():  # plain noise lowers all moduli together
            text = (
                f"{name!r} differs symmetrically, in its tails or its peaks more than in its width"
            )
        return Finding((name,), "spread", size, text)

    def _outliers(self, name: str) -> Finding:
        (j, scale), evidence = self._place(name), self.evidence
        limit, shares = telling_tail(evidence.values, j)
        value = evidence.features.encoding.center[j] + limit * scale
        side = "above" if limit > 0 else "below"
        text = f"{name!r} is far from its usual values, {side} {evidence.units(name).value(value)},"
        return _of_shares(name, "outliers", text, shares)

    def _repeats(self, name: str) -> Iterator[Finding]:
        """Yield nothing if values repeat differently only as they do after a shift."""
        profile, units = self.evidence.profile(name), self.evidence.units(name)
        if rounding := profile.rounding():
            i, step = rounding
            text = f"{'AB'[i]} is rounded to {units.amount(step)} in {name!r}, and {'BA'[i]} is not"
            strength = _in_sds(step / 12**0.5, profile.quantiles[1 - i].std())
            yield Finding((name,), "rounding", step * (2 * i - 1), text, False, strength=strength)
        elif (pile := profile.pile_up()) and profile.shares[pile] < 0.95:
            mean = profile.means[pile]
            value = units.value(mean, 6) if profile.exact[pile] else f"about {units.value(mean)}"
            text = f"{name!r} piles up at one value: it is {value}"
            yield replace(
                _of_shares(name, "pile_up", text, profile.shares[:, pile[1]]), signal=False
            )
        else:
            yield from (replace(each, signal=False) for each in self._fewer_values(name, 10))

    def _fewer_values(self, name: str, most: float = 2.5) -> Iterator[Finding]:
        """Describe a collapse to a few values. Noise alone would make any number of them."""
        profile = self.evidence.profile(name)
        if (distinct := profile.distinct()).min() <= most:
            i = distinct.argmin()
            value = self.evidence.units(name).value(profile.means[i, profile.shares[i].argmax()], 6)
            yield from _collapse(name, distinct, value)

    def _fewer_levels(self, name: str) -> Iterator[Finding]:
        if rows := self.evidence.rows:  # as they were before any were hashed
            parts = [table[name] for table in rows.whole.values()]
            if not all(isinstance(part, Labels) for part in parts):
                return
            pooled = concatenate(parts)
            assert isinstance(pooled, Labels)
            levels, sides = pooled.levels, np.split(pooled.codes, [len(parts[0])])
            counts = np.array([np.bincount(c + 1, minlength=len(levels) + 1)[1:] for c in sides])
        else:
            levels = self.evidence.features.encoding.levels[name]
            counts = level_counts(self.evidence.values, name)
        distinct = distinct_in_as_many(counts * 1.0, counts.sum(axis=1))
        top = int(counts[distinct.argmin()].argmax())
        level = repr(levels[top]) if top < len(levels) else self._unseen(name)
        yield from _collapse(name, distinct, level.rstrip(","))

    def _unseen(self, name: str) -> str:
        example = self.evidence.new_levels.get(name)
        return "a new or rare one" + (f", such as {example[0]!r}," if example else "")

    def _shares(self, name: str) -> Finding:
        labels, shares = self.evidence.level_shares(name)
        words = [*map(repr, labels[:-1]), self._unseen(name)]
        if example := self.evidence.new_levels.get(name):
            words, shares = [*words, repr(example[0])], np.c_[shares, example[1]]
        top = int(np.argmax(_angle_between(shares)))
        level, gone = words[top], shares[1, top] == 0
        if shares[:, top].min() > 0:
            return _of_shares(name, "category_shares", f"{name!r} is {level}", shares[:, top])
        text = f"{name!r} has {'lost a' if gone else 'a new'} level: it is {level}"
        return _of_shares(name, "category_shares", text, shares[:, top])

    def _missingness(self, name: str) -> Finding:
        j, parts = self.evidence.gap_columns.index(name), self.evidence.source("missing").parts
        shares = np.array([part.mean("missing", [j])[0, 0] for part in parts])
        return _of_shares(name, "missingness", f"{name!r} is missing", shares)

    def _has_two_values(self, name: str) -> bool:
        counts = self.evidence.values.total("histograms")[self._place(name)[0]]
        few = np.count_nonzero(counts) <= 2 and not counts[[0, -1]].any()
        few = few or self.evidence.mix is not None  # whose histograms are of residuals
        profile = self.evidence.profile(name)
        return bool(few) and not profile.distinct().max() >= 2.5

    def _place(self, name: str) -> tuple[int, float]:
        encoding = self.evidence.features.encoding
        return (j := encoding.numeric.index(name)), encoding.scale[j]


def _of_shares(name: str, kind: str, text: str, shares: Floats) -> Finding:
    text = f"{text} in {percent(shares[0])} of A and {percent(shares[1])} of B"
    size, strength = float(shares[1] - shares[0]), float(_angle_between(shares))
    return Finding((name,), kind, size, text, strength=strength)


def _collapse(name: str, distinct: Floats, commonest: str) -> Iterator[Finding]:
    fewer, more, i = distinct.min(), distinct.max(), int(distinct.argmin())
    if fewer > 0 and more >= 3 * fewer:
        count = f"only {commonest}" if fewer < 1.5 else f"{fewer:,.0f}"
        text = (
            f"{name!r} has far fewer distinct values in {'AB'[i]}: {count}, against {more:,.0f} in "
            f"as many rows of {'BA'[i]}"
        )
        size, strength = (
            float(distinct[1] - distinct[0]),
            float(2 * np.arccos((fewer / more) ** 0.5)),
        )
        yield Finding((name,), "distinct_values", size, text, strength=strength)


def _angle_between(shares: Floats) -> Floats:
    """Cohen's h, which puts a change in a share on the scale of a shift in standard deviations."""
    return 2 * np.abs(np.diff(np.arcsin(shares.clip(0, 1) ** 0.5), axis=0)[0])


def _in_sds(size: float, sd: float) -> float:
    return LARGEST if abs(size) >= LARGEST * sd else float(abs(size) / sd)


def _higher(size: float) -> str:
    return "higher" if size > 0 else "lower"
