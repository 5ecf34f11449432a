"""Notes on a result about its design."""

from collections.abc import Mapping

from bochner._errors import listing
from bochner.data.columns import Labels
from bochner.design.design import Design
from bochner.results.finding import Check
from bochner.results.plain import Note

INDEPENDENT = "If the rows are independent, say so with groups=False (--independent)."


def note_on_unit(design: Design) -> list[Note]:
    return [Note(f"Resampled as {design.description}.", "design")] if design.evidence else []


def note_on_blocks(design: Design) -> list[Note]:
    """Say so if a series is too short for blocks that outlast its correlation."""
    if not design.block_length or design.block_length >= 2 * design.persistence:
        return []
    text = (
        f"Rows stay correlated over about {design.persistence:,.0f} of them, so blocks of "
        f"{design.block_length:,} still resemble their neighbours. A difference may be slow drift."
    )
    return [Note(text, "serial")]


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
