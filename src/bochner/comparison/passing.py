"""Comparing sources that are too big to hold, under options that no sketch can serve.

The stages are those of `pipeline`. What cannot be done in passes is done on the rows, if those can
be loaded, and is otherwise refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from bochner._errors import InputError, listing
from bochner._random import fixed_generator
from bochner.adjust.binned import ALLOWED, map_in_passes
from bochner.adjust.calibration import FEWEST_UNITS, calibrate
from bochner.comparison.from_passes import sum_passes
from bochner.comparison.pipeline import compare_rows, conclude
from bochner.comparison.reading import Roles, is_big, is_stream, open_repeatable
from bochner.data.frames import can_restart, fetched_if_small
from bochner.data.roles import identifier
from bochner.data.table import as_names
from bochner.design.census import MOST_UNITS, Census
from bochner.design.notes import INDEPENDENT
from bochner.design.options import is_name, keys_in
from bochner.design.passes import FEWEST_ROWS, OWN_GROUPS, Passes
from bochner.design.problem import Problem
from bochner.results.comparison import Comparison
from bochner.sketches.sketching import Source
from bochner.two_sample.hypotheses import Hypotheses
from bochner.two_sample.question import Question

_SAY_WHICH = f"Name the unit in `groups` (--groups). {INDEPENDENT}"


class _NeedsRows(Exception):
    """What cannot be done in passes, and any advice."""


def compare_big(
    data: Mapping[str, Any],
    roles: Roles,
    question: Question,
    progress: bool,
    seed: int,
    rng: np.random.Generator,
) -> Comparison:
    data = {n: d if can_restart(d) else fetched_if_small(d, always=True) for n, d in data.items()}
    try:
        passes = _open(data, roles, question, progress)
    except _NeedsRows as reason:
        if any(map(is_stream, data.values())):
            what, *advice = reason.args
            text = f"Cannot use {what} here: it needs the rows, which a stream does not hold."
            raise InputError(" ".join([text, *advice])) from None
        passes = data
    if not isinstance(passes, Passes):
        return compare_rows(roles.problem(passes), question, seed, rng)
    passes = calibrate(passes) if question.given else passes
    tested = Hypotheses.tested(sum_passes(passes, fixed_generator()), question, rng)
    if not question.allow:
        return conclude(tested, question, seed)
    sums = sum_passes(map_in_passes(passes, question.allow), fixed_generator(1), only_signal=True)
    beyond = Hypotheses.tested(sums, question, rng, tested.pvalues[0])
    return conclude(tested, question, seed, beyond)


def _open(
    data: Mapping[str, Any], roles: Roles, question: Question, progress: bool
) -> Mapping[str, Any] | Passes:
    """Take a census of both sources. If they turn out to be small, return them to be read whole."""
    design, engine = roles.design, question.engine
    _check_options(roles, question)
    sources = {name: open_repeatable(each, name, roles) for name, each in data.items()}
    a, b = censuses = [
        each.fold(partial(Census.of, design), add, j, engine, f"Sampling {each.name}" * progress)
        for j, each in enumerate(sources.values())
    ]
    # An identifier tells the unit even if it is not compared.
    if a and design.detected and (keys := [*filter(identifier, roles.passed_over(a.rows))]):
        if any(isinstance(each, Iterator | Source) for each in data.values()):
            raise _NeedsRows(f"{listing(keys)}, which was not read, to find the unit", _SAY_WHICH)
        return _open(data, replace(roles, keys=keys), question, progress)
    if not (a and b and any(is_big(each.n_rows, each.rows) for each in censuses)):
        return {n: sources[n].load(engine) if is_stream(d) else d for n, d in data.items()}
    if min(a.n_used, b.n_used) < FEWEST_ROWS:
        raise _NeedsRows(f"these options on a sample of under {FEWEST_ROWS} rows")
    if design.paired is not False and not (a.units.are_listed and b.units.are_listed):
        raise _NeedsRows(f"`paired` with {MOST_UNITS:,} groups or more")
    problem = _of_sample(dict(zip(data, censuses, strict=True)), roles)
    question.check_size(len(problem.columns))
    problem = problem.segmented_by(question.segment_by) if question.segments else problem
    passes = Passes.of(sources, censuses, problem, design, engine, progress)
    n_units, units = min(passes.design.n_units), passes.design.units
    if n_units < 2:
        raise InputError(f"A sample has {n_units} {units} to compare; at least 2 are needed.")
    if question.given and n_units < FEWEST_UNITS:
        raise _NeedsRows(f"`given` with under {FEWEST_UNITS:,} {units}")
    return passes


def _check_options(roles: Roles, question: Question) -> None:
    design, words = roles.design, sorted(question.allowances - ALLOWED)
    keys = keys_in(design.groups)
    of_groups = keys and (design.paired is True or keys_in(design.paired) == keys)
    unmet = {
        "`sequential`": question.sequential,
        "`block_length`": design.block_length is not None,
        "`groups` that name no column": design.groups is not None and not keys,
        "`weights` that name no column": design.weights is not None and not is_name(design.weights),
        "`paired` rows": design.paired is not False and not of_groups,
        "`strata` with these options": design.strata is not None,
        "`tolerance` with these options": question.tolerance,
        "`regressor`": question.regressor is not None,
        "`show`": as_names(roles.show),
        "`search`": question.effort > 1,
        f"an allowance for {listing(words)}": words,
    }
    if option := next(filter(unmet.get, unmet), None):
        raise _NeedsRows(option)


def _of_sample(censuses: Mapping[str, Census], roles: Roles) -> Problem:
    """A sample of many units has hardly any pairs, so it is taken as unpaired."""
    design, few = roles.design, all(c.units.number <= OWN_GROUPS for c in censuses.values())
    paired = design.paired is not False and few and design.groups
    roles = replace(roles, design=replace(design, paired=paired))
    problem = roles.problem({name: each.rows for name, each in censuses.items()})
    heads = {name: each.head for name, each in censuses.items()}
    glance = partial(Problem.of_samples, options=design, exclude=roles.not_compared, lenient=True)
    for each in (problem.design, glance(heads).design) if design.detected else ():
        if each.evidence:
            found = f"It is {each.units}, {each.evidence}."
            raise _NeedsRows("the unit that was found in the data", found, _SAY_WHICH)
    return problem
