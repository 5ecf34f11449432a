"""Random groups of rows, and the one draw of resamples that all statistics of a test share."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bochner._arrays import Codes
from bochner._compute import reference
from bochner._compute.assignment import shuffle
from bochner._compute.jit import is_small
from bochner._random import sign_patterns
from bochner.inference.heavy_rows import UnitWeights

FEWEST = 32  # random groups that a sample gets, if it has as many units
_ENOUGH_SIGNS = 12  # for p-values below 1 in 1,000
_AT_ONCE = 2**16


class Resamples(NamedTuple):
    """In each resample, the random group whose place each group takes, and the sign of its term.

    Both have shape (1 + resamples, groups), and row 0 is the observed data. If the relabellings
    were `enumerated`, that is their number, and each occurs equally often.
    """

    places: Codes
    signs: NDArray[np.int8]
    enumerated: int = 0

    def generator(self) -> np.random.Generator:
        """Return a source of whatever further chance these resamples need."""
        return np.random.default_rng(self.signs[1:9].view(np.uint8).ravel()[:256])

    @property
    def settings(self) -> dict[str, int]:
        """What a result records of them."""
        found = {"n_resamples": len(self.signs) - 1}
        return found | {"enumerated": self.enumerated} if self.enumerated else found


@dataclass(frozen=True, eq=False)
class RandomGroups:
    """Sets of units that are summed together, in order of their `sample`.

    Attributes
    ----------
    stratum
        Random groups change places within their stratum. Pairs are strata of two.
    movable
        The others hold what was left over from dealing equal groups, and keep their places.
    exchangeable
        Whether samples of one distribution make all arrangements equally likely.
    matched
        Whether they nearly do: the groups have unweighted rows, and about as many in each sample.
    of_row
        Each row's group. Sketches have no rows.
    clusters
        The sets of groups that share a sign, if the strata no longer say.
    unit_weights
        How unequal the weights of their units are, if they may be.
    """

    sample: Codes
    stratum: Codes
    movable: NDArray[np.bool_]
    exchangeable: bool
    of_row: Codes | None = None
    paired: bool = False
    clusters: Codes | None = None
    matched: bool = False
    unit_weights: UnitWeights | None = None

    @classmethod
    def of_sketches(cls, n: int, k: int, *, matched: bool = False) -> "RandomGroups":
        sample = np.repeat([0, 1], [n, k])
        return cls(sample, 0 * sample, sample >= 0, exchangeable=False, matched=matched)

    @property
    def n_samples(self) -> int:
        return int(self.sample[-1]) + 1

    @cached_property
    def cell(self) -> Codes:
        """Numbers the sets of random groups that share a sample and a stratum."""
        return np.unique(self.sample * len(self.sample) + self.stratum, return_inverse=True)[1]

    @cached_property
    def bootstrap_cluster(self) -> Codes:
        """Numbers the sets of random groups that share a sign.

        Of two samples, each group of the smaller is flipped with its share of the larger's. Their
        terms then add up to differences, which have mean zero under the null whichever sample
        varies more, so nothing needs to be estimated in order to impose it.

        Without that, a group that is alone in its cell shows no spread. Its error and that of its
        few neighbours is known only from their contrast, so such a stratum is flipped whole.
        """
        if self.clusters is not None:
            return self.clusters
        sizes, own = np.bincount(self.cell)[self.cell], np.arange(len(self.cell))
        fewest = np.full(self.stratum.max() + 1, len(own))
        np.minimum.at(fewest, self.stratum, sizes)
        if self.n_samples == 2 and fewest.sum() >= _ENOUGH_SIGNS:
            order = np.argsort(self.cell, kind="stable")
            ranks = (own - np.searchsorted(self.cell[order], self.cell[order]))[order.argsort()]
            return (np.cumsum(fewest) - fewest)[self.stratum] + ranks % fewest[self.stratum]
        whole = ((fewest == 1) & (np.bincount(self.stratum) < FEWEST))[self.stratum]
        return np.unique(np.where(whole, self.stratum, len(own) + own), return_inverse=True)[1]

    def draw(self, n_resamples: int, rng: np.random.Generator) -> Resamples:
        """Draw resamples. Where there are no more than that to be had, list them all instead."""
        own = np.arange(n := len(self.sample), dtype=np.int32)
        n_signs, members = int(self.bootstrap_cluster.max()) + 1, own[self.movable]
        n_ways = n_relabellings(self.sample[members], self.stratum[members])
        if enumerated := int(n_ways) if n_ways <= 1 + n_resamples else 0:
            repeats = -(-min(2**n_signs, 1 + n_resamples) // enumerated)  # room for the signs
            n_resamples = repeats * enumerated - 1
        signs = sign_patterns(n_signs, n_resamples, rng).take(self.bootstrap_cluster, axis=1)
        if self.paired:  # a flip of a pair's contrast is a swap of its two sides
            return Resamples(np.where(signs > 0, own, np.roll(own, n // 2)), signs, enumerated)
        if enumerated:
            return Resamples(np.tile(self._all_places(members), (repeats, 1)), signs, enumerated)
        members = members[np.argsort(self.stratum[members], kind="stable")]
        firsts = np.searchsorted(self.stratum[members], self.stratum[members])
        places, step = np.tile(own, (1 + n_resamples, 1)), 1 + _AT_ONCE // n
        permute = reference.shuffle if is_small(places.size) else shuffle
        for some in (places[start : start + step] for start in range(1, len(places), step)):
            permute(some, members, firsts, rng.random((len(some), len(members))))
        return Resamples(places, signs)

    def _all_places(self, members: Codes) -> Codes:
        """Return a permutation for each relabelling of some groups, the identity first."""
        places = np.arange(len(self.sample), dtype=np.int32)[None]
        for own in split_by(members, self.stratum[members]):
            for start in np.unique(self.sample[own], return_index=True)[1][::-1]:
                rest, size = own[start:], np.sum(self.sample[own] == self.sample[own[start]])
                ways = [
                    np.argsort([*chosen, *(i for i in range(len(rest)) if i not in chosen)])
                    for chosen in combinations(range(len(rest)), size)
                ]
                moved = places[:, rest][:, ways].reshape(-1, len(rest))
                places = places.repeat(len(ways), axis=0)
                places[:, rest] = moved
        return places


def n_relabellings(sample: Codes, stratum: Codes) -> float:
    """Count the ways of dealing units out to their samples, within strata.

    >>> n_relabellings(np.repeat([0, 1], 4), np.zeros(8, int))
    70.0
    """
    cells = np.unique(stratum.astype(np.int64) * len(sample) + sample, return_counts=True)[1]
    log_count = gammaln(np.bincount(stratum) + 1).sum() - gammaln(cells + 1).sum()
    return float(np.rint(np.exp(min(log_count, 700))))


def split_by(items: Codes, codes: Codes) -> list[Codes]:
    """Return the items that have each code, in their order."""
    return np.split(items[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
