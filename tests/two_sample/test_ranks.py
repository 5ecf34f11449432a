import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import brunnermunzel

from bochner.embeddings.grid import Grid
from bochner.two_sample.ranks import _rank_square, midranks_and_placements


def test_ranks_match_a_comparison_of_all_pairs():
    rng = np.random.default_rng(0)
    codes, sample, stratum = (rng.integers(n, size=120) for n in (700, 2, 3))
    codes[:40], weights = codes[:40] % 3, rng.uniform(1, 4, 120)
    midranks, stand_ins = midranks_and_placements(
        codes, weights, stratum, cell := 2 * stratum + sample
    )
    above = (1 + np.sign(codes[:, None] - codes)) / 2
    alike = (stratum[:, None] == stratum) * weights
    others = alike * (sample[:, None] != sample)
    assert_allclose(midranks, (above * alike).sum(axis=1) / alike.sum(axis=1))
    offsets = stand_ins - (above * others).sum(axis=1) / others.sum(axis=1)
    assert all(np.ptp(offsets[cell == c]) < 1e-12 for c in range(6))
    assert_allclose(*(np.bincount(cell, weights * each) for each in (stand_ins, midranks)))


def test_counted_cells_give_the_statistic_of_brunner_and_munzel():
    rng = np.random.default_rng(1)
    x, y = rng.poisson(20, 3000) / 10, (rng.poisson(20, 500) + 2 * rng.integers(-5, 7, 500)) / 10
    grid = Grid.fit(np.append(x, y), 128)
    cells = np.array([grid.unpack(grid.count(each, None))[0] for each in (x, y)])
    assert _rank_square(cells) == pytest.approx(brunnermunzel(x, y).statistic ** 2, rel=0.01)


def test_rows_in_one_cell_are_no_evidence():
    assert _rank_square(np.array([[1000.0, 0, 0], [900, 0, 100]])) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_a_grid_counts_what_a_loop_would(weighted):
    rng = np.random.default_rng(2)
    x = np.r_[rng.normal(50, 9, 300).round(1), rng.normal(size=100), [-9999] * 5, np.nan]
    weights = rng.uniform(1, 2, len(x)) if weighted else np.ones(len(x))
    grid = Grid.fit(x[:200], 16, wide=True)
    counts, means, sds, rounded = grid.unpack(grid.count(x, weights if weighted else None))
    x, weights = x[:-1], weights[:-1]
    cells = (x[:, None] > grid.edges).sum(axis=1) + (x[:, None] >= grid.edges).sum(axis=1)
    assert_allclose(counts, np.bincount(cells, weights, grid.n_cells))
    for cell in np.unique(cells):
        own, w = x[cells == cell], weights[cells == cell]
        mean = np.average(own, weights=w)
        assert_allclose(
            [means[cell], sds[cell]],
            [mean, np.average((own - mean) ** 2, weights=w) ** 0.5],
            atol=1e-5,
        )
    multiples = [weights @ np.isclose(x / s, np.rint(x / s), 0, 1e-7) for s in grid.steps]
    assert_allclose(rounded, multiples)


def test_single_precision_falls_in_the_same_cells():
    x = np.arange(1, 50) / 10
    grid = Grid.fit(x, 128)
    assert (grid.cells(x.astype(np.float32)) == grid.cells(x + 0.1 + 0.2 - 0.3)).all()


def test_noise_around_a_value_at_the_end_of_a_cell_is_measured_with_its_whole_variance():
    """All of A is at a cell's lower end, so B's rows in that cell are above it: a sign test."""
    cells = np.array([[0.0, 0, 10_000], [110, 0, 90]])
    assert _rank_square(cells) == pytest.approx(0.05**2 / (0.55 * 0.45 / 200))
