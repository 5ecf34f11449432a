"""Pictures of monitored periods: a timeline, a map of columns, and the number behind an alarm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.periods import ROWS, PeriodComparison, PeriodComparisons

_MARKS = {
    "no_difference": ("usual", "o", GREY),
    "noise_like": ("unusual, could be noise", "s", COLORS[4]),
    "signal_differs": ("unusual in its signal", "D", COLORS[1]),
}
_BAND = "#dbeafe"
_SHADES = ListedColormap(["#f9fafb", "#dbeafe", "#f6b26b", "#d55e00", "#7f2f00"])
_RATIOS = [0, 0.7, 1, 2, 5, 1e300]
_COLUMNS = 25


def overview(series: PeriodComparisons) -> Figure:
    periods = series.comparisons
    names = list(dict.fromkeys(name for each in periods for name in each.scores)) or [ROWS]
    ratios = np.array([[c.scores.get(n, 0) / max(c.limit, 1e-9) for c in periods] for n in names])
    empty = np.array([not each.n_rows[1] for each in periods])
    shown = np.sort(np.argsort(-ratios.max(axis=1), kind="stable")[:_COLUMNS])
    height = 0.5 + 0.2 * len(shown)
    fig, ((top,), (bottom,)) = figure(2, 1, size=(9.4, 3.8 + height))
    top.get_gridspec().set_height_ratios([2.4, height])
    top.sharex(bottom)
    top.tick_params(labelbottom=False)

    places = np.arange(len(periods))
    scores, limits = (np.array([getattr(c, name) for c in periods]) for name in ("score", "limit"))
    ends = np.repeat(places, 2) + np.tile([-0.5, 0.5], len(places))
    top.fill_between(ends, 1, np.repeat(limits, 2).clip(1), color=_BAND, lw=0, label="usual band")
    for verdict, (text, marker, color) in _MARKS.items():
        if (own := (np.array(series.verdicts) == verdict) & ~empty).any():
            top.plot(
                places[own], scores[own].clip(1), marker, color=color, markersize=4, label=text
            )
    if empty.any():
        top.plot(
            places[empty], np.ones(empty.sum()), "x", color="black", label="no rows", clip_on=False
        )
    top.set(yscale="log", ylabel="largest score", ylim=(1, 1.3 * max(*scores, *limits, 10)))
    top.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    top.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False)

    norm = BoundaryNorm(_RATIOS, _SHADES.N)
    cells = bottom.imshow(
        ratios[shown], cmap=_SHADES, norm=norm, aspect="auto", interpolation="none"
    )
    bar = fig.colorbar(cells, ax=bottom, ticks=_RATIOS[1:-1], format="%g", aspect=10, pad=0.01)
    bar.set_label("score / limit")
    bottom.set_yticks(range(len(shown)), [label(names[i], 20) for i in shown])
    _name_periods(bottom, [each.names[1] for each in periods], 12)
    return fig


def behind(each: PeriodComparison) -> Figure | None:
    """Draw the number of a period's first finding, in the reference's periods and the new ones."""
    if (trace := each._trace) is None:
        return None
    m, own, values = trace.n_reference, trace.n_reference + trace.place, trace.values
    fig, ((ax,),) = figure(size=(8, 2.3))
    ax.axhspan(*np.nanquantile(values[:m], [0.05, 0.95]), color=_BAND, label="9 in 10 of those")
    ax.plot(values[:m], ".", color=COLORS[0], markersize=4, label="reference")
    ax.plot(range(m, len(values)), values[m:], ".", color=GREY, markersize=4, label="new")
    ax.plot(own, values[own], "D", color=COLORS[1], label=label(each.names[1], 24))
    fig.suptitle(label(trace.title, 110), fontsize=10)
    ax.set_ylabel(trace.quantity)
    handles, words = ax.get_legend_handles_labels()
    order = [1, 0, 2, 3]
    fig.legend(
        [handles[i] for i in order],
        [words[i] for i in order],
        loc="outside right center",
        frameon=False,
    )
    _name_periods(ax, each._periods, 6)
    return fig


def _name_periods(ax: Any, names: Sequence[str], most: int) -> None:
    ticks = range(0, len(names), 1 + (len(names) - 1) // most)
    shown = [label(names[i][-20:]) for i in ticks]
    ax.set_xticks(ticks, shown, rotation=30, ha="right", rotation_mode="anchor")
