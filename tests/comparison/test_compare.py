import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from tests.level import assert_level


def table(rng, n, **changed):
    columns = {"skewed": rng.exponential(size=n), "big": 1e5 * rng.normal(size=n)}
    columns |= {"u": rng.normal(size=n), "v": rng.normal(size=n)}
    return pd.DataFrame(columns | {"site": rng.choice(["p", "q"], n)}).assign(**changed)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def first(result):
    return result.findings[0].columns, result.findings[0].kind


def test_no_difference_has_no_findings(rng):
    result = bo.compare(table(rng, 300), table(rng, 200), rng=0)
    assert (result.verdict, result.findings, result.overrepresented) == ("no_difference", (), {})
    assert "does not show that A and B are the same" in result.explanation


def test_a_small_shift_has_a_size_and_an_interval(rng):
    result = bo.compare(table(rng, 5000), table(rng, 5000, big=lambda t: t.big + 1e4), rng=0)
    assert (result.verdict, *first(result)) == ("signal_differs", ("big",), "shift")
    low, high = result.findings[0].interval
    assert 0 < low < 1e4 < high < 2e4
    assert 0 < result.effect_size.interval[0] < 0.1 < result.effect_size.interval[1] < 0.2
    assert len(result.findings) == 1


@pytest.mark.parametrize("shift", [3, 20, 1e6])
def test_a_huge_shift_in_a_small_sample_is_a_shift(rng, shift):
    result = bo.compare(rng.normal(size=3000), shift + rng.normal(size=100), rng=0)
    assert first(result) == (("0",), "shift")
    assert result.findings[0].size == pytest.approx(shift, abs=0.3)
    assert len(result.findings) == 1


def test_an_absurd_outlier_hides_nothing(rng):
    x, y = rng.normal(size=(2, 300, 2))
    y[:, 0] += 1
    y[5] = 1e300
    result = bo.compare(x, y, rng=0)
    assert first(result) == (("0",), "shift")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["findings"][0][
        "size"
    ] == pytest.approx(1, abs=0.3)


def test_a_change_in_a_far_tail_is_named(rng):
    x, y = (rng.normal(100, 10, 20_000) for _ in range(2))
    x[:600], y[:600] = rng.normal([[3000], [6000]], 300, (2, 600))
    result = bo.compare(rng.permutation(x), rng.permutation(y), rng=0)
    assert result.findings[0].size == pytest.approx(90, abs=3)


def test_counts_and_flags_get_sizes_that_make_sense(rng):
    x, y = ({"flag": rng.random(5000) < p, "n": rng.poisson(10 * p, 5000)} for p in (0.1, 0.2))
    sizes = {(*f.columns, f.kind): f.size for f in bo.compare(x, y, rng=0).findings}
    assert [key for key in sizes if key[0] == "flag"] == [("flag", "shift")]
    assert 0.1 < sizes["n", "shape"] < 0.36  # unshifted, the largest gap is 0.33


def test_rounding_is_no_difference(rng):
    x = {"gain": np.full(300, 0.3), "v": rng.integers(9, size=300) / 10}
    assert bo.compare(x, {k: v.astype(np.float32) for k, v in x.items()}, rng=0).pvalue == 1
    assert bo.compare(x, {k: v + 0.1 + 0.2 - 0.3 for k, v in x.items()}, rng=0).pvalue == 1


def test_long_group_numbers_stay_apart(rng):
    lots = {
        "lot": np.repeat([1000001.0, 1000002.0], 50),
        "v": np.repeat([0, 5], 50) + rng.random(100),
    }
    result = bo.compare_groups(lots, "lot", rng=0)
    assert (result.names, result.verdicts) == (("1000001", "1000002"), ["signal_differs"])


def test_noise_is_measured_in_the_users_units(rng):
    y = table(rng, 4000, skewed=lambda t: t.skewed + 0.6 * rng.normal(size=len(t)))
    result = bo.compare(table(rng, 4000), y, rng=0)
    assert (result.verdict, *first(result)) == ("noise_like", ("skewed",), "spread")
    assert result.findings[0].size == pytest.approx(0.6, abs=0.1)
    assert "B has extra spread of sd 0." in result.findings[0].description
    assert not any(finding.signal for finding in result.findings)


def test_a_mirror_image_is_a_change_of_shape(rng):
    result = bo.compare(table(rng, 500), table(rng, 500, skewed=lambda t: 2 - t.skewed), rng=0)
    assert (result.verdict, *first(result)) == ("signal_differs", ("skewed",), "shape")


@pytest.mark.parametrize("n_extra", [0, 60])
@pytest.mark.parametrize(
    ("noise", "verdict"), [("symmetric", "noise_like"), ("independent", "signal_differs")]
)
def test_a_flipped_correlation_is_named(rng, noise, verdict, n_extra):
    x, y = (
        table(rng, n, v=lambda t, r=r: r * t.u + 0.714 * t.v).assign(
            **{f"x{j}": rng.normal(size=n) for j in range(n_extra)}
        )
        for n, r in ((200, 0.7), (150, -0.7))
    )
    result = bo.compare(x, y, noise=noise, rng=0)
    assert (result.verdict, *first(result)) == (verdict, ("u", "v"), "dependence")
    assert result.findings[0].size == pytest.approx(-1.4, abs=0.2)
    assert ('"independent"' in result.findings[0].description) == (noise == "symmetric")


def test_independent_noise_weakens_a_correlation_without_changing_the_signal():
    def result(rng):
        x, y = rng.exponential(size=(2, 200, 3)) + rng.exponential(size=(2, 200, 1))
        y += rng.normal(size=y.shape)
        return bo.compare(x, y, noise="independent", n_resamples=99, rng=rng)

    results = [result(np.random.default_rng(seed)) for seed in range(80)]
    assert_level([each.signal_pvalue for each in results])
    assert [each.verdict for each in results].count("noise_like") >= 60


def test_a_category_that_changes_its_meaning_is_signal(rng):
    x, y = (table(rng, 300, u=lambda t, s=s: t.u + s * (2 * (t.site == "p") - 1)) for s in (1, -1))
    result = bo.compare(x, y, rng=0)
    assert (result.verdict, *first(result)) == ("signal_differs", ("u", "site"), "dependence")


def test_one_column_of_fifty_is_named(rng):
    x, y = rng.normal(size=(2, 500, 50))
    assert first(bo.compare(x, y + 0.4 * np.eye(50)[31], rng=0)) == (("31",), "shift")


def test_a_new_level_is_signal_whatever_its_name(rng):
    x, y = table(rng, 200), table(rng, 200, site=rng.choice(["p", "q", "r"], 200))
    result = bo.compare(x, y, rng=0)
    assert (result.verdict, *first(result)) == ("signal_differs", ("site",), "category_shares")
    assert "'r' in 0% of A" in result.findings[0].description

    y = table(rng, 200)
    renamed = [each.replace({"p": "zebra", "q": "ant"}) for each in (x, y)]
    assert bo.compare(*renamed, rng=0).pvalue == bo.compare(x, y, rng=0).pvalue


def test_letter_case_does_not_make_a_new_level(rng):
    x = table(rng, 100)
    assert bo.compare(x, x.assign(site=x.site.str.upper()), rng=0).pvalue == 1


def test_categories_alone_can_be_compared(rng):
    x, y = ({"c": rng.choice(list("abc"), 200, p=p)} for p in ([0.2, 0.2, 0.6], [0.4, 0.4, 0.2]))
    assert first(bo.compare(x, y, rng=0)) == (("c",), "category_shares")


def test_a_column_that_one_sample_lacks_takes_part_in_no_pair(rng):
    y = table(rng, 300, u=np.nan, skewed=lambda t: t.skewed + 1)
    findings = bo.compare(table(rng, 300), y, rng=0).findings
    assert {f.kind for top in findings for f in (top, *top.echoes) if "u" in f.columns} == {
        "missingness"
    }


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_missingness_is_itself_a_finding(rng, share):
    x = table(rng, 300)
    result = bo.compare(x, x.assign(u=x.u.mask(rng.random(300) < share)), rng=0)
    assert [(f.columns, f.kind) for f in result.findings] == [(("u",), "missingness")]
    assert result.findings[0].size == pytest.approx(share, abs=0.08)
    assert (result.n_rows, result.n_dropped) == ((300, 300), (0, 0))


def test_gaps_in_a_table_against_itself_are_no_difference(rng):
    x = table(rng, 100)
    x.loc[[1, 5], "u"] = np.nan, -np.inf
    result = bo.compare(x, x, rng=0)
    assert (result.verdict, result.pvalue, result.n_dropped) == ("no_difference", 1, (0, 0))


def test_identifiers_and_odd_columns_are_left_out_and_named(rng):
    whole = table(rng, 400).assign(
        row=np.arange(400),
        name=[f"s{i}" for i in range(400)],
        day=pd.date_range("2020-01-01", periods=400),
        flat=3.0,
    )
    result = bo.compare(whole[:200], whole[200:].assign(extra=1.5), rng=0)
    assert result.verdict == "no_difference"
    assert set(result.left_out) == {"row", "name", "day", "flat", "extra"}
    assert "'extra' (only in y)" in str(result).replace("\n", " ")
    assert bo.compare(whole[:200], whole[200:], columns=["day"], rng=0).verdict == "signal_differs"


def test_numbers_in_text_never_become_categories(rng):
    x = table(rng, 100)
    text = x.assign(u=[f" {value!r}" for value in x.u])
    assert bo.compare(x, text, rng=0).pvalue == 1
    text.loc[7, "u"] = "<0.1"
    with pytest.raises(ValueError, match=r"'u'.*<0\.1"):
        bo.compare(x, text)
    assert bo.compare(x, text, exclude="u", rng=0).pvalue == 1


def test_overrepresented_rows_are_those_of_the_extra_cluster(rng):
    x, y = rng.normal(size=(2, 400, 3))
    y[:3, 0] = np.nan
    y[100:160] = 4 + 0.2 * y[100:160]
    assert set(bo.compare(x, y, rng=0).overrepresented["B"]) <= set(range(100, 160))


def test_small_samples_say_which_test_ran(rng):
    result = bo.compare(rng.normal(size=10), 10 + rng.normal(size=12), rng=0)
    assert (result.verdict, result.settings["signal_test"]) == ("signal_differs", "sign_flip")
    assert "exact paired test" in result.notes[0]


def test_a_series_too_short_for_its_blocks_gets_a_note(rng):
    x, y = np.cumsum(rng.normal(size=(2, 500)), axis=1)
    assert "may be slow drift" in bo.compare(x, y, rng=0).notes[0]
    with pytest.raises(ValueError, match="too few independent stretches"):
        bo.compare(x, y, block_length="auto")


def test_findings_never_contradict_the_verdict():
    seen = set()
    for rng in map(np.random.default_rng, range(40)):
        x, y = rng.exponential(size=(2, 80, 3))
        y += rng.uniform(0, 0.9) * rng.normal(size=y.shape) + rng.choice([0, 0.35])
        result = bo.compare(x, y, n_resamples=99, rng=rng)
        seen.add(result.verdict)
        assert result.signal_pvalue >= result.pvalue
        for finding in result.findings:
            assert (
                (result.signal_pvalue if finding.signal else result.pvalue)
                <= finding.pvalue
                <= 0.05
            )
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "`alpha`"),
        ({"alpha": 1e-4, "n_resamples": 999}, "no p-value can reach"),
        ({"noise": "pink"}, "`noise`"),
        ({"columns": ["w"]}, "no column 'w'"),
        ({"groups": "site", "block_length": 5}, "not both"),
    ],
)
def test_bad_options_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        bo.compare(table(rng, 30), table(rng, 30), **options)


def test_limits_are_refused(rng):
    with pytest.raises(ValueError, match="limit of 20,000"):
        bo.compare(*np.zeros((2, 10, 20_001)))
    with pytest.raises(ValueError, match="from 2 to 5,000"):
        bo.compare_groups({"g": np.arange(10_002) // 2, "v": rng.random(10_002)}, "g")


def test_groups_of_one_table_are_compared_in_pairs(rng):
    whole = table(rng, 900, lab=np.repeat(list("abc"), 300), row=np.arange(900))
    whole.loc[whole.lab == "c", "u"] += 1
    result = bo.compare_groups(whole, "lab", rng=0)
    assert result.verdicts == ["no_difference", "signal_differs", "signal_differs"]
    assert (result[1].names, result[1].pvalue, set(result[1].left_out)) == (
        ("a", "c"),
        0.003,
        {"row"},
    )
    assert json.loads(json.dumps(result.to_dict()))["names"] == ["a", "b", "c"]


def test_public_data(data, rng):
    folder = data / "two_sample"
    wines = bo.compare(folder / "winequality-red.csv", folder / "winequality-white.csv", rng=0)
    assert (wines.verdict, *first(wines)) == ("signal_differs", ("total sulfur dioxide",), "shift")
    gamma = pd.read_parquet(folder / "magic.parquet").query("label == 'g'").drop(columns="label")
    x, y = np.array_split(rng.permutation(gamma.to_numpy()), 2)
    assert bo.compare(x, y, rng=0).verdict == "no_difference"
    y += 0.5 * y.std(axis=0) * rng.normal(size=y.shape)
    assert bo.compare(x, y, rng=0).verdict == "noise_like"


@pytest.mark.parametrize(("before", "after"), [(1, 2), ("jan", "feb")])
def test_a_column_that_labels_the_data_sets_is_pointed_out(rng, before, after):
    a, b = table(rng, 200, month=before), table(rng, 200, month=after)
    for reference in (a, bo.sketch(a, rng=0)):
        assert "month" in bo.compare(reference, b, rng=0).left_out
    assert not bo.compare(a, a.assign(u=a.u + 1e4), rng=0).notes


@pytest.mark.parametrize("reference", [lambda rows: rows, lambda rows: bo.sketch(rows, rng=0)])
def test_text_of_any_number_of_levels_takes_part(rng, reference):
    a, b, other = (
        table(rng, 4000, plane=[f"N{i}x" for i in start + rng.integers(1500, size=4000)])
        for start in (0, 0, 1200)
    )
    same = bo.compare(reference(a), b, alpha=0.01, rng=0)
    assert (same.verdict, same.left_out, "plane" in same.columns) == ("no_difference", {}, True)
    assert bo.compare(reference(a), other, rng=0).findings[0].columns == ("plane",)


def test_a_block_length_that_was_raised_is_reported(rng):
    x, y = (np.convolve(rng.normal(size=2000), np.ones(10), "valid") for _ in range(2))
    result = bo.compare(x, y, block_length=2, rng=0)
    assert f"blocks of {result.settings['block_length']} were used" in result.notes[0]


def test_many_wide_categories_fit_in_memory_and_still_show_a_change():
    rng = np.random.default_rng(0)
    x, y = ({f"c{j}": rng.integers(900, size=5000).astype("U4") for j in range(20)} for _ in "xy")
    x, y = ({name: np.char.add("level ", c) for name, c in each.items()} for each in (x, y))
    y["c7"][rng.choice(5000, 40, replace=False)] = "level 5"
    tracemalloc.start()
    result = bo.compare(x, y, rng=0, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert result.findings[0].columns == ("c7",)
