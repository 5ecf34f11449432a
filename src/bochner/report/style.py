"""What all plots share."""

from typing import Any

from matplotlib.figure import Figure

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
GREY = "#6b7280"


def figure(rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6, 4)) -> Any:
    """Return a figure and its 2-D array of axes. It needs no display and leaves pyplot alone."""
    fig = Figure(figsize=size, layout="constrained")
    axes = fig.subplots(rows, columns, squeeze=False)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes


def label(text: object, most: int = 40) -> str:
    """Return users' text so that Matplotlib shows it as it is, rather than as mathematics."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")
