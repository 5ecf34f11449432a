"""Which findings a change of mix accounts for.

If one cell type becomes more common, every marker that tells the types apart moves too. So each
difference is split into what is left within the levels of the category, and what their shares
explain (Kitagawa, 1955).
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr

from bochner._arrays import Codes, Floats, mid_ranks
from bochner._errors import listing
from bochner.data.columns import Column, Labels, is_missing
from bochner.data.table import spread_rows
from bochner.design.design import joint
from bochner.embeddings.summary import ratio
from bochner.findings.columns import category_shares, missingness, shift
from bochner.findings.kind import Draft
from bochner.inference.two_means import Jackknife
from bochner.results.units import number
from bochner.two_sample.sums import Sums

_RISK = 0.02  # that some finding which the mix alone has caused is still told on its own
_NOT_OF_MIX = ("rounding", "distinct_values")
_QUANTILES = 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99
_MOST_CAUSES, _MOST_LEVELS, _MOST_PARTS, _MOST_ROWS = 3, 16, 32, 100_000  # bounds on time
_LEFT = 2 / 3  # of a difference, that may be left where the mix is said to account for it
_MATERIAL = 0.2  # of a shift, that the mix must account for to be mentioned


def under_mix(sums: Sums, drafts: Sequence[Draft]) -> list[Draft]:
    """Make echoes of the findings that vanish within the levels of a category that has changed."""
    left, asked = [*drafts], sums.some_rows is not None and sums.some_rows.segment_by is not None
    mixes = [each for each in drafts if each.kind is category_shares and asked]
    for cause in sorted(mixes, key=lambda each: -each.strength)[:_MOST_CAUSES]:
        if cause not in left:
            continue
        within, echoes = _Within(sums, cause.columns[0]), []
        others = [each for each in left if _could_follow(each, cause)]
        for each in sorted(others, key=lambda each: each.kind is not shift):
            if within.accounts_for(each, _RISK / len(others)):
                echoes.append(left.pop(left.index(each)))
            elif each.kind is shift:
                context = within.take_out_shift(*each.columns)
                left[left.index(each)] = replace(each, context=each.context or context)
        if echoes or within.name in (within.rows.segment_by or ()):
            left[left.index(cause)] = _with_echoes(cause, echoes)
    return left


def _could_follow(other: Draft, cause: Draft) -> bool:
    if other.kind is category_shares:
        return cause.outweighs(other)
    of_all_rows = not other.change.segment and other.columns != cause.columns
    return of_all_rows and other.kind.name not in _NOT_OF_MIX and not other.echoes


def _with_echoes(cause: Draft, echoes: Sequence[Draft]) -> Draft:
    context = ""
    if cause.change.interval:
        low, high = (number(100 * each) for each in cause.change.interval)
        context = f" (95% interval of the change {low} to {high} points)"
    names = dict.fromkeys(n for each in echoes for n in each.columns if n not in cause.columns)
    context += f". That alone accounts for changes in {listing(names, 4)}" if names else ""
    return replace(cause, echoes=tuple(echoes), context=context)


class _Within:
    """Differences of means in all rows, and within the levels of the category `name`."""

    def __init__(self, sums: Sums, name: str) -> None:
        assert sums.some_rows is not None
        self.sums, self.rows, self.name = sums, sums.some_rows, name
        self.kept = spread_rows(len(self.rows.positions), _MOST_ROWS)
        column = self.rows.column(name)
        assert isinstance(column, Labels)
        self.unshifted: dict[str, Column] = {}
        self.level = column.codes[self.kept] + 1

    def accounts_for(self, found: Draft, risk: float) -> bool:
        """The mix must explain most of the clearest difference, and leave none that is clear."""
        whole, within = self._jackknives
        with np.errstate(all="ignore"):  # a feature that does not vary has no p-value
            measures = [
                (
                    whole.difference(each),
                    within.difference(each),
                    np.linalg.norm(within.errors(each)),
                    each.std(),
                )
                for each in self._features(found)
            ]
            if not measures:
                return False
            gaps, left, errors, sds = np.abs(np.array(measures)).T
            top = np.nan_to_num(gaps / sds).argmax()
            pvalues = 2 * stdtr(self._freedom, -left * (left > 1e-9 * sds) / errors)
        return bool(left[top] < _LEFT * gaps[top] and not (pvalues < risk / len(gaps)).any())

    def take_out_shift(self, name: str) -> str:
        """Judge a column beyond its shift within levels, and give that if it is not the whole."""
        values = self.sums.residuals(name)[self.kept]
        whole, within = (each.difference(self._centred(values)) for each in self._jackknives)
        self.unshifted[name] = values - np.nan_to_num(within) * self.rows.design.sample[self.kept]
        if not abs(whole - within) > _MATERIAL * abs(whole):
            return ""
        amount = self.sums.units(name).amount(abs(within))
        how = "higher" if within > 0 else "lower"
        return f"; within the levels of {self.name!r}, it is {amount} {how}"

    @cached_property
    def _jackknives(self) -> tuple[Jackknife, Jackknife]:
        design = self.rows.design.take(self.kept)
        weight = np.ones(len(self.kept)) if design.weight is None else design.weight
        stratum: Codes = 0 * design.sample if design.stratum is None else design.stratum
        cluster = stratum if design.paired else design.unit
        cell = joint(self.level, stratum * (design.partner is None))  # a pair may span two levels
        with np.errstate(all="ignore"):  # the samples may share no level
            whole, within = (Jackknife(design.sample, weight, s, cluster) for s in (stratum, cell))
        return whole, within

    @cached_property
    def _freedom(self) -> int:
        n_units = self._jackknives[1].n_units
        return (
            int(n_units.min()) - 1
            if self.rows.design.paired
            else max(int(n_units.min()) * 2 - 2, 1)
        )

    def _features(self, found: Draft) -> Iterator[Floats]:
        """Yield functions of a row whose means show the finding."""
        parts = {v.vector.name: v.vector.parts for v in self.sums.views if v.vector}
        names = [part for name in found.columns for part in parts.get(name, [name])]
        if not {*names} <= {*self.rows.columns}:
            return
        names = [names[i] for i in spread_rows(len(names), _MOST_PARTS)]
        columns = [self.rows.adjusted.column(name)[self.kept] for name in names]
        columns = [*map(self.unshifted.get, names, columns)]
        if found.kind is missingness:
            yield 1.0 * is_missing(columns[0])
            return
        numbers = [np.asarray(c, np.float64) for c in columns if not isinstance(c, Labels)]
        labels = [each for each in columns if isinstance(each, Labels)]
        masks = [np.array(c.codes == np.argsort(-c.counts())[:_MOST_LEVELS, None]) for c in labels]
        if len(columns) == 1:
            yield from (1.0 * each for own in masks for each in own)
            yield from (each for values in numbers for each in self._of_one(values))
            return
        scores = [self._centred(_ranks(each)) for each in numbers]
        if found.kind.name in ("dependence", "interaction"):
            product = np.prod(scores, axis=0) if scores else np.ones(len(self.kept))
            sides = [[each <= cut for cut in (-0.25, 0, 0.25)] for each in scores]
            yield from (product * np.prod(each, axis=0) for each in itertools.product(*masks))
            yield from (np.prod(each, 0, float) for each in itertools.product(*masks, *sides))
        elif numbers:
            x = np.array([*map(self._centred, numbers)])
            x = ratio(x, x.std(axis=1, keepdims=True))
            yield from (*x, *np.linalg.eigh(x @ x.T)[1].T @ x)

    def _of_one(self, values: Floats) -> Iterator[Floats]:
        """Yield a column, its distribution function at some quantiles, and its mode."""
        present = np.isfinite(values)
        distinct, counts = np.unique(values[present], return_counts=True)
        cuts = np.unique(np.quantile(values[present], _QUANTILES))
        yield ratio(centred := self._centred(values), centred.std(keepdims=True))
        for each in (*(values <= cut for cut in cuts), values == distinct[counts.argmax()]):
            yield self._centred(np.where(present, each, np.nan))

    def _centred(self, values: Floats) -> Floats:
        """A missing cell gets the mean of its level, and so makes no difference within it."""
        present = np.isfinite(values)
        values = np.where(present, values, 0).clip(-1e100, 1e100)
        means = ratio(*(np.bincount(self.level, each) for each in (values, present)))
        values = np.where(present, values, means[self.level])
        return values - values.mean()


def _ranks(values: Floats) -> Floats:
    return np.where(np.isfinite(values), mid_ranks(values) / len(values), np.nan)
