"""How models on bags fare as the test bags get noisier."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from bochner.learn.evaluation import CrossValidation
from bochner.report.style import COLORS, GREY, figure, label


def noise_curves(panels: Mapping[str, tuple[CrossValidation, str]]) -> Figure:
    """Draw a panel for each title: one metric, with a band from the 5th to the 95th percentile."""
    fig, (axes,) = figure(1, len(panels), size=(2.4 + 4.2 * len(panels), 3.8))
    for ax, (title, (scores, metric)) in zip(axes, panels.items(), strict=True):
        for i, (model, by_metric) in enumerate(scores.by_split.items()):
            is_last = i == len(scores.by_split) - 1  # the baseline that ignores the bags
            color = GREY if is_last else COLORS[i % len(COLORS)]
            dashes = ":" if is_last else "-" if i < len(COLORS) else "--"
            band = np.percentile(by_metric[metric], [5, 95], axis=0)
            ax.fill_between(scores.noises, *band, color=color, alpha=0.12, linewidth=0)
            ax.plot(scores.noises, scores.mean(model, metric), dashes, c=color, label=label(model))
        means = np.array([scores.mean(model, metric) for model in scores.by_split])
        if means.max() > 8 * means.min() > 0:
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set(title=label(title), ylabel=label(metric.replace("rmse", "RMSE", 1)))
        ax.set_xlabel("test noise: largest ratio to the variance within bags")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return fig
