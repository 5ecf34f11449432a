"""A model's expected metric by period, and what each column's change costs it."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.impact import NAMES, Impact

_COLORS = {"none": GREY, "population": COLORS[0], "measurement": COLORS[1], "unclear": COLORS[3]}
_MOST_COLUMNS, _MOST_TICKS = 12, 8


def plot_impact(result: Impact) -> Figure:
    widths = [6.5 if result.periods else 2.5] + [4.0] * bool(result.changes)
    fig, (axes,) = figure(1, len(widths), size=(max(sum(widths), 5), 4))
    axes[0].get_gridspec().set_width_ratios(widths)
    _estimates(axes[0], result)
    if result.changes:
        _prices(axes[1], result)
    causes = {each.cause for each in result.periods or [result]} | {c.cause for c in result.changes}
    patches = [
        Patch(color=color, label=cause.replace("none", "no change"))
        for cause, color in _COLORS.items()
        if cause in causes
    ]
    handles = [*patches, *axes[0].get_legend_handles_labels()[0]]
    fig.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    return fig


def _estimates(ax: Any, result: Impact) -> None:
    periods = result.periods or [result]
    places, colors = np.arange(len(periods)), [_COLORS[each.cause] for each in periods]
    ax.axhline(result.reference, color="black", linewidth=0.8, linestyle="--", label="reference")
    ax.vlines(places, *np.transpose([each.interval for each in periods]), colors, alpha=0.5)
    ax.scatter(places, [each.estimate for each in periods], 18, colors, zorder=3)
    if real := [(i, each.realized.value) for i, each in enumerate(periods) if each.realized]:
        ax.scatter(
            *np.transpose(real), 18, "black", marker="x", linewidths=0.8, zorder=4, label="realized"
        )
    shown = places[:: -(-len(places) // _MOST_TICKS)]
    names = [label(periods[i].name or "new rows") for i in shown]
    ax.set_xticks(shown, names, **({"rotation": 30, "ha": "right"} if result.periods else {}))
    ax.set_ylabel(f"{NAMES[result.metric]}, with its {result.level:.0%} interval")


def _prices(ax: Any, result: Impact) -> None:
    largest = sorted(result.changes, key=lambda each: -abs(each.change))[:_MOST_COLUMNS]
    shown = [each for each in result.changes if each in largest]
    colors = [_COLORS[each.cause] for each in shown]
    ax.barh(range(len(shown)), [each.change for each in shown], 0.7, color=colors)
    ax.set_yticks(range(len(shown)), [label(each.column, 24) for each in shown])
    ax.set_ylim(max(len(shown), 4) - 0.5, -0.5)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.locator_params("x", nbins=4)
    ax.set_xlabel("change in the metric" + ", over all periods" * bool(result.periods))
