"""Histograms of the moduli of bags' embeddings."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from bochner.learn.moduli import Moduli
from bochner.report.style import COLORS, GREY, figure, label

_EDGES = np.linspace(0, 1, 41)


def histograms(rows: Mapping[str, Moduli]) -> Figure:
    """Draw a row of two panels for each title: clean bags, then noisy ones."""
    fig, axes = figure(len(rows), 2, size=(8, 0.8 + 2 * len(rows)))
    for (left, right), (title, moduli) in zip(axes, rows.items(), strict=True):
        right.sharey(left)
        for ax, bags, random, learned in [
            (left, "clean bags", moduli.random, moduli.learned),
            (right, f"noise up to {moduli.noise:g}", moduli.random_noisy, moduli.learned_noisy),
        ]:
            before, after = (np.histogram(m, _EDGES)[0] / m.size for m in (random, learned))
            ax.stairs(before, _EDGES, fill=True, color=GREY, alpha=0.35, label="random frequencies")
            ax.stairs(after, _EDGES, color=COLORS[0], linewidth=1.6, label="learned frequencies")
            ax.set_title(label(f"{title}: {bags}" if title else bags, 60), fontsize=10)
            ax.set_xlim(0, 1)
        left.set_ylabel("share")
    for ax in axes[-1]:
        ax.set_xlabel("modulus |φ|, over bags and frequencies")
    legend = axes[0, 0].get_legend_handles_labels()
    fig.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    return fig
