"""A weighted average of ridge regressions on bag embeddings, and the search that finds it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.linalg import norm

from bochner._arrays import Floats, Indices, Mask
from bochner._compute.threads import ordered_map, serial_blas
from bochner._progress import track
from bochner.data.bags import Bags, bag_of_row, batches, effective_sizes, is_covariate
from bochner.embeddings.bags import BagEmbedding, BagSums
from bochner.embeddings.nearness import Nearness
from bochner.embeddings.pooling import Extremes, Pooling
from bochner.learn.candidates import Frequencies, Specification
from bochner.learn.instances import InstanceModel
from bochner.learn.outer import RandomRidge, fit_random_ridges, has_tiny
from bochner.learn.perceptron import robust_sd
from bochner.learn.ridge import Ridge, fit_ridges
from bochner.regression.least_squares import convex_weights

N_LANDMARKS = 1024
_MEANS_SHARE = 0.3  # the spread of bag means among features, against that of the embedding
_PRIOR_BAGS = 80  # the weight of equal shares; in cross-validation, 20 to 300 did about as well
_POOLINGS = {Extremes: "extremes", Nearness: "nearness", InstanceModel: "instances"}


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted candidate, with its share of each output."""

    embedding: BagEmbedding | Pooling
    ridge: Ridge | RandomRidge
    bandwidth: float | tuple[float, ...]
    marginal: bool
    shares: Floats

    def describe(self) -> dict[str, Any]:
        embedding = self.embedding
        if isinstance(embedding, Pooling):
            kind, center, means, count = _POOLINGS[type(embedding)], False, False, embedding.width
        else:
            center, means = embedding.center, embedding.mean_weights is not None
            count = len(embedding.frequencies) * bool(embedding.frequencies.any())
            kind = "phase" if embedding.phase else "fourier" if count else "means"
        return {
            "share": float(self.shares.mean()),
            "features": kind,
            "center": center,
            "means": means,
            "marginal": self.marginal,
            "bandwidth": self.bandwidth,
            "n_frequencies": count,
            "outer": "linear" if self.ridge.bandwidth is None else "gaussian",
            "outer_bandwidth": self.ridge.bandwidth,
            "penalty": float(np.median(self.ridge.penalty)),
        }


def predict(members: Sequence[Member], bags: Bags, n_jobs: int | None) -> Floats:
    """Return shape (bags, outputs) for numeric bags."""

    def work(part: Bags, n_jobs: int | None) -> Floats:
        return np.sum([m.shares * m.ridge(m.embedding(part, n_jobs)) for m in members], axis=0)

    if len(bags) <= 256:
        with serial_blas():
            return work(bags, n_jobs)
    return np.vstack(list(ordered_map(lambda p: work(p, 1), batches(bags, 256), n_jobs)))


def contributions(members: Sequence[Member], bags: Bags, n_jobs: int | None) -> Floats:
    """Return shape (rows, outputs): the bag's prediction plus the row's influence on it."""
    found = []
    for part in batches(bags, 256):
        out = np.zeros((len(part.values), len(members[0].shares)))
        for member in members:
            features, influence = _linearised(member.embedding, part, n_jobs)
            out += (member.shares * member.ridge(features))[bag_of_row(part)]
            for k in np.flatnonzero(member.shares):
                slopes = member.shares[k] * member.ridge.slopes(features, int(k))
                out[:, k] += influence(slopes)
        found.append(out)
    return np.vstack(found)


def _linearised(
    embedding: BagEmbedding | Pooling, bags: Bags, n_jobs: int | None
) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Return the bags' features, and what turns a function's slopes into the rows' influence."""
    if isinstance(embedding, Pooling):
        return embedding(bags), partial(embedding.influence, bags)
    sums = BagSums.of(bags, embedding.frequencies, n_jobs)
    return embedding.read(sums), partial(embedding.influence, bags, sums, n_jobs=n_jobs)


@dataclass(frozen=True)
class Stacking:
    """Training data: `copies` of the same numeric bags, with targets of shape (bags, outputs)."""

    copies: list[Bags]
    targets: Floats
    weights: Floats
    n_jobs: int | None
    progress: bool
    brief: bool = False

    def run(
        self, candidates: list[Specification], rng: np.random.Generator, *, prefer_wide: bool
    ) -> tuple[tuple[Member, ...], Floats]:
        """Return the members, and predictions made without each bag: (copies, bags, outputs).

        Every candidate is tried on some of the bags. The few that earn a share there are fitted
        on all, and averaged with the weights that suit their leave-one-out predictions.
        """
        n_bags = len(self.targets)
        n_trial = int(np.clip(n_bags // 4, 256, 768)) // (1 + self.brief)
        trial = self._on(np.sort(rng.permutation(n_bags)[:n_trial])) if n_trial < n_bags else self
        _, held_out = trial._fit(candidates, n_trial, final=False)
        if prefer_wide:
            wide = trial._wide_enough(candidates, held_out)
            candidates, held_out = [candidates[i] for i in wide], held_out[wide]
        shares, unselected = trial._stack(candidates, held_out, rng)
        merit = shares.max(axis=1)
        best = np.argsort(-merit)[: (6 if self.targets.shape[1] == 1 else 10) - 2 * self.brief]
        finalists = [candidates[i] for i in sorted(best) if merit[i] >= 0.1 * merit.max()]

        members, held_out = self._fit(finalists, N_LANDMARKS // (1 + self.brief), final=True)
        shares, held_out = self._stack(finalists, held_out, rng)
        if trial is self:  # on few bags, the finalists owe part of their showing to luck
            held_out = unselected
        members = [replace(m, shares=s) for m, s in zip(members, shares, strict=True) if s.any()]
        return tuple(sorted(members, key=lambda member: -member.shares.sum())), held_out

    def _on(self, picked: Indices) -> "Stacking":
        copies = [bags[picked] for bags in self.copies]
        return replace(
            self, copies=copies, targets=self.targets[picked], weights=self.weights[picked]
        )

    def _fit(
        self, candidates: list[Specification], n_landmarks: int, *, final: bool
    ) -> tuple[list[Member], Floats]:
        # Small jobs run side by side. A large one takes all threads, so that memory stays bounded
        # and an interrupt does not have to wait for it.
        clean = self.copies[0]
        is_small = len(self.copies) * max(len(clean) / 1024, clean.values.size / 4e6) <= 1
        outside, inside = (self.n_jobs, 1) if is_small else (1, self.n_jobs)
        options: dict[str, Any] = {"n_landmarks": n_landmarks, "n_jobs": inside}

        def fit_group(group: list[Specification]) -> list[tuple[Member, Floats]]:
            drawn, fitted = group[0].frequencies, []
            width, marginal = _scale_of(drawn)
            # A Gaussian outer kernel keeps the bags' features. Those of a tiny bag would give its
            # rows away, and soft maxima would give away the extreme rows of any bag.
            must_hide = final and (isinstance(drawn, Pooling) or has_tiny(effective_sizes(clean)))
            fit = fit_random_ridges if must_hide else fit_ridges
            for embedding, features, outers in self._embedded(group, inside):
                for ridge, held_out in fit(features, self.targets, self.weights, outers, **options):
                    member = Member(embedding, ridge, width, marginal, np.empty(0))
                    fitted.append((member, held_out))
            return fitted

        groups = [list(group) for _, group in groupby(candidates, lambda c: c.frequencies)]
        title = "Fitting the best" if final else "Trying models"
        done = track(
            ordered_map(fit_group, groups, outside), title, show=self.progress, total=len(groups)
        )
        members, held_out = zip(*(pair for pairs in done for pair in pairs), strict=True)
        return list(members), np.array(held_out)

    def _embedded(
        self, group: list[Specification], n_jobs: int | None
    ) -> Iterator[tuple[BagEmbedding | Pooling, Floats, list[float | None]]]:
        """Yield each embedding of a group of candidates, its features and its outer kernels."""
        drawn = group[0].frequencies
        if isinstance(drawn, InstanceModel):
            yield *drawn.cross_fit(self.copies, self.targets, self.weights), [None]
            return
        if isinstance(drawn, Pooling):
            yield drawn, np.array([*map(drawn, self.copies)]), [each.outer for each in group]
            return
        parts = (part for bags in self.copies for part in batches(bags, 1024))
        sums = [BagSums.of(part, drawn.omega, n_jobs) for part in parts]
        for (phase, means), alike in groupby(group, lambda c: (c.phase, c.means)):
            embedding = BagEmbedding(drawn.omega, phase, shrink=True, center=drawn.center)
            if (shown := is_covariate(self.copies[0]) | means).any():
                embedding = _with_means(embedding, sums, shown)
            yield embedding, _features(embedding, sums, len(self.copies)), [c.outer for c in alike]

    def _stack(
        self, models: list[Specification], held_out: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Weigh predictions of shape (models, copies, bags, outputs). Weights sum to 1.

        The weights are the mean of the best ones for each of many random halves of the bags, which
        steadies them. Each bag's returned prediction uses only the halves that it is not in.

        A few bags hardly tell which family of models is best, and the largest family has the most
        chances to win by luck. So a ridge penalty shrinks the families' shares towards each other.
        """
        n_models, _, n_bags, n_outputs = held_out.shape
        halves = np.array([rng.permutation(n_bags) % 2 == 0 for _ in range(12)])
        halves = np.vstack([halves, ~halves])
        errors = (held_out - self.targets) * np.sqrt(self.weights / self.weights.mean())[:, None]
        shares = np.empty((len(halves), n_models, n_outputs))
        families = np.array([model.family for model in models])
        prior = (np.unique(families)[:, None] == families) / np.sqrt(1 + n_bags / _PRIOR_BAGS)
        for h, half in enumerate(halves):
            for k in range(n_outputs):
                columns = errors[:, :, half, k].reshape(n_models, -1).T
                columns /= norm(columns, axis=0).min() or 1.0
                shares[h, :, k] = convex_weights(np.vstack([columns, prior]))
        own = np.einsum("hn,hmk->mnk", ~halves, shares) / (len(halves) / 2)
        return shares.mean(axis=0), np.einsum("mnk,mcnk->cnk", own, held_out)

    def _wide_enough(self, candidates: list[Specification], held_out: Floats) -> Indices:
        """Find the candidates of the widest bandwidth that is not clearly worse than the best.

        Noise shrinks |φ| at high frequencies until phases there are chance. Clean bags cannot
        show that risk, so a narrow bandwidth has to win by two standard errors.
        """
        spread = self.targets.var(axis=0) + 1e-300
        losses = ((held_out - self.targets) ** 2 / spread).mean(axis=(1, 3)) * self.weights
        best = losses[losses.mean(axis=1).argmin()]
        good = losses.mean(axis=1) <= best.mean() + 2 * best.std() / np.sqrt(len(best))
        widths = np.array(
            [
                np.mean(c.frequencies.bandwidth)
                for c in candidates
                if isinstance(c.frequencies, Frequencies)
            ]
        )
        return np.flatnonzero(widths >= widths[good].max())


def for_twin(candidates: list[Specification], clean: Sequence[Member]) -> list[Specification]:
    """Drop narrow bandwidths, which noise blinds, and other kinds of feature that `clean` lacks."""
    used = tuple(type(member.embedding) for member in clean)
    drawn = [c.frequencies for c in candidates if isinstance(c.frequencies, Frequencies)]
    widest = max(np.mean(each.bandwidth) for each in drawn)
    wide = [f for f in drawn if f.marginal or not 0 < np.mean(f.bandwidth) < widest / 6]
    return [c for c in candidates if c.frequencies in wide or isinstance(c.frequencies, used)]


def _scale_of(drawn: Frequencies | Pooling) -> tuple[float | tuple[float, ...], bool]:
    """Return the bandwidth on rows, and whether each frequency looks at one column alone."""
    if isinstance(drawn, Frequencies):
        return drawn.bandwidth, drawn.marginal
    return float(drawn.unit.min()) if isinstance(drawn, Nearness) else 1.0, False


def _features(embedding: BagEmbedding, sums: list[BagSums], n_copies: int) -> Floats:
    """Read the sums in batches, which bounds the temporaries: shape (copies, bags, width)."""
    ends = np.cumsum([len(part.weight) for part in sums])
    out = np.empty((ends[-1], embedding.width))
    for part, end in zip(sums, ends, strict=True):
        out[end - len(part.weight) : end] = embedding.read(part)
    return out.reshape(n_copies, -1, embedding.width)


def _with_means(embedding: BagEmbedding, sums: list[BagSums], shown: Mask) -> BagEmbedding:
    """Add some of the bags' means to the features, scaled by their spread in training."""
    means = np.vstack([part.means for part in sums])
    spread = robust_sd(means, means.std(axis=0))
    variances = [embedding.read(part).var(axis=0).sum() for part in sums[:: -(-len(sums) // 3)]]
    total = _MEANS_SHARE * np.mean(variances).round(12) or 1.0
    weights = np.sqrt(total / shown.sum()) / np.where(shown & (spread > 1e-9), spread, np.inf)
    return replace(embedding, mean_weights=weights)
