"""Features that come from the data itself: components, neighbourhoods and learned frequencies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bochner._arrays import Floats
from bochner._compute.engine import Engine
from bochner._errors import check_choice
from bochner.design.problem import Problem
from bochner.embeddings.components import Components, View, component_bank, views_of
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.summary import Summary
from bochner.inference.buckets import Buckets
from bochner.inference.resampling import Summaries
from bochner.two_sample.learned import learn_frequencies
from bochner.two_sample.neighbours import SIZES, nodes, walks
from bochner.two_sample.split import Split

_EFFORTS = {"off": 0, "auto": 1, "more": 4}
# Each of these is multiplied by the effort, or the last divided by it.
_ROWS = 2_048
_LANDMARKS = 512
_TRIPLES_AMONG = 64
_FEWEST_UNITS = 100


def effort_of(search: str) -> int:
    check_choice("search", search, tuple(_EFFORTS))
    return _EFFORTS[search]


@dataclass(frozen=True, eq=False)
class Search:
    """Looks for where two samples might differ. With an `effort` of 0, it finds no features."""

    samples: Problem
    buckets: Buckets
    effort: int
    engine: Engine
    rng: np.random.Generator

    @cached_property
    def split(self) -> Split:
        return Split.of(self.samples, self.buckets, max(self.effort, 1) * _ROWS, self.rng)

    def sums(self, *, only_signal: bool = False) -> list[Summaries]:
        if not self.effort:
            return []
        return [*self._along_frequencies(), *([] if only_signal else self._in_neighbourhoods())]

    @cached_property
    def _views(self) -> list[View]:
        return views_of(self.samples.encoding, self.samples.details)

    @cached_property
    def _chosen(self) -> NDArray[np.intp]:
        """Some of the pooled rows. A table and its copy give the same ones."""
        (n, k), seed = self.samples.n_rows, self.rng.integers(2**63)
        share = min(1, self.effort * _ROWS / (n + k))
        a, b = (np.random.default_rng(seed).choice(m, round(share * m), False) for m in (n, k))
        return np.append(a, n + b)

    @cached_property
    def _rows(self) -> Floats:
        return self.samples.encoded(self._chosen)

    @cached_property
    def _components(self) -> dict[View, Components]:
        return {each: each.components(self._rows, self.rng) for each in self._views if each.is_wide}

    def _along_frequencies(self) -> Iterator[Summaries]:
        encoding, banks = self.samples.encoding, component_bank([*self._components.values()])
        # Two columns hide nothing from their pair, and a third of few rows teaches nothing.
        enough = min(np.bincount(self.buckets.sample)) >= _FEWEST_UNITS / 4
        enough &= min(self.samples.n_rows) >= _FEWEST_UNITS / self.effort
        if len(encoding.names) > 2 and enough:
            single = self._views[-1].columns
            if self._views[-1].vector or len(single) > _TRIPLES_AMONG * self.effort:
                single = single[:0]
            training = self.split.a, self.split.b, encoding.owners, single
            if len(bank := learn_frequencies(*training, self.effort, self.rng)):
                banks["learned"] = bank
        if banks:
            sums = self.samples.summarize(FeatureMap(encoding, banks), self.buckets, self.engine)
            yield self.split.held_out(sums, "learned") if "learned" in banks else sums

    def _in_neighbourhoods(self) -> Iterator[Summaries]:
        """A neighbourhood has few rows, so only exact permutations can judge it."""
        buckets, n_landmarks = self.buckets, self.effort * _LANDMARKS
        if not buckets.exchangeable or len(self.samples.encoding.names) < 2:
            return
        assert buckets.of_row is not None
        n, n_landmarks = len(buckets.sample), min(n_landmarks, len(self._chosen))
        sums = np.zeros((n, len(self._views), len(SIZES), n_landmarks), np.float32)
        present = np.zeros((*sums.shape[:3], 1))
        for j, view in enumerate(self._views):
            complete = (np.abs(self._rows[:, view.columns]) < 1e99).all(axis=1)
            rows, own = self._rows[complete], buckets.of_row[self._chosen[complete]]
            first, node = nodes(rows[:, view.columns], self.rng)
            if (m := len(first)) < 4 * max(SIZES):
                continue
            rows = rows[first]
            places = self._components[view].places(rows) if view.is_wide else rows[:, view.columns]
            members = csr_array((np.ones(len(own)), (own, node)), (n, m))
            for i, chances in enumerate(walks(places, n_landmarks)):
                sums[:, j, i, :m] = (members @ chances).toarray()
            present[:, j] = np.bincount(own, minlength=n)[:, None, None]
        if present.any():
            counts = np.bincount(buckets.of_row, minlength=n).astype(float)
            absent = counts[:, None, None] - present.reshape(n, -1, 1)
            arrays = counts, sums.reshape(n, -1, n_landmarks), absent
            yield Summaries(FeatureMap(self.samples.encoding), _by_sample(arrays, buckets))


def _by_sample(arrays: Sequence[Floats], buckets: Buckets) -> list[Summary]:
    parts = zip(*(np.split(each, np.bincount(buckets.sample)[:1]) for each in arrays), strict=True)
    return [Summary(n, {"neighbours": s}, absent={"neighbours": gone}) for n, s, gone in parts]
