"""Pictures of many comparisons: groups, a timeline of batches, or monitored periods."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from bochner.report.style import COLORS, GREY, figure, heat_map, label
from bochner.results.comparisons import Comparisons
from bochner.results.episodes import ROWS, Episode
from bochner.results.groups import GroupComparisons
from bochner.results.outcomes import PASS, Outcome
from bochner.results.periods import PeriodComparison, PeriodComparisons, Trace

_VERDICTS = {  # the letter on a heat map, the marker and colour on a timeline, and a period's words
    "no_difference": ("", "o", GREY, "usual"),
    "noise_like": ("N", "s", COLORS[4], "unusual, could be noise"),
    "signal_differs": ("S", "D", COLORS[1], "unusual in its signal"),
}
_SIZE = "size of the difference (sd)"
_BAND = "#dbeafe"
_SHADES = ListedColormap(["#f9fafb", "#dbeafe", "#f6b26b", "#d55e00", "#7f2f00"])
_RATIOS = [0, 0.7, 1, 2, 5, 1e300]
_COLUMNS, _EPISODES = 25, 10
_FATES = {
    "passed": ("o", GREY),
    "failed": ("D", COLORS[1]),
    "accepted": ("s", COLORS[2]),
    "missing or unread": ("x", "black"),
    "not tested": ("|", GREY),
}
_LOWEST = 0.2  # of the limit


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
    sizes, symbols = np.full((n, n), np.nan), np.full((n, n), "")
    for (i, j), each in zip(combinations(range(n), 2), series.comparisons, strict=True):
        sizes[i, j] = sizes[j, i] = each.effect_size.size
        symbols[i, j] = symbols[j, i] = _VERDICTS[each.verdict][0]
    title = "S: the signal differs    N: noise could explain it"
    return heat_map(series.names, sizes, symbols, quantity=_SIZE, title=title)


def _timeline(series: Comparisons) -> Figure:
    fig, ((ax,),) = figure(size=(9, 3.6))
    effects = np.array([[c.effect_size.size, *c.effect_size.interval] for c in series.comparisons])
    for verdict, (_, marker, color, _) in _VERDICTS.items():
        at = np.flatnonzero(np.array(series.verdicts) == verdict)
        size, low, high = effects.reshape(-1, 3)[at].T
        ax.vlines(at, low, high, color=color, alpha=0.5)
        ax.plot(at, size, marker, color=color, label=verdict, clip_on=False)
    _name_periods(ax, [PurePath(each.names[1]).name for each in series], 25)
    ax.set(ylabel=_SIZE, ylim=(0, None))
    fig.legend(loc="outside upper center", ncols=3, frameon=False)
    return fig


def overview(series: PeriodComparisons) -> Figure:
    periods = series.comparisons
    names = list(dict.fromkeys(name for each in periods for name in each.scores)) or [ROWS]
    ratios = np.array([[c.scores.get(n, 0) / max(c.limit, 1e-9) for c in periods] for n in names])
    empty = np.array([not each.n_rows[1] for each in periods])
    shown = np.sort(np.argsort(-ratios.max(axis=1), kind="stable")[:_COLUMNS])
    height = 0.5 + 0.2 * len(shown)
    lasting = [each for each in series.episodes if each.lasting][-_EPISODES:]
    heights = [2.4, *[0.2 + 0.35 * len(lasting)] * bool(lasting), height]
    fig, axes = figure(len(heights), 1, size=(9.4, 1.4 + 0.4 * bool(lasting) + sum(heights)))
    top, bottom = axes[0, 0], axes[-1, 0]
    top.get_gridspec().set_height_ratios(heights)
    for ax in axes[:-1, 0]:
        ax.sharex(bottom)
        ax.tick_params(labelbottom=False)
    if lasting:
        _draw_episodes(axes[1, 0], lasting, [each.names[1] for each in periods])

    places = np.arange(len(periods))
    scores, limits = (np.array([getattr(c, name) for c in periods]) for name in ("score", "limit"))
    ends = np.repeat(places, 2) + np.tile([-0.5, 0.5], len(places))
    top.fill_between(ends, 1, np.repeat(limits, 2).clip(1), color=_BAND, lw=0, label="usual band")
    for verdict, (_, marker, color, text) in _VERDICTS.items():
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
    bottom.set_xlim(-0.5, len(periods) - 0.5)
    _name_periods(bottom, [each.names[1] for each in periods], 12)
    return fig


def _draw_episodes(ax: Any, episodes: Sequence[Episode], periods: list[str]) -> None:
    """A drift is a wedge and an abrupt change a bar, cut off at the first new period."""

    def place(name: str | None) -> int:
        return periods.index(name) if name in periods else -1

    for row, each in enumerate(episodes):
        ends, half = [place(each.start) - 0.5, place(each.end) + 0.5], 0.35
        widths = np.array([0 if each.gradual else half, half])
        ax.fill_between(
            ends,
            row - widths,
            row + widths,
            color=_SHADES(2),
            lw=0,
            label="lasting change or drift",
        )
        if each.start_interval:
            low, high = map(place, each.start_interval)
            ax.plot([low, high], [row, row], "|-", color="black", lw=1, label="when it began (90%)")
        ax.plot(place(each.found), row, "v", color=COLORS[0], markersize=5, label="known to last")
    names = [f"{label(each.column, 20)}\nfrom {label(each.start[-20:])}" for each in episodes]
    ax.set_yticks(range(len(episodes)), names, fontsize=8)
    ax.set_ylim(len(episodes) - 0.4, -0.6)
    keys = {text: handle for handle, text in zip(*ax.get_legend_handles_labels(), strict=True)}
    ax.legend(
        keys.values(), keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
    )


def behind(each: PeriodComparison) -> Figure | None:
    """Draw the number of a period's first finding, in the reference's periods and the new ones."""
    return None if each._trace is None else plot_trace(each._trace, each._periods, each.names[1])


def plot_trace(trace: Trace, periods: Sequence[str], name: str) -> Figure:
    m, own, values = trace.n_reference, trace.n_reference + trace.place, trace.values
    fig, ((ax,),) = figure(size=(8, 2.3))
    ax.plot(values[:m], ".", color=COLORS[0], markersize=4, label="reference")
    ax.axhspan(*np.nanquantile(values[:m], [0.05, 0.95]), color=_BAND, label="9 in 10 of those")
    ax.plot(range(m, len(values)), values[m:], ".", color=GREY, markersize=4, label="new")
    ax.plot(own, values[own], "D", color=COLORS[1], label=label(name, 24))
    fig.suptitle(label(trace.title, 110), fontsize=10)
    ax.set_ylabel(trace.quantity)
    fig.legend(loc="outside right center", frameon=False)
    _name_periods(ax, periods, 6)
    return fig


def plot_latest(outcome: Outcome) -> Figure:
    fields = dict(outcome._trace or {})
    periods, values = fields.pop("periods"), np.array(fields.pop("values"))
    return plot_trace(Trace(values=values, **fields), periods, outcome.name)


def plot_history(outcomes: Sequence[Outcome]) -> Figure:
    """Draw each period's score over its limit, and what became of it."""
    fig, ((ax,),) = figure(size=(8, 2.1))
    ratios = np.array([o.score / o.limit if o.score and o.limit else 0.0 for o in outcomes])
    kinds = np.array([_fate(each) for each in outcomes])
    ax.axhspan(_LOWEST, 1, color=_BAND, lw=0)
    for kind, (marker, color) in _FATES.items():
        if len(at := np.flatnonzero(kinds == kind)):
            own = ratios[at].clip(_LOWEST)
            ax.plot(at, own, marker, color=color, markersize=4, label=kind, clip_on=False)
    ax.set(yscale="log", ylabel="score / limit", ylim=(_LOWEST, max(3, 1.5 * ratios.max())))
    ax.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    fig.legend(loc="outside right center", frameon=False)
    _name_periods(ax, [each.name for each in outcomes], 6)
    return fig


def _fate(outcome: Outcome) -> str:
    if outcome.accepted:
        return "accepted"
    if outcome.verdict is None:
        return "not tested" if outcome.status == PASS else "missing or unread"
    return "passed" if outcome.status == PASS else "failed"


def _name_periods(ax: Any, names: Sequence[str], most: int) -> None:
    ticks = range(0, len(names), 1 + max(len(names) - 1, 0) // most)
    shown = [label(names[i][-20:]) for i in ticks]
    ax.set_xticks(ticks, shown, rotation=30, ha="right", rotation_mode="anchor")
