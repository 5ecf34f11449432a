"""Features that come from the data itself: components, neighbourhoods and learned frequencies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats, narrow
from bochner._compute.engine import Engine
from bochner._errors import check_choice
from bochner.data.table import spread_rows
from bochner.design.problem import Problem
from bochner.embeddings.components import Components, View, complete, component_bank, views_of
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary, ratio
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.two_sample.learned import learn_frequencies
from bochner.two_sample.neighbours import SIZES, nodes, walks

_EFFORTS = {"off": 0, "auto": 1, "more": 4}
# Conventions that trade power for time. Each is multiplied by the effort, or the last divided.
_ROWS = 2_048
_LANDMARKS = 512
_TRIPLES_AMONG = 64
_FEWEST_UNITS = 100


def effort_of(search: str) -> int:
    check_choice("search", search, tuple(_EFFORTS))
    return _EFFORTS[search]


def selection_set(units: Codes, one_in: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Say which items choose where to look. Those of one unit stay together."""
    return (rng.permutation(units.max() + 1) % one_in == 0)[units]


@dataclass(frozen=True, eq=False)
class Split:
    """Sample splitting: the groups of the `selection` set, and each sample's encoded rows in it.

    Rows that took no part in a choice can test it as if it had been fixed in advance, however hard
    the search was.
    """

    selection: NDArray[np.bool_]
    a: Floats
    b: Floats

    @classmethod
    def of(
        cls, problem: Problem, random_groups: RandomGroups, most: int, rng: np.random.Generator
    ) -> Self:
        """Select a third of the random groups, and up to `most` rows of each sample from them."""
        selection, parts = selection_set(random_groups.bootstrap_cluster, 3, rng), []
        chosen = problem.by_table(selection[random_groups.of_row])
        for table, rows in zip(problem.tables.values(), map(np.flatnonzero, chosen), strict=True):
            encoded = problem.encoding.transform(table.take(rows[spread_rows(len(rows), most)]))
            parts.append(np.nan_to_num(narrow(encoded).clip(-4, 4), copy=False))
        return cls(selection, *parts)

    def held_out(self, sums: FeatureSums, *names: str) -> FeatureSums:
        """Let tests of some features pass over the selection set, as over missing cells."""
        selection = np.split(self.selection, [len(sums.parts[0].counts)])
        pairs = zip(sums.parts, selection, strict=True)
        rest = [_without(part, own, names) for part, own in pairs]
        refuted = {name: _reversed(sums.parts, rest, name) for name in names}
        return replace(sums, parts=rest, refuted=refuted)


@dataclass(frozen=True, eq=False)
class FeatureSearch:
    """Looks for where two samples might differ. With an `effort` of 0, it finds no features."""

    problem: Problem
    random_groups: RandomGroups
    effort: int
    engine: Engine
    rng: np.random.Generator

    @cached_property
    def split(self) -> Split:
        return Split.of(self.problem, self.random_groups, max(self.effort, 1) * _ROWS, self.rng)

    def sums(self, *, only_signal: bool = False) -> list[FeatureSums]:
        if not self.effort:
            return []
        return [*self._along_frequencies(), *([] if only_signal else self._in_neighbourhoods())]

    @cached_property
    def _views(self) -> list[View]:
        return views_of(self.problem.encoding, self.problem.details)

    @cached_property
    def _chosen(self) -> NDArray[np.intp]:
        """Some of the pooled rows. A table and its copy give the same ones."""
        (n, k), seed = self.problem.n_rows, self.rng.integers(2**63)
        share = min(1, self.effort * _ROWS / (n + k))
        a, b = (np.random.default_rng(seed).choice(m, round(share * m), False) for m in (n, k))
        return np.append(a, n + b)

    @cached_property
    def _rows(self) -> Floats:
        return self.problem.encoded(self._chosen)

    @cached_property
    def _components(self) -> dict[View, Components]:
        return {each: each.components(self._rows, self.rng) for each in self._views if each.is_wide}

    def _along_frequencies(self) -> Iterator[FeatureSums]:
        encoding, banks = self.problem.encoding, component_bank([*self._components.values()])
        free = np.isin(encoding.owners, self.problem.searchable)
        # Two columns hide nothing from their pair, and a third of few rows teaches nothing.
        enough = min(np.bincount(self.random_groups.sample)) >= _FEWEST_UNITS / 4
        enough &= min(self.problem.n_rows) >= _FEWEST_UNITS / self.effort
        if len(encoding.names) > 2 and enough:
            single = self._views[-1].columns
            if self._views[-1].vector or len(single) > _TRIPLES_AMONG * self.effort:
                single = single[:0]
            training = (
                self.split.a * free,
                self.split.b * free,
                encoding.owners,
                single[free[single]],
            )
            if len(bank := learn_frequencies(*training, self.effort, self.rng)):
                banks["learned"] = bank
        if banks := {name: bank * free for name, bank in banks.items()}:
            sums = self.problem.summarize(
                FeatureMap(encoding, banks), self.random_groups, self.engine
            )
            yield self.split.held_out(sums, "learned") if "learned" in banks else sums

    def _in_neighbourhoods(self) -> Iterator[FeatureSums]:
        """A neighbourhood has few rows, so only exact permutations can judge it."""
        random_groups, n_landmarks = self.random_groups, self.effort * _LANDMARKS
        design = self.problem.design  # the sides of a pair may have unequally many rows
        exact = random_groups.exchangeable and design.units_are_alike and design.subject is None
        if not exact or len(self.problem.encoding.names) < 2:
            return
        assert random_groups.of_row is not None
        n, n_landmarks = len(random_groups.sample), min(n_landmarks, len(self._chosen))
        sums = np.zeros((n, len(self._views), len(SIZES), n_landmarks), np.float32)
        present = np.zeros((*sums.shape[:3], 1))
        for j, view in enumerate(self._views):
            kept = np.flatnonzero(complete(rows := self._rows.take(view.columns, axis=1)))
            first, node = nodes(rows if len(kept) == len(rows) else rows[kept], self.rng)
            if (m := len(first)) < 4 * max(SIZES):
                continue
            rows, own = self._rows[kept[first]], random_groups.of_row[self._chosen[kept]]
            places = self._components[view].places(rows) if view.is_wide else rows[:, view.columns]
            members = csr_array((np.ones(len(own)), (node, own)), (m, n))
            for i, chances in enumerate(walks(places, n_landmarks)):
                sums[:, j, i, :m] = (chances @ members).toarray().T
            present[:, j] = np.bincount(own, minlength=n)[:, None, None]
        if present.any():
            counts = np.bincount(random_groups.of_row, minlength=n).astype(float)
            absent = counts[:, None, None] - present.reshape(n, -1, 1)
            named = {"neighbours": sums.reshape(n, -1, n_landmarks)}
            summary = Summary(counts, named, absent={"neighbours": absent})
            yield FeatureSums(FeatureMap(self.problem.encoding), [summary])


def _reversed(whole: Sequence[Summary], rest: Sequence[Summary], name: str) -> NDArray[np.bool_]:
    """Say in which blocks the held-out rows differ the other way from the selection set.

    Where two tables share rows, whatever one selected and the other held out makes such a mirror
    image, which a test of the gap's size would take for a difference.
    """
    totals = [
        [(each.sums[name].sum(axis=0), each.present(name).sum(axis=0)) for each in pair]
        for pair in zip(whole, rest, strict=True)
    ]
    chosen = [ratio(sums - kept, n - k) for (sums, n), (kept, k) in totals]
    tested = [ratio(*kept) for _, kept in totals]
    return np.vecdot(chosen[0] - chosen[1], tested[0] - tested[1]).real <= 0


def _without(summary: Summary, selection: NDArray[np.bool_], names: tuple[str, ...]) -> Summary:
    used, weight = ~selection[:, None, None], summary.weight[:, None, None]
    sums = {name: summary.sums[name] * used for name in names}
    absent = {name: weight - summary.present(name) * used for name in names}
    absent = {
        name: np.broadcast_to(each, (*sums[name].shape[:2], each.shape[2]))
        for name, each in absent.items()
    }
    return replace(summary, sums={**summary.sums, **sums}, absent={**summary.absent, **absent})
