"""Every statistic of two samples, in one table. Tests and findings choose from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bochner.inference.combine import Floats, fuse, normal_scores, permutation_pvalue, strongest
from bochner.inference.nulls import Null
from bochner.two_sample import columns, counts, joint, pairs

SHARPNESS = 4.0  # most differences show in only one or two statistics, so the best should lead


@dataclass(frozen=True, eq=False)
class Statistic:
    """One way of looking at two samples.

    Attributes
    ----------
    needs
        The sums of features that it reads. It is passed over where they were not made.
    compute
        Gives a row for each resample, and a column for each bandwidth, column or pair.
    blind_to
        The kinds of noise that cannot move it. Under those, it is evidence about the signal.
    finding
        The kind of finding that describes and sizes one of its columns. The columns of such a
        statistic are rivals, of which the strongest counts.
    votes
        Whether it has a part in the p-values, and not only in the findings.
    counted
        Whether it is −2 log p of counts. Those are permuted under either null.
    """

    needs: str
    compute: Callable[[Null], Floats]
    blind_to: tuple[str, ...] = ()
    finding: str | None = None
    votes: bool = True
    counted: bool = False
    rivals: bool = False


ANY = ("symmetric", "independent")
MMD = (Statistic("mmd", joint.mmd), Statistic("mmd", joint.whitened_mmd))
PHASES = (
    Statistic("phase", joint.phases, ANY),
    Statistic("axes", columns.all_phases, ANY),
    Statistic("axes", columns.location, ANY, "shift"),
    Statistic("axes", columns.low_phases, ANY, rivals=True),
)
TABLE = (
    *MMD,
    *PHASES,
    Statistic("moments", columns.mean, ANY, "shift", votes=False),
    Statistic("axes", columns.shape, ANY, "shape", votes=False),
    Statistic("axes", columns.amplitude, (), "spread"),
    Statistic("pairs", pairs.asymmetric, ANY, "dependence"),
    Statistic("pairs", partial(pairs.symmetric, numeric=False), ANY, "dependence"),
    Statistic("pairs", partial(pairs.symmetric, numeric=True), ("independent",), "dependence"),
    Statistic("levels", counts.level_shares, ANY, "category_shares", counted=True),
    Statistic("missing", counts.missingness, ANY, "missingness", counted=True),
    Statistic("tails", counts.one_sided_outliers, ANY, "outliers", counted=True),
    Statistic("tails", counts.outliers, (), "outliers", counted=True),
)


def scores(statistic: Statistic, null: Null) -> Floats:
    """Return a statistic's columns on the one scale that all share."""
    values = (null.for_counts if statistic.counted else null).once(statistic.compute)
    slack = 1e-4 * values.mean(axis=0) + 1e-12
    return normal_scores(values, slack=slack, log_p=statistic.counted)


def votes(statistics: Iterable[Statistic], null: Null) -> Floats:
    """Return the scores that the statistics put into a p-value."""
    voters = [each for each in statistics if each.votes and null.has(each.needs)]
    parts = [(strongest if s.finding or s.rivals else np.asarray)(scores(s, null)) for s in voters]
    return np.hstack(parts)


def pvalue(statistics: Sequence[Statistic], nulls: Iterable[Null], sharpness: float) -> float:
    """Return the largest of the p-values under the nulls."""
    return max(permutation_pvalue(fuse(votes(statistics, n), sharpness=sharpness)) for n in nulls)
