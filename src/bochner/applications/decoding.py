"""A mixture of Gaussians whose characteristic function is that of a sketch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special

from bochner._arrays import Complex, Floats
from bochner.embeddings.feature_map import AXIS_FREQUENCIES, PAIR_FREQUENCIES
from bochner.embeddings.sketch import Sketch

_STARTS = 16  # of the search for each new component


@dataclass(frozen=True, eq=False)
class Mixture:
    """Component k has the means `means[k]` and the sds `sizes[k] * shape`.

    One shape for all keeps the unknowns fewer than a sketch's frequencies.
    """

    shape: Floats
    means: Floats
    sizes: Floats
    weights: Floats

    @classmethod
    def unpack(cls, flat: Floats, width: int) -> "Mixture":
        """Read the shape, and then each component's means, size and log weight."""
        parts = flat[width:].reshape(-1, width + 2)
        return cls(flat[:width], parts[:, :width], parts[:, -2], special.softmax(parts[:, -1]))

    def pack(self) -> Floats:
        parts = np.column_stack([self.means, self.sizes, np.log(self.weights + 1e-12)])
        return np.append(self.shape, parts)

    def draw(self, each: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return `each` points from every component, in mirrored pairs, and their weights."""
        noise = rng.standard_normal((each // 2, *self.means.shape))
        points = self.means + np.outer(self.sizes, self.shape) * np.concatenate([noise, -noise])
        return points.reshape(-1, len(self.shape)), np.tile(self.weights / each, each)


@dataclass(frozen=True, eq=False)
class Decoder:
    """Weighted least squares between a mixture's characteristic function and the sketch's, `phi`.

    Low frequencies have less sampling error, and so more `precision`. They are also what shows a
    small, distant cluster.
    """

    frequencies: Floats
    phi: Complex
    precision: Floats

    @classmethod
    def of(cls, sketch: Sketch) -> "Decoder":
        features, axes = sketch.features, np.eye(sketch.features.encoding.width)
        found = {**features.banks, "axes": AXIS_FREQUENCIES[:, None] * axes[:, None]}
        if len(features.pairs):
            found["pairs"] = PAIR_FREQUENCIES @ axes[features.pairs]
        frequencies = np.vstack([bank.reshape(-1, len(axes)) for bank in found.values()])
        phi = np.concatenate([sketch.values.mean(name).ravel() for name in found])
        return cls(frequencies, phi, 1 / (1.1 - np.abs(phi) ** 2))

    def decode(self, size: int, rng: np.random.Generator) -> Mixture:
        """Add components one at a time where the residual is, and adjust all after each."""
        d = self.frequencies.shape[1]
        mixture = Mixture(np.ones(d), np.zeros((1, d)), np.ones(1), np.ones(1))
        for _ in range(size - 1):
            mixture = Mixture.unpack(_minimize(self.loss, mixture.pack(), 80), d)
            mixture = self._grow(mixture, rng)
        return Mixture.unpack(_minimize(self.loss, mixture.pack(), 400), d)

    def misfit(self, mixture: Mixture, n_rows: int) -> tuple[float, float]:
        """Return the sizes of the residual and of sampling error, as shares of the sketch's."""
        power = np.abs(self.phi) ** 2
        squares = [self.loss(mixture.pack())[0], self.precision @ np.abs(1 - power) / n_rows]
        residual, chance = np.sqrt(np.array(squares) / (self.precision @ power))
        return float(residual), float(chance)

    def loss(self, flat: Floats) -> tuple[float, Floats]:
        """Return Σ precision · |φ_mixture − φ|² for a packed mixture, and its gradient."""
        mixture = Mixture.unpack(flat, self.frequencies.shape[1])
        shape, sizes, weights = mixture.shape, mixture.sizes, mixture.weights
        atoms, _, decay = self._atoms(shape, mixture.means, sizes)
        residual = weights @ atoms - self.phi
        pull = 2 * weights[:, None] * atoms * (self.precision * residual).conj()
        by_weight = pull.real.sum(axis=1)
        by_part = [
            -pull.imag @ self.frequencies,
            -pull.real @ decay * sizes,
            by_weight - weights * by_weight.sum(),
        ]
        by_shape = -(sizes**2) @ pull.real @ self.frequencies**2 * shape
        value = self.precision @ np.abs(residual) ** 2
        return float(value), np.append(by_shape, np.column_stack(by_part))

    def disagreement(self, flat: Floats, shape: Floats, residual: Complex) -> tuple[float, Floats]:
        """Return minus the summed correlation of candidates with the residual, and its gradient."""
        candidates = flat.reshape(-1, len(shape) + 1)
        terms, energy, decay = self._overlap(candidates, shape, residual)
        overlap, norm2 = terms.real.sum(axis=1), energy.sum(axis=1)
        by_size = (terms.real @ decay - overlap / norm2 * (energy @ decay)) * candidates[:, -1]
        gradient = np.column_stack([terms.imag @ self.frequencies, by_size]) / norm2[:, None] ** 0.5
        return -float(np.sum(overlap / norm2**0.5)), gradient.ravel()

    def _grow(self, mixture: Mixture, rng: np.random.Generator) -> Mixture:
        shape, sizes, weights = mixture.shape, np.abs(mixture.sizes), mixture.weights
        residual = self.phi - weights @ self._atoms(shape, mixture.means, sizes)[0]
        # Search from inside the wide components, and from all over the data. Starts are blurred,
        # since a narrow Gaussian feels nothing from afar.
        odds, unit = np.sqrt(weights) * sizes + 1e-12, np.sqrt(np.mean(shape**2)) + 1e-12
        parents = rng.choice(len(odds), _STARTS, p=odds / odds.sum())
        noise = rng.standard_normal((_STARTS, len(shape)))
        means = mixture.means[parents] + np.outer(sizes[parents], shape) * noise
        means[::3] = noise[::3]
        starts = np.column_stack([means, np.maximum(0.7 * sizes[parents], 0.3 / unit)])
        objective = partial(self.disagreement, shape=shape, residual=residual)
        found = _minimize(objective, starts.ravel(), 40).reshape(starts.shape)

        terms, energy, _ = self._overlap(found, shape, residual)
        overlap, norm2 = terms.real.sum(axis=1), energy.sum(axis=1)
        best = np.argmax(overlap / norm2**0.5)
        return Mixture(
            shape,
            np.vstack([mixture.means, found[best, :-1]]),
            np.append(sizes, found[best, -1]),
            np.append(weights, np.clip(overlap[best] / norm2[best], 1e-3, 0.5)),
        )

    def _overlap(
        self, candidates: Floats, shape: Floats, residual: Complex
    ) -> tuple[Complex, Floats, Floats]:
        """Return the terms of each candidate's product with the residual, and with itself."""
        atoms, moduli, decay = self._atoms(shape, candidates[:, :-1], candidates[:, -1])
        return atoms * (self.precision * residual).conj(), moduli**2 * self.precision + 1e-12, decay

    def _atoms(self, shape: Floats, means: Floats, sizes: Floats) -> tuple[Complex, Floats, Floats]:
        """Return each Gaussian's exp(i ω·mean − size²·decay/2), its modulus, and the decay."""
        decay = self.frequencies**2 @ shape**2
        angles = (means @ self.frequencies.T).astype(np.float32)  # NumPy vectorises float32 only
        moduli = np.exp(np.maximum(-0.5 * np.outer(sizes**2, decay), -30).astype(np.float32))
        return moduli * (np.cos(angles) + 1j * np.sin(angles)), moduli, decay


def _minimize(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats, steps: int
) -> Floats:
    options = {"maxiter": steps}
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
