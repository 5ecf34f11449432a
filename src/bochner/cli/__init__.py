"""The `bochner` command: arguments and printing, no statistics.

A command imports what it needs inside its body, so that `--help` is instant.
"""

import atexit
import gc
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from bochner import __version__
from bochner._errors import InputError, MissingExtraError
from bochner.cli import align, check, compare, demo, impact, independence, learn, prototypes, sketch
from bochner.cli.output import forgiving_streams, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (demo, compare, check, impact, align, sketch, learn, independence, prototypes):
    app.add_typer(_module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"bochner {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compare data sets, learn from groups of rows, and test dependence."""


def main(args: list[str] | None = None) -> None:
    """Run a command. Exit 0: done; 1: `--fail-on` was met; 2: bad input; 3: a fault of ours."""
    with forgiving_streams(), _messages_on_stderr(), _seldom_collecting():
        try:
            app(args, prog_name="bochner", windows_expand_args=False)
        except SystemExit as stop:
            # Typer also gives 1 when it aborts, as it does on any EOFError.
            if stop.code == 1 and not isinstance(stop.__context__, typer.Exit):
                traceback.print_exception(stop.__context__ or stop)
                sys.exit(3)
            raise
        except (InputError, MissingExtraError, OSError) as error:
            say(f"Error: {error}", err=True)
            sys.exit(2)
        except Exception:  # Python's own status would be 1, which scripts read as a verdict
            traceback.print_exc()
            sys.exit(3)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("bochner"), logging.StreamHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"Warning: {message}", err=True)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Imports and compiling make many objects that last, so searching them for cycles is waste."""
    before = gc.get_threshold()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # the interpreter would search them several times as it ends
    try:
        yield
    finally:
        gc.set_threshold(*before)
