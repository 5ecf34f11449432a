"""The kinds of finding in a vector. One of them stands in place of a list of its parts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bochner.data.vectors import FEW_PARTS, VectorColumns
from bochner.embeddings.components import View
from bochner.findings.columns import sds_of
from bochner.findings.folding import fold_echoes
from bochner.findings.kind import NOISE_COULD, Change, Draft, FindingKind, Rejection, declare
from bochner.findings.novelty import RARE, Novelty, Share
from bochner.results.units import number
from bochner.two_sample.sums import Sums

_DEAD = 1e-5  # of a typical part's scale: what is left of zero after sums in float32


def _its_parts(cause: Draft, other: Draft) -> bool:
    return cause.parts.issuperset(other.columns)


@declare("vector", caveat=NOISE_COULD, explains=_its_parts)
def vector(found: Rejection) -> Change:
    """How far its centre has moved, as a share of A's root-mean-square radius."""
    view = next(v for v in found.sums.views if v.vector and v.vector.name in found.columns)
    return _describe(found.sums, view, None)[1]


new_kind = replace(vector, name="new_kind")
"""The share of B that is of a kind that A lacks."""
lost_kind = replace(vector, name="lost_kind")
"""The share of A that is of a kind that B lacks."""

KINDS = (vector,)


def change_in_vector(whole: VectorColumns, moved: float, widened: float, more: str = "") -> Change:
    lead = _in(whole)
    return Change(moved, lambda sides: f"{lead}, {_centre_clause(moved, widened, sides)}{more}")


def with_vectors(
    sums: Sums,
    leaders: Sequence[Draft],
    pvalues: tuple[float, float],
    alpha: float,
    rng: np.random.Generator,
) -> tuple[list[Draft], dict[str, Novelty]]:
    """Give each vector that differs one finding, unless a few parts are the whole difference.

    Also return, by the vector's name, what tells its rows apart.
    """
    found, novelties = list(leaders), dict[str, Novelty]()
    for view in sums.views if pvalues[0] <= alpha else ():
        if (whole := view.vector) is None:
            continue
        members = [each for each in found if {*whole.parts, whole.name}.issuperset(each.columns)]
        tests = [(each.signal, each.pvalue) for each in members]
        if whole.declared and len(view.columns) == sums.features.encoding.width:
            signal = pvalues[1] <= alpha  # the verdict itself is about this vector alone
            tests.append((signal, pvalues[signal]))
        if not tests:
            continue
        parts = [each for each in members if each.kind is not vector]
        named = {n for each in parts if each.kind.name != "combination" for n in each.columns}
        if _are_the_difference(sums, view, named, rng):
            found = [each for each in found if each.columns != (whole.name,)]
            continue
        novelty = Novelty.of(sums.rows, view, rng) if sums.rows else None
        novelties |= {whole.name: novelty} if novelty else {}
        kind, change = _describe(sums, view, novelty)
        signal, pvalue = min(tests, key=lambda test: (not test[0], test[1]))
        strength = max((each.strength for each in members), default=0.0)
        cause = Draft(
            kind, (whole.name,), change, signal, pvalue, strength, parts=frozenset(whole.parts)
        )
        first = min(map(found.index, members), default=0)
        # A combination that its parts lead tells the same again, whatever else strayed into it.
        led = (each for each in found if each.columns[0] in whole.parts)
        members += [each for each in led if each.kind.name == "combination"]
        found = [each for each in found if each not in members]
        found[first:first] = fold_echoes([cause, *parts])
    return found, novelties


def _are_the_difference(sums: Sums, view: View, named: set[str], rng: np.random.Generator) -> bool:
    """Say whether some parts stand out, and the others show no rows of a new kind without them."""
    assert view.vector is not None
    apart = np.isin(view.vector.parts, list(named))
    most = FEW_PARTS if view.vector.declared else len(apart) // 2
    if not 0 < apart.sum() <= most or any(view.units[apart] < _DEAD * np.median(view.units)):
        return False
    others = replace(view, columns=view.columns[~apart], units=view.units[~apart])
    rest = sums.rows and Novelty.of(sums.rows, others, rng)
    return not (rest and any(share.interval[0] > 0 for share in rest.shares))


def _with_new_rows(shares: Sequence[Share]) -> list[int]:
    """Name the samples that have rows of their own kind, unless they have little else.

    New rows in one sample thin out its others, which the second sample then seems to have more of.
    """
    first, second = sorted((0, 1), key=lambda j: -shares[j].interval[0])
    (low, high), other = shares[first].interval, shares[second].interval[0]
    if low == 0 or other > 0.5:
        return []
    return [first, second] if other * (1 - min(high, 0.9)) > 2 * RARE * high else [first]


def _describe(sums: Sums, view: View, novelty: Novelty | None) -> tuple[FindingKind, Change]:
    assert view.vector is not None
    lead, (moved, widened) = _in(view.vector), _centre_and_radius(sums, view)
    if not novelty:
        return vector, change_in_vector(view.vector, moved, widened)
    if not (having := _with_new_rows(shares := novelty.shares)):
        most = max(each.interval[1] for each in shares)
        more = f". Up to {most:.0%} of the rows may be of a kind that the other sample lacks"
        return vector, change_in_vector(view.vector, moved, widened, more * (most < 1))

    def clause(sides: Sequence[str]) -> str:
        text = ", and ".join(
            f"about {size:.0%} of {sides[j]} (95% interval {low:.0%} to {high:.0%}) is of a kind "
            f"that {sides[1 - j]} seldom or never has"
            for j, (size, (low, high)) in ((j, shares[j]) for j in having)
        )
        both = len(having) > 1  # which a move of the whole would give too
        return f"{lead}, {text}" + f"; {_centre_clause(moved, widened, sides)}" * both

    size, interval = shares[having[0]]
    return (lost_kind, new_kind)[having[0]], Change(size, clause, interval=interval)


def _centre_and_radius(sums: Sums, view: View) -> tuple[float, float]:
    """Return the centre's move beyond chance, and B's radius, in A's root-mean-square radius."""
    parts, encoding = sums.values.parts, sums.features.encoding
    means, variances = np.transpose([*map(sums.values.moments, view.columns)], (1, 2, 0))
    if sums.rows and sums.among:  # residuals are widened by a difference between the samples
        names, scales = (np.take(each, view.columns) for each in (encoding.numeric, encoding.scale))
        rows = [sums.estimates_by_column[name][None] for name in names]
        means = np.array([(0, row.difference or 0) for row in rows]).T / scales
        variances = (np.transpose([sds_of(sums, name) for name in names]) / scales) ** 2
    means, variances = means * view.units, variances @ view.units**2
    chance = variances @ [1 / part.effective_rows for part in parts]
    radius = max(variances[0], 1e-300) ** 0.5
    moved = max(np.sum((means[1] - means[0]) ** 2) - chance, 0) ** 0.5 / radius
    return float(moved), float(variances[1] ** 0.5 / radius)


def _centre_clause(moved: float, widened: float, sides: Sequence[str]) -> str:
    a, b = sides
    return (
        f"the centre has moved by {moved:.1%} of {a}'s radius, and {b}'s radius is "
        f"{number(widened)} times {a}'s"
    )


def _in(whole: VectorColumns) -> str:
    return f"in {whole.name!r}" if whole.declared else f"in columns {whole.name} together"
