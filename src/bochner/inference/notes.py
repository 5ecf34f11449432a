"""Notes on a result, and the one that every test of rows in order may need."""

from collections.abc import Sequence

from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Table
from bochner.inference.design import Design


class Note(str):
    """A sentence to read before acting on a result. Its `kind` is for programs to choose by."""

    kind: str

    def __new__(cls, text: str, kind: str = "") -> "Note":
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def neighbours_resemble(columns: str, cure: str = "give a block length or the groups") -> Note:
    text = (
        f"Neighbouring rows resemble each other in {columns}. If the table is only sorted, that is "
        f"harmless. If it is a time series or comes in groups, the p-values are too small: {cure}."
    )
    return Note(text, "serial")


def note_on_order(tables: Sequence[Table], design: Design) -> list[Note]:
    """Say so if the rows do not look independent, since the p-values rest on that."""
    (length, name), block = max(map(autocorrelation_time, tables)), design.block_length
    if design.resampled == "groups" or length < NOTICEABLE or (block or 0) >= 3 * length:
        return []
    cure = f"blocks of {block} are too short for a correlation over about {length:.0f} rows"
    return [neighbours_resemble(repr(name), cure) if block else neighbours_resemble(repr(name))]
