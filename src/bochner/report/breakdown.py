"""A picture of what offsets, gains and noise account for."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.comparison import Comparison
from bochner.results.sizes import ColumnEffects

_COLUMNS = 10
_PARTS = {"offset": "offsets", "gain": "gains", "noise": "extra noise", "rest": "something else"}
_COLORS = dict(zip(_PARTS, [COLORS[2], "#8f6bb3", "#d9a520", "#b8b8b8"], strict=True))
_AXES = {
    "offset": "offset (column's units)",
    "gain": "gain",
    "noise": "extra noise in B (column's units)",
}


def breakdown(result: Comparison) -> Figure | None:
    if not (shares := result.breakdown) or not (effects := result.breakdown_by_column):
        return None
    named = [name for finding in result.findings for name in finding.columns]
    names = [name for name in dict.fromkeys([*named, *effects]) if name in effects][:_COLUMNS]
    height = 0.7 + 0.27 * len(names)
    fig, axes = figure(2, 3, size=(9.4, 1.3 + height))
    grid = axes[0, 0].get_gridspec()
    grid.set_height_ratios([0.45, height])
    for ax in axes[0]:
        ax.remove()
    _shares(fig.add_subplot(grid[0, :]), shares)
    for ax, part in zip(axes[1], _AXES, strict=True):
        _estimates(ax, part, [effects[name] for name in names])
    axes[1, 0].set_yticks(-np.arange(len(names)), [label(name, 20) for name in names])
    return fig


def _shares(ax: Any, shares: dict[str, float]) -> None:
    starts = np.cumsum([0, *shares.values()])
    for (part, share), start in zip(shares.items(), starts, strict=False):
        ax.barh(0, share, left=start, color=_COLORS[part], label=f"{_PARTS[part]} {share:.0%}")
    ax.set(xlim=(0, 1), ylim=(-0.4, 0.4))
    ax.axis("off")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)


def _estimates(ax: Any, part: str, effects: list[ColumnEffects]) -> None:
    """A hollow dot has no interval, since gain and noise cannot be told apart."""
    ax.axvline(part == "gain", color=GREY, linewidth=0.8)
    for place, each in enumerate(effects):
        color, interval = _COLORS[part], getattr(each, f"{part}_interval")
        ax.plot(
            getattr(each, part), -place, "o", color=color, fillstyle="full" if interval else "none"
        )
        if interval:
            ax.plot(interval, [-place] * 2, color=color)
    ax.set(xlabel=_AXES[part], yticks=[], ylim=(0.4 - len(effects), 0.6))
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=5)
