"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(
    items: Iterable[T], description: str, *, show: bool, total: int | None = None
) -> Iterable[T]:
    """Return `items`, with a bar that advances as they are used if `show` is true."""
    if not show:
        return items
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    console = Console(stderr=True)
    if not console.is_terminal:  # a log gets one line, since it cannot redraw a bar
        console.print(f"{description}...", markup=False, highlight=False)
        return items
    return progress.track(items, escape(description), total=total, console=console, transient=True)
