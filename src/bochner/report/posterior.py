"""The corner plot of a posterior."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bochner._errors import InputError
from bochner.report.style import COLORS, figure, label
from bochner.results.posterior import Posterior, parameter_names

_MOST = 12


def corner(posterior: Posterior, truth: ArrayLike | None) -> Figure:
    """Draw a histogram of each parameter, and under them the draws of each pair."""
    names, draws = parameter_names(posterior), posterior.sample(5_000, rng=0)
    if (p := len(names)) > _MOST:
        raise InputError(f"There are {p} parameters; a corner plot has room for {_MOST}.")
    true = np.full(p, np.nan) if truth is None else np.ravel(truth).astype(float)
    if len(true) != p:
        raise InputError(f"`truth` needs a value for each of {p} parameter(s); got {len(true)}.")
    fig, axes = figure(p, p, size=(2.6 + 1.4 * p, 2 + 1.4 * p))
    for i, j in product(range(p), repeat=2):
        ax = axes[i, j]
        if j > i:
            ax.remove()
            continue
        if i == j:
            ax.hist(draws[:, j], 50, color=COLORS[0])
            ax.set_yticks([])
            ax.spines["left"].set_visible(False)
            ax.axvline(true[j], color=COLORS[1])
        else:
            ax.sharex(axes[j, j])
            ax.plot(draws[:, j], draws[:, i], ".", color=COLORS[0], ms=2, mew=0, alpha=0.3)
            ax.plot(true[j], true[i], "+", color=COLORS[1], ms=10, mew=2)
            ax.set_ylabel(label(names[i]))
        ax.set_xlabel(label(names[j]))
        ax.label_outer()
    fig.suptitle("The posterior" + ", with the truth in orange" * (truth is not None))
    return fig
