"""The command `independence`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from bochner._errors import InputError, listing
from bochner.cli import options
from bochner.cli.options import check_picture, split_names
from bochner.cli.output import print_json, save_figure, say
from bochner.cli.reading import reads_tables, refuse_vectors

if TYPE_CHECKING:
    from bochner.data.files import ReadOptions
    from bochner.data.table import Table
    from bochner.results.hypothesis_test import PairwiseDependence, TestResult

commands = typer.Typer()

_SHADES = ".:-=+*#%@"
_MOST_MAPPED = 40
_MOST_LISTED = 30


def _names(text: str) -> Any:
    return Option(metavar="NAMES", help=text)


@commands.command()
@reads_tables
def independence(
    table: Annotated[Path, Argument(help="A file with one observation in each row.")],
    x: Annotated[list[str] | None, _names("The first variable's columns, such as a,b.")] = None,
    y: Annotated[list[str] | None, _names("The second variable's columns.")] = None,
    given: Annotated[list[str] | None, _names("Columns whose effect to allow for.")] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the heat map, or where x and y depend: PNG, SVG or PDF."),
    ] = None,
    groups: options.Groups = None,
    independent: options.Independent = False,
    block_length: options.BlockLength = None,
    strata: options.Strata = None,
    weights: options.Weights = None,
    alpha: options.Alpha = 0.05,
    n_resamples: options.Resamples = None,
    seed: options.Seed = 0,
    n_jobs: options.Jobs = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Test whether columns are related, in any way.

    Name --x and --y for one test. With neither, every pair of columns is tested. Rows with a
    missing cell are left out of the tests that need that cell.
    """
    roles = {"x": split_names(x), "y": split_names(y), "given": split_names(given)}
    named = {role: names for role, names in roles.items() if names is not None}
    _check_options(named, bool(columns or exclude), plot)
    check_picture(plot, table)
    if not 1 / (1 + max(999 if n_resamples is None else n_resamples, 1)) <= alpha < 1:
        raise InputError(
            f"--alpha must be between 0 and 1, and at least 1 / (1 + --n-resamples); got {alpha}."
        )
    if plot and named and (strata or weights):
        raise InputError(
            "--plot draws the rows of --x and --y as they are, so it cannot allow for --strata or "
            "--weights."
        )

    import bochner as bo
    from bochner.data.files import read_with_keys
    from bochner.data.table import find_all, pick
    from bochner.design.options import DesignOptions

    settings: dict[str, Any] = {
        **({} if n_resamples is None else {"n_resamples": n_resamples}),
        "nan_policy": "omit",
        "n_jobs": n_jobs,
        "rng": seed,
        "block_length": options.parse_block_length(block_length or None),
    }
    settings["groups"], strata = options.split_groups(groups, independent), split_names(strata)
    settings |= {"strata": strata, "weights": weights}
    layout = DesignOptions(settings["groups"], strata=strata, weights=weights)
    if not named:
        refuse_vectors(reading, "pairs are of single columns; name a vector's in --x or --y")
        chosen = split_names(columns)
        data = read_with_keys(table, reading, **layout.reading(chosen, split_names(exclude)))
        measured = [name for name in data.names if name not in pick(data.names, layout.names)]
        pairs = bo.pairwise_dependence(data, columns=chosen and measured, progress=True, **settings)
        if plot:
            _save(pairs.plot(alpha=alpha), plot)
        return print_json(pairs.to_dict()) if json else _print_pairs(pairs, alpha)

    wanted = list(dict.fromkeys(name for names in named.values() for name in names))
    keys = [name for name in layout.keys if not pick(wanted, name)]
    data = read_with_keys(table, reading, columns=[*wanted, *layout.names], text=keys)
    variables = _variables(data, named)
    for key in filter(settings.get, ("groups", "strata", "weights")):
        settings[key] = data.select(find_all(data, settings[key], "The table"))
    test = bo.conditional_independence_test if "given" in named else bo.hsic_test
    result = test(*variables.values(), **settings)
    if plot:
        _save(bo.dependence_witness(*variables.values(), nan_policy="omit").plot(), plot)
    used = {role: list(variable.names) for role, variable in variables.items()}
    return print_json(used | result.to_dict()) if json else _print_test(result, used, alpha)


def _check_options(named: dict[str, list[str]], choosing: bool, plot: Path | None) -> None:
    if list(named) == ["given"]:
        raise InputError(
            "--given needs --x and --y. The conditional test is approximate, so it cannot vouch "
            "for the very small p-values that a search over every pair needs."
        )
    if named and not (named.get("x") and named.get("y") and all(named.values())):
        raise InputError("Name columns in both --x and --y, or in neither to test every pair.")
    if named and choosing:
        raise InputError("--columns and --exclude are for testing every pair, without --x and --y.")
    if plot and "given" in named:
        raise InputError("--plot cannot allow for --given. Leave out one of the two.")


def _variables(data: "Table", named: dict[str, list[str]]) -> "dict[str, Table]":
    from bochner.data.table import find_all
    from bochner.design.study import Chosen

    variables: dict[str, Table] = {}
    for role, names in named.items():
        found = find_all(data, names, "The table")
        for other, variable in variables.items():
            if shared := [name for name in found if name in variable.names]:
                raise InputError(f"{listing(shared)} cannot be in both --{other} and --{role}.")
        own = data.select(found).columns
        variables[role] = Chosen(own, len(data), details=data.details, keys_aside=data.keys_aside)
    return variables


def _save(figure: Any, path: Path) -> None:
    save_figure(figure, path)
    say(f"Wrote {path}.", err=True)


def _print_test(result: "TestResult", used: dict[str, list[str]], alpha: float) -> None:
    x, y, *given = (n[0] if len(n) == 1 else f"({', '.join(n)})" for n in used.values())
    subject = f"{x} and {y}" + "".join(f", given {z}" for z in given)
    if n_strata := result.details.get("n_strata"):
        subject += f", within {n_strata:,} strata"
    verdict = "Dependent" if result.pvalue <= alpha else "No evidence of dependence"
    if result.details.get("suspect"):
        verdict = "Inconclusive"
    say(f"{verdict}: {subject} (p = {result.pvalue:.3g}).")
    if verdict == "Dependent" and "size" in result.details:
        say(f"It is as strong as a partial correlation of {result.details['size']:.2f}.")
    (n_rows,), (n_dropped,) = result.n_rows, result.n_dropped
    gaps = f"; {n_dropped:,} more were left out" if n_dropped else ""
    say(f"{n_rows:,} rows{gaps}.")
    _print_design(result.details)
    count, size = result.details.get("units", (n_rows, 1))
    if count < n_rows:
        say(f"Permuted as {count:,} groups or blocks of {size:,} row(s) each.")
    for note in result.details.get("notes", ()):
        if note.kind == "uneven_units":  # the others came as warnings
            say(note)
    if given:
        say(f"This assumes that the effect of {given[0]} can be learned from that many rows.")


def _print_design(details: Mapping[str, Any]) -> None:
    if design := details.get("design"):
        say(f"Resampled as {design}.")
    for size in details.get("effective_rows", ()):
        say(f"With their weights, the rows count as {size:,.0f} of equal weight.")


def _print_pairs(result: "PairwiseDependence", alpha: float) -> None:
    found = [pair for pair in result.pairs if pair.pvalue <= alpha]
    n_strata = result.details.get("n_strata")
    verdict = f"dependent within {n_strata:,} strata" if n_strata else "dependent"
    say(f"{len(found):,} of {len(result.pairs):,} pairs are {verdict} (adjusted p ≤ {alpha:g}).")
    _print_design(result.details)
    say("")
    say(result._table(most := min(max(len(found), 5), _MOST_LISTED)))
    if most < len(result.pairs):
        say("--json lists them all.")
    if found and len(result.columns) <= _MOST_MAPPED:
        shade = {frozenset(pair.columns): _SHADES[round(8 * pair.strength)] for pair in found}
        say(f"\nStrength of the dependent pairs, from weak to strong: {' '.join(_SHADES)}\n")
        say("   " + "".join(f"{i + 1:>3}" for i in range(len(result.columns))))
        for i, a in enumerate(result.columns):
            cells = "".join(f"{2 * shade.get(frozenset((a, b)), ' '):>3}" for b in result.columns)
            say(f"{i + 1:>3}{cells}  {' '.join(a.split())}")
