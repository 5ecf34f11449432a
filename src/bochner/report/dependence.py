"""Pictures of dependence."""

from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bochner.data.columns import Column, Labels
from bochner.data.table import Table, spread_rows
from bochner.report.style import figure, heat_map, label
from bochner.results.hypothesis_test import PairwiseDependence
from bochner.results.witness import DependenceWitness, Margin

_MOST_POINTS = 1_000
_MOST_TICKS = 30
_STEPS = 120


def plot_pairs(result: PairwiseDependence, alpha: float) -> Figure:
    symbols = np.where(result.matrix("pvalue") <= alpha, "•", "")
    title = f"Dependence between columns (•: adjusted p ≤ {alpha:g})"
    return heat_map(
        result.columns, result.matrix("strength"), symbols, quantity="strength", title=title
    )


def plot_witness(witness: DependenceWitness, x: str | int | None, y: str | int | None) -> Figure:
    fig, ((ax,),) = figure(size=(6.4, 4.6))
    some = spread_rows(len(witness.x.table), _MOST_POINTS)
    across, x_steps, x_grid = _axis(ax.xaxis, witness.x, x, some, seed=0)
    up, y_steps, y_grid = _axis(ax.yaxis, witness.y, y, some, seed=1)
    colors = {"cmap": "RdBu_r", "norm": CenteredNorm()}
    if len(witness.x.table.names) == len(witness.y.table.names) == 1:
        values = witness.grid(x_grid, y_grid).T
        drawn = ax.pcolormesh(x_steps, y_steps, values, rasterized=True, **colors)
        ax.scatter(across, up, s=4, color="black", alpha=0.45, linewidths=0, clip_on=True)
        ax.set(xlim=_ends(x_steps), ylim=_ends(y_steps))
    else:
        values = witness(witness.x.table.take(some), witness.y.table.take(some))
        drawn = ax.scatter(across, up, s=16, c=values, edgecolors="grey", linewidths=0.2, **colors)
    fig.colorbar(drawn, label="witness")
    ax.set_title("Red: more common than if independent. Blue: less common.", fontsize=10)
    return fig


def _axis(
    axis: Any, margin: Margin, asked: str | int | None, some: NDArray, seed: int
) -> tuple[NDArray, NDArray, Table]:
    """Label an axis. Return the places of some rows, and even steps as places and as a table."""
    table = margin.table
    name = table.names[0] if asked is None else table.find(asked, f"`{margin.name}`")
    plain = margin.name if len(table.names) == 1 else f"column {name} of {margin.name}"
    axis.set_label_text(label(name) if table.named else plain)
    column = table[name]
    grid: Column
    if isinstance(column, Labels):
        levels = np.unique(column.codes)
        steps, grid = np.arange(len(levels), dtype=float), Labels(levels, column.levels)
        if len(levels) <= _MOST_TICKS:
            axis.set_ticks(steps, [label(level, 16) for level in grid.tolist()])
        jitter = np.random.default_rng(seed).uniform(-0.3, 0.3, len(some))
        places = np.searchsorted(levels, column.codes[some]) + jitter
    else:
        values = column.astype(float)
        low, high = np.quantile(values, [0.005, 0.995])  # outliers would squash all the rest
        room = 0.08 * (high - low) or np.ptp(values) or 1.0
        places = values[some]
        steps = grid = np.linspace(low - room, high + room, _STEPS)
    return places, steps, Table({name: grid}, len(steps), table.named)


def _ends(steps: NDArray) -> tuple[float, float]:
    half = (steps[1] - steps[0]) / 2 if len(steps) > 1 else 0.5
    return steps[0] - half, steps[-1] + half
