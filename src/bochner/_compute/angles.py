"""The steps that all Fourier loops share: rows to angles, and angles to sines and cosines.

A loop takes a *tile* of rows against a *panel* of frequencies at a time, so its working set stays
in the first-level cache. Angles are in turns, which makes reducing them a subtraction.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from bochner._compute.jit import inlined
from bochner._compute.simd import (
    ABREAST,
    LANES,
    ROWS,
    add_outer,
    lanes,
    load,
    splat,
    store,
    store_fractions,
    zero_block,
)

TILE = 96
PANEL = LANES
BAND = ABREAST * PANEL  # frequencies that are projected at once
SPARE = (ABREAST > 1) * ABREAST * TILE  # rows that `project` keeps for itself, after the angles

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
_COSINE32 = 0.219682424, -1.33187297, 4.05841079, -4.9347928, 0.999999953
SERIES32 = _series((-0.552769356, 2.54101418, -5.16701759, 3.14157713), _COSINE32)
# One more term leaves only the rounding of float32.
FINE32 = _series((0.0776559122, -0.598290411, 2.55007739, -5.16771008, 3.14159264), _COSINE32)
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
    """Frequencies in turns, a band of panels at a time, each with only the columns that it uses.

    Frequencies along an axis or in one plane therefore cost no more in a wide table.
    """

    starts: NDArray[np.intp]  # band b owns entries starts[b]:starts[b + 1] of the next three
    columns: NDArray[np.intp]
    turns32: NDArray[np.float32]  # (entries, BAND)
    turns64: NDArray[np.float64]
    reach: NDArray[np.float64]  # for each panel, the largest norm of a frequency in its band


def pack(frequencies: NDArray[np.floating], multiples: Any = 1) -> Panels:
    """Lay out frequencies (m, d), in radians. Each panel's may be taken up to some `multiples`."""
    (m, d), n_panels = frequencies.shape, -(-len(frequencies) // PANEL)
    turns = np.zeros((-(-m // BAND), BAND, d))
    turns.reshape(-1, d)[:m] = frequencies
    turns /= 2 * np.pi
    band, columns = np.nonzero(turns.any(axis=1))
    entries = np.ascontiguousarray(turns[band, :, columns])
    with np.errstate(over="ignore"):  # such a panel's reach sends it to float64
        narrow = entries.astype(np.float32)
    starts = np.searchsorted(band, np.arange(len(turns) + 1))
    reach = np.sqrt(np.einsum("bfd,bfd->bf", turns, turns).reshape(-1, PANEL).max(axis=1))
    reach[:n_panels] *= multiples
    reach = reach.reshape(-1, ABREAST).max(axis=1).repeat(ABREAST)[:n_panels]
    return Panels(starts, np.ascontiguousarray(columns), narrow, entries, reach)


class Strided(NamedTuple):
    """Rows as they lie in memory, so that a loop is compiled once for every layout.

    Cell (i, j) is (values[i·down + j·across] − center[j]) / scale[j].
    """

    values: NDArray[np.floating]
    down: int
    across: int
    center: NDArray[np.float64]
    scale: NDArray[np.float64]
    squares: NDArray[np.float64]  # room for `fill_tile`

    @classmethod
    def of(cls, x: NDArray[Any], center: Any = 0.0, scale: Any = 1.0) -> "Strided":
        if x.dtype not in (np.float32, np.float64) or min(x.strides) < 0 or not x.flags.aligned:
            x = np.array(x, np.float32 if x.dtype == np.float32 else np.float64)
        (n, d), (down, across) = x.shape, (step // x.itemsize for step in x.strides)
        extent = x.size and (n - 1) * down + (d - 1) * across + 1
        values = as_strided(x, (extent,), (x.itemsize,), writeable=False)
        center, scale = (np.full(d, each, np.float64) for each in (center, scale))
        return cls(values, down, across, center, scale, np.empty(TILE))


@inlined
def fill_tile(tile: Any, x: Strided, start: int, n_rows: int) -> float:
    """Put rows into `tile` (d, TILE), and return the largest norm among them."""
    values, squares, down, largest = x.values, x.squares, np.uintp(x.down), 0.0
    for i in range(np.uintp(n_rows)):
        squares[i] = 0.0
    for j in range(len(x.center)):
        first, center, scale = np.uintp(start * x.down + j * x.across), x.center[j], x.scale[j]
        for i in range(np.uintp(n_rows)):
            value = values[first + i * down] - center
            # Far values keep their phases only if every version rounds them alike.
            tile[j, i] = value = value / scale if lanes(tile) < LANES else value * (1 / scale)
            squares[i] += value * value
    for i in range(np.uintp(n_rows)):
        largest = squares[i] if squares[i] > largest else largest
    return largest**0.5


@inlined
def project(angles: Any, tile: Any, n_rows: int, panels: Panels, turns: Any, panel: int) -> None:
    """Set the first rows of `angles` to the tile's rows times one panel, less whole turns.

    Panels must be asked for in order: the first of a band leaves the others in the `SPARE` rows.
    """
    band, place, columns = panel // ABREAST, panel % ABREAST, panels.columns
    first, last = np.uintp(panels.starts[band]), np.uintp(panels.starts[band + 1])
    spare = (len(angles) - SPARE) * PANEL if SPARE else 0
    for lane in range(0, 0 if place else PANEL, lanes(turns)):
        for i in range(0, n_rows, ROWS):
            sums = zero_block(turns)
            for entry in range(first, last):
                at = np.intp(entry) * BAND + lane
                sums = add_outer(sums, tile, columns[entry] * TILE + i, turns, at)
            store_fractions(angles, spare + i * PANEL + lane, TILE * PANEL, sums)
    if SPARE:
        for k in range(0, n_rows * PANEL, lanes(turns)):
            store(angles, k, load(angles, spare + place * TILE * PANEL + k))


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
def fits_float32(radius: float, reach: float, limit: float) -> bool:
    """Say whether rows within `radius` and frequencies within `reach` can be narrowed safely."""
    return radius * reach <= limit and radius + reach < 1e30
