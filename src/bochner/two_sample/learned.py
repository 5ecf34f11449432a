"""Frequencies at which two samples differ most, from the first terms of a series.

    log φ_B(ω) − log φ_A(ω) = i Δμ·ω − ΔΣ(ω, ω) / 2 − i Δκ(ω, ω, ω) / 6 + …

where μ, Σ and κ are the first three cumulants. Each term is largest along some direction. The odd
terms are the gap in phase, which symmetric noise leaves alone. A rule that ties three columns
together is a single entry of Δκ, so those are searched one by one.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.embeddings.components import principal_components

# Conventions, whose power benchmarks/wide.py measures. Held-out rows keep the level with any.
ALONG = AXIS_FREQUENCIES[1:5]
_CORNERS = AXIS_FREQUENCIES[2] * np.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]])
_COMPONENTS = 32
_STARTS, _STEPS = 16, 8


def learn_frequencies(
    a: Floats,
    b: Floats,
    owners: Sequence[str],
    single: NDArray[np.intp],
    effort: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return blocks of four frequencies: along a direction, or at the corners of a triple.

    `a` and `b` are encoded rows. Triples are sought among the `single` columns.
    """
    pooled = np.vstack([a, b])
    axes = principal_components(pooled, min(effort * _COMPONENTS, len(pooled) // 8), rng).axes
    found = [np.outer(ALONG, axes @ w) for w in directions(a @ axes, b @ axes, effort, rng)]
    sds = pooled.std(axis=0).clip(0.35)  # so that a rare level's indicator does not turn past π
    x, y = ((each[:, single] - each[:, single].mean(axis=0)) / sds[single] for each in (a, b))
    for triple in single[triples(x, y, np.array(owners)[single], 2 * effort)]:
        found.append(np.zeros((len(_CORNERS), len(sds))))
        found[-1][:, triple] = _CORNERS / sds[triple]
    return np.reshape(found, (-1, len(ALONG), len(sds)))


def directions(a: Floats, b: Floats, effort: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield the unit vectors along which whitened rows differ most in mean, spread and skew."""
    if not a.shape[1]:
        return
    shift = b.mean(axis=0) - a.mean(axis=0)
    yield _unit(shift)
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    changes, axes = np.linalg.eigh(b.T @ b / len(b) - a.T @ a / len(a))
    yield from axes.T[np.argsort(-np.abs(changes))[:effort]]

    w = _unit(np.c_[shift, rng.normal(size=(len(shift), effort * _STARTS))])
    for _ in range(_STEPS):  # the power method, w ← Δκ(w, w, ·)
        w = _unit(b.T @ (b @ w) ** 2 / len(b) - a.T @ (a @ w) ** 2 / len(a))
    # The sine is bounded, so a start that ran to one far row loses to one that found many.
    gaps = np.sin(b @ w).mean(axis=0) - np.sin(a @ w).mean(axis=0)
    yield from w.T[np.argsort(-np.abs(gaps))[:effort]]


def triples(a: Floats, b: Floats, owners: NDArray[np.str_], count: int) -> NDArray[np.intp]:
    """Return the sets of three centred columns whose mean product differs most, by Welch's t."""
    scores, found = [np.zeros(0)], [np.zeros((0, 3), np.intp)]
    squares, apart = (a * a, b * b), owners[:, None] != owners
    for j in range(len(owners) - 2):
        later = slice(j + 1, None)
        in_a, in_b, of_a, of_b = (
            (x[:, later] * x[:, [j]]).T @ x[:, later] / len(x) for x in (a, b, *squares)
        )
        t = np.abs(in_b - in_a) / np.sqrt(of_a / len(a) + of_b / len(b) + 1e-9)
        t = np.triu(t * apart[later, later] * apart[j, later] * apart[later, [j]])
        best = np.argsort(-t, axis=None)[:count]
        scores.append(t.ravel()[best])
        found.append(j + np.c_[0 * best, 1 + np.transpose(np.unravel_index(best, t.shape))])
    sizes = np.concatenate(scores)
    return np.vstack(found)[np.argsort(-sizes)[: min(count, np.count_nonzero(sizes))]]


def _unit(columns: Floats) -> Floats:
    return columns / np.linalg.norm(columns, axis=0).clip(1e-12)
