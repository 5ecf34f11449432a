"""The kinds of finding in one column. To add one, declare it here and list it in `KINDS`."""

import numpy as np

from bochner._arrays import Floats
from bochner._compute.moments import AXIS_FREQUENCIES, EDGES
from bochner.data.columns import Labels, concatenate, is_missing
from bochner.findings.kind import (
    NOISE_COULD,
    Change,
    Draft,
    FindingKind,
    Rejection,
    change_in_share,
    declare,
    symptoms,
)
from bochner.findings.relations import asymmetry_within_pairs, changes_within_pairs
from bochner.instruments.effects import signed_root
from bochner.results.sizes import LARGEST, Interval, cohens_h
from bochner.results.units import Units, digits_of, number
from bochner.two_sample.counts import level_counts, telling_tail
from bochner.two_sample.estimates import OTHER
from bochner.two_sample.profiles import distinct_in_as_many
from bochner.two_sample.statistics import shift_between
from bochner.two_sample.sums import Sums

# These choose among words for a change that a test has found. They are conventions, and move no
# p-value.
_LEAST_MODULUS = 0.3  # of φ, below which its logarithm is mostly sampling error
_OTHER_SCALE = 5  # times the sd: from here on a wider spread may be another unit
_WIDER = 1.1  # times the sd: from here on a change in spread is one of width
_FAR_FEWER = 3  # times as many distinct values
_NEARLY_ALL = 0.95  # of the rows: at one value, that is a collapse and no pile-up
_STEP_SD = 12**-0.5  # of the error of rounding, in steps


def measure_shift(found: Rejection) -> Change:
    """B's mean less A's; or the shift of typical values, if the means are unclear or hold codes."""
    (name,), sums = found.columns, found.sums
    (j, scale), profile, units = _place(sums, name), sums.profile(name), sums.units(name)
    means, variances = sums.values.moments(j)
    size, interval = scale * float(means[1] - means[0]), None
    if found.null and (row := sums.estimates_by_column[name][None]).difference is not None:
        size, interval = row.difference, row.interval
    whole = found.within_pairs or (sums.rows is not None and sums.rows.design.subject is None)
    lead = "within pairs, " * bool(sums.differences and whole)
    unclear = interval[0] <= 0 <= interval[1] if interval else not size
    if (unclear or profile.code is not None) and (typical := _typical_shift(sums, name)):
        subject = f"{lead}typical values of {name!r}, if not the mean, are"
        return change_in_location(
            subject, units, typical, profile.quantiles[:, 10:-10].std(axis=1).mean()
        )
    sd = scale * float(variances.mean()) ** 0.5
    return change_in_location(f"{lead}the mean of {name!r} is", units, size, sd, interval)


def _typical_shift(sums: Sums, name: str) -> float:
    """Return the mean of the middle half: of the changes within pairs, or of those in quantiles."""
    if not sums.pairs_rows:
        return sums.profile(name).typical_shift()
    changes, weights = changes_within_pairs(sums, name)
    below = np.append(0, weights.cumsum()) / weights.sum()
    return float(2 * np.diff(below.clip(0.25, 0.75)) @ changes)


shift = FindingKind("shift", measure_shift, explains=symptoms(if_stronger=["pile_up"]))


def change_in_mean(name: str, units: Units, means: Floats, sd: float) -> Change:
    return change_in_location(f"the mean of {name!r} is", units, means[1] - means[0], sd)


def change_in_location(
    subject: str, units: Units, size: float, sd: float, interval: Interval | None = None
) -> Change:
    by = f"{subject} {units.amount(abs(size))} {'higher' if size > 0 else 'lower'}"
    ends = sorted(-end if size < 0 else end for end in interval or ())
    within = f" (95% interval {units.amount(*ends)})" if ends else ""
    return Change(size, lambda sides: f"{by} in {sides[1]}{within}", in_sds(size, sd), interval)


def _all_about_values(cause: Draft, other: Draft) -> bool:
    return other.kind is not missingness and cause.kind.precedence < other.kind.precedence


@declare(
    "unit",
    diagnosed_after=("shift", "spread"),
    caveat=NOISE_COULD,
    explains=_all_about_values,
    precedence=0,
)
def unit(found: Rejection) -> Change | None:
    """The factor that maps A's values onto B's, where no shift does."""
    (name,), sums = found.columns, found.sums
    if found.about == "spread":  # a column about 0 keeps its mean in any unit
        low, high = np.sort(sums.values.moments(_place(sums, name)[0])[1])
        if high <= _OTHER_SCALE**2 * low:
            return None
    if not (factor := sums.profile(name).factor(found.variation)):
        return None
    if sums.has_covariates and max(factor, 1 / factor) < 1.5:
        return None  # the adjusted shift says more, since it has an interval
    change = change_in_unit(name, factor, rough=bool(found.variation))
    return change._replace(
        strength=0.0 if found.about == "spread" else measure_shift(found).strength
    )


def change_in_unit(name: str, factor: float, *, rough: bool = False) -> Change:
    times, i = max(factor, 1 / factor), int(factor > 1)
    digits = 3 if times < 10 and not rough else 2
    about = f"values of {name!r} are about {number(times, digits)} times as large"
    return Change(
        factor, lambda sides: f"{about} in {sides[i]} as in {sides[1 - i]}, as in another unit"
    )


@declare("shape", explains=symptoms("spread", if_stronger=["pile_up"]))
def shape(found: Rejection) -> Change | None:
    """The largest gap between the two distribution functions, once the shift is taken out."""
    if found.within_pairs and _is_only_a_shift(found):
        return None
    if found.of_differences:
        return asymmetry_within_pairs(found)
    (name,), sums = found.columns, found.sums
    j, scale = _place(sums, name)
    shifts = 0.0, float(shift_between(*sums.phi(j)))  # counts line up unshifted
    if sums.rows:
        (x, v), (y, w) = sums.samples(sums.residuals(name))
        size = min(kolmogorov(x[0], v, y[0] - scale * by, w) for by in shifts)
    else:
        counts = [np.cumsum(part.totals["histograms"][j]) for part in sums.values.parts]
        below_x, below_y = (each / each[-1] for each in counts)
        moved = (np.interp(EDGES[1:] + by, EDGES[1:], below_y, left=0) for by in shifts)
        size = min(float(np.abs(below_x - each).max()) for each in moved)
    sd_x, sd_y = map(sums.units(name).amount, sds_of(sums, name))
    among = sums.among
    how = (
        f"beyond any shift, the share of rows below a given value differs by up to "
        f"{100 * size:.1f} points in 100, and the sd is {sd_y} against {sd_x}"
    )
    return Change(size, lambda sides: f"{among}{name!r} has another shape in {sides[1]}: {how}")


def _is_only_a_shift(found: Rejection) -> bool:
    """Swaps within pairs test symmetry about 0, so under a shift they reject any shape.

    Symmetry about another centre is left to the test of Miao, Gel and Gastwirth (2006).
    """
    (name,), sums = found.columns, found.sums
    low, high = sums.estimates_by_column[name][None].interval or (0, 0)
    if low <= 0 <= high:
        return False
    changes, _ = changes_within_pairs(sums, name)
    gaps = changes - np.median(changes)
    error = np.abs(gaps).mean() * np.sqrt(np.pi / 2 * (np.pi / 2 - 1) / len(gaps))
    return bool(abs(gaps.mean()) <= 2.58 * error)


def kolmogorov(x: Floats, x_weights: Floats, y: Floats, y_weights: Floats) -> float:
    steps = np.append(x_weights / x_weights.sum(), -y_weights / y_weights.sum())
    places = np.unique(np.append(x, y), return_inverse=True)[1]
    return float(np.abs(np.bincount(places, steps).cumsum()).max(initial=0))


def change_in_shape(name: str, where: str, shares: Floats) -> Change:
    change = change_in_range(f"{name!r} has another shape: it is {where}", shares)
    return change._replace(size=abs(change.size))


def change_in_range(event: str, shares: Floats) -> Change:
    """Its strength is the least shift that could do it: a log-concave density is at most 1/sd."""
    change = change_in_share(event, shares)
    return change._replace(strength=abs(change.size))


def some_change_in_shape(columns: tuple[str, ...]) -> Change:
    return Change(0.0, lambda sides: f"{columns[0]!r} has another shape in {sides[1]}")


def _noise_hides_steps(cause: Draft, other: Draft) -> bool:
    """Noise on whole numbers leaves the other sample the rounded one."""
    return other.kind is rounding and -cause.change.size / other.change.size > _STEP_SD


@declare("spread", caveat=NOISE_COULD, explains=_noise_hides_steps)
def spread(found: Rejection) -> Change:
    """The sd of the noise that B would have to have more than A; negative if A has more.

    Normal noise of sd σ multiplies |φ(ω)| by exp(−σ²ω²/2), whatever the signal.
    """
    (name,), sums = found.columns, found.sums
    j, scale = _place(sums, name)
    moduli = np.abs(sums.phi(j)).clip(1e-9)
    variances = 2 * np.log(moduli[0] / moduli[1]) / AXIS_FREQUENCIES**2
    variance = variances[1 if moduli[:, 1].min() > _LEAST_MODULUS else 0]
    if moduli[:, 0].min() < _LEAST_MODULUS:
        (variance,) = np.diff(sums.values.moments(j)[1])
    change = extra_spread(name, sums.units(name), scale * float(signed_root(variance)))
    losses = (moduli[0] - moduli[1]) * change.size
    if losses.min() >= -0.5 * losses.max():  # plain noise lowers all moduli together
        return change
    sds, among = sds_of(sums, name), sums.among
    (x, y), size = map(sums.units(name).amount, sds), float(signed_root(np.diff(sds**2)[0]))
    if sds.max() > _WIDER * sds.min():
        moves = f"the sd of {name!r} {'rises' if size > 0 else 'falls'} from {x} to {y}"
        return Change(size, lambda sides: f"{among}from {sides[0]} to {sides[1]} {moves}")
    text = (
        f"{among}{name!r} differs symmetrically, in its tails or its peaks more than in its width"
    )
    return Change(size, lambda sides: f"{text}: the sd is {x} in {sides[0]} and {y} in {sides[1]}")


def sds_of(sums: Sums, name: str) -> Floats:
    if not sums.rows:
        j, scale = _place(sums, name)
        return scale * sums.values.moments(j)[1] ** 0.5
    return sums.covariances({name: np.asarray(sums.rows.column(name))})[:, 0, 0] ** 0.5


def change_in_sd(name: str, units: Units, sds: Floats, moduli: Floats) -> Change:
    """Its strength is the shift with the same Kullback–Leibler divergence, to first order.

    That is read from the `moduli` of φ at one frequency, which a few far values hardly move.
    """
    change = extra_spread(name, units, float(signed_root(sds[1] ** 2 - sds[0] ** 2)))
    robust = np.sqrt(-np.log(moduli.clip(1e-9, 1)))  # in proportion to a normal column's sd
    return change._replace(strength=in_sds(float(2**0.5 * np.ptp(robust)), robust.mean()))


def extra_spread(name: str, units: Units, size: float) -> Change:
    sd, i = units.amount(abs(size)), int(size > 0)
    return Change(size, lambda sides: f"{sides[i]} has extra spread of sd {sd} in {name!r}")


@declare(
    "outliers",
    caveat="Look at these rows, though noise with heavy tails is not ruled out.",
    explains=symptoms("spread", "pile_up", if_stronger=["shift"]),
)
def outliers(found: Rejection) -> Change:
    """The change in the share of values that lie far out on one side."""
    if found.of_differences:
        return asymmetry_within_pairs(found)
    (name,), sums = found.columns, found.sums
    j, scale = _place(sums, name)
    limit, shares = telling_tail(sums.values, j)
    edge, side = sums.features.encoding.center[j] + limit * scale, "above" if limit > 0 else "below"
    if sums.rows:
        samples = sums.samples(sums.residuals(name))
        shares = np.array([w @ ((x[0] - edge) * limit > 0) / w.sum() for x, w in samples])
    if not sums.among:
        return change_in_tail(
            name, f"{side} {sums.units(name).value(edge, 4, limit * scale)}", shares
        )
    usual = "what the covariates predict" if sums.has_covariates else "its stratum's median"
    by = sums.units(name).amount(abs(limit) * scale)
    return change_in_tail(name, f"more than {by} {side} {usual}", shares)


def change_in_tail(name: str, where: str, shares: Floats) -> Change:
    return change_in_share(f"{name!r} is far from its usual values, {where},", shares)


@declare("rounding", diagnosed_after=("repeats",))
def rounding(found: Rejection) -> Change | None:
    """The step to which B is rounded and A is not; negative for the reverse."""
    (name,), sums = found.columns, found.sums
    if not (rounded := (profile := sums.profile(name)).rounding()):
        return None
    (i, step), distinct = rounded, profile.distinct()
    as_coarse = distinct[1 - i] < min(1.5 * distinct[i], profile.n_rows.min() / 2)
    if as_coarse and abs(profile.typical_shift()) > step / 4:  # a shift has moved the lattice too
        return None
    to = f"rounded to {sums.units(name).amount(step)} in {name!r}"
    return Change(
        step * (2 * i - 1),
        lambda sides: f"{sides[i]} is {to}, and {sides[1 - i]} is not",
        in_sds(step * _STEP_SD, profile.quantiles[1 - i].std()),
    )


def change_in_multiples(name: str, units: Units, step: float, shares: Floats) -> Change:
    """A pile-up at a round value gives this too, so it has no strength against one."""
    change = change_in_share(f"{name!r} is a multiple of {units.amount(step)}", shares)
    return change._replace(size=np.copysign(step, change.size), strength=0.0)


def _moves_less(cause: Draft, other: Draft) -> bool:
    """A pile-up is no signal, but it does move the mean, the shape and the relations."""
    moved = other.kind.name in ("shift", "shape", "spread") or len(other.columns) > 1
    return moved and cause.outweighs(other)


@declare("pile_up", diagnosed_after=("repeats",), explains=_moves_less)
def pile_up(found: Rejection) -> Change | None:
    """The change in the share of one value."""
    (name,), sums = found.columns, found.sums
    profile, units = sums.profile(name), sums.units(name)
    if profile.rounding() or not (pile := profile.pile_up()):
        return None
    if profile.shares[pile] >= _NEARLY_ALL or found.cell not in (None, pile[1]):
        return None
    if _common_values_moved(profile.shares[pile[0]], profile.shares[1 - pile[0]], pile[1]):
        return None
    value, shares = profile.value_in(*pile), profile.shares[:, pile[1]]
    if not profile.exact[pile]:
        return change_in_pile(name, f"about {units.value(value, 3, profile.grid.spread)}", shares)
    if sums.rows:  # far from 0, a cell also takes values that are merely close
        samples = sums.samples(np.asarray(sums.rows.column(name)))
        own = samples[pile[0]][0][0]
        value = float(np.median(own[np.abs(own - value) <= 2 * profile.grid.tie_tolerance(own)]))
        shares = np.array([w @ np.isclose(x[0], value, 1e-14, 0) / w.sum() for x, w in samples])
    return change_in_pile(name, _exactly(sums, name, value), shares)


def _exactly(sums: Sums, name: str, value: float) -> str:
    """Write a value so that it can be searched for, without the noise of single precision."""
    return sums.units(name).value(
        value, max(6, digits_of(value, sums.profile(name).grid.spread, 3))
    )


def _common_values_moved(own: Floats, other: Floats, cell: int) -> bool:
    """After a shift or a gain, each sample has common values that the other lacks: several."""
    gains, least = own - other, (own[cell] - other[cell]) / 2
    gained, lost = (gains > least) & (own > 2 * other), (-gains > least) & (other > 2 * own)
    return bool(gained.sum() > 1 and lost.sum() > 1)


def change_in_pile(name: str, value: str, shares: Floats) -> Change:
    return change_in_share(f"{name!r} piles up at one value: it is {value}", shares)


@declare(
    "distinct_values",
    diagnosed_after=("shift", "repeats", "category_shares"),
    explains=_all_about_values,
    precedence=1,
)
def distinct_values(found: Rejection) -> Change | None:
    """The change in the number of distinct values, in equally many rows."""
    (name,), of_levels = found.columns, found.about == "category_shares"
    if not (counted := _distinct_levels(found) if of_levels else _distinct_numbers(found)):
        return None
    distinct, commonest = counted
    fewer, more, i = distinct.min(), distinct.max(), int(distinct.argmin())
    if not 0 < _FAR_FEWER * fewer <= more:
        return None
    count = f"1 (only {commonest} occurs)" if fewer < 1.5 else f"{fewer:,.0f}"
    return Change(
        distinct[1] - distinct[0],
        lambda sides: (
            f"{name!r} has far fewer distinct values in {sides[i]}: {count}, against {more:,.0f} "
            f"in as many rows of {sides[1 - i]}"
        ),
        float(2 * np.arccos((fewer / more) ** 0.5)),
    )


def _distinct_numbers(found: Rejection) -> tuple[Floats, str] | None:
    """Count only a collapse to a few values. Noise alone would make any number of them."""
    (name,), sums, repeats = found.columns, found.sums, found.about == "repeats"
    distinct = (profile := sums.profile(name)).distinct()
    if distinct.min() > (10 if repeats else 2.5):
        return None
    if repeats and (rounding.measure(found) or pile_up.measure(found)):
        return None
    if sums.rows:  # the cells take the values between their edges to be all different
        columns = (np.asarray(table[name]) for table in sums.rows.tables.values())
        counts = [np.unique(each[~is_missing(each)], return_counts=True)[1] for each in columns]
        n_rows = np.array([each.sum() for each in counts])
        distinct = np.array([distinct_in_as_many(1.0 * c, n_rows)[j] for j, c in enumerate(counts)])
    i = int(distinct.argmin())
    return distinct, _exactly(sums, name, profile.value_in(i, int(profile.shares[i].argmax())))


def _distinct_levels(found: Rejection) -> tuple[Floats, str] | None:
    (name,), sums = found.columns, found.sums
    if rows := sums.rows:  # as they were before any were hashed
        kept = zip(rows.whole.values(), rows.by_table(rows.positions), strict=True)
        parts = [table[name][positions] for table, positions in kept]
        if not all(isinstance(part, Labels) for part in parts):
            return None
        pooled = concatenate(parts)
        assert isinstance(pooled, Labels)
        levels, n = pooled.levels, len(parts[0])
        counts = np.array([pooled[:n].counts(), pooled[n:].counts()])
    else:
        levels = sums.features.encoding.levels[name]
        counts = level_counts(sums.values, name)
    distinct = distinct_in_as_many(counts * 1.0, counts.sum(axis=1))
    top = int(counts[distinct.argmin()].argmax())
    example = next(iter(sums.new_shares(name)), None)
    return distinct, repr(levels[top]) if top < len(levels) else other_level(example).rstrip(",")


@declare("category_shares", adjustable=False)
def category_shares(found: Rejection) -> Change:
    """The change in share of the level that stands out most."""
    (name,), sums = found.columns, found.sums
    known, example = {*sums.features.encoding.levels[name]}, next(iter(sums.new_shares(name)), None)
    rows = sums.estimates_by_column[name]
    shares = np.array([(row.a or 0.0, row.b or 0.0) for row in rows.values()]).T
    words = [other_level(None) if level == OTHER else repr(level) for level in rows]
    if any(
        new := [level not in known for level in rows]
    ):  # a sketch's new levels may stand out together
        words, shares = [other_level(example), *words], np.c_[shares[:, new].sum(axis=1), shares]
    top = int(np.argmax(cohens_h(shares).round(9)))
    intervals = [None] * any(new) + [row.interval for row in rows.values()]
    return change_in_level(name, words[top], shares[:, top])._replace(interval=intervals[top])


def change_in_level(name: str, level: str, shares: Floats) -> Change:
    if shares.min() > 0:
        return change_in_share(f"{name!r} is {level}", shares)
    event = f"{name!r} has {'a new' if shares[1] else 'lost a'} level: it is {level}"
    return change_in_share(event, shares)


def other_level(example: str | None) -> str:
    """Name the levels that a sketch counts together."""
    return "a new or rare one" + (f", such as {example!r}," if example else "")


@declare("missingness", explains=lambda *_: False, adjustable=False)
def missingness(found: Rejection) -> Change:
    """The change in the share of cells that are missing."""
    (name,) = found.columns
    return change_in_missing(name, found.sums.missing_shares(name))


def change_in_missing(name: str, shares: Floats) -> Change:
    return change_in_share(f"{name!r} is missing", shares)


row_count = FindingKind("rows")
"""The change in the number of rows, which only a period has."""


def change_in_rows(counts: Floats) -> Change:
    text = f"the number of rows is {counts[1]:,.0f}" if counts[1] else "there are no rows"
    return Change(counts[1] - counts[0], lambda _: text)


KINDS = (
    shift,
    unit,
    shape,
    spread,
    outliers,
    rounding,
    pile_up,
    category_shares,
    distinct_values,
    missingness,
)


def has_two_values(sums: Sums, name: str) -> bool:
    counts = sums.values.total("histograms")[_place(sums, name)[0]]
    few = np.count_nonzero(counts) <= 2 and not counts[[0, -1]].any()
    if not few and not sums.has_covariates:  # with covariates, the histograms are of residuals
        return False
    return not sums.profile(name).distinct().max() >= 2.5


def _place(sums: Sums, name: str) -> tuple[int, float]:
    encoding = sums.features.encoding
    return (j := encoding.numeric.index(name)), encoding.scale[j]


def in_sds(size: float, sd: float) -> float:
    return LARGEST if abs(size) >= LARGEST * sd else float(abs(size) / sd)
