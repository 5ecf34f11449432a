"""Slow and obvious twins of the compiled loops. The tests hold the loops to these."""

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
