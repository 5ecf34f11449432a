"""A square table of pairwise values as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bochner.report.style import figure, label

_MOST_LABELS = 60


def heat_map(
    names: Sequence[object], values: NDArray, marks: NDArray, *, quantity: str, title: str
) -> Figure:
    """Colour each cell by `values` (NaN is blank), and write its entry of `marks` on it."""
    side = float(np.clip(2.5 + 0.35 * len(names), 4.5, 14))
    fig, ((ax,),) = figure(size=(side + 1.2, side))
    top = float(np.nanmax(values, initial=0.0)) or 1.0
    colors = colormaps["Blues"].with_extremes(bad="#f3f4f6")
    fig.colorbar(ax.imshow(values, cmap=colors, vmin=0, vmax=top), shrink=0.7, label=quantity)
    ax.set_title(title, fontsize=10)
    ax.spines[:].set_visible(False)
    if len(names) <= _MOST_LABELS:
        shown = [label(name, 24) for name in names]
        ax.set_xticks(range(len(names)), shown, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), shown)
        for i, j in zip(*np.nonzero(marks != ""), strict=True):
            ink = "white" if values[i, j] > 0.6 * top else "black"
            ax.text(j, i, marks[i, j], ha="center", va="center", color=ink, fontsize=8)
    return fig
