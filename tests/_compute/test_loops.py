import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bochner._compute import hashing, moments, reference
from bochner._compute.assignment import shuffle
from bochner._compute.cells import find_cells
from bochner._compute.fourier import fourier_rows, fourier_sums
from bochner._compute.gram import distances_by_products, quadratic_forms, squared_distances
from bochner._compute.octaves import runs_of
from bochner._compute.signs import encode, signed_sums
from bochner.embeddings.grid import Grid

PRECISIONS = pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("float64", 1e-12)])


@PRECISIONS
@given(
    sizes=st.lists(st.integers(0, 250), min_size=1, max_size=5),
    d=st.integers(1, 20),
    m=st.integers(1, 40),
    weighted=st.booleans(),
)
def test_sums_match_their_twin(dtype, error, sizes, d, m, weighted):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *sizes])
    x = rng.normal(size=(offsets[-1], d))
    frequencies = rng.normal(size=(m, d)) * (rng.random((m, d)) < 0.3)
    weights = rng.random(len(x)) if weighted else np.ones(len(x))
    fast = fourier_sums(
        x, frequencies, offsets=offsets, weights=weights if weighted else None, dtype=dtype
    )
    slow = reference.fourier_sums(x, frequencies, offsets, weights)
    assert np.all(np.abs(fast - slow) <= error * np.array(sizes)[:, None])


@PRECISIONS
@pytest.mark.parametrize("spread", [1, 30, 300])
def test_each_term_is_accurate_also_at_large_angles(dtype, error, spread):
    rng = np.random.default_rng(1)
    x, frequencies = spread * rng.uniform(-1, 1, size=(5000, 2)), rng.normal(size=(21, 2))
    fast = fourier_rows(x, frequencies, dtype=dtype)
    assert fast.dtype == dtype
    assert_allclose(fast, reference.fourier_rows(x, frequencies), atol=error, rtol=0)


def test_the_polynomials_keep_their_stated_error():
    x = np.linspace(-np.pi, np.pi, 100_001)[:, None]
    exact = reference.fourier_rows(x, np.ones((1, 1)))
    assert np.abs(fourier_rows(x, np.ones((1, 1))) - exact).max() < 4e-6
    assert np.abs(fourier_rows(x, np.ones((1, 1)), dtype="float64") - exact).max() < 4e-15


def test_a_segment_depends_on_neither_threads_nor_its_neighbours():
    rng = np.random.default_rng(2)
    x, frequencies = rng.standard_cauchy((90_000, 3)), rng.normal(size=(32, 3))
    offsets = np.array([0, 7, 60_000, 60_000, 60_100, 90_000])
    together = fourier_sums(x, frequencies, offsets=offsets, n_jobs=1)
    assert_array_equal(together, fourier_sums(x, frequencies, offsets=offsets, n_jobs=3))
    assert_array_equal(together[1], fourier_sums(x[7:60_000], frequencies)[0])
    slow = reference.fourier_sums(x, frequencies, offsets, np.ones(len(x)))
    assert_allclose(together, slow, atol=0.05)


@PRECISIONS
@pytest.mark.parametrize("n", [1, 5, 97, 384, 801])
def test_quadratic_forms_match_their_twin(dtype, error, n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 3))
    grams = [np.exp(-reference.squared_distances(x, x)), x @ x.T]
    signs = rng.choice(np.array([-1, 1], np.int8), (9, n))
    fast = quadratic_forms(lambda i, j: [gram[i, j] for gram in grams], signs, dtype=dtype)
    for ours, theirs in zip(fast, reference.quadratic_forms(grams, signs), strict=True):
        assert_allclose(ours, theirs, atol=error * n * 10, rtol=0)


@given(n=st.integers(0, 70), k=st.integers(0, 70), d=st.integers(1, 9))
def test_distances_match_their_twin_at_a_large_offset(n, k, d):
    rng = np.random.default_rng(3)
    x, y = 1e9 + rng.normal(size=(n, d)), 1e9 + rng.normal(size=(k, d))
    assert_allclose(squared_distances(x, y), reference.squared_distances(x, y), rtol=1e-13)


@pytest.mark.parametrize("far", [1, 1e4], ids=["by BLAS", "too far for float32"])
def test_wide_rows_match_their_twin(far):
    rng = np.random.default_rng(5)
    x, frequencies = far * rng.normal(size=(230, 300)), rng.normal(size=(21, 300)) / 17
    offsets, weights = np.array([0, 0, 3, 4, 230]), rng.random(230)
    fast = fourier_sums(
        x + 9, frequencies, offsets=offsets, weights=weights, center=np.full(300, 9)
    )
    assert_allclose(fast, reference.fourier_sums(x, frequencies, offsets, weights), atol=3e-4)


@pytest.fixture(scope="module", params=["by the loop", "by its twin"])
def either_way(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bochner._compute.cells.is_small", lambda _: "twin" in request.param)
        yield


@given(n=st.integers(0, 600), k=st.integers(0, 70))
def test_cells_are_those_of_a_binary_search(either_way, n, k):
    rng = np.random.default_rng(n)
    bounds, values = np.sort(rng.integers(-20, 20, k)) / 1, rng.integers(-44, 44, n) / 2
    assert_array_equal(
        find_cells(bounds, values, 10.0 ** (n % 9 - 4)), np.searchsorted(bounds, values)
    )


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("d", [3, 200])
def test_distances_by_products_lose_neither_near_rows_nor_far_ones(dtype, error, offset, d):
    rng = np.random.default_rng(4)
    x, y = offset + rng.normal(size=(2, 60, d))
    y[0], y[1], x[2, 0] = x[0], x[1] + 1e-5, 1e100
    slow = reference.squared_distances(x, y).clip(max=np.finfo(dtype).max)
    assert_allclose(distances_by_products(x, y, dtype), slow, rtol=error)


def test_a_shuffle_is_that_of_its_twin():
    places, rng = np.tile(np.arange(9, dtype=np.int32), (50, 1)), np.random.default_rng(0)
    members, firsts = np.int32([8, 0, 2, 3, 1, 5, 6]), np.repeat([0, 4], [4, 3])
    shuffle(fast := places.copy(), members, firsts, uniforms := rng.random((50, 7)))
    reference.shuffle(places, members, firsts, uniforms)
    assert_array_equal(fast, places)


def test_a_value_that_is_not_finite_has_no_cell(either_way):
    values = np.array([np.nan, -np.inf, 0.5, np.inf, 1e308])
    assert find_cells(np.array([0.0, 1.0]), values, 1.0).tolist() == [-1, -1, 1, -1, 2]


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float64", 1e-10)])
@pytest.mark.parametrize(("d", "spread"), [(3, 1), (3, 300), (300, 0.02)])
@pytest.mark.parametrize("weighted", [False, True])
def test_doubled_frequencies_match_their_twin(dtype, error, d, spread, weighted):
    rng = np.random.default_rng(6)
    x, first, other = spread * rng.normal(size=(400, d)), *rng.normal(size=(2, 32, d))
    frequencies = np.vstack([*(first * 2.0**k for k in (3, 0, 5, 1, 2, 4)), other, 2 * other[:21]])
    assert len(runs_of(frequencies)) == 7  # of 16 panels
    offsets, weights = np.r_[:200, 400], rng.random(400) if weighted else np.ones(400)
    options = {"offsets": offsets, "weights": weights if weighted else None, "dtype": dtype}
    fast = fourier_sums(x, frequencies, doubling=True, **options)
    slow = reference.fourier_sums(x, frequencies, offsets, weights)
    assert np.all(np.abs(fast - slow) <= error * np.diff(offsets)[:, None])


def _column_sums(way, values, offsets, weights, dtype):
    units = np.arange(len(values)) / 3, np.linspace(1, 3, len(values))
    columns = moments.Columns(values, *units, offsets, np.sqrt([] if weights is None else weights))
    return way(columns, 5, np.array([[4, 0], [0, 2], [2, 4]]), np.r_[0.5, 3], np.dtype(dtype))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 5e-6), ("float64", 1e-10)])
@given(sizes=st.lists(st.integers(0, 900), min_size=1, max_size=4), weighted=st.booleans())
def test_sums_of_columns_match_their_twin(dtype, error, sizes, weighted):
    rng, offsets = np.random.default_rng(7), np.cumsum([0, *sizes])
    x = rng.standard_cauchy((6, offsets[-1])).clip(-1e3, 1e3)
    x[0], x[1] = x[0].round(), 0.37  # on the edges of cells, and with errors that do not cancel
    x[rng.random(x.shape) < 0.1] = np.nan
    weights = rng.random(offsets[-1]) if weighted else None
    fast = _column_sums(moments.fused_sums, x, offsets, weights, dtype)
    slow = _column_sums(moments.plain_sums, x, offsets, weights, "float64")
    for name, ours, theirs in zip(fast._fields, fast, slow, strict=True):
        atol = 2 * error * np.array(sizes)[:, None, None] if name in ("axes", "pairs") else 1e-6
        assert np.all(np.abs(ours - theirs) <= atol), name


def test_the_twin_of_the_sums_of_columns_follows_their_definitions():
    rng, offsets = np.random.default_rng(7), np.array([0, 0, 10, 300, 300])
    raw, w = 8 * rng.standard_cauchy((5, 300)), rng.random(300)
    found = _column_sums(moments.column_sums, raw, offsets, w, "float32")
    x, members = (
        (raw.T - np.arange(5) / 3) / np.linspace(1, 3, 5),
        np.eye(4)[:, [1] * 10 + [2] * 290] * w,
    )
    assert_allclose(found.moments[..., 1], members @ x**2)
    assert_allclose(found.tails[:, :, 0, 1], members @ (x < -9))
    assert_allclose(
        found.histograms[3], np.histogram(x[:, 3].clip(-16, 16), moments.EDGES, weights=w)[0]
    )
    assert_allclose(found.axes[..., -1], members @ np.exp(4j * x), atol=1e-4)
    assert_allclose(found.pairs[:, 0, 3], members @ np.exp(3j * (x[:, 4] - x[:, 0])), atol=1e-4)
    assert_allclose(found.products[1], w @ (x[:, 0] * x[:, 2]))


@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed"])
def test_rows_are_standardised_as_they_are_read(layout):
    rng = np.random.default_rng(9)
    center, scale = np.array([1e9, -5, 0]), np.array([1, 1e-3, 1e20])
    x, frequencies = center + scale * rng.standard_cauchy((500, 3)), rng.normal(size=(20, 3))
    given = {
        "C": x,
        "F": np.asfortranarray(x),
        "strided": x.repeat(2, 1)[:, ::2],
        "reversed": x[::-1],
    }
    fast = fourier_sums(given[layout], frequencies, center=center, scale=scale)
    slow = reference.fourier_sums((x - center) / scale, frequencies, [0, 500], np.ones(500))
    assert_allclose(fast, slow, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_grid_counts_as_a_binary_search_does(either_way, dtype):
    rng = np.random.default_rng(10)
    x = np.r_[rng.standard_cauchy(2000), rng.integers(-3, 9, 1000), np.nan, np.inf, -np.inf]
    x, w, group = rng.permutation(x).astype(dtype), rng.random(3003), rng.integers(2, size=3003)
    grid = Grid.fit(x, 50, wide=True)
    found, own = grid.count_by(x, w, group, 2)[1], np.isfinite(x) & (group == 1)
    cells = np.searchsorted(grid.bounds, x[own])
    above = x[own] - grid.origins[cells]
    expected = [np.bincount(cells, w[own] * above**power, grid.n_cells) for power in range(3)]
    assert_allclose(found[: 3 * grid.n_cells], np.ravel(expected), atol=1e-12)
    assert_allclose(grid.unpack(found)[3][grid.steps == 1], w[own] @ (x[own] % 1 == 0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_columns_are_hashed_as_their_short_parts_are(dtype):
    values = np.tile([0.0, -0.0, np.nan, -np.inf, 0.1, -7], 5000).astype(dtype)
    whole, parts = np.tile(np.arange(30_000, dtype=np.uint64), (2, 1))
    hashing.mix(whole, values)
    for own, part in zip(np.split(parts, 100), np.split(values, 100), strict=True):
        hashing.mix(own, part)
    assert_array_equal(whole, parts)


@given(n=st.integers(1, 300), m=st.integers(0, 40), n_resamples=st.integers(1, 9))
def test_signed_sums_are_a_matrix_product(n, m, n_resamples):
    rng = np.random.default_rng(8)
    plus, terms = rng.random((n_resamples, n)) < 0.5, rng.normal(size=(n, m)).astype(np.float32)
    assert_allclose(signed_sums(encode(plus), terms), np.where(plus, 1.0, -1.0) @ terms, atol=1e-4)
