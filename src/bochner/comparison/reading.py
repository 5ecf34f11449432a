"""From what a user passes to `compare` to a `Problem`, or to streams that are to be sketched."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bochner._errors import InputError, listing
from bochner.comparison.from_sketches import lacks_pairs, search_sketches, sum_sketches
from bochner.data.columns import Labels, as_written
from bochner.data.encoding import MAX_LEVELS
from bochner.data.files import ReadOptions, expand, read_with_keys
from bochner.data.frames import can_restart, fetched_if_small
from bochner.data.roles import is_key
from bochner.data.samples import match_samples
from bochner.data.sources import is_dask, is_path
from bochner.data.table import Names, Table, as_names, find_all, pick, stack, with_columns
from bochner.design.options import DesignOptions, is_name, keys_in, per_row
from bochner.design.problem import Problem
from bochner.findings.checks import check_keys
from bochner.findings.constants import without_labels
from bochner.instruments.maps import FEWEST_UNITS, FITTED
from bochner.results.plain import Note
from bochner.sketches.batches import check_columns
from bochner.sketches.segment_plan import named_in
from bochner.sketches.sketch import Sketch
from bochner.sketches.sketching import (
    Source,
    check_kinds,
    check_weighted,
    open_source,
    open_weighted,
    plan_for,
    strata_of,
    with_strata,
)
from bochner.two_sample.question import Question
from bochner.two_sample.sums import Sums

STREAM_CELLS = 10_000_000  # a file with more bytes than this, and more cells, is not loaded
_HELD = 10  # times as many are loaded all the same if the rows are not independent
_MOST_COVARIATES = 1_200  # counting each level; a bound on the regression's time and memory
_NEED_ROWS = ("groups", "block_length", "paired", "strata", "given", "allow", "show", "sequential")


def needs_rows(options: Mapping[str, Any]) -> list[str]:
    """Name the options of `compare` that were given, of those that rows serve best or alone."""
    unset = {name for name, value in options.items() if value is None or value is False}
    unset |= {name for name in ("given", "allow", "show") if not as_names(options.get(name))}
    given = [name for name in _NEED_ROWS if name in options and name not in unset]
    given += ["segments"] * bool(
        options.get("segment_by") or Question(segments=options.get("segments")).segment_by
    )
    return given + ["search"] * (options.get("search") == "more")


def beyond_sketches(options: Mapping[str, Any]) -> str:
    """Say why no sketch can serve these options of `compare`, if that is so."""
    if words := Question(allow=options.get("allow")).allowances - {"offset"}:
        return (
            f"Cannot allow for {listing(sorted(words))} here: it needs the rows, which sketches do "
            "not keep. Only an offset can be taken out of their sums."
        )
    names = [name for name in needs_rows(options) if name not in ("strata", "allow")]
    why = "Cannot use `{}` here: it needs the rows, which sketches do not keep."
    return why.format(names[0]) if names else ""


def with_covariates(given: Names, columns: Names, exclude: Names) -> dict[str, Any]:
    """Return a choice of columns that reads the covariates too."""
    if both := pick(as_names(given), exclude):
        raise InputError(f"{listing(both)} cannot be in both `given` and `exclude`.")
    chosen = [*as_names(columns), *as_names(given)] if as_names(columns) else None
    return {"columns": chosen, "exclude": exclude}


def with_segments(
    question: Question, design: DesignOptions, categorical: Names, columns: Names, exclude: Names
) -> tuple[list[str], list[str]]:
    """Return the `categorical` and the chosen `columns`, with those that `segments` names."""
    if both := pick(question.segment_by, exclude):
        raise InputError(f"{listing(both)} cannot be in both `segments` and `exclude`.")
    if units := pick(question.segment_by, [*keys_in(design.groups), *keys_in(design.paired)]):
        raise InputError(
            f"{listing(units)} names the units that are resampled, so it cannot give `segments`: "
            "a level of one unit has no variation to be judged against."
        )
    own = [name for name in question.segment_by if not pick(design.names, name)]
    chosen = as_names(columns)
    unlisted = [
        name for name in own if chosen and not pick([*chosen, *as_names(question.given)], name)
    ]
    return [*as_names(categorical), *own], chosen + unlisted


def for_question(design: DesignOptions, question: Question) -> DesignOptions:
    """Tell the detection of the unit about the covariates, and what an allowance needs.

    The arms of a `sequential` experiment may share any course in time, so that makes no blocks.
    """
    fewest = FEWEST_UNITS if question.allowances & FITTED else 1
    return replace(
        design,
        given=[*as_names(question.given), *question.segment_by],
        fewest_blocks=fewest,
        blocks=design.blocks and not question.sequential,
    )


@dataclass(frozen=True, eq=False)
class Roles:
    """The options of `compare` that give each column its role. `by` is that of `compare_groups`.

    Any `keys` are read only to find the unit.
    """

    design: DesignOptions
    columns: Names = None
    exclude: Names = None
    given: Names = None
    show: Names = None
    read_options: Mapping[str, Any] = field(default_factory=dict)
    by: Names = None
    keys: Names = None

    @property
    def choice(self) -> dict[str, Any]:
        return {
            "columns": as_names(self.columns) or None,
            "exclude": as_names(self.exclude) or None,
        }

    @property
    def not_compared(self) -> list[str]:
        return [*as_names(self.exclude), *self._keys, *as_names(self.given)]

    @property
    def _keys(self) -> list[str]:
        """The columns that are read as they are written: `by`, `keys`, and those only shown."""
        used = [*self.design.names, *as_names(self.given), *as_names(self.columns)]
        shown = (name for name in as_names(self.show) if not pick(used, name))
        return [*as_names(self.by), *shown, *as_names(self.keys)]

    @property
    def reading(self) -> dict[str, Any]:
        """The options with which to read the columns of every role."""
        choice = with_covariates(self.given, **self.choice)
        return self.design.reading(choice["columns"], choice["exclude"], *self._keys)

    def passed_over(self, some: Table) -> list[str]:
        """Name the columns that were not read. Those of a frame are left blank."""
        blank = (name for name, n in some.n_missing.items() if n == len(some))
        return [*some.unread, *blank] if any(self.choice.values()) and not self.keys else []

    def table(self, data: Any, source: str, is_key: Callable[[str], bool] = is_key) -> Table:
        """Read a path or a table whole."""
        choice, options = self.reading, ReadOptions(**self.read_options)
        if is_path(data):
            return read_with_keys(data, options, is_key, **choice)
        return options.as_table(data, source.strip("`"), is_key=is_key, **choice)

    def problem(self, data: Mapping[str, Any]) -> Problem:
        """Read two samples, by their names in messages, and line them up."""
        tables = {source: self.table(each, source) for source, each in data.items()}
        beside = tuple(t.select(find_all(t, self.show, source)) for source, t in tables.items())
        columns = self._outcomes(tables) if self.given else self.columns
        problem = Problem.of_samples(
            tables, self.design, columns=columns, exclude=self.not_compared, lenient=True
        )
        problem = problem if as_names(self.columns) else without_labels(problem)
        notes = (*problem.notes, *self._on_blocks(problem))
        problem = replace(problem, beside=beside if as_names(self.show) else (), notes=notes)
        problem = replace(problem, strata=self._strata(tables), groups=self._groups(tables))
        return self._with_covariates(problem, tables) if self.given else problem

    def _groups(self, tables: Mapping[str, Table]) -> tuple[Labels, ...]:
        keys = keys_in(self.design.groups)
        return tuple(map(as_written, per_row("groups", keys, tables))) if keys else ()

    def _strata(self, tables: Mapping[str, Table]) -> dict[str, Labels]:
        """Return the first table's columns that name its strata."""
        source, first = next(iter(tables.items()))
        strata = self.design.by_label([*tables.values()]).strata
        names = [first.find(key, source) for key in keys_in(strata)]
        if names or strata is None:
            return {name: as_written(first[name]) for name in names}
        return {"(strata)": as_written(per_row("strata", strata, tables)[0])}

    def _outcomes(self, tables: Mapping[str, Table]) -> list[str] | None:
        """Check the covariates, and return the chosen columns that are none of them."""
        if self.design.paired is not False:
            raise InputError(
                "Give `paired` or `given`, not both: a pair already allows for all that its rows "
                "share, and weights for the covariates would break the pairs up."
            )
        names = [name for source, t in tables.items() for name in find_all(t, self.given, source)]
        if shared := pick(names, self.design.names):
            raise InputError(
                f"{listing(shared[:1])} describes the design, so leave it out of `given`."
            )
        others = [name for name in as_names(self.columns) if not pick(names, name)]
        unwanted = [*self.not_compared, *self.design.names]
        if (as_names(self.columns) and not others) or any(
            len(pick(t.names, unwanted)) == len(t.names) for t in tables.values()
        ):
            raise InputError("Every column is in `given`, so none is left to compare.")
        return others or None

    def _with_covariates(self, problem: Problem, tables: Mapping[str, Table]) -> Problem:
        """Strata become one more of the covariates."""
        matched = match_samples(tables, self.given, (), lenient=False, compared=False).tables
        z = stack([*map(Table.take, matched.values(), problem.by_table(problem.positions))])
        if (stratum := problem.design.stratum) is not None:
            cells = problem.levels_of(stratum)
            levels = Labels.from_values(", ".join(each.values()) for each in cells)
            z = with_columns(z, {" × ".join(cells[0]): levels.at(stratum)})
        check_width(z)
        return replace(problem, covariates=z, design=replace(problem.design, stratum=None))

    def _on_blocks(self, problem: Problem) -> Iterator[Note]:
        used = problem.design.block_length
        if (asked := self.design.block_length) not in (None, "auto", used):
            text = (
                f"Blocks of {asked} rows would resemble their neighbours, which gives false "
                f"alarms, so blocks of {used} were used."
            )
            yield Note(text, "longer_blocks")


def check_width(z: Table) -> None:
    widths = {
        n: len(c.compact().levels) if isinstance(c, Labels) else 1 for n, c in z.columns.items()
    }
    name = max(widths, key=widths.__getitem__)
    if widths[name] > MAX_LEVELS or sum(widths.values()) > _MOST_COVARIATES:
        raise InputError(
            f"`given` takes up to {MAX_LEVELS:,} levels in a column, and {_MOST_COVARIATES:,} "
            f"levels and numeric columns in all. It has {sum(widths.values()):,}, of which "
            f"{name!r} has {widths[name]:,}. Merge rare levels, or use `strata` alone."
        )


def may_take_passes(data: Collection[Any], options: Mapping[str, Any]) -> bool:
    """Say whether the data may be too big to hold, under options that are not left to a sketch."""
    if any(map(is_stream, data)):
        return bool(beyond_sketches(options)) and not any(isinstance(d, Sketch) for d in data)
    return bool(needs_rows(options)) and any(map(may_be_big, data))


def open_samples(
    data: Mapping[str, Any], roles: Roles, options: Mapping[str, Any]
) -> "dict[str, Any] | Streams":
    """Return the data to read whole, or its streams if it cannot or need not be held."""
    weights = roles.design.weights
    may_stream = not needs_rows(options) and (weights is None or is_name(weights))
    data = {name: fetched_if_small(each, always=not may_stream) for name, each in data.items()}
    if any(map(is_stream, data.values())):
        if why := beyond_sketches(options):
            raise InputError(why)
        return Streams.open(data, roles)
    if may_stream and any(map(_is_big_on_disk, data.values())):
        streams = Streams.open(data, roles)
        cells = max(map(_n_cells, streams.sides.values()))
        if cells > _HELD * STREAM_CELLS or (cells > STREAM_CELLS and not streams.show_units()):
            return streams
    return data


def open_repeatable(data: Any, name: str, roles: Roles) -> Source:
    source = open_source(data, name, roles.read_options, **roles.reading)
    if isinstance(data, Iterator):
        _ = source.sample  # which keeps its batches in a temporary file
    return source


def may_be_big(data: Any) -> bool:
    return is_stream(data) or can_restart(data) or _is_big_on_disk(data)


def is_big(n_rows: float, some: Table) -> bool:
    return n_rows * len(some.names) > STREAM_CELLS


def is_stream(data: Any) -> bool:
    several_files = is_path(data) and not isinstance(data, str | os.PathLike)
    return isinstance(data, Sketch | Source | Iterator) or is_dask(data) or several_files


def _is_big_on_disk(data: Any) -> bool:
    return is_path(data) and sum(file.stat().st_size for file in expand(data)) > STREAM_CELLS


def _n_cells(source: Any) -> int:
    sample, n_rows = source.sample
    return int(n_rows * len(sample.names))


class Streams(NamedTuple):
    """Sketches or sources of batches, by name, and the column of weights that each may have."""

    sides: dict[str, Sketch | Source]
    weights: str | None
    roles: Roles

    @classmethod
    def open(cls, data: Mapping[str, Any], roles: Roles) -> "Streams":
        weights, options = roles.design.weights, roles.read_options
        by_name = weights is None or is_name(weights)
        if not by_name and (not isinstance(weights, tuple | list) or len(weights) != 2):
            raise InputError("`weights` must name a column, or be a pair: those of x, those of y.")
        sketches = [each for each in data.values() if isinstance(each, Sketch)]
        if like := next(iter(sketches), None):
            check_kinds(like, options)
        choice = with_strata(roles.choice, strata_of(like, roles.design.strata))
        sides: dict[str, Sketch | Source] = {}
        column, weighted_by = None, [each.weight_column for each in sketches if each.weight_column]
        for (name, each), own in zip(
            data.items(), [weights] * 2 if by_name else weights, strict=True
        ):
            if not isinstance(each, Sketch):
                sides[name], found = open_weighted(each, name, options, own, like, **choice)
                column = found if own is not None else column or found
            elif own is None or (by_name and (len(sketches) == 1 or pick(weighted_by, own))):
                sides[name] = each
            else:
                raise InputError(
                    f"{name} is a sketch, so its `weights` were fixed when it was made."
                )
        return cls(sides, column, roles)

    def show_units(self) -> bool:
        """Say whether the first rows, or rows from all over, show a unit other than the row."""
        sources = {name: side for name, side in self.sides.items() if isinstance(side, Source)}
        first = {n: next(iter(s.parts[0].batches()), s.sample[0]) for n, s in sources.items()}
        spread = {name: source.sample[0] for name, source in sources.items()}
        glance = partial(Problem.of_samples, options=self.roles.design, lenient=True)
        return any(glance(each).design.evidence for each in (first, spread))

    def sums(self, question: Question, progress: bool, rng: np.random.Generator) -> Sums:
        """Sketch whichever side is not a sketch yet, under one feature map."""
        sides, weights, choice = self.sides, self.weights, self.roles.choice
        if sketches := [side for side in sides.values() if isinstance(side, Sketch)]:
            like = replace(sketches[0], weight_column=weights)
            check_columns(like, **choice)
        else:
            planned = [*sides.items()][: 1 if question.allow else 2]  # offsets would widen scales
            samples = {name: side.sample for name, side in planned if isinstance(side, Source)}
            strata = strata_of(None, self.roles.design.strata)
            like = plan_for(
                samples, strata, rng, weights, **choice, segments=named_in(question.segments)
            )
        question.check_size(len(like.columns))
        if question.noise == "independent" and lacks_pairs(like):
            raise InputError(
                'noise="independent" tests pairs of columns, which a sketch keeps only for up to '
                "21 numeric columns. Choose fewer columns, or compare fewer rows in memory."
            )
        read = [side.sample[0] for side in sides.values() if isinstance(side, Source)]
        a, b = (
            side.sketch(like, int(rng.integers(2**63)), question.engine, progress)
            if isinstance(side, Source)
            else side
            for side in sides.values()
        )
        first, second = sides
        if self.roles.design.weights is not None:
            check_weighted([a, b], weights, f"{first} or {second}")
        sums = sum_sketches(a, b, (first, second), rng, keep=bool(choice["columns"]))
        if question.segments:
            sums = replace(sums, segments=search_sketches(a, b, sums, offsets=bool(question.allow)))
        if not self.roles.design.detected:
            sums = replace(sums, notes=[note for note in sums.notes if note.kind != "serial"])
        return replace(sums, checks=[*sums.checks, *check_keys(*read)]) if read[1:] else sums
