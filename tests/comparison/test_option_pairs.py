"""An option that is irrelevant to the data changes no clear verdict that another is needed for."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.problems import autoregressive

N = 300
STRICTLY = {"alpha": 0.01, "n_resamples": 199, "n_jobs": 1}


class Case(NamedTuple):
    """Columns as (A's, B's), the option that they need, and the verdict with it."""

    columns: dict
    option: dict
    verdict: str = "signal_differs"


def both(values):
    return values, values


def shifted(values, by):
    return values[0], values[1] + by


def covariate(rng, effect, higher):
    z = rng.normal([[0], [higher]], size=(2, N))
    return {"z": z, "y": shifted(10 * z + rng.normal(size=(2, N)), effect)}


def sites(rng, effect, mix):
    site = np.array([rng.choice(3, N, p=p) for p in ([0.5, 0.3, 0.2], mix)])
    return {"site": site, "y": shifted(100 * site + rng.normal(size=(2, N)), effect)}


def survey(rng, effect):
    """B's rows are drawn 0.6 below its population, and their weights say so."""
    y = rng.normal([[0], [effect - 0.6]], size=(2, N))
    return {"y": y, "w": (np.ones(N), np.exp(0.6 * y[1]))}


def subjects(rng, change):
    return {"y": shifted(both(30 * rng.normal(size=N)), change)}


def donors(rng):
    donor = np.arange(N) // 10
    return {"donor": both(donor), "y": rng.normal(size=(2, 30))[:, donor] + rng.random((2, N))}


def parity(rng):
    """In B, three columns have a positive product. No pair of them shows it."""
    y, p, q = rng.choice([-1, 1], (3, 2, N))
    y[1] = p[1] * q[1]
    return {name: c + 0.1 * rng.normal(size=(2, N)) for name, c in {"y": y, "p": p, "q": q}.items()}


def correlations(rng):
    p = rng.normal(size=(2, N))
    return {"p": p, "y": p * [[1], [-1]] + rng.normal(size=(2, N))}


SAME = "no_difference"
NEEDED = {
    "given": lambda rng: Case(covariate(rng, 0.8, -0.08), {"given": "z"}),
    "given, no change": lambda rng: Case(covariate(rng, 0, 0.5), {"given": "z"}, SAME),
    "strata": lambda rng: Case(sites(rng, 0.8, [0.5, 0.3, 0.2]), {"strata": "site"}),
    "strata, no change": lambda rng: Case(sites(rng, 0, [0.2, 0.3, 0.5]), {"strata": "site"}, SAME),
    "weights": lambda rng: Case(survey(rng, 0.6), {"weights": "w"}),
    "weights, no change": lambda rng: Case(survey(rng, 0), {"weights": "w"}, SAME),
    "paired": lambda rng: Case(subjects(rng, rng.normal(0.6, size=N)), {"paired": True}),
    "paired, skewed": lambda rng: Case(
        subjects(rng, rng.gamma(0.3, size=N) - 0.3), {"paired": True}
    ),
    "groups": lambda rng: Case(donors(rng), {"groups": "donor"}, SAME),
    "blocks": lambda rng: Case(
        {"y": autoregressive(rng, N, rho=0.8).T}, {"block_length": 25}, SAME
    ),
    "allow": lambda rng: Case(
        {"y": shifted(rng.gamma(2, size=(2, N)), 3)}, {"allow": {"y": "offset"}}, "noise_like"
    ),
    "search": lambda rng: Case(parity(rng), {"search": "auto"}),
    "noise": lambda rng: Case(correlations(rng), {"noise": "independent"}),
}

# `u` is in every table, and has one distribution in both.
IRRELEVANT = {
    **{word: {"allow": {"u": word}} for word in ("offset", "gain", "proportional", "counts")},
    "rounding": {"allow": {"u": "rounding"}},
    "given": {"given": "u"},
    "strata": {"strata": both(np.arange(N) % 3)},
    "groups": {"groups": both(np.arange(N) // 5)},
    "blocks": {"block_length": 5},
    "paired": {"paired": True},
    "weights": {"weights": both(1.0 + np.arange(N) % 2)},
    "tolerance and show": {"tolerance": 0.2, "show": "u"},
    "categorical": {"categorical": "u"},
    "no search": {"search": "off", "dtype": "float64"},
}
REFUSED = [{"paired", "strata"}, {"paired", "given"}, {"groups", "block_length"}]


def pairs_of_options():
    for needed, other in product(NEEDED, IRRELEVANT):
        first, second = NEEDED[needed](np.random.default_rng(0)).option, IRRELEVANT[other]
        shared = first.keys() & second.keys() - {"allow"}
        refused = any(each <= {*first, *second} for each in REFUSED)
        unequal_pairs = needed.startswith("weights") and other == "paired"
        if not (shared or refused or unequal_pairs):
            yield needed, other


def is_right(draw, seed, other, *, without=False):
    rng = np.random.default_rng(seed)
    case = draw(rng)
    columns = case.columns | {"u": 1 + rng.poisson(rng.gamma(2, 2, (2, N)))}
    x, y = (pd.DataFrame({name: c[j] for name, c in columns.items()}) for j in (0, 1))
    options = other if without else case.option | other
    if "allow" in case.option and "allow" in other:
        options["allow"] = case.option["allow"] | other["allow"]
    result = bo.compare(x, y, rng=rng, **options, **STRICTLY)
    names_y = case.verdict == SAME or any("y" in each.columns for each in result.findings[:1])
    return result.verdict == case.verdict and names_y


def mostly(outcomes):
    """One run in a hundred may raise a false alarm, so two right ones make up for a wrong one."""
    return next(outcomes) or all(outcomes)


@pytest.mark.parametrize(("needed", "other"), [*pairs_of_options()])
def test_an_irrelevant_option_changes_no_clear_verdict(needed, other):
    assert mostly(is_right(NEEDED[needed], seed, IRRELEVANT[other]) for seed in range(3))


@pytest.mark.parametrize("needed", NEEDED)
def test_each_case_does_need_its_option(needed):
    plain = {
        "search": "off",
        "groups": False,
        "columns": ["y", "p", "q"][: {"search": 3, "noise": 2}.get(needed, 1)],
    }
    assert mostly(not is_right(NEEDED[needed], seed, plain, without=True) for seed in range(3))


def mirrored(rng, option):
    """The errors of y change their skew, which shows only once z or the subject is taken out."""
    z = rng.integers(3, size=(2, N)) if option != "paired" else both(rng.normal(size=N))
    errors = (rng.gamma(0.5, size=(2, N)) - 0.5) * [[1], [-1]]
    columns = {"z": z, "y": shifted(10 * np.array(z) + errors, 100)}
    return Case(columns, {option: option == "paired" or "z"})


@pytest.mark.parametrize("option", ["given", "strata", "paired"])
def test_an_offset_in_the_column_itself_hides_no_change_of_shape(option):
    draw = partial(mirrored, option=option)
    assert mostly(is_right(draw, seed, {"allow": "offset"}) for seed in range(3))


def test_a_pair_has_one_weight():
    rng = np.random.default_rng(0)
    x, y, w, other = rng.uniform(1, 3, (4, 40))
    results = [
        bo.compare(x, y, paired=True, weights=weights, rng=0)
        for weights in [(w, w), (w, 4 * w), (None, w), (w, None)]
    ]
    assert len({(each.pvalue, each.signal_pvalue) for each in results}) == 1
    with pytest.raises(bo.InputError, match="differ within pairs"):
        bo.compare(x, y, paired=True, weights=(w, other))
