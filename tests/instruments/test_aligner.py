"""Mapping one instrument onto another."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import bochner as bo

MIXING = np.array([[1.2, 0.4], [0.4, 0.8]])
FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format2-aligner.npz"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tables(rng):
    """A source and a reference. The source reads 3 + 2u, and v − 1."""

    def draw():
        u, v = rng.exponential(size=(2, 3000))
        ids = [f"{i:05}" for i in range(3000)]
        return pd.DataFrame({"id": ids, "u": u, "line": rng.choice([*"pq"], 3000), "v": v})

    source = draw()
    return source.assign(u=3 + 2 * source.u, v=source.v - 1), draw()


def test_the_gain_is_right_despite_noise(rng):
    reference, signal = rng.chisquare(4, (2, 20_000, 2))
    aligner = bo.Aligner().fit(1 + 0.7 * (signal + 2 * rng.normal(size=signal.shape)), reference)
    assert aligner.by_phases_.all()
    assert_allclose(aligner.gain_, 0.7, rtol=0.08)


def test_a_symmetric_signal_falls_back_to_spreads_and_says_so(rng):
    reference, signal = rng.normal(size=(2, 1000))
    with pytest.warns(bo.DataWarning, match="'mass'.*spreads"):
        aligner = bo.Aligner().fit({"mass": 4 + 3 * signal}, {"mass": reference})
    aligned = aligner.transform({"mass": 4 + 3 * signal})["mass"]
    assert_allclose([aligned.mean(), aligned.std()], [reference.mean(), reference.std()])


def test_linear_gives_the_references_covariance(rng):
    reference, signal = rng.normal(size=(2, 5000, 2))
    aligned = bo.Aligner("linear").fit_transform(7 + signal @ MIXING, reference)
    assert_allclose(np.cov(aligned.T), np.cov(reference.T), atol=0.03)
    assert_allclose(aligned.mean(axis=0), reference.mean(axis=0), atol=1e-9)


def test_pairs_undo_a_rotation_that_no_distribution_shows(rng):
    turn, (reference, new) = np.array([[0.8, 0.6], [-0.6, 0.8]]), rng.normal(size=(2, 30, 2))
    keys = [f"t{i}" for i in range(30)]
    source, goal = (pd.DataFrame(r, keys, [*"uv"]) for r in (reference @ turn, reference))
    source, goal = (each.reset_index(names="tablet") for each in (source, goal))
    aligner = bo.Aligner("linear", paired="tablet").fit(source[::-1], goal)
    assert_allclose(aligner.transform(pd.DataFrame(new @ turn, columns=[*"uv"])), new, atol=1e-3)


@pytest.mark.parametrize("method", ["affine", "linear"])
def test_names_other_columns_gaps_and_the_index_stay(tables, method):
    source, reference = tables
    aligner = bo.Aligner(method).fit(source, reference[::-1][["v", "line", "u", "id"]])
    rows = source[10:20][["v", "id", "u", "line"]].assign(extra=1).rename(columns={"u": "U"})
    rows.loc[12, "v"], before = np.nan, rows.U.copy()
    aligned = aligner.transform(rows)
    assert aligned.drop(columns=["U", "v"]).equals(rows.drop(columns=["U", "v"]))
    assert list(aligned) == list(rows)
    assert aligned.v.isna().equals(rows.v.isna())
    assert rows.U.equals(before)
    assert_allclose(aligned.U, (rows.U - 3) / 2, rtol=0.15, atol=0.15)


@pytest.mark.parametrize("kind", [pl.from_pandas, pa.table, lambda frame: frame.to_dict("list")])
def test_rows_come_back_in_their_own_type(tables, kind):
    aligner, rows = bo.Aligner().fit(*tables), kind(tables[0])
    aligned = aligner.transform(rows)
    assert type(aligned) is type(rows)
    assert_allclose(np.array(aligned["u"]), aligner.transform(tables[0]).u)


def test_a_column_of_vectors_stays_one(rng):
    reference, signal = rng.normal(size=(2, 400, 3))
    source = pd.DataFrame({"spectrum": list(2 * signal + 5)})
    aligned = bo.Aligner("linear").fit_transform(source, pd.DataFrame({"spectrum": [*reference]}))
    assert_allclose(np.stack(aligned.spectrum).mean(axis=0), reference.mean(axis=0), atol=1e-9)


def test_it_serves_in_a_pipeline(tables):
    source, reference = (each[["u", "v"]] for each in tables)
    model = LinearRegression().fit(reference, reference.u + reference.v)
    both = make_pipeline(clone(bo.Aligner("linear")).fit(source, reference), model)
    assert np.mean(both.predict(source)) == pytest.approx(2, abs=0.1)
    assert both[0].get_feature_names_out().tolist() == ["u", "v"]


def test_a_saved_map_answers_identically(tables, tmp_path):
    aligner = bo.Aligner("linear").fit(*tables)
    bo.save(aligner, tmp_path / "map")
    assert bo.load(tmp_path / "map").transform(tables[0]).equals(aligner.transform(tables[0]))


def test_a_map_of_format_2_still_aligns():
    """It was fitted on pairs whose source read u + v + 1, and 2v."""
    aligned = bo.load(FORMAT_2).transform({"u": [4.0, 0.0], "v": [4.0, -2.0]})
    assert_allclose([aligned["u"], aligned["v"]], [[1, 0], [2, -1]], atol=1e-3)


def test_bad_input_is_named(tables):
    source, reference = tables
    with pytest.raises(bo.InputError, match="two samples"):
        bo.Aligner().fit(source)
    with pytest.raises(bo.InputError, match="Cannot align 'line'"):
        bo.Aligner(columns=["u", "line"]).fit(source, reference)
    with pytest.raises(bo.InputError, match="'v'"):
        bo.Aligner().fit(source, reference).transform(source.drop(columns="v"))


def noisy_pair(rng, draw, top=np.inf):
    """A source with a gain and extra noise, which stays within (0, top), and its reference."""
    reference, signal = draw(size=(2, 3000))
    source = 0.8 * signal + 0.3 * signal.std() * rng.normal(size=3000) + 0.1 * signal.std()
    return {"u": source[(source > 0) & (source < top)]}, {"u": reference}


@pytest.mark.parametrize("method", ["affine", "linear"])
@pytest.mark.parametrize(("shape", "top"), [((1, 200), np.inf), ((1, 1), 1), ((1, 1), 100)])
@pytest.mark.parametrize("sign", [1, -1])
def test_values_stay_within_a_bound_that_both_samples_respect(rng, method, shape, top, sign):
    unit = 1000 if top == np.inf else top
    tables = noisy_pair(rng, lambda size: unit * rng.beta(*shape, size), top)
    source, reference = ({"u": sign * each["u"]} for each in tables)
    free = sign * bo.Aligner(method, clip=False).fit(source, reference).transform(source)["u"]
    with pytest.warns(bo.DataWarning, match="of 'u' were clipped"):
        kept = sign * bo.Aligner(method).fit(source, reference).transform(source)["u"]
    assert free.min() < 0 < kept.min()
    assert (sign, top) == (-1, 100) or kept.max() < top
    inside = (free > tables[1]["u"].min()) & (free < tables[1]["u"].max())
    if method == "affine":
        assert np.array_equal(kept[inside], free[inside])
    else:
        assert_allclose([kept.mean(), kept.std()], [free.mean(), free.std()], rtol=1e-4)


def test_a_shared_limit_of_detection_is_a_bound(rng):
    reference, signal = rng.normal(size=(2, 2000))
    source = {"u": (signal + 0.5).clip(-1.5)}
    assert (
        bo.Aligner().fit(source, {"u": reference.clip(-1.5)}).transform(source)["u"].min() == -1.5
    )


def test_new_rows_may_leave_the_range_of_the_controls(rng):
    controls = rng.normal(50, 2, 500)
    aligner = bo.Aligner().fit({"u": controls / 2}, {"u": controls})
    rows = np.array([5, 80, -3, np.inf, np.nan])
    assert_allclose(aligner.transform({"u": rows})["u"], 2 * rows, rtol=1e-3)


@pytest.mark.parametrize("columns", [["u"], ["u", "v"]])
@pytest.mark.parametrize("kind", [pd.DataFrame, np.asarray])
def test_a_pipelines_labels_are_never_the_reference(tables, columns, kind):
    source, reference = (kind(each[columns]) for each in tables)
    labels = 100 * tables[0].u.rename("label")
    with pytest.raises(bo.InputError, match="reference="):
        make_pipeline(bo.Aligner(), LinearRegression()).fit(source, labels)
    steps = make_pipeline(bo.Aligner(reference=reference), LinearRegression())
    assert cross_val_score(steps, source, labels, cv=2).min() > 0.99
    expected = bo.Aligner().fit(source, reference).transform(source)
    assert_allclose(steps.fit(source, labels)[0].transform(source), expected)
    assert steps.n_features_in_ == len(columns)
    assert hasattr(steps, "feature_names_in_") == (kind is pd.DataFrame)


@pytest.mark.parametrize("library", [pd, pl])
def test_set_output_gives_frames_with_the_right_names(tables, library):
    source, reference = (each[["u", "v"]] for each in tables)
    aligner = clone(bo.Aligner(reference=reference).set_output(transform=library.__name__))
    expected = bo.Aligner().fit(source, reference).transform(source)
    turned = source[["v", "u"]]
    for rows in (source.to_numpy(), turned, pl.from_pandas(turned), pa.table(turned)):
        found = aligner.fit(source).transform(rows)
        assert isinstance(found, library.DataFrame)
        assert_allclose(np.array(found["u"]), expected.u)
    with config_context(transform_output=library.__name__):
        found = bo.Aligner(reference=reference.to_numpy()).fit_transform(source.to_numpy())
    assert list(found.columns) == ["x0", "x1"]


def test_a_saved_map_holds_its_bounds_but_no_reference(tables, tmp_path):
    aligner = bo.Aligner(reference=tables[1]).fit(tables[0])
    bo.save(aligner, tmp_path / "map")
    loaded = bo.load(tmp_path / "map")
    assert loaded.reference is None
    assert loaded.transform({"u": [1.0], "v": [0.0]})["u"] > 0
    assert bo.load(FORMAT_2).n_features_in_ == 2
