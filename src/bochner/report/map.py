"""A vector's rows in two dimensions."""

import numpy as np
from matplotlib.figure import Figure

from bochner.report.style import COLORS, figure, label
from bochner.results.plot_data import PlotData


def vector_map(plot_data: PlotData) -> Figure | None:
    """Lay the rows out by t-SNE, which knows no samples, and ring the examples."""
    if plot_data.vector is None:
        return None
    from sklearn.manifold import TSNE

    name, places, sample, examples = plot_data.vector
    layout = TSNE(perplexity=min(30, len(places) // 4), max_iter=500, init="random", random_state=0)
    xy = layout.fit_transform(places)
    fig, ((ax,),) = figure(size=(6.4, 5.2))
    order = np.random.default_rng(0).permutation(len(xy))  # so that neither sample hides the other
    ax.scatter(*xy[order].T, s=11, c=np.array(COLORS)[sample[order]], alpha=0.7, linewidths=0)
    for side, color in enumerate(COLORS[:2]):
        ax.scatter([], [], s=20, color=color, label="AB"[side])
        ax.scatter(*xy[sample == side][examples[side]].T, s=70, c="none", edgecolors=color)
    ax.set(xticks=[], yticks=[], title=label(name))
    ax.spines[:].set_visible(False)
    fig.legend(loc="outside upper right", ncols=2, frameon=False)
    return fig
