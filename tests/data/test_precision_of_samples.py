"""The same values in single and in double precision are the same values."""

import numpy as np
import pandas as pd
import pytest

import bochner as bo

QUICKLY = {"n_resamples": 99, "search": "off", "n_jobs": 1, "rng": 0}


def from_files(x, y, folder):
    x.to_csv(folder / "a.csv", index=False)
    y.to_parquet(folder / "b.parquet")
    return bo.compare(folder / "a.csv", folder / "b.parquet", **QUICKLY)


def joined(x, y, _):
    return bo.compare_groups(pd.concat([x.assign(g="a"), y.assign(g="b")]), "g", **QUICKLY)[0]


WAYS = {
    "rows": lambda x, y, _: bo.compare(x, y, **QUICKLY),
    "files": from_files,
    "widened": lambda x, y, _: bo.compare(x, y.astype(float), **QUICKLY),
    "joined": joined,
    "categories": lambda x, y, _: bo.compare(x, y, categorical="v", **QUICKLY),
    "strata": lambda x, y, _: bo.compare(x, y, strata="v", **QUICKLY),
    "sketch": lambda x, y, _: bo.compare(bo.sketch(x, rng=0), y, **QUICKLY),
    "sketch of singles": lambda x, y, _: bo.compare(bo.sketch(y, rng=0), x, **QUICKLY),
}


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("way", WAYS)
def test_single_precision_is_no_difference(way, offset, tmp_path):
    rng = np.random.default_rng(0)
    values = (offset + rng.choice([0.1, 0.2, 0.7], 600)).round(1)
    x, y = (
        pd.DataFrame({"v": rng.permutation(values), "u": rng.permutation(600) % 3 / 2})
        for _ in "xy"
    )
    y = x.sample(frac=1, random_state=0) if way == "strata" else y
    result = WAYS[way](x, y.astype(np.float32), tmp_path)
    assert result.pvalue > 0.05
    assert not result.checks


def test_pairs_that_differ_only_in_precision_do_not_differ():
    x = np.random.default_rng(0).choice([0.1, 0.2, 0.7], 200)
    result = bo.compare(x, x.astype(np.float32).astype(float), paired=True, **QUICKLY)
    assert (result.verdict, result.estimates[0].difference) == ("no_difference", 0)


def test_large_amounts_with_few_decimals_keep_their_precision():
    x = 523_456 + np.random.default_rng(0).integers(100, size=300) / 100
    (row,) = bo.compare(x, x + 0.01, paired=True, **QUICKLY).estimates
    assert row.difference == pytest.approx(0.01)
