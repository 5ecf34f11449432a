"""Notes on a result, and the one that every test of rows in order may need."""

from collections.abc import Mapping, Sequence

from bochner._errors import listing
from bochner.data.columns import Labels
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.data.table import Table
from bochner.design.design import Design
from bochner.results.finding import Check
from bochner.results.plain import Note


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


def note_on_unmatched(counts: Mapping[str, int], names: Labels | None, paired: bool) -> Note:
    """Count the rows of each table that had no counterpart, and name their keys or strata."""
    rows = " and ".join(f"{n:,} row(s) of {source}" for source, n in counts.items() if n)
    known = [] if names is None else [name for name in dict.fromkeys(names.tolist()) if name]
    which = f" ({listing(known, 5)})" if known else ""
    if paired:
        return Note(f"{rows} have no partner{which}, and were left out.", "unpaired")
    text = f"{rows} are in strata that no other sample has{which}, and were left out."
    return Note(text, "lone_strata")


def check_resolution(design: Design, alpha: float) -> list[Check]:
    """Say so if there are too few units for any p-value to reach alpha."""
    if len(design.n_units) < 2 or (smallest := design.smallest_pvalue) <= alpha:
        return []
    counts = design.n_units[: 1 if design.paired else 2]
    text = (
        f"With {' and '.join(map(str, counts))} {design.units}, the smallest p-value that is "
        f"possible is {smallest:.3g}, so no difference can reach {alpha:g}, however large it is."
    )
    return [Check("too_few_units", (), text)]
