"""How the rows were collected, and so how they may be resampled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bochner._arrays import Codes, Floats
from bochner.inference.heavy_rows import UnitWeights
from bochner.inference.random_groups import FEWEST, RandomGroups

MIN_UNITS = 4  # with 3 + 3 groups, no permutation test can give a p-value under 0.1
# Conventions. benchmarks/designs.py measures level and power under them.
_RANDOM_GROUPS = 1024  # in all samples together
_NUMBERINGS = "unit", "stratum", "partner", "subject", "place"
_BIAS = 0.25  # standard errors, which take a two-sided level from 0.05 to 0.057
_ALIKE = 1.25  # the ratio of mean sizes up to which two samples' groups count as exchangeable


@dataclass(frozen=True, eq=False)
class Design:
    """Each row's sample, unit, stratum and weight.

    Attributes
    ----------
    unit
        What is independent, and so is resampled whole: a row, a group or a block. `resampled` says
        which. A unit lies in one sample.
    stratum
        Samples are compared within strata. If `paired`, each stratum is one unit of each sample.
    partner
        If single rows are paired, a number that each shares with one row of the other sample.
    weight
        Sampling weights, or None if all are equal.
    subject
        If only some subjects are in both samples, each row's. A stratum is then a set of them.
    place
        Each row's rank in the order along which blocks were found.
    persistence
        With blocks, the correlation length that they have to outlast.
    noun
        What the units are called, such as "donors", if the data says so.
    evidence
        What showed the units, such as "by 'donor'", if no option stated them.
    """

    sample: Codes
    unit: Codes
    stratum: Codes | None = None
    weight: NDArray[np.float64] | None = None
    paired: bool = False
    partner: Codes | None = None
    resampled: str = "rows"
    block_length: int | None = None
    subject: Codes | None = None
    place: Codes | None = None
    persistence: float = 0.0
    noun: str = ""
    evidence: str = ""

    @cached_property
    def n_units(self) -> list[int]:
        return np.bincount(self.of_units(self.sample)).tolist()

    @property
    def units(self) -> str:
        """What the units are called."""
        return self.noun or self._kind

    @property
    def _kind(self) -> str:
        return "pairs" if self.paired and self.resampled == "rows" else self.resampled

    @property
    def description(self) -> str:
        """What was resampled, as in "8 and 9 donors, by 'donor'". It is empty for plain rows."""
        if self.units == "rows":
            return ""
        counts = self.n_subjects[: 1 if self.paired and self.subject is None else None]
        if self.block_length:  # a sample whose rows are independent has none
            counts = [
                n for n, m in zip(self.n_units, np.bincount(self.sample), strict=True) if n < m
            ]
            counts = counts[: 1 if self.paired else None] or self.n_units
        amount = " and ".join(f"{n:,}" for n in (counts if len(counts) < 3 else [sum(counts)]))
        length = f" of {self.block_length:,} rows" if self.block_length else ""
        paired = "paired" * (self.paired and self.units != "pairs")
        paired = paired if self.subject is None or length else f"{self.n_pairs:,} of them paired"
        how = f"{paired} {self.evidence}".strip()
        return f"{amount} {self.units}{length}{', ' * bool(how)}{how}"

    @cached_property
    def n_subjects(self) -> list[int]:
        """Each sample's units, as a reader would count them."""
        if self.subject is None or self.block_length:
            return self.n_units
        return [len(np.unique(self.subject[self.sample == j])) for j in (0, 1)]

    @property
    def n_pairs(self) -> int:
        if self.subject is None or self.block_length:
            return self.n_units[0]
        return sum(self.n_subjects) - len(np.unique(self.subject))

    @property
    def is_plain(self) -> bool:
        return self.stratum is None and self.weight is None

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of its design."""
        found: dict[str, Any] = {"resampled": self._kind}
        if self.description:
            found |= {"unit": self.units, "n_units": self.n_subjects, "design": self.description}
        if self.block_length:
            found["block_length"] = self.block_length
        if self.paired:
            found["n_pairs"] = self.n_pairs
        elif self.stratum is not None:
            found["n_strata"] = int(self.stratum.max()) + 1
        if self.weight is not None:
            sums, squares = (np.bincount(self.sample, self.weight**power) for power in (1, 2))
            found["effective_rows"] = (sums**2 / squares).round(1).tolist()
        return found

    @property
    def smallest_pvalue(self) -> float:
        """The share of all arrangements of the units that is bound to be as extreme as the data."""
        table, k = np.array([self.n_units]), len(self.n_units)
        if self.stratum is not None and self.is_nested:
            cells = self.of_units(self.stratum.astype(np.intp) * k + self.sample)
            table = np.bincount(cells, minlength=(self.stratum.max() + 1) * k).reshape(-1, k)
        ways = gammaln(table.sum(axis=1) + 1).sum() - gammaln(table + 1).sum()
        renamings = gammaln(np.unique(table, axis=1, return_counts=True)[1] + 1).sum()
        return round(float(np.exp(renamings - ways)), 12)

    def take(self, rows: NDArray[Any]) -> "Design":
        """Return the design of some rows. Each sample's weights get a mean of 1."""
        sample, weight = self.sample[rows], None if self.weight is None else self.weight[rows]
        if weight is not None and len(weight):
            top = np.zeros(sample.max() + 1)
            np.maximum.at(top, sample, weight)
            weight = weight / top[sample]
            weight /= np.bincount(sample, weight)[sample] / np.bincount(sample)[sample]
            weight = weight if np.ptp(weight) > 1e-12 else None
        codes = {name: vars(self)[name] for name in _NUMBERINGS}
        codes = {name: c if c is None else renumber(c[rows]) for name, c in codes.items()}
        return replace(self, sample=sample, weight=weight, **codes)

    def matched(self, keep: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Say which of the rows to `keep` have a partner, or another sample in their stratum."""
        key = self.stratum if self.partner is None else self.partner
        if key is None or not self.sample.any():
            return keep
        low, high = np.full((2, key.max() + 1), [[self.sample.max()], [0]])
        np.minimum.at(low, key[keep], self.sample[keep])
        np.maximum.at(high, key[keep], self.sample[keep])
        return keep & (low < high)[key]

    @cached_property
    def contrast_weight(self) -> NDArray[np.float64] | None:
        """The weights under which the strata's contrasts add up with next to no bias."""
        if self.weight is None or self.stratum is None:
            return self.weight
        cell = renumber(self.stratum.astype(np.intp) * len(self.n_units) + self.sample)
        return without_ratio_bias(self.weight, self.stratum, cell)

    def balanced(self, rows: NDArray[np.bool_] | None = None) -> NDArray[np.float64] | None:
        """Return weights that give two samples one mix of strata: in some `rows`, or in all."""
        if self.stratum is None and rows is None:
            return self.weight
        weight = np.ones(len(self.sample)) if (own := self.contrast_weight) is None else own
        weight = weight if rows is None else weight * rows
        if self.stratum is None:
            return weight
        cell = 2 * self.stratum + self.sample
        totals = np.bincount(cell, weight, 2 * self.stratum.max() + 2).reshape(-1, 2)
        totals[~totals.any(axis=1)] = 1  # a stratum that has none of the rows
        return weight * mantel_haenszel(totals).ravel()[cell]

    def by_unit(self, cell: Codes) -> NDArray[np.float64]:
        """Return weights under which a group counts once in each `cell`, however many rows it has.

        Rows, and those of blocks, keep their own weights.
        """
        weight = np.ones(len(cell)) if self.contrast_weight is None else self.contrast_weight
        if self.resampled != "groups":
            return weight
        return weight / np.bincount(piece := joint(self.unit, cell))[piece]

    def summing_weights(self) -> NDArray[np.float64] | None:
        """Return the rows' weights in their random groups: balanced, if a group can mix strata."""
        plain_pairs = self.partner is not None and self.weight is None
        mixing = (self.paired and not plain_pairs) or not self.is_nested
        return self.balanced() if mixing else self.contrast_weight

    @cached_property
    def is_nested(self) -> bool:
        """Whether every unit lies in one stratum."""
        strata = self.stratum
        return strata is None or np.array_equal(self.of_units(strata)[self.unit], strata)

    def assign(
        self, rng: np.random.Generator, *, width: int = 1, most: int = 2 * _RANDOM_GROUPS
    ) -> RandomGroups:
        """Assign units to random groups at random, so that resamples no longer multiply the rows.

        A wide table gets fewer groups, since each holds sums for every column.
        """
        most = min(most, max(2**17 // width, 256))
        if self.paired:
            return self._of_pairs(rng.permutation(self.n_units[0]) % (most // 4))
        if self.is_plain and len(self.n_units) == 2:
            return self._assign_equally(most, rng)
        return self._assign_in_proportion(most, rng)

    def each_unit(self) -> RandomGroups:
        """Give each unit a random group of its own."""
        if self.paired:
            return self._of_pairs(np.arange(self.n_units[0]))
        return self._assign_in_proportion(4 * len(self.unit), np.random.default_rng(0))

    def _of_pairs(self, of_pair: Codes) -> RandomGroups:
        """Return two random groups, one in each sample, for each set of pairs."""
        sample, pairs = np.divmod(np.arange(2 * (n := of_pair.max() + 1)), n)
        return RandomGroups(
            sample, pairs, sample >= 0, True, of_pair[self._strata] + n * self.sample, True
        )

    def _assign_equally(self, most: int, rng: np.random.Generator) -> RandomGroups:
        """Groups of equally many units can be permuted exactly. What is left over stays put."""
        counts, samples = self.n_units, self.of_units(self.sample)
        size = min(-(-sum(counts) // min(_RANDOM_GROUPS, most)), max(1, min(counts) // FEWEST))
        of_unit, owners, movable = np.empty(len(samples), np.int32), list[int](), []
        for j, count in enumerate(counts):
            full = min(count // size, most)
            spare = min(-(-(left := count - full * size) // size), most // 8)
            sizes = np.append(np.full(full, size), np.bincount(np.arange(left) % max(spare, 1)))
            codes = np.repeat(len(owners) + np.arange(len(sizes), dtype=np.int32), sizes)
            of_unit[samples == j] = rng.permutation(codes)
            owners += [j] * (full + spare)
            movable += [True] * full + [False] * spare
        sample = np.array(owners)
        return RandomGroups(
            sample, 0 * sample, np.array(movable), self.units_are_alike, of_unit[self.unit]
        )

    def _assign_in_proportion(self, most: int, rng: np.random.Generator) -> RandomGroups:
        """Each sample and stratum gets its share of groups, whose sizes differ as in a sketch."""
        samples = self.of_units(self.sample)
        strata = self.of_units(self._strata) * self.is_nested
        stride = int(strata.max()) + 1
        cells, cell, counts = np.unique(
            samples.astype(np.intp) * stride + strata, False, True, True
        )
        share = np.maximum(most / len(cell), FEWEST / np.array(self.n_units))[cells // stride]
        sizes = np.minimum(counts, np.maximum(np.ceil(share * counts), 2)).astype(int)
        of_unit = (np.cumsum(sizes) - sizes)[cell] + _ranks(cell, rng) % sizes[cell]
        sample, stratum = np.divmod(np.repeat(cells, sizes), stride)
        exchangeable = len(sample) == len(cell) and self.weight is None and self.is_nested
        exchangeable &= self.units_are_alike
        groups = RandomGroups(sample, stratum, sample >= 0, exchangeable, of_unit[self.unit])
        if self.contrast_weight is None:
            return groups
        weights = UnitWeights.of_rows(self.contrast_weight, self.unit, of_unit, cell)
        return replace(groups, unit_weights=weights)

    def pair_rows(self, rng: np.random.Generator) -> tuple[Codes, Codes, "Design"]:
        """Return rows of two samples that go together, and the design of those pairs.

        Where the study does not say which, units are paired at random within strata, and rows
        within units. A pair's weight is then the product of its rows'.
        """
        pair = self._strata
        if not self.paired:
            cell = 2 * self.of_units(self._strata) * self.is_nested + self.of_units(self.sample)
            pair = joint(cell // 2, _ranks(cell, rng))[self.unit]
        key = self.partner
        if key is None:
            place = joint(pair, self._strata) if self.subject is None else self.subject
            key = joint(place, _ranks(2 * place + self.sample, rng))
        sides = [np.flatnonzero(self.sample == j) for j in (0, 1)]
        _, in_x, in_y = np.intersect1d(key[sides[0]], key[sides[1]], True, return_indices=True)
        x, y, weight = sides[0][in_x], sides[1][in_y], self.weight
        if weight is not None:
            weight = np.tile(
                (weight[x] + weight[y]) / 2 if self.partner is not None else weight[x] * weight[y],
                2,
            )
        sample, partner = np.repeat([0, 1], len(x)), np.tile(np.arange(len(x)), 2)
        stratum = np.tile(renumber(pair[x]), 2)
        unit = stratum + sample * (stratum.max() + 1)
        return x, y, Design(sample, unit, stratum, weight, True, partner, self.resampled)

    def equal_units(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Return the rows of units of one size, which alone can change places beside other rows.

        It is the size that keeps most rows, when larger units are thinned and smaller left out.
        """
        sizes = np.bincount(self.unit)
        if self.resampled != "groups":
            size = self.block_length or 1
            rows = np.arange(len(self.unit)) if self.place is None else np.argsort(self.place)
            return rows[: len(rows) // size * size].reshape(-1, size)
        largest = np.sort(sizes)[::-1][MIN_UNITS - 1 :]
        size = largest[np.argmax(largest * np.arange(MIN_UNITS, len(sizes) + 1))]
        rows = np.lexsort([rng.random(len(self.unit)), self.unit])
        return rows[(np.cumsum(sizes) - sizes)[sizes >= size, None] + np.arange(size)]

    @property
    def units_are_alike(self) -> bool:
        """Groups cannot change places if one sample's are larger, since their means vary less."""
        return are_alike(np.bincount(self.sample) / self.n_units)

    @property
    def _strata(self) -> Codes:
        return np.zeros_like(self.sample) if self.stratum is None else self.stratum

    def of_units(self, values: Codes) -> Codes:
        found = np.zeros(self.unit.max(initial=-1) + 1, values.dtype)
        found[self.unit] = values
        return found


def are_alike(sizes: Floats) -> bool:
    return bool(sizes.max() <= _ALIKE * sizes.min())


def mantel_haenszel(totals: NDArray[Any]) -> NDArray[np.float64]:
    """Return factors that bring each stratum's two total weights to their harmonic mean.

    >>> mantel_haenszel(np.array([[10.0, 30.0]])).tolist()
    [[1.5, 0.5]]
    """
    return 2 * totals[:, ::-1] / totals.sum(axis=1, keepdims=True)


def without_ratio_bias(weight: Floats, stratum: Codes, cell: Codes) -> NDArray[np.float64]:
    """Return weights of mean 1 with the factors below. Those of one `cell` are drawn alike."""
    usual, totals = np.bincount(cell, weight) / np.bincount(cell), np.bincount(stratum, weight)
    squares = np.bincount(stratum, (weight - usual[cell]) ** 2)
    factors = against_ratio_bias(totals / np.bincount(stratum), squares / totals**2)[stratum]
    return weight * factors / np.mean(weight * factors, dtype=np.float64)


def against_ratio_bias(mean_weights: Floats, relative_variances: Floats) -> Floats:
    """Return a factor for each stratum's weights, given their mean and its relative variance.

    A stratum's contrast is Σ wᵢwⱼ(φᵢ − φⱼ) / Σw. If the weights follow the values, that ratio is
    biased, and by Cauchy and Schwarz the sum over the strata by up to √Σ(relative variance)
    standard errors. A factor of the mean weight would cancel the denominator, but let light strata
    count for little. So we take the least power of it that keeps the bias small.

    >>> means = np.array([1.0, 4.0])
    >>> [against_ratio_bias(means, np.full(2, v)).tolist() for v in (0.01, 0.125)]
    [[1.0, 1.0], [1.0, 2.0]]
    """
    return mean_weights ** (1 - _BIAS / max(np.sqrt(relative_variances.sum()), _BIAS))


def renumber(codes: Codes) -> Codes:
    """Close the holes that leaving out rows made in a numbering."""
    if codes.max(initial=0) > 16 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def joint(first: Codes, second: Codes) -> Codes:
    """Number the combinations of two codes."""
    return renumber(first.astype(np.intp) * (int(second.max()) + 1) + second)


def positions_in(codes: Codes) -> NDArray[np.intp]:
    """Number the items that share each code from 0, in their order."""
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
    positions = np.empty_like(order)
    positions[order] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return positions


def _ranks(codes: Codes, rng: np.random.Generator) -> Codes:
    """Number the items that share each code from 0, in a random order."""
    order = rng.permutation(len(codes))
    ranks = np.empty_like(order)
    ranks[order] = positions_in(codes[order])
    return ranks
