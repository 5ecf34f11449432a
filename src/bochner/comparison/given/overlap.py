"""Which rows have counterparts in the other sample, and weights that give both one mix of them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._errors import InputError
from bochner.data.columns import Column, Labels, is_missing
from bochner.inference.design import Design

Mask = NDArray[np.bool_]

_RAREST = 0.05  # of a sample's usual share of the rows; below it, a region counts as empty of it
_FEWEST_ROWS = 20
_LEAST_SHARE = 0.1  # of the smaller sample's rows, that each must keep
_UNITS_FOR_A_TERM = 5
_MOST_TERMS = 150


def beyond_the_other(column: Column, in_b: Mask) -> Mask:
    """Mark the rows whose level the other sample lacks, or whose value is outside its range."""
    gaps = is_missing(column)
    codes = column.codes + 1 if isinstance(column, Labels) else gaps.astype(int)
    lost = ~(np.isin(codes, codes[in_b]) & np.isin(codes, codes[~in_b]))
    if not isinstance(column, Labels):
        for other in (in_b, ~in_b):
            values = column[other & ~gaps]
            if len(values):
                lost |= (column < values.min()) | (column > values.max())
    return lost


def balance(terms: Floats, in_b: Mask, weight: Floats, design: Design) -> tuple[Floats, Floats]:
    """Return each row's overlap weight, and its chance of being in B. The first terms matter most.

    A row counts by its chance of being in the *other* sample. If a logistic regression gives those
    chances, its score equations say that every term then has one weighted mean in both samples
    (Li, Morgan and Zaslavsky, 2018). Rows with hardly any counterparts get a weight of 0.
    """
    terms = terms[:, terms.std(axis=0) > 1e-6]
    terms = terms[:, : min(_MOST_TERMS, max(2, min(design.n_units) // _UNITS_FOR_A_TERM))]
    share, n_units = np.average(in_b, weights=weight), sum(design.n_units)
    chance = first = _chances(terms, in_b, weight * (n_units / weight.sum()))
    common = (chance > _RAREST * share) & (1 - chance > _RAREST * (1 - share))
    if not common.all() and np.unique(in_b[common]).size == 2:
        chance = _chances(terms, in_b, common * weight * (n_units / weight.sum()))
    return common * weight * np.abs(in_b - chance), first


def _chances(terms: Floats, in_b: Mask, weight: Floats) -> Floats:
    """The ridge costs each term's balance about one unit, and keeps a few from being separated."""
    from sklearn.linear_model import LogisticRegression

    if not terms.size:
        return np.full(len(in_b), np.average(in_b, weights=weight))
    terms = (terms - terms.mean(axis=0)) / terms.std(axis=0)
    model = LogisticRegression(solver="newton-cholesky").fit(terms, in_b, weight)
    return model.predict_proba(terms)[:, 1]


def check_overlap(keep: Mask, in_b: Mask, blame: Mapping[str, float]) -> None:
    """Refuse if few rows are left, and name the covariate that is most to `blame`."""
    before, after = np.bincount(in_b, minlength=2), np.bincount(in_b[keep], minlength=2)
    if before.min() < _FEWEST_ROWS:
        raise InputError(
            f"`given` needs {_FEWEST_ROWS} rows in each sample; one has {min(before)}."
        )
    if after.min() < max(_FEWEST_ROWS, _LEAST_SHARE * before.min()):
        raise InputError(
            f"A and B hardly overlap in the covariates, above all in "
            f"{max(blame, key=blame.__getitem__)!r}: only {after[0]:,} of {before[0]:,} rows of A "
            f"and {after[1]:,} of {before[1]:,} of B have counterparts. So its effect cannot be "
            "told from that of the sample. Leave it out of `given`, or collect rows that overlap."
        )
