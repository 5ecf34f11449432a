"""How large a difference is: as a whole, against a tolerance, and by its causes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.results.finding import Segment

LARGEST = 5.0  # beyond this, the samples hardly overlap and the size cannot be measured


WITHIN = {True: "within", False: "outside", None: "not settled"}


Interval = tuple[float, float]


@dataclass(frozen=True)
class EffectSize:
    """The shift, in standard deviations, that would give two normal samples the same MMD.

    Its square adds up over columns, their missing cells and pairs, and counts noise too. A change
    much finer than a standard deviation, such as rounding, hardly counts. It stops at 5. The
    `interval` is an approximate 95% one.
    """

    size: float
    interval: tuple[float, float]

    @classmethod
    def within_range(cls, size: float, interval: tuple[float, float]) -> "EffectSize":
        size, low, high = np.clip([size, *interval], 0, LARGEST).tolist()
        return cls(size, (low, high))


def spell_size(size: float) -> str:
    return f"{size:.2f}" if size < LARGEST else f"{LARGEST:g} or more"


@dataclass(frozen=True)
class Distance:
    """How far apart the samples are in one column.

    Attributes
    ----------
    kind
        "values": Wasserstein's distance in the column's units, which is how far a value has to move
        on average, and so bounds the shift of the mean. "levels" or "missing": the share of rows
        that would have to change their level, or whether they have a value.
    distance, interval, tolerance
        The estimate, which chance makes too high; its confidence limits; and what is tolerated.
    within
        True or False if the limits settle it, and otherwise None.
    segment
        The rows in which it is measured, as in a `Finding`. With `strata` or `given`, values move
        only among like rows, and {} stands for the average over those.
    """

    column: str
    kind: str
    distance: float
    interval: tuple[float, float]
    tolerance: float
    within: bool | None
    segment: Segment = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.column!r} ({self.kind}): {WITHIN[self.within]}. The distance is "
            f"{self.distance:.3g} ({low:.3g} to {high:.3g}), against a tolerance of "
            f"{self.tolerance:.3g}."
        )


@dataclass(frozen=True)
class ColumnEffects:
    """B ≈ offset + gain × A, with extra noise. The intervals are approximate 95% ones.

    Attributes
    ----------
    offset, gain
        The offset is in B's units.
    noise
        The sd of the noise that B has more than A, in B's units. It is negative if A has more.
    separable
        Whether gain and noise can be told apart, which takes a skewed signal and enough rows. If
        not, a change in spread is given as noise, or as a gain if that explains the mean as well.
        Those two then have no interval.
    """

    offset: float
    gain: float
    noise: float
    offset_interval: Interval | None
    gain_interval: Interval | None = None
    noise_interval: Interval | None = None
    separable: bool = False


@dataclass(frozen=True)
class Breakdown:
    """The `shares`, and whether that account `fits` the data; and each column's effects.

    In the `ambiguous` columns, a change in spread may be a gain or noise.
    """

    shares: dict[str, float]
    fits: bool
    columns: dict[str, ColumnEffects]
    ambiguous: tuple[str, ...]

    @property
    def is_in_doubt(self) -> bool:
        """Whether some share rests on a change in spread that could be a gain or noise."""
        return bool(self.ambiguous) and self.shares["gain"] + self.shares["noise"] >= 0.01

    def describe(self) -> str:
        if self.shares["rest"] == 1:
            return "Offsets, gains and extra noise account for no clear part of the difference."
        offset, gain, noise, rest = whole_percentages([*self.shares.values()])
        text = (
            f"Offsets account for {offset}% of the difference, gains for {gain}% and extra noise "
            f"for {noise}%{f'; {rest}% is something else' * bool(rest)}."
        )
        if self.is_in_doubt:
            text += f" Gain and noise cannot be told apart in {listing(self.ambiguous, 3)}."
        return text


def whole_percentages(shares: Sequence[float]) -> list[int]:
    """Round shares so that they still add up to 100, by the largest remainders.

    >>> whole_percentages([0.2955, 0.6893, 0.0152, 0.0])
    [30, 69, 1, 0]
    """
    whole, remainders = np.divmod(100 * np.array(shares), 1)
    whole[np.argsort(-remainders)[: round(100 - whole.sum())]] += 1
    return whole.astype(int).tolist()


def cohens_h(shares: Floats) -> Floats:
    """Put a change in shares, along axis 0, on the scale of a shift in standard deviations."""
    return np.ptp(arcsine(shares), axis=0)


def arcsine(shares: Floats) -> Floats:
    """Return the angles whose sampling variance is 1 / rows, whatever the shares are."""
    return 2 * np.arcsin(shares.clip(0, 1) ** 0.5)
