"""A table that is compared with a fixed reference, which only `accept` replaces."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bochner._errors import InputError
from bochner._files import locked
from bochner.checking.outcomes import accepted, outcome_of
from bochner.checking.state import State, read_json, write_json
from bochner.data.files.formats import exists, locate
from bochner.results.outcomes import ERROR, FAIL, PASS, Outcome, TableOutcome


def check_fixed(
    state: State,
    source: str,
    reference: str | None,
    compare: Callable[[str], Any],
    fail_on: Sequence[str],
    accept: bool,
) -> TableOutcome:
    """The user's `reference` is never written to. An accepted copy of `source` stands in for it.

    That holds until the reference itself is changed. With none, the first data is accepted.
    """
    with locked(pointer := state.file(".accepted.json")):
        held, named = (
            read_json(pointer) if pointer.exists() else {},
            reference and _digest(reference),
        )
        copy = str(state.folder / held["copy"]) if held and held["replaces"] == named else None
        if (current := copy or reference) and not exists(source):
            return TableOutcome(state.name, [Outcome("", FAIL, f"There is no file {source!r}.")])
        if copy and held["digest"] == _digest(source):
            return TableOutcome(state.name, [Outcome("", PASS, "It is what was accepted last.")])
        try:
            result = compare(current or source)
        except InputError as error:
            if not (accept and current):
                raise
            outcome, notes = Outcome("", ERROR, str(error)), compare(source).notes
        else:  # a table may well share rows with its own past
            checks = tuple(each for each in result.checks if not copy or each.kind != "shared_rows")
            outcome, notes = outcome_of("", replace(result, checks=checks), fail_on), result.notes
            if outcome.status != PASS:
                outcome = replace(outcome, reason=f"{outcome.reason} (A is the reference.)")
        if not current or (accept and (outcome.status != PASS or outcome.findings)):
            path = _copied(source, state.file(f".{(digest := _digest(source))}"))
            place = path.relative_to(state.folder).as_posix()
            write_json(pointer, {"replaces": named, "digest": digest, "copy": place})
            outcome = accepted(outcome)
    if not current:
        first = Outcome("", PASS, "There was no reference, so these rows have become it.")
        return TableOutcome(state.name, [first])
    return TableOutcome(state.name, [outcome], f"A is {current}, and B is {source}.", notes)


def _digest(source: str) -> str:
    digest = hashlib.sha256()
    for file, keys in locate(source).items():
        with file.open("rb") as stream:
            digest.update(repr(keys).encode() + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]


def _copied(source: str, folder: Path) -> Path:
    """Copy the files, in their order and with the values that their folders give them."""
    files = locate(source)
    for i, (file, keys) in enumerate(files.items(), 1):
        pairs = ((key, value or "__HIVE_DEFAULT_PARTITION__") for key, value in keys.items())
        own = folder.joinpath(*("=".join(quote(each, safe="") for each in pair) for pair in pairs))
        own.mkdir(parents=True, exist_ok=True)
        copy = Path(shutil.copyfile(file, own / (f"{i} " * (len(files) > 1) + file.name)))
    return copy if len(files) == 1 and not keys else folder
