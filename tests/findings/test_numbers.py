"""Each number that a finding prints is recomputed from the rows, under every design.

The oracle reads the sentence, and knows nothing but pandas, NumPy and what the design means.
"""

import re
from copy import copy
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner as bo
from bochner.comparison import pipeline
from bochner.findings.selection import KINDS

N = 450
DESIGNS = {
    "plain": {},
    "weights": {"weights": "w"},
    "groups": {"groups": "donor"},
    "blocks": {"block_length": 10},
    "strata": {"strata": "site"},
    "weighted strata": {"strata": "site", "weights": "w"},
    "pairs": {"paired": True},
    "weighted pairs": {"paired": True, "weights": "w"},
    "pairs in groups": {"paired": True, "groups": "donor"},
    "paired groups": {"paired": True, "groups": "donor"},
    "given": {"given": "z"},
    "allow": {"allow": {"still": "offset"}},
}
NUMBER = r"[-+]?\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[-+]\d+)?"


def sample(rng, b, family):
    """Return columns that each change in one way in sample `b`, and the columns of the designs."""
    normal, row = lambda: rng.normal(size=N), np.arange(N)
    site = 1 * (rng.random(N) < 0.3 + 0.4 * b)
    heavy = rng.random(N) < 0.3 + 0.3 * (row % 3 == 0)
    z = rng.random(N)
    u, v, kind = normal(), normal(), rng.choice(["p", "q", "r"], N)
    columns = {
        "columns": {
            "shifted": 1e5 + normal() + 3 * z + b * (0.6 + (row % 3 == 0)),
            "scaled": rng.gamma(4, size=N) * 1000**b,
            "shaped": rng.exponential(size=N) - 1 if b else u,
            "noisy": normal() * (1 + b),
            "ends": rng.choice([1, 5] if b else [1, 2, 3, 4, 5], N),
            "far": np.where(b * heavy * (row % 3 == 0), 1e5 + 60, 1e5) + normal(),
            "coded": np.where(b * (row % 25 == 0), -999, 20 + b + normal()),
            "rounded": normal().round(0 if b else 9),
            "piled": np.where(b * heavy, 1234567, 1234567.3 + normal()),
            "few": rng.integers(2, size=N) * 37 if b else (50 + 40 * normal()).round(),
            "level": np.where(b * heavy, "q", kind),
            "blank": np.where(b * heavy, np.nan, normal()),
        },
        "pairs": {
            "u": 1e5 + u,
            "with u": normal() + 2 * u * b,
            "kind": kind,
            "by kind": 1e5 + normal() + 2 * b * ((kind == "p") * 1.0 - (kind == "q")),
            "v": v,
            "bent": (b * (v**2 - 1) + (1 - b) * (normal() ** 2 - 1)) + normal() / 3,
        },
        "parts": {
            "swapped": 9 * site + normal() + b * (2 * site - 1),
            "wider": normal() * np.where(site == b, 2.5, 1),
            "kind": np.where(heavy & (site == b), "q", kind),
        },
        "rules": {"u": u, "v": v, "t": np.abs(normal()) * np.sign(u * v if b else normal())},
        "sums": {"u": u - b / 12, "v": v + b / 12, "t": u - v + (b + 2 * normal()) / 10},
        "vectors": {f"e{j}": normal() * (1 + 0.2 * b) + 4 * b for j in range(8)},
        "kinds": {f"e{j}": normal() + 8 * b * (row % 6 == 0) for j in range(8)},
    }[family]
    frame = pd.DataFrame({**columns, "still": normal()})
    for name in frame.columns.difference(["blank"]):  # blanks go with the site, and so with the mix
        frame[name] = frame[name].mask(rng.random(N) < 0.02 + 0.15 * (site == b) * (name != "t"))
    donor = row // (15 + 5 * (row >= 150))
    return frame.assign(w=1 + 5 * (row % 3 == 0), site=site, donor=donor, z=z)


class Oracle:
    """The rows of both samples, with the weights and residuals that a design gives them."""

    def __init__(self, x, y, design, problem):
        self.options, self.rows = DESIGNS[design], pd.concat([x.assign(b=0), y.assign(b=1)])
        self.of_pairs, self.residuals = "pairs" in design, self.rows
        self.cells = (
            "site" if "strata" in design else "donor" if design == "paired groups" else None
        )
        self.rows["base"] = self.rows.w if "weights" in self.options else 1.0
        if design == "given":  # fitted weights and residuals have to be taken from the fit
            self.rows = self.rows.iloc[problem.positions + N * problem.design.sample]
            weight = problem.design.weight
            self.rows = self.rows.assign(base=1.0 if weight is None else weight)
            self.residuals = self.rows.assign(**problem.residuals)

    def table(self, *names, residuals=False, centred=False):
        """Return the rows that have these columns, with `weight`."""
        rows = (self.residuals if residuals else self.rows).copy()
        for name in names if residuals and "strata" in self.options else ():
            rows[name] -= rows.groupby("site")[name].transform("median")
        rows = rows.dropna(subset=[*names])
        if self.of_pairs:
            rows = rows[rows.index.duplicated(keep=False)]
        rows["weight"] = rows.base
        if self.cells:
            own, both = (
                rows.groupby(by).weight.transform("sum") for by in ([self.cells, "b"], self.cells)
            )
            rows["weight"] *= (both - own) / both
        for name in names if centred and "given" in self.options else ():
            for own in (rows.b == 0, rows.b == 1):
                line = np.polyfit(rows.z[own], rows[name][own], 1, w=rows.weight[own] ** 0.5)
                rows[name] -= own * np.polyval(line, rows.z)
        for name in names if centred and "strata" in self.options else ():
            sums = (rows[name] * rows.weight).groupby(rows.site.to_numpy()).transform("sum")
            rows[name] -= sums / rows.groupby("site").weight.transform("sum")
        return rows

    def only(self, rows):
        part = copy(self)
        part.rows = part.residuals = self.rows[rows]
        return part

    def each(self, measure, *names, **options):
        rows = self.table(*names, **options)
        return np.array([measure(rows[rows.b == b]) for b in (0, 1)])

    def means(self, values, *names, **options):
        return self.each(lambda t: np.average(values(t), weights=t.weight), *names, **options)

    def sds(self, name):
        return self.each(
            lambda t: np.cov(t[name], aweights=t.weight, ddof=0) ** 0.5, name, centred=True
        )

    def quantiles(self, name, **options):
        levels = (np.arange(400) + 0.5) / 400
        return self.each(
            lambda t: np.quantile(t[name], levels, weights=t.weight, method="inverted_cdf"),
            name,
            **options,
        )

    def changes(self, *names):
        """Return B's rows of the whole pairs, with B less A in the numeric columns."""
        x, y = (self.table(*names).query(f"b == {b}").copy() for b in (0, 1))
        numeric = [name for name in names if x[name].dtype != object]
        return y.assign(**{name: y[name] - x[name] for name in numeric})

    def interval(self, name):
        """Return the half-width of a jackknife that really leaves each unit out."""
        rows = self.table(name, residuals="given" in self.options)
        unit = rows.donor if "groups" in self.options else rows.index
        unit = unit // self.options.get("block_length", 1) + N * rows.b * (
            "paired" not in self.options
        )
        rows = rows.assign(unit=unit, weight=rows.base)
        rows["total"], cell = (
            rows.weight * rows[name],
            rows[self.cells] if self.cells else 0 * rows.b,
        )
        sums = rows.groupby(["unit", "b", cell.rename("cell")])[["weight", "total"]].sum()
        sums = sums.unstack(["b", "cell"], fill_value=0).sort_index(axis=1)
        t, w = np.moveaxis((sums.sum() - sums).to_numpy().reshape(len(sums), 2, 2, -1), 1, 0)
        precision = w.prod(axis=1) / w.sum(axis=1).clip(1e-9)
        gaps = np.average(np.diff(t / w.clip(1e-9), axis=1)[:, 0], 1, precision)
        return stats.t.ppf(0.975, len(gaps) - 1) * ((len(gaps) - 1) * gaps.var()) ** 0.5


def holds(column, words):
    """Say which cells are the level, or lie in the band, that some words name."""
    if words[0] == "'":
        return column == words.strip("'")
    low, high = (re.search(f"{side} ({NUMBER})", words) for side in ("over", "up to"))
    return (column > (read(low[1]) if low else -np.inf)) & (
        column <= (read(high[1]) if high else np.inf)
    )


def read(text):
    return float(text.replace(",", ""))


def mean_shift(o, name, by, way, low, high):
    gap = np.diff(o.means(lambda t: t[name], name, residuals="given" in o.options))[0] * (
        1 if way == "higher" else -1
    )
    half = o.interval(name)
    if "weights" in o.options:  # heavy rows that a sample may have missed add up to a tenth
        half *= 1.05
    return [(by, gap, 0), (low, gap - half, 0.06 * half), (high, gap + half, 0.06 * half)]


def typical_shift(o, name, by, way):
    if o.of_pairs:
        pairs = o.changes(name)
        gaps = np.repeat(pairs[name], pairs.weight.astype(int))
    else:
        gaps = np.diff(o.quantiles(name), axis=0)[0]
    gap = stats.trim_mean(gaps, 0.25) * (1 if way == "higher" else -1)
    return [(by, gap, 0.03 + 0.1 * abs(gap) * (not o.of_pairs))]


def unit(o, name, times, side):
    means = o.means(lambda t: t[name], name)
    factor = (means[1] / means[0]) ** (1 if side == "B" else -1)
    return [(times, factor, 0.06 * factor)]


def shape(o, name, points, sd_b, sd_a):
    """Its shift is the test's own, so the gap must be that of some shift up to the largest."""
    x, y = o.quantiles(name, residuals=True)
    shifts = np.linspace(min(0, *(y - x)[20:-20]), max(0, *(y - x)[20:-20]), 41)
    gaps = [
        100 * stats.ks_2samp(x, y - by, method="asymp").statistic
        for by in (0, y[200] - x[200], *shifts)
    ]
    least, most = min(gaps), gaps[0]
    return [(points, (least + most) / 2, (most - least) / 2 + 1), *both((sd_a, sd_b), o.sds(name))]


def extra_spread(o, side, sd, name):
    """It is read from the bulk of the rows, which for normal noise is the same."""
    x, y = (
        o.sds(name)
        if name == "noisy"
        else np.ptp(o.quantiles(name, residuals=True)[:, 63:-63], 1) / 2
    )
    extra = abs(y**2 - x**2) ** 0.5
    assert side == "AB"[int(y > x)] or name != "noisy"
    return [(sd, extra, 0.1 * extra if name == "noisy" else np.inf)]


def far(o, name, by, side, edge, *shares):
    limit = read(edge) if by is None else read(by) * (1 if side == "above" else -1)
    beyond = np.greater if side == "above" else np.less
    if "given" in o.options:
        limit += o.residuals[name].median()
    return percents(shares, o.means(lambda t: beyond(t[name], limit), name, residuals=bool(by)))


def rounding(o, side, step, name):
    shares = o.means(lambda t: np.isclose(t[name] / read(step) % 1, 0), name)
    assert shares["AB".index(side)] == pytest.approx(1) != shares["BA".index(side)]
    return []


def distinct(o, name, side, fewer, more):
    x, y = (o.rows.query(f"b == {b}")[name].dropna() for b in (0, 1))
    if o.of_pairs:
        x, y = x.align(y, join="inner")
    counts = [each.sample(min(len(x), len(y)), random_state=0).nunique() for each in (x, y)]
    return [(fewer, counts["AB".index(side)], 0), (more, counts["BA".index(side)], 6)]


def correlation(o, first, second, *values):
    def pearson(t):
        c = np.cov(t[first], t[second], aweights=t.weight)
        return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])

    return both(values, o.each(pearson, first, second, centred=True), 0.002)


def where(o, second, words, values, first):
    def mean(t):
        return np.average(values(t), weights=t.weight * holds(t[second], words))

    return o.each(mean, first, second)


def rises(o, name, by, *shares):
    pairs = o.changes(name)
    found = [np.average(s * pairs[name] >= read(by) - 1e-9, weights=pairs.weight) for s in (1, -1)]
    return percents(shares, np.array(found))


def changes_where(o, name, by, other, words, overall):
    pairs = o.changes(name, other)
    weights = pairs.weight * holds(pairs[other], words), pairs.weight
    return both((by, overall), [np.average(pairs[name], weights=w) for w in weights])


def scores(t, values):
    values = values - np.average(values, 0, t.weight)
    return values / np.average(values**2, 0, t.weight) ** 0.5


def mean_product(o, *found):
    names = [*found[:3]]
    means = o.means(lambda t: scores(t, t[names].to_numpy()).prod(axis=1), *names, residuals=True)
    return both(found[3:], means, 0.02)


def combination(o, terms, *moments):
    """The weights have two decimals, and large terms cancel, so that much is uncertain."""
    weights = {name: read(w) for w, name in re.findall(f"({NUMBER}) '(\\w+)'", terms)}
    pooled = {n: o.table(n, residuals=True)[n] for n in weights}

    def measure(t):
        x = sum(
            w * (t[n] - pooled[n].median()) / (stats.iqr(pooled[n]) / 1.349)
            for n, w in weights.items()
        )
        sd = np.cov(x, aweights=t.weight, ddof=0) ** 0.5
        return np.average(x, weights=t.weight), sd, np.average(scores(t, x) ** 3, weights=t.weight)

    found = o.each(measure, *weights, residuals=True).ravel()
    return [*zip(moments, found, [0.03, 0.03, 0.3] * 2, strict=True)]


def vector(o, moved, widened):
    names = o.rows.filter(regex=r"e\d").columns
    gaps = np.diff([o.means(lambda t, n=n: t[n], n) for n in names])
    x, y = np.sum([o.sds(n) ** 2 for n in names], axis=0) ** 0.5
    return [(moved, 100 * np.linalg.norm(gaps) / x, 4), (widened, y / x, 0.01)]


def new_kind(o, size, side, low, high):
    """It is an estimate, so it is set beside the share that was planted."""
    names = o.rows.filter(regex=r"e\d").columns
    planted = 100 * o.means(lambda t: t.e0 > 4, *names)["AB".index(side)]
    middle, half = (read(low) + read(high)) / 2, (read(high) - read(low)) / 2
    return [(size, planted, half), (f"{middle:.1f}", planted, half + 1)] if planted > 1 else []


def both(printed, values, slack=0):
    return [(text, value, slack) for text, value in zip(printed, values, strict=True)]


def percents(printed, shares):
    return both(printed, 100 * shares)


SHARES = " in #% of A and #% of B"
SENTENCES = {  # with # for a number, and @ for a column or a level
    r"the mean of @ is # (\w+) in B \(95% interval # to #\)": mean_shift,
    r"typical values of @, if not the mean, are # (\w+) in B": typical_shift,
    r"values of @ are about # times as large in (.) as in ., as in another unit": unit,
    "@ has another shape in B: .* up to # points in 100, and the sd is # against #": shape,
    "the sd of @ is # in A and # in B": lambda o, name, *sds: both(sds, o.sds(name)),
    "@ has another shape in B|@ and @ are related in another way in B": lambda *_: [],
    "(.) has extra spread of sd # in @": extra_spread,
    r"from A to B the sd of @ \w+ from # to #": lambda o, name, *sds: both(sds, o.sds(name)),
    "@ differs symmetrically.*: the sd is # in A and # in B": lambda o, name, *sds: both(
        sds, o.sds(name)
    ),
    rf"@ is far from its usual values, (?:more than # )?(above|below) (?:#|[a-z' ]+),{SHARES}": far,
    "(.) is rounded to # in @, and . is not": rounding,
    f"@ piles up at one value: it is #{SHARES}": lambda o, name, value, *shares: percents(
        shares, o.means(lambda t: t[name] == read(value), name)
    ),
    "@ has far fewer distinct values in (.): #, against # in as many rows of .": distinct,
    f"@ is @{SHARES}": lambda o, name, level, *shares: percents(
        shares, o.means(lambda t: t[name] == level, name)
    ),
    f"@ is missing{SHARES}": lambda o, name, *shares: percents(
        shares, o.means(lambda t: t[name].isna())
    ),
    "the correlation of @ and @ is # in A and # in B": correlation,
    "where @ is ('.'), the mean of @ is # in A and # in B": lambda o, by, level, name, *means: both(
        means, where(o, by, level, lambda t: t[name], name)
    ),
    f"where @ is (.+), @ is (.+){SHARES}": lambda o, by, band, name, words, *shares: percents(
        shares, where(o, by, band, lambda t: holds(t[name], words), name)
    ),
    "@ rises by # or more in #%, but falls as far in #%": rises,
    "@ changes by # on average where (?:the change in )?@ is (.+), against # in all": changes_where,
    "@, @, @ are tied together in another way: .* is # in A and # in B": mean_product,
    r"a combination .*: (.+)\. Its .* are #, # and # in A, and #, # and # in B": combination,
    "in 'e.', the centre has moved by #% of A's radius, and B's radius is # times A's.*": vector,
    r"in 'e.', about #% of (.) \(95% interval #% to #%\) is of a kind that .*": new_kind,
}
PART = (
    r"Where 'site' is '(.)' \([\d,]+ rows in B\), (.+?)"
    r"(?:; on average over the other rows, (.+))?"
)


def recomputed(oracle, description):
    """Return each printed number of a finding, its value from the rows, and how close they are."""
    clause = re.sub("(?i)^(within pairs|within strata|among like rows), ", "", description)
    clause = re.sub(r"\.( (Noise|Shared noise|Look at|What was allowed) .*)?$", "", clause)
    if part := re.fullmatch(PART, clause):
        here, there = (
            oracle.only(oracle.rows.site == site) for site in (int(part[1]), 1 - int(part[1]))
        )
        numbers = iter(re.findall(NUMBER, part[3] or ""))
        found = recomputed(here, part[2])
        if part[3] and "is clear" not in part[3]:  # the same sentence, with the others' numbers
            same = re.sub(r"(?<= )" + NUMBER, lambda _: next(numbers, "0"), part[2])
            same = re.sub("higher|lower", part[3].split()[-1], same)
            found += recomputed(there, same)[: 1 if "mean of" in same else 2]
        return found
    for pattern, measure in SENTENCES.items():
        pattern = pattern.replace("#", f"({NUMBER})").replace("@", "'([^']+)'")
        if match := re.fullmatch(pattern, clause, re.IGNORECASE):
            return measure(oracle, *match.groups())
    raise AssertionError(f"no oracle reads: {description}")


@cache
def findings(design, family, seed=0):
    rng, options = np.random.default_rng([seed, *f"{design}{family}".encode()]), DESIGNS[design]
    x, y = (sample(rng, b, family) for b in (0, 1))
    asked = {"columns": [*x.columns[:-4]], "n_resamples": 99, "n_jobs": 1, "rng": 0}
    asked["segments"] = False  # tests/segments checks their sizes against the planted ones
    asked |= {"vectors": "e*"} if family in ("vectors", "kinds") else {}
    asked |= {"search": "off"} if family in ("columns", "pairs", "parts") else {}
    if design == "paired groups":  # so that rows of a donor are not paired by position
        y = y[::-1].reset_index(drop=True)
    with patch.object(pipeline, "sum_rows", wraps=pipeline.sum_rows) as summed:
        unused = [] if "groups" in options else ["donor"]  # which would be found, and resampled
        result = bo.compare(x.drop(columns=unused), y.drop(columns=unused), **options, **asked)
    everything = [each for top in result.findings for each in (top, *top.echoes[:2])]
    return Oracle(x, y, design, summed.call_args_list[0].args[0]), everything, result.estimates


def last_place(text):
    """Return the worth of a number's last digit. Whole numbers may be rounded to three."""
    whole, _, fraction = text.strip("+-").replace(",", "").partition(".")
    zeros = min(len(whole) - len(whole.rstrip("0")), max(len(whole) - 3, 0))
    return 10.0 ** (-len(fraction) if fraction else zeros)


CASES = [*product(DESIGNS, ["columns"])]
CASES += product(
    ["plain", "weighted strata", "weighted pairs", "paired groups", "given"], ["pairs"]
)
CASES += [("plain", "rules"), ("strata", "rules"), ("plain", "sums"), ("weights", "sums")]
CASES += product(["weighted strata", "pairs"], ["vectors"])
CASES += product(["weighted strata", "pairs"], ["kinds"])
CASES += product(["strata", "weighted strata"], ["parts"])


@pytest.mark.parametrize(("design", "family"), CASES)
def test_each_printed_number_is_that_of_the_rows(design, family):
    check_numbers(design, family, 0)


def check_numbers(design, family, seed):
    oracle, found, estimates = findings(design, family, seed)
    wrong = []
    for each in found:
        for text, value, slack in recomputed(oracle, each.description):
            slack += 0.51 * last_place(text)
            if each.description.startswith("Among like rows"):  # the oracle fits a line of its own
                slack += 0.02 + 0.02 * abs(value)
            wrong += [f"{value:.8g} for {text} in: {each}"] * (not abs(read(text) - value) <= slack)
        if each.kind == "shift" and each.interval and not each.segment:
            (row,) = (row for row in estimates if (row.column,) == each.columns)
            assert (each.size, each.interval) == (row.difference, row.interval)
    assert not wrong, "\n".join(wrong)


def test_every_kind_of_finding_was_recomputed():
    seen = {each.kind for case in CASES for each in findings(*case, 0)[1]}
    # The search may tell a sum by its three columns instead.
    for seed in range(1, 7):
        if "combination" not in seen:
            check_numbers("plain", "sums", seed)
            seen |= {each.kind for each in findings("plain", "sums", seed)[1]}
    assert seen >= {kind.name for kind in KINDS}


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        ([1, 2, 3, 4, 5], [1, 5], "rises from 1.41 to 2."),
        ([1, 5], [1, 2, 3, 4, 5], "falls from 2 to 1.41."),
        (range(11), [0, 10], "rises from 3.16 to 5."),
    ],
)
def test_a_change_of_width_is_told_as_one(x, y, words):
    found = bo.compare(
        *(np.random.default_rng(0).permutation(np.resize(v, 550)) for v in (x, y)),
        n_resamples=99,
        rng=0,
    ).findings
    (spread,) = (each for top in found for each in (top, *top.echoes) if each.kind == "spread")
    assert words in spread.description
    assert spread.size == pytest.approx(np.sign(extra := np.var(y) - np.var(x)) * abs(extra) ** 0.5)
