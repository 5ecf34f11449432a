"""`allow=` hides the effects that it names, and nothing else."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from benchmarks.instruments import AFFINE, CHANGES, MARKERS, OTHER_NOISES, instrument
from bochner.instruments.coarsening import lattice_of
from tests.level import assert_level, assert_levels

QUICKLY = {"n_resamples": 99, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def people(data):
    return pd.read_parquet(data / "two_sample" / "light_chains.parquet")[["kappa", "lambda"]]


def signal_pvalues(draw, repeats, **options):
    rngs = map(np.random.default_rng, range(repeats))
    return np.array([bo.compare(*draw(r), rng=r, **options, **QUICKLY).signal_pvalue for r in rngs])


def test_offsets_gains_and_noise_are_no_signal_but_a_mirrored_column_is():
    def draw(rng, sign=1):
        x, y = rng.chisquare(4, (2, 400, 2))
        return x, instrument(y * [1, sign], rng)[0]

    pvalues = signal_pvalues(draw, 52, allow=AFFINE)
    assert_level(pvalues)
    assert np.sum(signal_pvalues(lambda r: draw(r, -1), 6, allow=AFFINE) <= 0.05) >= 5


@pytest.mark.parametrize(
    ("allow", "change", "differs"),
    [
        ("offset", lambda y: y + 3, False),
        ("offset", lambda y: 2 * y, True),
        ("gain", lambda y: 1000 * y, False),
        ("gain", lambda y: y + 1, True),
        ({"0": "offset"}, lambda y: y + np.array([3, 0]), False),
        ({"0": "offset"}, lambda y: y + np.array([3, 0.5]), True),
    ],
)
def test_only_what_is_allowed_is_hidden(allow, change, differs):
    def draw(rng):
        x, y = rng.exponential(size=(2, 600, 2))
        return x, change(y)

    assert (np.median(signal_pvalues(draw, 5, allow=allow)) <= 0.03) == differs


def with_other_noise(people, word, rng, change=lambda y, rng: y):
    x, y = np.split(rng.choice(people.to_numpy(), 2000, replace=False), 2)
    return OTHER_NOISES[word](x, change(y, rng), rng)


def test_other_noise_on_real_columns_is_no_signal_once_it_is_allowed(people):
    pvalues = np.array(
        [signal_pvalues(partial(with_other_noise, people, w), 18, allow=w) for w in OTHER_NOISES]
    )
    assert (np.sum(pvalues <= 0.05, axis=1) <= 4).all()
    assert_level(pvalues)


@pytest.mark.parametrize("word", OTHER_NOISES)
def test_other_noise_on_real_columns_is_suggested_and_hides_no_change(people, word):
    draw = partial(with_other_noise, people, word)
    plain = [bo.compare(*draw(r), rng=r, **QUICKLY) for r in map(np.random.default_rng, range(5))]
    assert sum(f'allow="{word}"' in " ".join(each.notes) for each in plain) >= 3
    for change, noise in CHANGES.values():
        found = signal_pvalues(partial(draw, change=change), 3, allow=word, noise=noise)
        assert np.median(found) <= 0.05


def test_a_gain_that_the_phases_cannot_tell_makes_no_signal():
    def draw(rng):
        x, y = rng.normal(size=(2, 500, 3))
        return x, instrument(y, rng)[0]

    # The least misfit over all gains is far below that at the true one, so not even one alarms.
    assert signal_pvalues(draw, 20, allow=["offset", "gain"]).min() > 0.05


def test_an_instrument_is_no_signal_within_strata_that_lie_far_apart():
    sites = [np.minimum(np.arange(600) % 5 // 2, 1), np.arange(600) % 5 // 3]

    def draw(rng):
        x, y = (rng.chisquare(4, (600, 3)) + 9 * own[:, None] for own in sites)
        return x, instrument(y, rng)[0]

    # The spread between the strata counts as error in a gain, so not even one alarms.
    assert signal_pvalues(draw, 20, allow=AFFINE, strata=sites).min() > 0.05


INSTRUMENTS = [
    (lambda x, y, rng: (x, y + 7 + rng.normal(size=len(y))), "offset"),
    (lambda x, y, rng: (x, 1.5 * y + 7 + rng.normal(size=len(y))), AFFINE),
    (lambda x, y, rng: (x, y * np.exp(0.08 * rng.normal(size=len(y)))), "proportional"),
    (lambda x, y, rng: (rng.poisson(3 * x), rng.poisson(9 * y)), "counts"),
]


def test_an_instrument_is_no_signal_after_another_adjustment():
    """`z` makes most of `y`: as a covariate in another mix, or as a subject that is in both."""

    def pvalue(option, seed):
        rng, (measure, words) = np.random.default_rng(seed), INSTRUMENTS[seed % len(INSTRUMENTS)]
        z = rng.normal([[0], [0.5]], size=(2, 200))
        z[1] = z[1] if option == "given" else z[0]
        errors = rng.gamma(2, size=z.shape)
        y, other = measure(*(30 + 5 * z + errors), rng), errors + rng.gamma(2, size=z.shape)
        tables = ({"z": z[j], "y": y[j], "other": other[j]} for j in (0, 1))
        return bo.compare(
            *tables, allow={"y": words}, rng=rng, **{option: "z"}, **QUICKLY
        ).signal_pvalue

    seeds = {"given": range(20), "strata": range(20, 40), "paired": range(40, 60)}
    assert_levels({k: np.array([pvalue(k, seed) for seed in own]) for k, own in seeds.items()})


def test_a_shared_detection_limit_is_named(people, rng):
    x, y = np.split(rng.choice(people.to_numpy(), 2000, replace=False), 2)
    result = bo.compare(x.clip(0.9), (y + 0.6 * rng.normal(size=y.shape)).clip(0.9), rng=0)
    assert any(note.kind == "limit" and "0.9" in note for note in result.notes)


def test_an_offset_is_suggested_and_then_explains_the_finding(rng):
    x, y = ({"mass": rng.gamma(2, size=800) + shift} for shift in (0, 1))
    assert "(--allow offset)" in " ".join(str(bo.compare(x, y, rng=0)).split())
    result = bo.compare(x, y, allow="offset", alpha=0.002, rng=0)
    assert result.verdict == "noise_like"
    assert "what was allowed" in result.headline
    assert not any(finding.signal for finding in result.findings)


def test_categories_and_gaps_are_still_tested(rng):
    x = {"mass": rng.gamma(2, size=500), "line": rng.choice([*"pq"], 500)}
    y = {"mass": 9 + rng.gamma(2, size=500), "line": rng.choice([*"pq"], 500, p=[0.8, 0.2])}
    result = bo.compare(x, y, allow=AFFINE, rng=0)
    assert (result.verdict, result.findings[0].columns) == ("signal_differs", ("line",))
    y |= {"line": x["line"], "mass": np.where(rng.random(500) < 0.2, np.nan, y["mass"])}
    assert bo.compare(x, y, allow=AFFINE, rng=0).findings[0].kind == "missingness"


@pytest.mark.parametrize(
    ("allow", "message"),
    [
        ("drift", "allow.*'offset'"),
        ("counts", "'net' is as low as -"),
        ("proportional", "'net' is as low as -"),
        ({"mass": "counts"}, "'mass' holds .* whole numbers"),
        ({"line": "offset"}, "'line', which holds categories"),
        ({"weight": "offset"}, "weight"),
    ],
)
def test_values_that_do_not_suit_are_named(rng, allow, message):
    x, y = (
        {"net": rng.integers(-3, 9, 99), "mass": rng.random(99), "line": rng.choice([*"pq"], 99)}
        for _ in range(2)
    )
    with pytest.raises(bo.InputError, match=message):
        bo.compare(x, y, allow=allow)


def test_it_is_refused_where_there_are_no_rows_or_too_few(rng):
    x, y = rng.exponential(size=(2, 300, 2))
    with pytest.raises(bo.InputError, match="allow"):
        bo.compare(bo.sketch(x), y, allow="gain")
    with pytest.raises(bo.InputError, match="allow"):
        bo.monitor(bo.sketch(x), [y], allow="gain")
    with pytest.raises(bo.InputError, match="needs 20 values"):
        bo.compare(x[:12], y, allow="gain")


def test_each_group_may_have_its_own_offset(rng):
    lab = np.repeat([0, 1, 2], 300)
    table = {"lab": lab, "mass": rng.gamma(2, size=900) + 2 * lab}
    assert bo.compare_groups(table, "lab", rng=0).verdict == "signal_differs"
    assert (
        bo.compare_groups(table, "lab", allow="offset", alpha=0.01, rng=0).verdict == "noise_like"
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [0.001, 0.25, 5])
def test_the_step_of_rounded_values_is_found(rng, step, dtype):
    values = (step * np.rint(rng.normal(40, 10, 300))).astype(dtype)
    assert lattice_of(values).step == pytest.approx(step, rel=1e-3)
    assert lattice_of(rng.normal(size=300)) is None


def test_an_instrument_on_many_real_columns_is_no_signal(data):
    cells = pd.read_parquet(data / "two_sample" / "cytof_replicates.parquet")
    cells = np.log1p(cells.query("person == 1 and visit == 'baseline' and day == 1")[MARKERS])

    def draw(rng):
        x, y = rng.choice(cells, (2, 2000))
        return x, instrument(y, rng)[0]

    assert np.sum(signal_pvalues(draw, 5, allow=AFFINE) <= 0.05) <= 1


def test_an_allowed_offset_is_never_itself_the_finding_of_signal():
    x, y = np.random.default_rng(0).gamma(2, size=(2, 2_000))
    result = bo.compare({"v": x}, {"v": 9 - y}, allow="offset", n_resamples=199, rng=0)
    everything = [each for top in result.findings for each in (top, *top.echoes)]
    assert {each.kind for each in everything if each.signal} & {"shape", "shift"} == {"shape"}


@pytest.mark.parametrize("design", ["paired", "strata"])
@pytest.mark.parametrize("share", [0, 0.1], ids=["exact", "mostly exact"])
@pytest.mark.parametrize(("gain", "words"), [(1, "offset"), (1.8, AFFINE)])
def test_the_error_of_a_map_is_no_signal_where_little_else_varies(design, share, gain, words):
    key = np.arange(200) % (200 if design == "paired" else 4)

    def draw(rng):
        steps = rng.choice([-1, 0, 1], (2, 200), p=[share / 2, 1 - share, share / 2])
        x, y = 10 * rng.gamma(2, size=200)[key] + steps
        return {"key": key, "v": x}, {"key": key, "v": 32 + gain * y}

    assert np.median(signal_pvalues(draw, 5, allow=words, **{design: "key"})) > 0.05


def test_pairs_that_mostly_differ_by_just_the_offset_hold_the_level():
    def draw(rng):
        x = np.rint(10 * rng.gamma(2, size=200))
        return x, x + 3 + rng.choice([-1, 0, 1], 200, p=[0.05, 0.9, 0.05])

    assert_level(signal_pvalues(draw, 52, allow="offset", paired=True))
