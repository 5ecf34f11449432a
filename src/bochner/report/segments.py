"""Pictures of the levels of a category, and of the donors behind a finding."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.comparison import Comparison
from bochner.results.estimates import ColumnEstimate
from bochner.results.plot_data import PlotData, UnitView

_LEVELS, _COLUMNS, _NAMED_UNITS = 40, 40, 24


def levels_by_columns(result: Comparison) -> Figure | None:
    """Draw each level's difference in each column, beside its share of A and of B."""
    cells = {(each.segment, each.column): each for each in result.estimates if each.segment}
    if not cells:
        return None
    clearest = sorted(cells, key=lambda key: 2 if (p := cells[key].pvalue) is None else p)
    levels, columns = (
        _among([key[i] for key in cells], [key[i] for key in clearest], most)
        for i, most in enumerate((_LEVELS, _COLUMNS))
    )
    grid = [[cells.get((level, column)) for column in columns] for level in levels]
    sizes = np.array([[_in_sds(each, result._plot_data) for each in row] for row in grid])
    qvalues = np.array([[each and each.qvalue for each in row] for row in grid], float)

    width, alpha = max(0.28 * len(columns), 2.4), result.settings["alpha"]
    fig, ((ax, beside),) = figure(1, 2, size=(4.6 + width, 2.2 + 0.3 * len(levels)))
    ax.get_gridspec().set_width_ratios([width, 1.4])
    top = float(np.nanmax(np.abs(sizes), initial=0.0)) or 1.0
    colors = colormaps["RdBu_r"].with_extremes(bad="#d1d5db")
    image = ax.imshow(sizes, cmap=colors, vmin=-top, vmax=top, aspect="auto")
    fig.colorbar(image, ax=beside, label="B less A (sd)", aspect=15)
    rows, places = np.nonzero(qvalues <= alpha)
    ax.scatter(places, rows, s=10, color="black", edgecolors="white", linewidths=0.5)
    ax.set_title(f"A dot marks q ≤ {alpha:g}", fontsize=10, loc="left")
    ax.set_xticks(range(len(columns)), [label(name, 20) for name in columns], rotation=90)
    ax.set_yticks(range(len(levels)), [label(name, 32) for name in levels])
    ax.spines[:].set_visible(False)
    shares = {each.column: each for each in result.estimates if not each.segment}
    _mix(beside, [shares.get(level) for level in levels], alpha)
    return fig


def _among(names: list[str], by_interest: list[str], most: int) -> list[str]:
    """Keep the names that matter most, in their own order."""
    kept = {*[*dict.fromkeys(by_interest)][:most]}
    return [name for name in dict.fromkeys(names) if name in kept]


def _in_sds(cell: ColumnEstimate | None, plot_data: PlotData) -> float:
    if cell is None or cell.a is None or cell.b is None:
        return np.nan
    share = (cell.a + cell.b) / 2
    sd = (share * (1 - share)) ** 0.5 if cell._is_share else plot_data.sds[cell._of[0]]
    return (cell.b - cell.a) / sd if sd else 0.0


def _mix(ax: Any, shares: list[ColumnEstimate | None], alpha: float) -> None:
    numbers = [(each.a, each.b, each.qvalue) if each else (None,) * 3 for each in shares]
    a, b, qvalues = np.array(numbers, float).T
    places, clear = np.arange(len(shares)), qvalues <= alpha
    for side, color, own, offset in zip("AB", COLORS, (a, b), (-0.2, 0.2), strict=False):
        ax.barh(places + offset, 100 * own, 0.4, color=color, alpha=0.7, label=side)
    ax.scatter(100 * (np.fmax(a, b)[clear] + 0.03), places[clear], s=10, color="black")
    ax.set(xlabel="% of rows", yticks=[], ylim=(len(shares) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, handlelength=1)
    ax.set_visible(bool(np.isfinite(a).any()))  # strata and covariates have no change of mix


def units(plot_data: PlotData) -> Figure | None:
    """Draw each donor's value behind the leading findings."""
    if not (views := plot_data.units):
        return None
    n_columns = min(3, len(views))
    n_rows = -(-len(views) // n_columns)
    fig, axes = figure(n_rows, n_columns, size=(1.2 + 3 * n_columns, 0.4 + 2.8 * n_rows))
    for ax, view in zip(axes.flat, views, strict=False):
        _dots(ax, view)
    for ax in axes.flat[len(views) :]:
        ax.remove()
    handles = axes[0, 0].get_legend_handles_labels()
    fig.legend(*handles, loc="outside upper right", ncols=2, frameon=False)
    return fig


def _dots(ax: Any, view: UnitView) -> None:
    """A unit that is in both samples has one place, and a line between its values."""
    places, known = np.arange(len(view.names)), np.isfinite(view.values)
    ax.vlines(places[known.all(axis=0)], *view.values[:, known.all(axis=0)], GREY, linewidth=0.8)
    for side, color, values, own in zip("AB", COLORS, view.values, known, strict=False):
        ax.plot(places[own], values[own], "o", color=color, markersize=5, label=side)
    named = len(places) * (len(places) <= _NAMED_UNITS)
    ax.set_xticks(places[:named], [label(n, 12) for n in view.names[:named]], rotation=90, size=8)
    ax.set_title(label(view.segment or "all rows", 36), fontsize=10)
    ax.set_ylabel(label(view.quantity, 30))
