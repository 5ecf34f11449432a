"""Pictures of one comparison."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bochner._errors import InputError, check_choice
from bochner.data.table import Table
from bochner.report.segments import levels_by_columns, units
from bochner.report.style import COLORS, GREY, figure, label
from bochner.results.comparison import Comparison
from bochner.results.plot_data import CategoryView, Histograms, NumericView, PlotData
from bochner.results.sizes import ColumnEffects

_LEVELS = 8
_GRID = 48
_DOTS = 400
_VALUES = "a numeric column with values"
_NEEDS = {
    "witness": f"{_VALUES}, and rows rather than sketches",
    "overlap": "`given`",
    "segments": "a column in `segments`, and another to compare within its levels",
    "units": "a finding in one column, and rows that are resampled in groups or blocks",
    "map": "a vector as the first finding, and rows rather than sketches",
}
_EFFECTS = 10
_PARTS = {"offset": "offsets", "gain": "gains", "noise": "extra noise", "rest": "something else"}
_COLORS = dict(zip(_PARTS, [COLORS[2], "#8f6bb3", "#d9a520", "#b8b8b8"], strict=True))
_AXES = {
    "offset": "offset (column's units)",
    "gain": "gain",
    "noise": "extra noise in B (column's units)",
}
_COVARIATES = 12


def plot_comparison(result: Comparison, kind: str | None) -> Figure:
    if kind is None:
        kind = "map" if result._plot_data.vector else "distributions"
    of_result = {"breakdown": breakdown, "overlap": overlap, "segments": levels_by_columns}
    check_choice("kind", kind, (*PLOTS, *of_result))
    fig = of_result[kind](result) if kind in of_result else PLOTS[kind](result._plot_data)
    if fig is None and kind in PLOTS and (by_parts := result._plot_data.by_parts):
        fig = PLOTS[kind](by_parts)
    if fig is None:
        raise InputError(f"The {kind} plot needs {_NEEDS.get(kind, _VALUES)}.")
    return fig


def distributions(plot_data: PlotData) -> Figure | None:
    if not plot_data.views:
        return None
    titled = [
        (f"{label(name, 28)}\n{label(rows, 36)}", view)
        for (name, rows), view in plot_data.in_segments.items()
    ]
    titled = [*titled, *((label(name, 28), view) for name, view in plot_data.views.items())][:6]
    n_columns = min(3, len(titled))
    n_rows = -(-len(titled) // n_columns)
    fig, axes = figure(n_rows, n_columns, size=(1 + 2.8 * n_columns, 0.4 + 2.3 * n_rows))
    for ax, (title, view) in zip(axes.flat, titled, strict=False):
        _histograms(ax, view) if isinstance(view, Histograms) else _shares(ax, view)
        ax.set_title(title, fontsize=10)
    for ax in axes.flat[len(titled) :]:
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
            "AB", COLORS, moduli, view.radial_margin, strict=False
        ):
            _band(top, omega, np.append(1, modulus), np.append(0, error), color, side)
        top.set(ylim=(0, 1.03), title=label(name, 28))

        # A phase means nothing once either amplitude is lost in its sampling error.
        errors = np.hypot(*view.tangential_margin / np.maximum(moduli, 1e-9))
        shown = 1 + int(np.argmax(np.append(errors > 1, True)))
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
    if plot_data.witness is None or not names:
        return None
    samples = [np.column_stack([np.asarray(t[name]) for name in names]) for t in plot_data.tables]
    low, high = np.quantile(np.vstack(samples), [0.005, 0.995], axis=0)
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    ticks = np.linspace(low - margin, high + margin, _GRID).T
    grid = np.meshgrid(*ticks)
    points = Table({n: g.ravel() for n, g in zip(names, grid, strict=True)}, grid[0].size)
    x, y = (table.select(names) for table in plot_data.tables)
    values = plot_data.witness(x, y)(points).reshape(grid[0].shape)

    fig, ((ax,),) = figure(size=(6.4, 4.6))
    ax.set(xlabel=label(names[0]), xlim=ticks[0][[0, -1]])
    if len(names) == 1:
        for side, color, part in zip(
            "AB", COLORS, (values.clip(0), values.clip(None, 0)), strict=False
        ):
            ax.fill_between(ticks[0], part, color=color, alpha=0.5, label=f"more of {side}")
        ax.set_ylabel("witness")
    else:
        extent = max(float(np.abs(values).max()), 1e-9)
        filled = ax.contourf(
            *grid, values, np.linspace(-extent, extent, 14), cmap="RdBu", alpha=0.7
        )
        bar = fig.colorbar(filled, ticks=[-extent, extent], shrink=0.7)
        bar.set_ticklabels(["more of B", "more of A"])
        for side, color, rows in zip("AB", COLORS, samples, strict=False):
            dots = rows[:: 1 + len(rows) // _DOTS].T
            ax.scatter(*dots, s=9, color=color, edgecolors="white", linewidths=0.3, label=side)
        ax.set(ylabel=label(names[1]), ylim=ticks[1][[0, -1]])
    _legend(fig, ax)
    return fig


def _histograms(ax: Any, view: Histograms) -> None:
    sizes = view.counts.sum(axis=1, keepdims=True)
    below = np.cumsum(view.counts / np.where(sizes > 0, sizes, 1), axis=1)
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


def _band(ax: Any, x: Any, y: Any, margin: Any, color: str, name: str | None) -> None:
    ax.plot(x, y, color=color, marker=".", label=name)
    ax.fill_between(x, y - margin, y + margin, color=color, alpha=0.2, linewidth=0)
    ax.locator_params(axis="x", nbins=4)


def _legend(fig: Figure, ax: Any) -> None:
    fig.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)


def breakdown(result: Comparison) -> Figure | None:
    if not (shares := result.breakdown) or not (effects := result.breakdown_by_column):
        return None
    named = [name for finding in result.findings for name in finding.columns]
    names = [name for name in dict.fromkeys([*named, *effects]) if name in effects][:_EFFECTS]
    height = 0.7 + 0.27 * len(names)
    fig, axes = figure(2, 3, size=(9.4, 1.3 + height))
    grid = axes[0, 0].get_gridspec()
    grid.set_height_ratios([0.45, height])
    for ax in axes[0]:
        ax.remove()
    _parts(fig.add_subplot(grid[0, :]), shares)
    for ax, part in zip(axes[1], _AXES, strict=True):
        _estimates(ax, part, [effects[name] for name in names])
    axes[1, 0].set_yticks(-np.arange(len(names)), [label(name, 20) for name in names])
    return fig


def _parts(ax: Any, shares: dict[str, float]) -> None:
    starts = np.cumsum([0, *shares.values()])
    for (part, share), start in zip(shares.items(), starts, strict=False):
        ax.barh(0, share, left=start, color=_COLORS[part], label=f"{_PARTS[part]} {share:z.0%}")
    ax.set(xlim=(0, 1), ylim=(-0.4, 0.4))
    ax.axis("off")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)


def _estimates(ax: Any, part: str, effects: list[ColumnEffects]) -> None:
    """A hollow dot has no interval, since gain and noise cannot be told apart."""
    ax.axvline(part == "gain", color=GREY, linewidth=0.8)
    for place, each in enumerate(effects):
        color, interval = _COLORS[part], getattr(each, f"{part}_interval")
        ax.plot(
            getattr(each, part), -place, "o", color=color, fillstyle="full" if interval else "none"
        )
        if interval:
            ax.plot(interval, [-place] * 2, color=color)
    ax.set(xlabel=_AXES[part], yticks=[], ylim=(0.4 - len(effects), 0.6))
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=5)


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


PLOTS = {
    "distributions": distributions,
    "witness": witness,
    "spectra": spectra,
    "map": vector_map,
    "units": units,
}
