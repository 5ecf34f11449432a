"""What all plots share."""

import io
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from bochner._errors import DataWarning

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
GREY = "#6b7280"
_MOST_LABELS = 60


class _Figure(Figure):
    """Draws users' words in a font that has their letters, or says once that there is none."""

    def draw(self, renderer: Any) -> None:
        for text in self.findobj(Text):
            if fonts := [*filter(None, map(_other_font, sorted(set(text.get_text()))))]:
                text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *fonts])])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """A notebook learns to show figures only from pyplot, which may never be used."""
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


@cache
def _other_font(letter: str) -> str | None:
    """Name an installed font for a letter that the usual one lacks."""

    def has_it(file: str) -> bool:
        return bool(font_manager.get_font(file).get_char_index(ord(letter)))

    if letter.isascii() or has_it(font_manager.findfont(font_manager.FontProperties())):
        return None
    for font in font_manager.fontManager.ttflist:
        if not font.name.startswith("Last Resort") and font.weight == 400 and has_it(font.fname):
            return font.name
    _mention_boxes()
    return None


@cache
def _mention_boxes() -> None:
    message = "No installed font has all the letters in the plots, so some are drawn as boxes."
    warnings.warn(f"{message} The Noto fonts cover most scripts.", DataWarning, stacklevel=2)


def figure(rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6, 4)) -> Any:
    """Return a figure and its 2-D array of axes. It needs no display and leaves pyplot alone."""
    fig = _Figure(figsize=size, layout="constrained")
    axes = fig.subplots(rows, columns, squeeze=False)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes


def label(text: object, most: int = 40) -> str:
    """Return users' text so that Matplotlib shows it as it is, rather than as mathematics."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def heat_map(
    names: Sequence[object], values: NDArray, symbols: NDArray, *, quantity: str, title: str
) -> Figure:
    """Colour each cell by `values` (NaN is blank), and write its entry of `symbols` on it."""
    side = float(np.clip(2.5 + 0.35 * len(names), 4.5, 14))
    fig, ((ax,),) = figure(size=(side + 1.2, side))
    top = float(np.nanmax(values, initial=0.0)) or 1.0
    colors = colormaps["Blues"].with_extremes(bad="#f3f4f6")
    fig.colorbar(ax.imshow(values, cmap=colors, vmin=0, vmax=top), shrink=0.7, label=quantity)
    ax.set_title(title, fontsize=10)
    ax.spines[:].set_visible(False)
    if len(names) <= _MOST_LABELS:
        shown = [label(name, 24) for name in names]
        ax.set_xticks(range(len(names)), shown, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), shown)
        for i, j in zip(*np.nonzero(symbols != ""), strict=True):
            ink = "white" if values[i, j] > 0.6 * top else "black"
            ax.text(j, i, symbols[i, j], ha="center", va="center", color=ink, fontsize=8)
    return fig
