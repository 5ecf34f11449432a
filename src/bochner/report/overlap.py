"""A picture of how far two samples overlap in their covariates, and how well weights mend that."""

import numpy as np
from matplotlib.figure import Figure

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.comparison import Comparison

_COVARIATES = 12


def overlap(result: Comparison) -> Figure | None:
    if (adjustment := result.adjustment) is None:
        return None
    shown = adjustment.covariates[:_COVARIATES]
    fig, ((left, right),) = figure(1, 2, size=(9.4, max(2.8, 1.2 + 0.25 * len(shown))))
    edges = np.linspace(0, 1, adjustment._overlap.shape[1] + 1)
    for side, counts, color in zip("AB", adjustment._overlap, COLORS, strict=False):
        left.stairs(counts / counts.sum(), edges, fill=True, alpha=0.45, color=color, label=side)
    left.set(
        xlabel="chance of being in B, from the covariates", ylabel="share of rows", xlim=(0, 1)
    )
    places = -np.arange(len(shown))
    right.plot([c.before for c in shown], places, "o", color=GREY, fillstyle="none", label="plain")
    right.plot([c.after for c in shown], places, "o", color=COLORS[2], label="weighted")
    right.set_yticks(places, [label(each.column, 20) for each in shown])
    right.axvline(0, color=GREY, linewidth=0.8)
    right.set(xlabel="difference between A and B (sd)", ylim=(0.4 - len(shown), 0.6))
    right.locator_params(axis="x", nbins=5)
    for ax in (left, right):
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return fig
