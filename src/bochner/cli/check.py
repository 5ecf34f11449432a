"""The command `check`. A table's options go through the parser of the command that it runs."""

import csv
import io
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from bochner._errors import InputError, MissingExtraError, listing
from bochner._files import PAGE, is_saved, replacing
from bochner.cli import compare, impact, options
from bochner.cli.output import print_json, say

if TYPE_CHECKING:
    from bochner.results.outcomes import Outcomes, TableOutcome

commands = typer.Typer()

Keys = Mapping[str, Any]

_OWN_KEYS = {
    "monitor": ("source", "reference", "keep"),
    "compare": ("source", "reference"),
    "impact": ("source", "reference"),
}
_WHAT = {
    "monitor": "is monitored",
    "compare": "has no `time` or `every`",
    "impact": "has a `target`",
}
_NOT_FOR_A_TABLE = ("json", "csv", "html", "plot", "by", "control", "fdr", "horizon")
_NAMES = ("NAMES", "[NAMES]", "PATTERNS")  # options that split their value at commas


@commands.command(short_help="Check the tables in a file, for a scheduler or CI.")
def check(
    file: Annotated[Path, Argument(help="A TOML file with a [tables.NAME] for each table.")],
    accept: Annotated[
        list[str] | None,
        Option(metavar="TABLE", help="Make this table's change the usual. May be repeated."),
    ] = None,
    date: Annotated[
        str | None,
        Option(
            "--date",
            metavar="DATE",
            help="The day, or hour, that the run is for: its rows must have come.",
        ),
    ] = None,
    json: options.Json = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    html: compare.Html = None,
) -> None:
    """Check tables against their references, and keep those up to date.

    Exits with 0 if all pass, 1 if one fails, and 2 if one could not be checked.
    """
    from bochner.results.outcomes import ERROR, STATUSES, Outcome, Outcomes, TableOutcome

    folder, defaults, tables = _read(file)
    if unknown := [name for name in accept or () if name not in tables]:
        raise InputError(f"{file} has no table {listing(unknown)}. It has {listing(tables)}.")
    _check_outputs(file, tables, junit, markdown, html)
    moment, found, faulty = _moment(date), [], False
    for name, keys in tables.items():
        with chdir(file.parent), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                own = _checked(folder, name, keys, defaults, name in (accept or ()), moment)
            except (InputError, MissingExtraError, OSError) as error:
                own = TableOutcome(name, [Outcome("", ERROR, str(error))])
            except Exception as error:  # a fault of ours, which need not stop the other tables
                traceback.print_exc()
                own, faulty = TableOutcome(name, [Outcome("", ERROR, repr(error))]), True
        said = [str(each.message) for each in caught]
        for text in dict.fromkeys(said):
            say(f"Warning: {name}: {text}", err=True)
        found.append(replace(own, notes=[*dict.fromkeys([*own.notes, *said])]))
    _report(run := Outcomes(found), json, junit, markdown, html)
    raise typer.Exit(3 if faulty else STATUSES.index(run.status))


def _read(file: Path) -> tuple[Path, Keys, Mapping[str, Keys]]:
    """Return the folder of references, the defaults, and each table's keys."""
    import tomllib

    try:
        content = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(
            f"{file} is not TOML in UTF-8: {error}. A path with backslashes goes in single quotes."
        ) from None
    _refuse_unknown(content, ["state", "defaults", "tables"], str(file))
    state, defaults = content.get("state", f"{file.stem}.state"), content.get("defaults", {})
    tables = content.get("tables")
    if not (
        tables and isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())
    ):
        raise InputError(f"{file} needs a section such as [tables.orders] for each table.")
    if not (isinstance(state, str) and isinstance(defaults, dict)):
        raise InputError(f"In {file}, `state` must name a folder, and [defaults] be a section.")
    if len({name.casefold() for name in tables}) < len(tables):
        raise InputError(f"In {file}, two tables' names differ only in case, as their files would.")
    defaults = _underscored(defaults)
    _refuse_unknown(defaults, [key for kind in _OWN_KEYS for key in _keys(kind)], "[defaults]")
    return Path(state), defaults, {name: _underscored(keys) for name, keys in tables.items()}


def _underscored(keys: Keys) -> Keys:
    return {key.replace("-", "_"): value for key, value in keys.items()}


def _refuse_unknown(keys: Keys, known: list[str], where: str) -> None:
    for key in (key for key in keys if key not in known):
        near = get_close_matches(key, known, 1)
        hint = (
            f"Did you mean {near[0]!r}?"
            if near
            else f"It takes {listing(dict.fromkeys(known), 60)}."
        )
        raise InputError(f"{where} has no key {key!r}. {hint}")


@cache
def _command(kind: str) -> Any:
    both = typer.Typer()
    for module in (compare, impact):
        both.add_typer(module.commands)
    return typer.main.get_command(both).commands[kind]  # type: ignore[attr-defined]


def _keys(kind: str) -> dict[str, Any]:
    """Return the keys of a kind of table, each with its command's option if it has one."""
    flags = (each for each in _command(kind).params if each.param_type_name == "option")
    named = {each.opts[0].removeprefix("--").replace("-", "_"): each for each in flags}
    return dict.fromkeys(_OWN_KEYS[kind]) | {
        k: v for k, v in named.items() if k not in _NOT_FOR_A_TABLE
    }


def _checked(
    folder: Path, name: str, keys: Keys, defaults: Keys, accept: bool, date: Any
) -> "TableOutcome":
    from bochner.checking.fixed import check_fixed
    from bochner.checking.models import check_model
    from bochner.checking.periods import check_periods
    from bochner.checking.state import State
    from bochner.comparison.gate import usual_fail_on

    kind = _kind({**defaults, **keys})
    _refuse_unknown(keys, [*(known := _keys(kind))], f"A table that {_WHAT[kind]}")
    keys = {key: value for key, value in {**defaults, **keys}.items() if key in known}
    source, reference = keys.get("source"), keys.get("reference")
    if not (source and isinstance(source, str) and isinstance(reference, str | None)):
        raise InputError("`source` must be a file, a folder or a pattern, as `reference` may be.")
    words = [word for key in keys if known[key] for word in _words(key, keys[key], known)]

    def job(first: str) -> Any:
        command = _command(kind)
        try:
            return command.callback(
                **command.make_context(kind, [*words, "--", first, source]).params
            )
        except typer.BadParameter as error:
            raise InputError(error.format_message().replace("'--", "'")) from None

    if kind == "impact":
        return check_model(name, source, reference, job, accept)
    asked, state = job(source), State(folder, name)
    fail_on = asked.failures or usual_fail_on(asked.settings["tolerance"] is not None)
    if kind == "monitor" and not (asked.failures or asked.settings["allow"]):
        # A few wrong rows, such as 2% in another unit, are far from usual and yet could be noise.
        fail_on = ["any" if word == "signal" else word for word in fail_on]
    if kind == "compare":
        return check_fixed(state, source, reference, lambda a: job(a).run(), fail_on, accept)
    return check_periods(
        state, source, reference, asked.settings, fail_on, accept, keys.get("keep"), date
    )


def _kind(keys: Keys) -> str:
    """Name the command whose options a table takes."""
    from bochner.cli.sketch import open_data
    from bochner.sketches.periods import PeriodSketch

    if "target" in keys:
        return "impact"
    reference = str(keys.get("reference", ""))
    periodic = keys.get("time") or keys.get("every")
    periodic = periodic or (is_saved(reference) and isinstance(open_data(reference), PeriodSketch))
    return "monitor" if periodic else "compare"


def _words(key: str, value: Any, known: Keys) -> Iterator[str]:
    """Write a key as a command line would have it."""
    option = known[key]
    flag, values = option.opts[0], value if isinstance(value, list) else [value]
    if value is False and f"no_{key}" in known:
        yield known[f"no_{key}"].opts[0]
    elif option.is_flag or isinstance(value, bool):
        if not (isinstance(value, bool) and (option.is_flag or option.metavar == "[NAMES]")):
            raise InputError(f"`{key}` must {'' if option.is_flag else 'not '}be true or false.")
        yield from [flag + "=" * (not option.is_flag)] * value
    elif isinstance(value, dict) and "COLUMN=" in (option.metavar or ""):
        for name, own in value.items():
            yield from (
                f"{flag}={name}={each}" for each in (own if isinstance(own, list) else [own])
            )
    elif any(isinstance(each, dict | list) for each in values):
        raise InputError(f"`{key}` takes a value or a list of values; got {value!r}.")
    elif isinstance(value, list) and option.metavar in _NAMES:
        csv.writer(line := io.StringIO(), lineterminator="").writerow(values)
        yield from [f"{flag}={line.getvalue()}"] * bool(values)
    elif len(values) == 1 or option.multiple:
        yield from (f"{flag}={each}" for each in values)
    else:
        raise InputError(f"`{key}` takes one value; got {value!r}.")


def _moment(date: str | None) -> Any:
    import numpy as np

    if date is None:
        return None
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d(:00){0,2})?", date):
            return np.datetime64(date[:13])
    raise InputError(f"--date takes 2024-01-31, or 2024-01-31T14 for a local hour; got {date!r}.")


def _check_outputs(
    file: Path,
    tables: Mapping[str, Keys],
    junit: Path | None,
    markdown: Path | None,
    html: Path | None,
) -> None:
    """An output may replace only an earlier one of its kind."""
    from bochner.report.summaries import MARKDOWN_START

    named = (keys.get(key) for keys in tables.values() for key in ("source", "reference"))
    inputs = [file, *(file.parent / each for each in named if isinstance(each, str))]
    outputs = [each.resolve() for each in (junit, markdown, html) if each]
    if len({*outputs}) < len(outputs):
        raise InputError("--junit, --markdown and --html must name different files.")
    options.check_output(html, *inputs, kind=PAGE)
    for path, mark in ((junit, b"<testsuite"), (markdown, MARKDOWN_START.encode())):
        options.check_output(path, *inputs)
        if path and path.is_file() and path.stat().st_size:
            with path.open("rb") as stream:
                if mark not in stream.read(256):
                    raise InputError(f"{str(path)!r} is no earlier report, so choose another name.")


def _report(
    run: "Outcomes", json: bool, junit: Path | None, markdown: Path | None, html: Path | None
) -> None:
    from bochner.report import summaries

    print_json(run.to_dict()) if json else say(run)
    for path, content in ((junit, summaries.junit), (markdown, summaries.markdown)):
        if path:
            with replacing(path) as stream:
                stream.write(content(run))
    if html:
        from bochner.report.page import outcomes_page, written

        written(outcomes_page(run), html)
