import numpy as np
import pandas as pd
import pytest

import bochner as bo
from bochner.data.table import as_table
from bochner.design.design import Design
from bochner.regression.covariates import Covariates
from bochner.regression.saturated import CellMeans


def test_a_row_is_predicted_by_the_others_of_its_cell():
    rng, n = np.random.default_rng(0), 10_000
    z = pd.DataFrame({"site": rng.choice([*"abc"], n), "dose": rng.integers(4, size=n)})
    design = Design(np.repeat([0, 1], n // 2), np.arange(n), None, rng.uniform(1, 3, n))
    fit, y = CellMeans.if_suited(Covariates.of(as_table(z, "z")), design, rng), rng.normal(size=n)
    errors, y = fit.errors(y[:, None])[:, 0], y - np.average(y, weights=design.weight)
    for i in range(5):
        others = fit.weight * (z == z.iloc[i]).all(axis=1) * (np.arange(n) != i)
        assert errors[i] == pytest.approx(y[i] - others @ y / (1 + others.sum()))
    z["dose"] = rng.random(n)
    assert CellMeans.if_suited(Covariates.of(as_table(z, "z")), design, rng) is None


def test_another_mix_of_cells_is_no_difference_and_a_change_in_one_is_found():
    rng = np.random.default_rng(0)
    effects = 3 * rng.normal(size=(6, 4))

    def rows(tilt):
        site = rng.integers(6, size=6000)
        dose = rng.binomial(3, 0.5 + tilt * (site % 2))
        y = effects[site, dose] + rng.exponential(size=6000)
        return pd.DataFrame({"site": np.array([*"abcdef"])[site], "dose": dose, "y": y})

    a, b, options = rows(0), rows(0.2), {"given": ["site", "dose"], "n_resamples": 199, "rng": 0}
    assert bo.compare(a, b, **options).pvalue > 0.005
    b.loc[(b.site == "c") & (b.dose == 1), "y"] += 1
    assert bo.compare(a, b, **options).findings[0].segment == {"site": "c", "dose": 1}
