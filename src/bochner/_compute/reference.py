"""Obvious twins of the compiled loops. The tests hold the loops to these; small jobs use some."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


def fourier_rows(x: NDArray, frequencies: NDArray) -> NDArray:
    angles = x.astype(np.float64) @ frequencies.T
    return np.hstack([np.cos(angles), np.sin(angles)])


def fourier_sums(x: NDArray, frequencies: NDArray, offsets: NDArray, weights: NDArray) -> NDArray:
    terms = weights[:, None] * np.exp(1j * (x.astype(np.float64) @ frequencies.T))
    return np.array([terms[start:stop].sum(axis=0) for start, stop in pairwise(offsets)])


def squared_distances(x: NDArray, y: NDArray) -> NDArray:
    return ((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=2)


def quadratic_forms(grams: list[NDArray], signs: NDArray) -> tuple[NDArray, NDArray]:
    forms = np.array([[s @ gram @ s for gram in grams] for s in signs.astype(np.float64)])
    return forms, np.stack([gram.sum(axis=1) for gram in grams], axis=1)


def distance_products(x: NDArray, y: NDArray) -> float:
    return float(np.sum(np.abs(x[:, None] - x) * np.abs(y[:, None] - y)))


def shuffle(places: NDArray, members: NDArray, firsts: NDArray, uniforms: NDArray) -> None:
    rows = np.arange(len(places))
    for i, (a, first) in enumerate(zip(members, firsts, strict=True)):
        b = members[first + (uniforms[:, i] * (i + 1 - first)).astype(int)]
        places[rows, a], places[rows, b] = places[rows, b], places[rows, a]


def add_kinds(
    sums: NDArray,
    groups: NDArray,
    weights: NDArray,
    kinds: NDArray,
    features: NDArray,
    extra: NDArray,
) -> None:
    weights = weights if len(weights) else np.ones(len(groups))
    for own, kind in zip(sums, kinds, strict=True):
        for k, feature in enumerate(features.T):
            own[:, k] += np.bincount(groups, weights * feature[kind], len(own))
        np.add.at(own, (groups, extra[kind]), weights)
