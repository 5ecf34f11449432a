"""A table that a model scores, which fails if the model's metric drops."""

from collections.abc import Callable
from typing import Any

from bochner._errors import InputError
from bochner.data.files.formats import exists
from bochner.results.outcomes import FAIL, PASS, Outcome, TableOutcome


def check_model(
    name: str, source: str, reference: str | None, job: Callable[[str], Any], accept: bool
) -> TableOutcome:
    """No state is kept: the `reference` needs labels, so only its owner can replace it."""
    if not reference:
        raise InputError("A table that has a `target` needs a `reference` with labels.")
    if accept:
        raise InputError("A drop cannot be accepted. Raise `max_drop`, or change the `reference`.")
    if not exists(source):
        return TableOutcome(name, [Outcome("", FAIL, f"There is no file {source!r}.")])
    result = (asked := job(reference)).run()
    latest = result.periods[-1] if result.periods else result
    failed = result.drops(asked.max_drop or 0.0)
    costliest = [latest.changes[0]] if failed and latest._costliest else []
    reasons = [f"The costliest change is in {c.column!r}: {c.description}." for c in costliest]
    outcome = Outcome(
        latest.name,
        FAIL if failed else PASS,
        " ".join(filter(None, [latest.headline, *reasons, latest._on_labels])),
        latest.n_rows,
        columns=[[each.column] for each in costliest],
        impact=latest.to_dict(),
    )
    return TableOutcome(name, [outcome], f"The reference is {reference}.", result.notes)
