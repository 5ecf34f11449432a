"""Statistics of the data beside those of its resamples, and the p-values that follow.

Every test ends here, whether it permutes, flips signs, draws from a model, or ranks a period among
earlier ones. No step tells the data from a resample, so a combined statistic is as exact as the
resampling is.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr, ndtri_exp

from bochner._arrays import Floats, Mask

Z_LIMIT = 30.0  # of a z-score, whose normal tail underflows soon beyond it
_ENOUGH_TO_POOL = 2_000  # resamples; fewer could not tell moments apart that differ by a tenth
# −2 log p of a uniform p is chi-square with two degrees of freedom. Its k-th moment is 2ᵏ·Γ(1 + k),
# which gives the mean and the sd of its cube root.
_CUBE_ROOT_MEAN, _CUBE_ROOT_SD = 1.125, 0.409


@dataclass(frozen=True, eq=False)
class NullDistribution:
    """One or several statistics, of which large values speak against the null.

    `by_scheme` has an array for each way of resampling. Its row 0 is the observed data, its other
    rows are the reference, and its last axis, if it has more, runs over the statistics. Where no
    one scheme is valid throughout the null, all must reject, and so the largest p-value stands.
    That is an intersection-union test.

    >>> NullDistribution({"permutation": np.array([5.0, 1, 2, 3])}).pvalue
    0.25
    >>> NullDistribution({"a": np.array([5.0, 1, 2, 3]), "b": np.array([5.0, 5, 2, 3])}).pvalue
    0.5
    """

    by_scheme: Mapping[str, Floats]

    @classmethod
    def of(cls, observed: ArrayLike, reference: ArrayLike) -> "NullDistribution":
        """Rank the data among draws from a model, or among earlier data: a conformal p-value."""
        return cls({"reference": np.concatenate([np.asarray(observed)[None], reference])})

    @classmethod
    def joined(cls, parts: Iterable["NullDistribution"]) -> "NullDistribution":
        """Put statistics of the same resamples side by side."""
        return cls._combined(
            lambda each: np.concatenate([a[:, None] if a.ndim == 1 else a for a in each], -1), parts
        )

    @classmethod
    def total(cls, parts: Iterable["NullDistribution"]) -> "NullDistribution":
        """Add up the statistics of independent sets of rows."""
        return cls._combined(sum, parts)

    @classmethod
    def _combined(
        cls, combine: Callable[[list[Floats]], Any], parts: Iterable["NullDistribution"]
    ) -> "NullDistribution":
        """Match schemes by name. A part with one scheme needs no other, and stands under all."""
        each = [part.by_scheme for part in parts]
        names = max(each, key=len)
        each = [dict.fromkeys(names, *own.values()) if len(own) == 1 else own for own in each]
        return cls({name: combine([own[name] for own in each]) for name in names})

    def map(self, function: Callable[[Floats], Floats]) -> "NullDistribution":
        return NullDistribution({name: function(each) for name, each in self.by_scheme.items()})

    def __add__(self, amount: float) -> "NullDistribution":
        return self.map(lambda values: values + amount)

    def with_ties(self, *, relative: float = 0.0, absolute: Any = 0.0) -> "NullDistribution":
        """Restore the ties that rounding has broken; see `merge_ties`."""
        return self.map(partial(merge_ties, relative=relative, absolute=absolute))

    def z_scores(self, *, log_p: bool = False) -> "NullDistribution":
        """Put non-negative quadratic statistics on one scale, which is roughly standard normal.

        Such a statistic is close to a gamma variable, whose cube root is close to normal (Wilson
        and Hilferty, 1931). With `log_p` they are −2 log p, and are never taken for more than the
        p-value says, however seldom the resamples move them.
        """
        return self.map(partial(_z_scores, log_p=log_p))

    def least_observed(self) -> "NullDistribution":
        """Let each observed statistic count, under every scheme, for its least under any."""
        if len(self.by_scheme) == 1:
            return self
        least = self.observed[None]
        return self.map(lambda values: np.concatenate([least, values[1:]]))

    def soft_maximum(self, inverse_temperature: float = 2.0) -> "NullDistribution":
        """Combine z-scores as log(mean exp(λz)) / λ, so one strong or several fair ones count.

        This is the fusing of Biggs, Schrab and Gretton, "MMD-FUSE", NeurIPS 2023. The default λ is
        a convention.
        """

        def soft(z: Floats) -> Floats:
            top = z.max(axis=-1, initial=-Z_LIMIT)
            terms = (z - top[..., None]) * inverse_temperature
            total = np.exp(terms, out=terms).sum(axis=-1).clip(1)
            return top + np.log(total / max(z.shape[-1], 1)) / inverse_temperature

        return self.map(soft).with_ties(absolute=1e-9)

    def maximum(self) -> "NullDistribution":
        """Keep each resample's largest statistic, if there is any."""
        return self.map(lambda v: v.max(axis=-1, keepdims=True) if v.size else v)

    def minus_log_p(self, among: "NullDistribution | None" = None) -> "NullDistribution":
        """Put scores on the scale of −log p of their largest, also beyond what resamples can rank.

        The upper fifth of that largest is taken for an exponential tail (peaks over a threshold).
        Observed scores that come without their resamples are placed `among` others.
        """
        return self._combined(lambda each: _minus_log_p(*each), [self, among or self])

    def sidak_maximum(self) -> "NullDistribution":
        """Reduce c z-scores to one, Φ⁻¹(Φ(max z)ᶜ), which is standard normal if they are."""
        return self.map(lambda z: sidak(largest_of(z, some := varying(z)), some))

    @property
    def observed(self) -> Floats:
        """The statistics of the data: the least, where the schemes scale them differently."""
        return np.min([values[0] for values in self.by_scheme.values()], axis=0)

    @property
    def excess(self) -> Floats:
        """How far each observed statistic lies above its mean by chance, at the least."""
        return np.min([v[0] - v[1:].mean(axis=0) for v in self.by_scheme.values()], axis=0)

    @property
    def decisive(self) -> Floats:
        """One statistic's observed and reference values, under the scheme that sets its p-value."""
        return max(self.by_scheme.values(), key=_pvalues).ravel()

    @property
    def pvalue(self) -> float:
        """The share of one statistic's values that are at least the observed, itself included."""
        return float(self.pvalues.item())

    @property
    def pvalues(self) -> NDArray[np.float64]:
        """The same for each statistic, with no adjustment for how many there are."""
        return self._largest(_pvalues)

    @property
    def max_t_pvalues(self) -> NDArray[np.float64]:
        """P-values that hold over all statistics, from each resample's largest (the max-T rule)."""
        return self.max_t_among(self)

    def max_t_among(self, null: "NullDistribution") -> NDArray[np.float64]:
        """The same for observed statistics whose resamples, or the largest of each, are `null`."""

        def shares(pair: list[Floats]) -> Floats:
            return _count_at_least(pair[1].max(axis=-1), pair[0][0]) / len(pair[1])

        return self._combined(shares, [self, null])._largest(np.asarray)

    @property
    def bonferroni_pvalues(self) -> NDArray[np.float64]:
        """For each statistic, how many are expected to be as large by chance, up to 1.

        They hold over all statistics even if each had resamples of its own. All are pooled, so the
        least p-value does not grow with the number of statistics.
        """
        return self._largest(lambda v: (1 + _count_at_least(v[1:], v[0])) / len(v)).clip(max=1)

    def critical_value(self, alpha: float) -> float:
        """Return what a statistic must exceed for its max-T p-value to be at most `alpha`."""

        def limit(values: Floats) -> float:
            descending = np.append(np.inf, -np.sort(-values[1:].max(axis=-1)))
            return float(descending[int(alpha * len(values) + 1e-9)])

        return float(self._largest(limit))

    def _largest(self, of_scheme: Callable[[Floats], Any]) -> NDArray[np.float64]:
        return np.max([*map(of_scheme, self.by_scheme.values())], axis=0)


def merge_ties(values: Floats, *, relative: float = 0.0, absolute: Any = 0.0) -> Floats:
    """Make the values that differ from zero, or from row 0, only by rounding equal to it.

    The tie tolerance is `absolute`, plus a `relative` part of the statistic's size. That is at
    least its mean size, since a value near zero is a difference of larger terms.

    >>> merge_ties(np.array([0.3, 0.1 + 0.2, 1e-17, 0.5]), relative=1e-12).tolist()
    [0.3, 0.3, 0.0, 0.5]
    """
    sizes = np.abs(values)
    tolerance = absolute + relative * sizes.mean(axis=0)
    merged, near = values * ~(sizes <= tolerance), np.maximum(tolerance, relative * sizes[0])
    gaps = np.abs(np.subtract(merged, merged[0], out=sizes), out=sizes)
    np.copyto(merged, merged[:1].copy(), where=gaps <= near)
    return merged


def _pvalues(values: Floats) -> Any:
    if not np.isfinite(values).all():
        raise FloatingPointError("A statistic overflowed. Rescale the data, or use float64.")
    return np.mean(values >= values[0], axis=0)


def _count_at_least(reference: Floats, thresholds: Floats) -> NDArray[np.intp]:
    return reference.size - np.searchsorted(np.sort(reference, axis=None), thresholds)


def _z_scores(values: Floats, log_p: bool) -> Floats:
    with np.errstate(divide="ignore"):  # `np.cbrt` is slower, without AVX-512
        roots = np.maximum(values, 0.0)
        np.exp(np.divide(np.log(roots, out=roots), 3, out=roots), out=roots)
    mean, spread = roots.mean(axis=0), roots.std(axis=0)
    if roots.ndim > 1 and roots.size and len(roots) > _ENOUGH_TO_POOL:
        mean, spread = _pooled(mean, spread, len(roots))
    if log_p:  # p-values of counts pile up at 1, so only the upper side tells of the tail
        mean = np.maximum(mean, _CUBE_ROOT_MEAN)
        upper = np.sqrt(2 * np.mean((roots - mean).clip(0) ** 2, axis=0))
        spread = np.maximum(upper, _CUBE_ROOT_SD)
    varies = (roots != roots[0]).any(axis=0)
    roots -= mean
    roots *= np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return roots


def _pooled(mean: Floats, spread: Floats, n: int) -> tuple[Floats, Floats]:
    """Give the median moments to the statistics whose own differ from them only by chance.

    The errors of their own would otherwise move a p-value by more than its binomial error.
    """
    usual = [np.median(each, axis=-1, keepdims=True) for each in (mean, spread)]
    alike = np.hypot(mean - usual[0], 2**0.5 * (spread - usual[1])) < 4 * spread / n**0.5
    return np.where(alike, usual[0], mean), np.where(alike, usual[1], spread)


def _minus_log_p(scores: Floats, among: Floats) -> Floats:
    top = among if among.ndim == 1 else among.max(axis=-1, initial=-Z_LIMIT)
    threshold = np.quantile(top, 0.8, method="lower")
    peaks = top[top > threshold] - threshold
    at, above = -np.log(np.array([np.sum(top >= threshold), max(len(peaks), 1)]) / len(top))
    excess = (scores - threshold) / (peaks.mean() if len(peaks) else 1)
    return excess + np.where(excess > 0, *np.array([above, at], excess.dtype))


def varying(scores: Floats) -> Mask:
    """Say which z-scores some resample changes. The others cost a maximum nothing."""
    return np.asarray(scores[1:].any(axis=tuple(range(scores.ndim - 1))))


def largest_of(scores: Floats, some: Mask) -> Floats:
    scores = scores if some.all() else scores[..., some]
    return scores.max(axis=-1, keepdims=True, initial=-Z_LIMIT)


def sidak(largest: Floats, of: Mask) -> Floats:
    """Adjust the largest of some z-scores for their number. Of none, there is none."""
    if (count := np.count_nonzero(of)) <= 1:
        return largest[..., :count]
    top = np.minimum(largest, Z_LIMIT, dtype=np.float64)  # for its tail
    return np.maximum(ndtri_exp(count * log_ndtr(top)), -Z_LIMIT)
