"""One finding for a vector, in place of a list of its parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bochner.comparison.evidence import Evidence, moments_of
from bochner.data.vectors import FEW_PARTS
from bochner.embeddings.components import View
from bochner.findings.novelty import RARE, Novelty, Share
from bochner.results.finding import Finding
from bochner.results.units import number

_DEAD = 1e-5  # of a typical part's scale: what is left of zero after sums in float32
_CAVEAT = " Noise could explain it."


def fold_vectors(
    evidence: Evidence,
    findings: Sequence[Finding],
    pvalues: tuple[float, float],
    alpha: float,
    rng: np.random.Generator,
) -> tuple[tuple[Finding, ...], dict[str, Novelty]]:
    """Let a vector's finding account for those of its parts, unless these are the whole difference.

    Also return, by the vector's name, what tells its rows apart.
    """
    found, novelties = list(findings), dict[str, Novelty]()
    for view in evidence.views if pvalues[0] <= alpha else ():
        if (vector := view.vector) is None:
            continue
        own = {*vector.parts, vector.name}
        members = [each for each in found if own.issuperset(each.columns)]
        if vector.declared and len(view.columns) == evidence.features.encoding.width:
            signal = pvalues[1] <= alpha  # the verdict itself is about this vector alone
            members.append(Finding((vector.name,), "vector", 0, "", signal, pvalue=pvalues[signal]))
        if not members:
            continue
        parts = [each for each in members if each.kind != "vector"]
        named = {n for each in parts if each.kind != "combination" for n in each.columns}
        if _are_the_difference(evidence, view, named, rng):
            found = [each for each in found if each.columns != (vector.name,)]
            continue
        novelty = Novelty.of(evidence.rows, view, rng) if evidence.rows else None
        novelties |= {vector.name: novelty} if novelty else {}
        signal = any(each.signal for each in members)
        whole = _describe(evidence, view, novelty)
        whole = replace(
            whole,
            description=whole.description + _CAVEAT * (not signal),
            signal=signal,
            pvalue=min(each.pvalue for each in members if each.signal == signal),
            strength=max(each.strength for each in members),
            echoes=tuple(_flat(parts)),
        )
        first = min([found.index(each) for each in members if each in found], default=0)
        found = [each for each in found if each not in members]
        found.insert(first, whole)
    return tuple(found), novelties


def _are_the_difference(
    evidence: Evidence, view: View, named: set[str], rng: np.random.Generator
) -> bool:
    """Say whether some parts stand out, and the others show no rows of a new kind without them."""
    assert view.vector is not None
    apart = np.isin(view.vector.parts, list(named))
    most = FEW_PARTS if view.vector.declared else len(apart) // 2
    if not 0 < apart.sum() <= most or any(view.units[apart] < _DEAD * np.median(view.units)):
        return False
    others = replace(view, columns=view.columns[~apart], units=view.units[~apart])
    rest = evidence.rows and Novelty.of(evidence.rows, others, rng)
    return not (rest and any(share.interval[0] > 0 for share in rest.shares))


def _describe(evidence: Evidence, view: View, novelty: Novelty | None) -> Finding:
    assert view.vector is not None
    name = view.vector.name
    subject = repr(name) if view.vector.declared else f"columns {name} together"
    sides = _with_new_rows(novelty.shares) if novelty else []
    if not novelty or not sides:
        moved, text = _centre_and_radius(evidence, view)
        if novelty and (most := max(each.interval[1] for each in novelty.shares)) < 1:
            text += f". Up to {most:.0%} of the rows may be of a kind that the other sample lacks"
        return Finding((name,), "vector", moved, f"In {subject}, {text}.")
    text = ", and ".join(
        f"about {size:.0%} of {'AB'[j]} (95% interval {low:.0%} to {high:.0%}) is of a kind that "
        f"{'BA'[j]} seldom or never has"
        for j, (size, (low, high)) in ((j, novelty.shares[j]) for j in sides)
    )
    if len(sides) > 1:  # which a move of the whole would give too
        text += f"; {_centre_and_radius(evidence, view)[1]}"
    (size, interval), kind = novelty.shares[sides[0]], ("lost_kind", "new_kind")[sides[0]]
    return Finding((name,), kind, size, f"In {subject}, {text}.", interval=interval)


def _with_new_rows(shares: Sequence[Share]) -> list[int]:
    """Name the samples that have rows of their own kind, unless they have little else.

    New rows in one sample thin out its others, which the second sample then seems to have more of.
    """
    first, second = sorted((0, 1), key=lambda j: -shares[j].interval[0])
    (low, high), other = shares[first].interval, shares[second].interval[0]
    if low == 0 or other > 0.5:
        return []
    return [first, second] if other * (1 - min(high, 0.9)) > 2 * RARE * high else [first]


def _centre_and_radius(evidence: Evidence, view: View) -> tuple[float, str]:
    """Return how far the centre has moved beyond chance, in A's root-mean-square radius."""
    parts = evidence.values.parts
    moments = np.array([[moments_of(part, j) for j in view.columns] for part in parts])
    means, variances = moments[..., 0] * view.units, moments[..., 1] @ view.units**2
    chance = variances @ [1 / part.effective_rows for part in parts]
    radius = max(variances[0], 1e-300) ** 0.5
    moved = max(np.sum((means[1] - means[0]) ** 2) - chance, 0) ** 0.5 / radius
    return float(moved), (
        f"the centre has moved by {moved:.1%} of A's radius, and B's radius is "
        f"{number(variances[1] ** 0.5 / radius)} times A's"
    )


def _flat(findings: Sequence[Finding]) -> Iterator[Finding]:
    for each in findings:
        yield from (replace(each, echoes=()), *each.echoes)
