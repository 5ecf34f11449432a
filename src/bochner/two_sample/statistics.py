"""Every statistic of two samples, in one table. Tests and findings choose from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bochner._arrays import Floats
from bochner.inference.resampling import Scheme
from bochner.two_sample import (
    averages,
    columns,
    counts,
    joint,
    level_residuals,
    neighbours,
    pairs,
    ranks,
)


@dataclass(frozen=True, eq=False)
class Statistic:
    """One way of looking at a sample beside the rest.

    Attributes
    ----------
    needs
        The sums of features that it reads. It is passed over where they were not made.
    compute
        Gives a row for each resample, and a column for each bandwidth, column or pair.
    invariant_to
        The kinds of noise that cannot move it. Under those, it is evidence about the signal.
    finding
        The kind of finding that sizes and describes one of its columns.
    role
        Which columns go into a p-value: their Šidák-adjusted "maximum", "all", or "none".
    counted
        Whether it is −2 log p of counts. Those are permuted under either null.
    log_prior_weight
        Added to this statistic's z-scores before combining, so that the twenty kernel statistics do
        not outweigh it. The amounts come from simulation: changed shares in benchmarks/bugs.py,
        and Blob in wide.py.
    spoilt_by
        What, under `allow`, keeps it off a column: "any fit", "a gain" or "a loose gain".
    """

    needs: str
    compute: Callable[[Scheme], Floats]
    invariant_to: tuple[str, ...] = ()
    finding: str | None = None
    role: str = "maximum"
    counted: bool = False
    log_prior_weight: float = 0.0
    spoilt_by: str = ""


_of_pairs = partial(Statistic, "pairs", finding="dependence", spoilt_by="a loose gain")

ANY = ("symmetric", "independent")
WHITENED_MMD = Statistic("mmd", joint.whitened_mmd, role="all")
FOUND_PHASES = (
    Statistic("components", joint.components, ANY, "vector"),
    Statistic("learned", joint.learned_phases, ANY, "combination"),
)
MMD = (
    Statistic("mmd", joint.mmd, role="all"),
    WHITENED_MMD,
    Statistic("neighbours", neighbours.crowding, (), "vector", role="all", log_prior_weight=0.4),
    Statistic("learned", joint.learned_amplitudes, (), "combination"),
)
LOCATION = Statistic("axes", columns.location, ANY, "shift", spoilt_by="any fit")
RANKS = Statistic("ranks", ranks.ranks, ANY, "shift", spoilt_by="any fit")
LOW_PHASES = Statistic("axes", columns.low_phases, ANY)
SHAPE = Statistic("axes", columns.shape, ANY, "shape", role="none")
ALL_PHASES = Statistic("axes", columns.all_phases, ANY, role="all")
JOINT_PHASES = Statistic("phase", joint.phases, ANY, role="all")
PHASES = (
    JOINT_PHASES,
    ALL_PHASES,
    LOCATION,
    RANKS,
    LOW_PHASES,
)
TABLE = (
    *MMD,
    *PHASES,
    *FOUND_PHASES,
    Statistic("moments", columns.mean, ANY, "shift", role="none", spoilt_by="any fit"),
    Statistic("averages", averages.both_averages, ANY, "shift"),
    SHAPE,
    Statistic("axes", columns.amplitude, (), "spread"),
    _of_pairs(pairs.asymmetric, ANY),
    _of_pairs(partial(pairs.symmetric, numeric=False), ANY),
    _of_pairs(partial(pairs.symmetric, numeric=True), ("independent",)),
    Statistic(
        "levels", counts.level_shares, ANY, "category_shares", counted=True, log_prior_weight=0.7
    ),
    Statistic("levels", counts.single_levels, ANY, "category_shares", counted=True),
    Statistic("levels", counts.new_levels, ANY, "category_shares", counted=True),
    Statistic("level residuals", level_residuals.unexplained_shares, ANY, "category_shares"),
    Statistic("repeats", ranks.repeats, (), "repeats", counted=True),
    Statistic("common", ranks.common_values, (), "repeats", counted=True),
    Statistic("missing", counts.missingness, ANY, "missingness", counted=True),
    Statistic(
        "tails", counts.one_sided_outliers, ANY, "outliers", counted=True, spoilt_by="a gain"
    ),
    Statistic("tails", counts.outliers, (), "outliers", counted=True),
)
