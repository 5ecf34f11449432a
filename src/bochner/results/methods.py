"""How a result was reached, as a paragraph for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bochner import __version__
from bochner.results.estimates import Estimates

_BUCKETS = "buckets of a sketch"
_NAMED = 12  # columns, in a list

_STATISTICS = {  # by the sums that they need
    "mmd": "the maximum mean discrepancy (MMD) with Gaussian kernels",
    "phase": "phases of the joint characteristic function",
    "axes": "each column's characteristic function",
    "ranks": "ranks",
    "pairs": "the dependence in pairs of columns",
    "levels": "counts of levels",
    "missing": "counts of missing cells",
    "tails": "counts of outlying values",
    "repeats": "counts of repeated values",
    "components": "principal components",
    "neighbours": "counts in neighbourhoods",
    "learned": "features learned on separate rows",
    "local": "each column's squared differences within strata or ranges of covariates",
    "within": "t statistics of the units' means within each level of a category",
}
_SEQUENTIAL = {  # by the kind of finding
    "shift": "means",
    "spread": _STATISTICS["axes"],
    "category_shares": _STATISTICS["levels"],
    "missingness": _STATISTICS["missing"],
    "dependence": "the covariances of pairs of columns",
}
_SCHEMES = {"permutations": "permutation", "sign flips": "a wild bootstrap"}
NOISES = {"symmetric": "symmetric noise", "independent": "symmetric noise in each column alone"}
_ALLOWED = {
    "offset": "an offset",
    "gain": "a gain",
    "proportional": "proportional noise",
    "counts": "the depth of counts",
    "rounding": "rounding",
}


class Procedure(NamedTuple):
    """The sums that the statistics needed, the schemes that resampled them, and the weights."""

    sums: frozenset[str] = frozenset()
    schemes: tuple[str, ...] = ()
    sampling_weights: bool = False
    overlap_weights: bool = False


def paragraph(*sentences: str, seed: int | None) -> str:
    """Join sentences, and end with what it takes to repeat the result."""
    seeded = f", with seed {seed}" * (seed is not None)
    return " ".join([*filter(None, sentences), f"We used Bochner {__version__}{seeded}."])


def on_design(settings: Mapping[str, Any], procedure: Procedure) -> Iterator[str]:
    """Say what the units were, and what was adjusted for."""
    units = settings["resampled"]
    if units == _BUCKETS:
        yield "Rows were taken as independent, and were summed in random buckets (a sketch)."
    elif units == "rows":
        yield "Rows were taken as independent."
    else:
        many = settings.get("n_comparisons", 1) > 1  # whose counts differ
        paired = ", paired across the samples" * ("n_pairs" in settings and units != "pairs")
        which = settings.get("unit", units) + paired
        yield f"The independent units were {which if many else settings.get('design', which)}."
    if drawn := settings.get("drawn_rows"):
        yield (
            f"Features and the form of any fit were chosen on {sum(drawn):,} random rows, and all "
            "rows were then fitted and summed in batches."
        )
    if buckets := settings.get("n_buckets"):
        yield f"The units were dealt at random into {sum(buckets):,} buckets, which were resampled."
    if "n_strata" in settings:
        yield "The samples were compared within strata."
    if procedure.sampling_weights:
        yield "Rows counted by their sampling weights."
    if given := settings.get("given"):
        how = "regression" + " and by overlap weights" * procedure.overlap_weights
        yield f"We adjusted for {series(given)} by {how}."
    if allow := settings.get("allow"):
        by_column = allow.items() if isinstance(allow, Mapping) else [("numeric columns", allow)]
        allowed = (f"{series([_ALLOWED[w] for w in words])} in {name}" for name, words in by_column)
        yield f"The test of the signal allowed for {series([*allowed])}; the estimates do not."


def on_tests(settings: Mapping[str, Any], procedure: Procedure) -> Iterator[str]:
    yield from (_on_e_values if "sequential" in settings else _on_resampling)(settings, procedure)
    shared = f", with Bonferroni's adjustment for {settings.get('adjusted_for', 0):,} comparisons"
    how = "their prior weights" if "sequential" in settings else "the max-T method"
    yield (
        f"The level was {settings['alpha']:g}{shared * ('adjusted_for' in settings)}, and findings "
        f"were adjusted over all columns and statistics by {how}."
    )
    if tolerance := settings.get("tolerance"):
        amount = (
            series([f"{size:g} in {name}" for name, size in tolerance.items()])
            if isinstance(tolerance, Mapping)
            else f"{tolerance:g} (in A's standard deviations, or as a share of the rows)"
        )
        yield f"Equivalence was judged by confidence limits of distances, against {amount}."


def _on_e_values(settings: Mapping[str, Any], procedure: Procedure) -> Iterator[str]:
    statistics = [words for name, words in _SEQUENTIAL.items() if name in procedure.sums]
    yield (
        "The test was sequential: its p-values and intervals hold at any number of looks, "
        "whenever the experiment is stopped."
    )
    yield (
        "The null hypothesis of one distribution was tested by a weighted mean of normal-mixture "
        f"e-values, for {series(statistics)}. Segments were not searched."
    )
    yield _on_signal(settings)


def _on_signal(settings: Mapping[str, Any]) -> str:
    return (
        f"That of one signal up to additive {NOISES[settings['noise']]} was tested with "
        "statistics that such noise leaves unchanged, and could be rejected only with the first."
    )


def _on_resampling(settings: Mapping[str, Any], procedure: Procedure) -> Iterator[str]:
    statistics = [words for name, words in _STATISTICS.items() if name in procedure.sums]
    yield (
        f"The null hypothesis of one distribution was tested by combining {series(statistics)}, "
        "with extra prior weight for shifts."
    )
    if "segments" in procedure.sums:
        yield (
            "Segments of up to three conditions were searched as well, with a weighted Bonferroni "
            "adjustment over all such segments."
        )
    yield _on_signal(settings)
    schemes = series([_SCHEMES.get(name, name) for name in procedure.schemes])
    count = f"{settings['n_resamples']:,} resamples"
    ways = settings.get("enumerated", 0)
    every = f", which enumerate all {ways:,} relabellings of the units" * (ways > 0)
    up_to = "up to " * (settings.get("n_comparisons", 1) > 1)
    yield f"Null distributions came from {up_to}{count} by {schemes}{every}."


def on_periods(settings: Mapping[str, Any]) -> Iterator[str]:
    units = settings["resampled"]
    yield (
        "Each column's mean, spread, characteristic function and counts were scored by their "
        f"distance from the reference, in units of the variation between its {units}."
    )
    among = f"those of the {settings['reference_periods']:,} reference {units}"
    judged = f"ranked among {among} (a conformal p-value)"
    if settings["calibration"] != "rank":
        judged = f"referred to a Pareto tail, fitted with a prior to {among}"
    yield f"The largest score was {judged}, at a level of {settings['alpha']:g} for each."
    yield (
        "Drift was sought by a Shiryaev-Roberts statistic over steps and ramps in the normal "
        "scores of each column's counts, mean, sd, offset and gain, and dated by its posterior."
    )
    yield (
        f"Differences of means and shares have 95% t prediction intervals from the reference "
        f"{units}, and Benjamini and Hochberg's q-values."
    )


def on_estimates(settings: Mapping[str, Any], estimates: Estimates) -> Iterator[str]:
    means, shares = (any(each._is_share == kind for each in estimates) for kind in (False, True))
    units, weighted = settings["resampled"], "effective_rows" in settings
    plain = not weighted and not settings.keys() & {"n_strata", "given"}
    independent = plain and units in ("rows", _BUCKETS)
    if means and (independent or (plain and units == "pairs")):
        yield f"Differences of means have {'Welch' if independent else 'paired'} 95% t intervals."
    elif means:
        yield (
            f"Differences of means have 95% t intervals from a jackknife over "
            f"{settings.get('unit', units)}, with "
            "Satterthwaite's degrees of freedom."
        )
    if shares:
        yield (
            "Differences of shares have 95% intervals that hold all values which the score test or "
            f"the likelihood ratio accepts{', at the effective sample size' * (not independent)}."
        )
    if named := settings.get("segments"):
        by_unit = units == "groups" and "n_buckets" not in settings
        once = f", where each of the {settings['unit']} counts once" if by_unit else ""
        yield f"They were also estimated within each level of {series(named)}{once}."
    if "sequential" in settings:
        yield "All intervals were widened to confidence sequences, by the same normal mixture."
    if "n_strata" in settings:
        yield "Strata have Mantel–Haenszel weights."
    yield "The q-values of these differences are Benjamini and Hochberg's."


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def series(items: Sequence[Any]) -> str:
    """List things as prose does.

    >>> series(["age"]), series(["age", "sex", "site"])
    ('age', 'age, sex and site')
    """
    words = [*map(str, items)]
    if len(words) > _NAMED + 1:
        words[_NAMED:] = [f"{len(words) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
