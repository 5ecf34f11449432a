"""A vector is compared in its own unit, and has one finding."""

import json

import numpy as np
import pandas as pd
import pytest

import bochner as bo
from bochner.design.design import Design
from bochner.findings import novelty
from tests.level import assert_rate

QUICKLY = {"n_resamples": 99, "n_jobs": 1, "rng": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def embedded(rng, n, n_new=0, d=40):
    """Four usual topics, a fifth in the first rows, and a last dimension that is dead."""
    centres = np.random.default_rng(1).normal(size=(5, d))
    topic = np.r_[np.full(n_new, 4), rng.integers(4, size=n - n_new)]
    x = centres[topic] + rng.normal(size=(n, d))
    x[:, -1] = 1e-9 * (rng.normal(size=n) + 9 * (topic == 4))
    return x


def tickets(rng, n, n_new=0, d=40):
    return pd.DataFrame(
        {
            "text": [f"<b>{'new' if i < n_new else 'usual'}</b> ticket {i}" for i in range(n)],
            "wait": rng.exponential(size=n),
            "embedding": list(embedded(rng, n, n_new, d)),
        }
    )


def test_a_new_kind_is_sized_and_shown(rng):
    x, y = tickets(rng, 400), tickets(rng, 400, 80)
    result = bo.compare(x, y, show="text", groups=False, **QUICKLY)
    first = result.findings[0]
    assert (first.columns, first.kind, first.signal) == (("embedding",), "new_kind", True)
    assert first.size == pytest.approx(0.2, abs=0.08)
    assert first.interval[0] < first.size < first.interval[1]
    assert not any("embedding[" in name for each in result.findings for name in each.columns)
    assert all(each["row"] < 80 for each in result.examples["B"])
    assert "<b>new</b> ticket" in str(result)
    assert "text" not in result.left_out
    page = result.to_html()
    assert "A map of the rows" in page
    assert "&lt;b&gt;new&lt;/b&gt; ticket" in page
    json.dumps(result.to_dict())


def test_a_plain_array_needs_no_hint(rng):
    first = bo.compare(embedded(rng, 300, 60), embedded(rng, 300), **QUICKLY).findings[0]
    assert (first.columns, first.kind) == (("0 to 39",), "lost_kind")


def test_one_changed_column_of_a_wide_table_is_still_named(rng):
    x, y = rng.normal(size=(2, 300, 40)) * np.geomspace(1e-2, 1e2, 40)
    y[:, 2] += y[:, 2].std()
    assert [each.columns for each in bo.compare(x, y, **QUICKLY).findings] == [("2",)]


def test_an_ordinary_column_keeps_its_finding_beside_a_vector(rng):
    x, y = tickets(rng, 300), tickets(rng, 300, 90)
    result = bo.compare(x, y.assign(wait=y.wait + 1), exclude="text", **QUICKLY)
    assert {each.columns for each in result.findings} == {("wait",), ("embedding",)}


def test_the_command_takes_a_pattern_and_a_column_to_show(rng, cli, tmp_path):
    for name, n_new in (("a", 0), ("b", 90)):
        rows = pd.DataFrame(embedded(rng, 300, n_new, 12)).add_prefix("E")
        rows.assign(id=[f"{name}-{i}" for i in range(300)]).to_csv(tmp_path / name, index=False)
    files = [(tmp_path / name).rename(tmp_path / f"{name}.csv") for name in "ab"]
    result = json.loads(cli("compare", *files, "--vectors", "e*", "--show", "id", "--json")[1])
    assert result["findings"][0]["columns"] == ["e*"]
    assert all(each["cells"] == {"id": f"b-{each['row']}"} for each in result["examples"]["B"])
    status, _, message = cli("compare", *files, "--vectors", "nm*")
    assert status == 2
    assert "No column matches 'nm*'" in message


@pytest.mark.parametrize("width", [30, 100])
def test_shared_rows_do_not_confirm_what_their_copies_chose(rng, width):
    x = rng.normal(size=(400, width))
    later = np.vstack([x[40:], rng.normal(size=(40, width))])
    for y in rng.permutation(x), x + 0.01 * rng.normal(size=x.shape), later:
        assert bo.compare(x, y, **QUICKLY).pvalue > 0.8


def test_a_saved_sketch_remembers_its_vector(rng, tmp_path):
    old, same, new = (pd.DataFrame(embedded(rng, 400, k, 12)).add_prefix("e") for k in (0, 0, 120))
    bo.save(bo.sketch(old, vectors={"topic": "e*"}, rng=0), tmp_path / "old.npz")
    series = bo.monitor(bo.load(tmp_path / "old.npz"), [same, new], alpha=0.01, rng=0)
    assert list(series.alarms) == [False, True]
    assert [each.columns for each in series[1].findings] == [("topic",)]


def test_an_unusual_period_names_the_vector(rng):
    old = {"embedding": list(embedded(rng, 3000, d=12))}
    new = {"embedding": list(embedded(rng, 100, 60, d=12))}
    (period,) = bo.monitor(old, new, every=100, rng=0)
    assert [each.columns for each in period.findings] == [("embedding",)]


def test_dependence_sees_a_vector_in_its_own_unit(rng):
    leading = rng.normal(size=(200, 2))
    x = np.c_[leading, 1e-6 * rng.normal(size=(200, 300))]
    y = leading[:, 0] ** 2 + rng.normal(size=200)
    assert bo.hsic_test({"v": list(x)}, y, **QUICKLY).pvalue == 0.01


def test_the_longest_vectors_work(rng):
    x, y = ({"v": list(embedded(rng, 100, k, 4096))} for k in (0, 30))
    assert [each.kind for each in bo.compare(x, y, **QUICKLY).findings] == ["new_kind"]


def test_a_new_kind_is_seldom_claimed_where_there_is_none(rng):
    sample, rows, claims = np.repeat([0, 1], 100), np.arange(200), []
    for places in rng.gamma(2, size=(400, 200, 20)).astype(np.float32):
        scores = novelty._out_of_fold(places, sample, rng.permutation(200) % 5)
        shares = novelty.Novelty(rows, Design(sample, rows), places, scores).shares
        claims.append(any(share.interval[0] > 0 for share in shares))
    assert_rate(claims)


def test_scores_out_of_fold_are_those_of_a_fit_without_the_fold(rng):
    places, sample, fold = rng.normal(size=(100, 3)), np.arange(100) % 2, np.arange(100) % 5
    squares = np.sum((places[:, None] - places) ** 2, axis=2)
    gram, held = 1 + np.exp(-2 * squares / squares.mean()), fold == 0
    inverse = np.linalg.inv(gram[np.ix_(~held, ~held)] + novelty._RIDGE * np.eye(80))
    own = sample[~held] == 1
    new, usual = novelty._new_rows(lambda y: y - inverse @ y / np.diag(inverse), own, ~own)
    expected = (gram[np.ix_(held, ~held)] @ inverse @ new - usual.mean()) / usual.std()
    assert novelty._out_of_fold(places, sample, fold)[1, held] == pytest.approx(expected, abs=1e-4)
