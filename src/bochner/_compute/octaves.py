"""Finding frequencies that are twice others, whose sines then follow by the double-angle rule.

That takes a quarter of the work of a new projection and polynomial, or less. Each step also doubles
the error of a term, so a run has at most `OCTAVES` panels.
"""

import numpy as np
from numpy.typing import NDArray

from bochner._compute.angles import PANEL

OCTAVES = 4


def runs_of(frequencies: NDArray[np.floating], longest: int = OCTAVES) -> NDArray[np.intp]:
    """Return rows of panels' numbers, each panel twice the one before, padded with −1.

    >>> w = np.arange(1.0, PANEL + 1)[:, None]
    >>> runs_of(np.vstack([w, 3 * w, 2 * w]), 3).tolist()
    [[0, 2, -1], [1, -1, -1]]
    """
    m, d = frequencies.shape
    panels = frequencies[: m - m % PANEL].reshape(m // PANEL, PANEL * d)
    runs, ends = list[list[int]](), dict[float, list[int]]()
    totals = panels.sum(axis=1)  # which double exactly too
    for p in np.argsort(np.abs(totals), kind="stable").tolist():
        total = float(totals[p])
        run = ends.pop(total / 2, [])
        if not (0 < len(run) < longest and np.array_equal(2 * panels[run[-1]], panels[p])):
            runs.append(run := [])
        run.append(p)
        ends[total] = run
    runs = sorted(runs) + [[len(panels)]] * bool(m % PANEL)
    padded = [run + [-1] * (longest - len(run)) for run in runs]
    return np.array(padded, np.intp).reshape(-1, longest)
