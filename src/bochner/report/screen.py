"""The picture of a screen."""

from typing import Any

import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.screen import Screen

_MARKS = {
    "no_difference": ("o", GREY, "no hit"),
    "noise_like": ("s", COLORS[4], "hit, could be noise"),
    "signal_differs": ("D", COLORS[1], "hit, more than noise"),
}
_SHOWN = 30  # hits, and columns
_LEAST_Q = 1e-20


def plot_screen(screen: Screen) -> Figure:
    hits = screen.hits[:_SHOWN] if screen._shifts.columns else []
    height = 1.6 + 0.19 * len(hits)
    fig, axes = figure(1 + bool(hits), size=(8.5, 3.2 + height * bool(hits)))
    _volcano(axes[0, 0], screen)
    if hits:
        axes[0, 0].get_gridspec().set_height_ratios([2.6, height - 1.2])
        _shifts(axes[1, 0], screen, hits)
    return fig


def _volcano(ax: Any, screen: Screen) -> None:
    sizes, qvalues = np.array([(each.size, each.qvalue) for each in screen]).T
    for verdict, (marker, color, text) in _MARKS.items():
        if (own := np.array(screen.verdicts) == verdict).any():
            style = {"color": color, "markersize": 3.5, "alpha": 0.7, "clip_on": False}
            evidence = -np.log10(qvalues[own].clip(_LEAST_Q))
            ax.plot(sizes[own], evidence, marker, label=f"{text} ({own.sum():,})", **style)
    ax.axhline(-np.log10(screen.fdr), color=GREY, linewidth=0.8, linestyle="--")
    ax.set_xscale("symlog", linthresh=2, linscale=0.5)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.set_xticks([0, *(m * 10**e for e in range(7) for m in (1, 2, 5))])
    ax.set(xlim=(0, max(1.1 * sizes.max(), 1)), ylim=(0, None), ylabel="−log₁₀ q")
    ax.set_xlabel(f"size of the difference from {label(screen.control, 30)} (sd)")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def _shifts(ax: Any, screen: Screen, hits: list[str]) -> None:
    """Show the columns that account for most of the hits' profiles, in the table's order."""
    groups, columns, values = screen._shifts
    values = values[[*map(groups.index, hits)]]
    shares = values**2 / np.sum(values**2, axis=1, keepdims=True).clip(1)
    shown = np.sort(np.argsort(-shares.sum(axis=0))[:_SHOWN])
    norm = SymLogNorm(3, vmin=-(top := max(np.abs(values).max(), 1)), vmax=top)
    cells = ax.imshow(values[:, shown], cmap="RdBu_r", norm=norm, aspect="auto")
    ticks = [t * sign for t in (0, 1, 3, 10, 100, 1000) for sign in (-1, 1) if t <= top]
    bar = ax.figure.colorbar(cells, ticks=sorted({*ticks}), format="%g", pad=0.01, aspect=25)
    bar.set_label("shift (sd)")
    ax.spines[:].set_visible(False)
    ax.set_yticks(range(len(hits)), [label(name, 24) for name in hits], fontsize=8)
    names = [label(columns[j], 20) for j in shown]
    ax.set_xticks(
        range(len(shown)), names, rotation=60, ha="right", rotation_mode="anchor", fontsize=8
    )
