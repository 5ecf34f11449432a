"""Pictures of one comparison."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bochner._errors import InputError, check_choice
from bochner.comparison.plot_data import CategoryView, NumericView, PlotData
from bochner.comparison.result import Comparison
from bochner.data.table import Table
from bochner.embeddings.summary import ratio
from bochner.report.breakdown import breakdown
from bochner.report.map import vector_map
from bochner.report.overlap import overlap
from bochner.report.style import COLORS, GREY, figure, label

_LEVELS = 8
_GRID = 48
_DOTS = 400
_VALUES = "a numeric column with values"
_NEEDS = {
    "witness": f"{_VALUES}, and rows rather than sketches",
    "overlap": "`given`",
    "map": "a vector as the first finding, and rows rather than sketches",
}


def plot_comparison(result: Comparison, kind: str | None) -> Figure:
    if kind is None:
        kind = "map" if result._plot_data.novelty else "distributions"
    of_result = {"breakdown": breakdown, "overlap": overlap}
    check_choice("kind", kind, (*PLOTS, *of_result))
    fig = of_result[kind](result) if kind in of_result else PLOTS[kind](result._plot_data)
    if fig is None and kind in PLOTS and (by_parts := result._plot_data.by_parts):
        fig = PLOTS[kind](by_parts)
    if fig is None:
        instead = ' For a vector, draw plot("map").' * bool(result._plot_data.novelty)
        raise InputError(f"The {kind} plot needs {_NEEDS.get(kind, _VALUES)}.{instead}")
    return fig


def distributions(plot_data: PlotData) -> Figure | None:
    if not plot_data.views:
        return None
    n_columns = min(3, len(plot_data.views))
    n_rows = -(-len(plot_data.views) // n_columns)
    fig, axes = figure(n_rows, n_columns, size=(1 + 2.8 * n_columns, 0.4 + 2.3 * n_rows))
    for ax, (name, view) in zip(axes.flat, plot_data.views.items(), strict=False):
        _histograms(ax, view) if isinstance(view, NumericView) else _shares(ax, view)
        ax.set_title(label(name, 28), fontsize=10)
    for ax in axes.flat[len(plot_data.views) :]:
        ax.remove()
    _legend(fig, axes[0, 0])
    return fig


def spectra(plot_data: PlotData) -> Figure | None:
    views = [(n, v) for n, v in plot_data.views.items() if isinstance(v, NumericView)][:3]
    if not views:
        return None
    fig, axes = figure(2, len(views), size=(1 + 2.8 * len(views), 4.8))
    for (top, bottom), (name, view) in zip(axes.T, views, strict=True):
        omega, moduli = np.append(0, view.frequencies), np.abs(view.phi)
        for side, color, modulus, error in zip(
            "AB", COLORS, moduli, view.radial_error, strict=False
        ):
            _band(top, omega, np.append(1, modulus), np.append(0, error), color, side)
        top.set(ylim=(0, 1.03), title=label(name, 28))

        # A phase means nothing once either amplitude is lost in its sampling error.
        errors = np.hypot(*view.tangential_error / np.maximum(moduli, 1e-9))
        shown = 1 + int(np.argmax(np.append(errors > 0.5, True)))
        gap = np.unwrap(np.append(0, np.angle(view.phi[1] * view.phi[0].conj())))
        bottom.axhline(0, color=GREY, linewidth=0.8)
        _band(bottom, omega[:shown], gap[:shown], np.append(0, errors)[:shown], COLORS[2], None)
        bottom.set(xlim=top.get_xlim(), xlabel="frequency (radians per unit)")
    axes[0, 0].set_ylabel("amplitude")
    axes[1, 0].set_ylabel("phase of B less A")
    _legend(fig, axes[0, 0])
    return fig


def witness(plot_data: PlotData) -> Figure | None:
    names = plot_data.leading_pair
    if not plot_data.tables or not names:
        return None
    samples = [np.column_stack([np.asarray(t[name]) for name in names]) for t in plot_data.tables]
    low, high = np.quantile(np.vstack(samples), [0.005, 0.995], axis=0)
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    ticks = np.linspace(low - margin, high + margin, _GRID).T
    grid = np.meshgrid(*ticks)
    points = Table({n: g.ravel() for n, g in zip(names, grid, strict=True)}, grid[0].size)
    values = plot_data.witness(names)(points).reshape(grid[0].shape)

    fig, ((ax,),) = figure(size=(6.4, 4.6))
    ax.set(xlabel=label(names[0]), xlim=ticks[0][[0, -1]])
    if len(names) == 1:
        for side, color, part in zip(
            "AB", COLORS, (values.clip(0), values.clip(None, 0)), strict=False
        ):
            ax.fill_between(ticks[0], part, color=color, alpha=0.5, label=f"more of {side}")
        ax.set_ylabel("witness")
    else:
        reach = max(float(np.abs(values).max()), 1e-9)
        filled = ax.contourf(*grid, values, np.linspace(-reach, reach, 14), cmap="RdBu", alpha=0.7)
        bar = fig.colorbar(filled, ticks=[-reach, reach], shrink=0.7)
        bar.set_ticklabels(["more of B", "more of A"])
        for side, color, rows in zip("AB", COLORS, samples, strict=False):
            dots = rows[:: 1 + len(rows) // _DOTS].T
            ax.scatter(*dots, s=9, color=color, edgecolors="white", linewidths=0.3, label=side)
        ax.set(ylabel=label(names[1]), ylim=ticks[1][[0, -1]])
    _legend(fig, ax)
    return fig


PLOTS = {"distributions": distributions, "witness": witness, "spectra": spectra, "map": vector_map}


def _histograms(ax: Any, view: NumericView) -> None:
    sizes = view.counts.sum(axis=1, keepdims=True)
    below = np.cumsum(ratio(view.counts, sizes), axis=1)
    filled = below[sizes[:, 0] > 0]  # a column may be blank in one sample
    first, last = np.argmax(filled > 0.004, axis=1).min(), np.argmax(filled > 0.996, axis=1).max()
    step = max(1, round((last - first) / min(40, 3 * sizes[sizes > 0].min() ** (1 / 3))))
    cuts = np.arange(first, last + step + 1, step).clip(max=len(view.edges) - 1)
    for side, color, share in zip("AB", COLORS, below, strict=False):
        heights = np.diff(np.append(0, share)[cuts])
        ax.stairs(heights, view.edges[cuts], fill=True, color=color, alpha=0.45, label=side)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=4)


def _shares(ax: Any, view: CategoryView) -> None:
    interest = np.abs(np.diff(view.shares, axis=0)[0]) + 0.1 * view.shares.sum(axis=0)
    shown = np.argsort(-interest)[: min(_LEVELS, np.count_nonzero(interest))]
    places = -np.arange(len(shown))
    for side, color, shares, offset in zip("AB", COLORS, view.shares, (0.2, -0.2), strict=False):
        ax.barh(places + offset, 100 * shares[shown], 0.4, color=color, alpha=0.6, label=side)
    ax.set_yticks(places, [label(view.levels[i], 14) for i in shown])
    ax.set_xlabel("% of rows")


def _band(ax: Any, x: Any, y: Any, error: Any, color: str, name: str | None) -> None:
    ax.plot(x, y, color=color, marker=".", label=name)
    ax.fill_between(x, y - 1.96 * error, y + 1.96 * error, color=color, alpha=0.2, linewidth=0)
    ax.locator_params(axis="x", nbins=4)


def _legend(fig: Figure, ax: Any) -> None:
    fig.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
