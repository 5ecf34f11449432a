"""Pictures of many comparisons: a heat map or bars for groups, or a timeline of batches."""

from itertools import combinations
from pathlib import PurePath

import numpy as np
from matplotlib.figure import Figure

from bochner.report.heatmap import heat_map
from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.comparisons import Comparisons
from bochner.results.groups import GroupComparisons

_STYLES = {  # mark on the heat map, and marker and colour on the timeline
    "no_difference": ("", "o", GREY),
    "noise_like": ("N", "s", COLORS[4]),
    "signal_differs": ("S", "D", COLORS[1]),
}
_SIZE = "size of the difference (sd)"


def plot_series(series: Comparisons) -> Figure:
    if isinstance(series, GroupComparisons) and series.standings:
        return _shares_explained(series)
    return _heat_map(series) if series.names else _timeline(series)


def _shares_explained(groups: GroupComparisons) -> Figure:
    names, shares = zip(*[*groups.explained_by_column.items()][:20], strict=True)
    fig, ((ax,),) = figure(size=(7, 1.2 + 0.3 * len(names)))
    ax.barh(-np.arange(len(names)), 100 * np.array(shares), color=COLORS[0])
    ax.set_yticks(-np.arange(len(names)), [label(name, 28) for name in names])
    ax.set(xlabel=f"% of the variation that lies between the {len(groups.names):,} groups", xlim=0)
    return fig


def _heat_map(series: Comparisons) -> Figure:
    n = len(series.names)
    sizes, marks = np.full((n, n), np.nan), np.full((n, n), "")
    for (i, j), each in zip(combinations(range(n), 2), series.comparisons, strict=True):
        sizes[i, j] = sizes[j, i] = each.effect_size.size
        marks[i, j] = marks[j, i] = _STYLES[each.verdict][0]
    title = "S: the signal differs    N: noise could explain it"
    return heat_map(series.names, sizes, marks, quantity=_SIZE, title=title)


def _timeline(series: Comparisons) -> Figure:
    fig, ((ax,),) = figure(size=(9, 3.6))
    effects = np.array([[c.effect_size.size, *c.effect_size.interval] for c in series.comparisons])
    for verdict, (_, marker, color) in _STYLES.items():
        at = np.flatnonzero(np.array(series.verdicts) == verdict)
        size, low, high = effects.reshape(-1, 3)[at].T
        ax.vlines(at, low, high, color=color, alpha=0.5)
        ax.plot(at, size, marker, color=color, label=verdict, clip_on=False)
    ticks = range(0, len(series), 1 + len(series) // 25)
    names = [label(PurePath(series[i].names[1]).name, 20) for i in ticks]
    ax.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set(ylabel=_SIZE, ylim=(0, None))
    fig.legend(loc="outside upper center", ncols=3, frameon=False)
    return fig
