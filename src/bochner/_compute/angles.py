"""The steps that all Fourier loops share: rows to angles, and angles to sines and cosines.

A loop takes a *tile* of rows against a *panel* of frequencies at a time, so its working set stays
in the first-level cache. Angles are in turns, which makes reducing them a subtraction.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bochner._compute.jit import inlined
from bochner._compute.simd import BYTES, ROWS, add_outer, load, splat, store_fractions, zero_block

TILE = 96
PANEL = 16

# Beyond this many turns, float32 rounds an angle by more than about 5e-6 radians.
FLOAT32_TURNS = 16.0


class Series(NamedTuple):
    """Monic polynomials, which save a multiplication each, and the factors that undo that."""

    sine: tuple[float, ...]
    cosine: tuple[float, ...]
    ss: float
    sc: float


def _series(sine: tuple[float, ...], cosine: tuple[float, ...]) -> Series:
    a, b = sine[0], cosine[0]
    monic = tuple(k / a for k in sine[1:]), tuple(k / b for k in cosine[1:])
    return Series(*monic, 2 * a * a, 2 * a * b)


# Polynomials in t², highest power first, for sin(πt)/t and cos(πt) on |t| ≤ 1/2. Doubling the half
# angle gives sine and cosine within 4e-6 in float32 and 4e-15 in float64.
SERIES32 = _series(
    (-0.552769356, 2.54101418, -5.16701759, 3.14157713),
    (0.219682424, -1.33187297, 4.05841079, -4.9347928, 0.999999953),
)
SERIES64 = _series(
    (
        7.697826768224191e-07,
        -2.1903497074626018e-05,
        0.0004662998161898394,
        -0.007370430505916944,
        0.0821458865731029,
        -0.5992645293189447,
        2.5501640398773007,
        -5.167712780049969,
        3.141592653589793,
    ),
    (
        4.149564353942586e-06,
        -0.00010456655338748738,
        0.0019295562724817132,
        -0.025806888737002202,
        0.23533063012953284,
        -1.335262768843447,
        4.058712126416497,
        -4.934802200544676,
        1.0,
    ),
)


class Panels(NamedTuple):
    """Frequencies in turns, PANEL at a time, each panel with only the columns that it uses.

    Frequencies along an axis or in one plane therefore cost no more in a wide table.
    """

    starts: NDArray[np.intp]  # panel p owns entries starts[p]:starts[p + 1] of the next three
    columns: NDArray[np.intp]
    turns32: NDArray[np.float32]  # (entries, PANEL)
    turns64: NDArray[np.float64]
    reach: NDArray[np.float64]  # the largest norm of a frequency in each panel


def pack(frequencies: NDArray[np.floating]) -> Panels:
    """Lay out frequencies of shape (m, d), in radians, for the loops."""
    m, d = frequencies.shape
    turns = np.zeros((-(-m // PANEL), PANEL, d))
    turns.reshape(-1, d)[:m] = frequencies
    turns /= 2 * np.pi
    panel, columns = np.nonzero(turns.any(axis=1))
    entries = np.ascontiguousarray(turns[panel, :, columns])
    with np.errstate(over="ignore"):  # such a panel's reach sends it to float64
        narrow = entries.astype(np.float32)
    starts = np.searchsorted(panel, np.arange(len(turns) + 1))
    reach = np.sqrt(np.einsum("pfd,pfd->pf", turns, turns).max(axis=1))
    return Panels(starts, np.ascontiguousarray(columns), narrow, entries, reach)


@inlined
def fill_tile(tile: Any, x: Any, start: int, n_rows: int, center: Any) -> float:
    """Put centred rows into `tile` (d, TILE), and return the largest norm among them."""
    largest = 0.0
    for i in range(np.uintp(n_rows)):
        square = 0.0
        for j in range(np.uintp(len(center))):
            value = x[np.uintp(start) + i, j] - center[j]
            tile[j, i] = value
            square += value * value
        largest = square if square > largest else largest
    return largest**0.5


@inlined
def project(angles: Any, tile: Any, n_rows: int, panels: Panels, turns: Any, panel: int) -> None:
    """Set `angles` (TILE, PANEL) to the tile's rows times one panel, less whole turns."""
    first, last = np.uintp(panels.starts[panel]), np.uintp(panels.starts[panel + 1])
    columns = panels.columns
    for lane in range(0, PANEL, BYTES // turns.itemsize):
        for i in range(0, n_rows, ROWS):
            sums = zero_block(turns)
            for entry in range(first, last):
                w = load(turns, np.intp(entry) * PANEL + lane)
                sums = add_outer(sums, w, tile, columns[entry] * TILE + i)
            store_fractions(angles, i * PANEL + lane, PANEL, sums)


@inlined
def _polynomial(coefficients: Any, u: Any) -> Any:
    value = u + splat(coefficients[0], u)
    for k in range(1, len(coefficients)):
        value = value * u + splat(coefficients[k], u)
    return value


@inlined
def half_angle(t: Any, series: Series) -> Any:
    """Return s ∝ sin(πt) and c ∝ cos(πt): cos(2πt) = 1 − series.ss·s², sin(2πt) = series.sc·s·c."""
    u = t * t
    return t * _polynomial(series.sine, u), _polynomial(series.cosine, u)


@inlined
def doubled(p: Any, q: Any) -> Any:
    """Given p = 2 sin θ and q = 2 − 2 cos θ, return the same for 2θ."""
    return p * (splat(2.0, q) - q), p * p


@inlined
def fits_float32(radius: float, reach: float, limit: float) -> bool:
    """Say whether rows within `radius` and frequencies within `reach` can be narrowed safely."""
    return radius * reach <= limit and radius + reach < 1e30
