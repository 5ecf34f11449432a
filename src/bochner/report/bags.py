"""Pictures of models on bags: how they fare under noise, and the moduli of their embeddings."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.bags import LEVEL, CrossValidation, Moduli

_EDGES = np.linspace(0, 1, 41)


def noise_curves(panels: Mapping[str, tuple[CrossValidation, str]]) -> Figure:
    """Draw a panel for each title: one metric, with its confidence intervals.

    If it has none, a band runs from the 5th to the 95th percentile of the splits.
    """
    fig, (axes,) = figure(1, len(panels), size=(2.4 + 4.2 * len(panels), 3.8))
    for ax, (title, (scores, metric)) in zip(axes, panels.items(), strict=True):
        for i, (model, by_metric) in enumerate(scores.by_split.items()):
            is_last = i == len(scores.by_split) - 1  # the baseline that ignores the bags
            color = GREY if is_last else COLORS[i % len(COLORS)]
            dashes = ":" if is_last else "-" if i < len(COLORS) else "--"
            x, middle = np.array(scores.noises), scores.mean(model, metric)
            if scores.intervals:
                x = x + (i - len(scores.leads) / 2) * x.max() / 70  # so that no bar hides another
                ax.vlines(x, *scores.intervals[model][metric], color=color, linewidth=1)
                fills = np.where(scores.differs(model, metric), color, "white")
                ax.scatter(x, middle, 22, fills, edgecolors=color, zorder=3)
            else:
                band = np.percentile(by_metric[metric], [5, 95], axis=0)
                ax.fill_between(x, *band, color=color, alpha=0.12, linewidth=0)
            ax.plot(x, middle, dashes, c=color, label=label(model))
        means = np.array([scores.mean(model, metric) for model in scores.by_split])
        if means.max() > 8 * means.min() > 0:
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set(title=label(title), ylabel=label(metric.replace("rmse", "RMSE", 1)))
        ax.set_xlabel("test noise: largest ratio to the variance within bags")
    key = f"bars: {LEVEL:.0%} intervals\nfilled: differs from the\nfirst beyond chance\n"
    legend, title = axes[0].get_legend_handles_labels(), key if scores.intervals else ""
    fig.legend(*legend, title=title, loc="outside right center", frameon=False)
    return fig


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
