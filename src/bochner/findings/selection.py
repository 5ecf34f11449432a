"""Which columns and pairs stand out among all of them, and in what order to tell of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from bochner.data.vectors import WIDE
from bochner.findings import columns, levels, local, relations, vectors
from bochner.findings.attribution import narrowed
from bochner.findings.folding import fold_echoes
from bochner.findings.kind import Draft, FindingKind, Rejection
from bochner.findings.mix import under_mix
from bochner.findings.segments import with_segments
from bochner.inference.estimate import Estimate
from bochner.two_sample.hypotheses import Hypotheses
from bochner.two_sample.neighbours import SIZES
from bochner.two_sample.question import Question
from bochner.two_sample.scoring import ComponentTest, compute_ahead, max_t_by_prior
from bochner.two_sample.statistics import LEADING
from bochner.two_sample.sums import Sums

KINDS = (*columns.KINDS, *local.KINDS, *relations.KINDS, *vectors.KINDS)
_SUSPECTS = 3  # columns to name where none stands out
_SURE = 0.997  # three standard errors


def find(hypotheses: Hypotheses, question: Question) -> tuple[list[Draft], tuple[str, ...]]:
    """Measure what is significant after a max-T adjustment, and name the likeliest columns."""
    sums, overall = hypotheses.sums, hypotheses.pvalues
    if overall[0] > question.alpha:
        return [], ()
    has_vectors = any(view.vector for view in sums.views)
    tests = [
        each for each in hypotheses.candidates if has_vectors or each.statistic.finding != "vector"
    ]
    tests.sort(key=lambda each: (not each.statistic.shift_in, each.statistic.role == "own"))
    compute_ahead(tests, question.engine.n_jobs)
    places = [(each, i) for each in tests for i in range(len(each.z_scores().observed))]
    searched = hypotheses.searched([1.0, *(each.pvalue for each in sums.segments or ())])
    scores, pvalues = max_t_by_prior(tests, sums.n_units, searched)
    pvalues, of_segments = np.split(pvalues, [len(places)])
    in_segments = [
        replace(each, pvalue=pvalue)
        for each, own in zip(sums.segments or (), of_segments[1:], strict=True)
        if (pvalue := max(float(own), overall[each.signal])) <= question.alpha
    ]
    # Resampling cannot rank beyond its smallest p-value, but chi-squares still can.
    excess = np.hstack([each.excess() for each in tests])
    strengths = np.sqrt(excess.clip(0) / hypotheses.schemes.flipped.precision[0])

    found: dict[tuple[tuple[str, ...], FindingKind, str], Draft] = {}
    by_level: set[tuple[str, ...]] = set()
    rejected = np.lexsort((-excess, pvalues))[: np.count_nonzero(pvalues <= question.alpha)]
    # Learned directions go last, since they count only for what the columns and pairs leave open.
    for best in sorted(rejected, key=lambda k: places[k][0].statistic.needs == "learned"):
        test, index = places[best]
        signal = question.noise in test.statistic.invariant_to
        if not (rejection := _rejection(hypotheses, test, index, signal, found.values())):
            continue
        if _is_about_two_values(rejection):  # all that can change is the share of each
            rejection, signal = rejection._replace(about="shift"), True
        pvalue = max(float(pvalues[best]), overall[signal])
        if pvalue <= question.alpha and rejection.columns:
            for each in (
                levels.measured(rejection, test, signal, pvalue, question.alpha)
                if rejection.about in levels.KINDS
                else measured(rejection, signal, pvalue, float(strengths[best]))
            ):
                earlier = found.get(key := (each.columns, each.kind, str(each.change.segment)))
                if earlier is None or signal > earlier.signal:
                    found[key] = each
                if rejection.about == "within shift" and each.change.segment:
                    by_level.add(each.columns)

    of_signal = overall[1] <= question.alpha
    likeliest = (places[best] for best in np.argsort(-scores[: len(places)])[: 10 * _SUSPECTS])
    suspects: dict[str, None] = {}
    for test, index in likeliest:
        signal = question.noise in test.statistic.invariant_to
        told = found and test.statistic.needs == "learned"
        if signal >= of_signal and len(suspects) < _SUSPECTS and not told:
            rejection = _rejection(hypotheses, test, index, signal, ())
            suspects |= dict.fromkeys(rejection.columns if rejection else ())
    # A level's shift stands out only beyond what one factor would give, so it refutes a unit.
    kept = (d for d in found.values() if not (d.kind is columns.unit and d.columns in by_level))
    in_order = sorted(kept, key=lambda each: (len(each.columns), each.place))
    leaders = with_segments(fold_echoes(under_mix(sums, in_order)), in_segments)
    return ranked(leaders), tuple(suspects)[:_SUSPECTS]


def measured(rejection: Rejection, signal: bool, pvalue: float, strength: float) -> Iterator[Draft]:
    """Yield the kind that the statistic tests, and any that the column's values then show."""
    for kind in KINDS:
        asked = rejection.about in (kind.diagnosed_after or [kind.name])
        if asked and (change := kind.measure(rejection)):
            names = change.columns or rejection.columns
            yield Draft(kind, names, change, signal, pvalue, change.strength or strength)


def _rejection(
    hypotheses: Hypotheses, test: ComponentTest, index: int, signal: bool, earlier: Iterable[Draft]
) -> Rejection | None:
    sums, needs, null = hypotheses.sums, test.statistic.needs, test.schemes[0]
    found = Rejection(
        sums,
        str(test.statistic.finding),
        _columns(sums, test, index),
        hypotheses.schemes.flipped,
        index,
        null is hypotheses.swaps,
        null.source(needs).features.banks[needs][index] if needs == "learned" else np.empty(0),
    )
    if found.within_pairs or needs != "learned" or np.linalg.matrix_rank(found.frequencies) > 1:
        return found
    of_values = (each for each in earlier if each.kind is not columns.missingness)
    known = {name for each in of_values if each.signal >= signal for name in each.columns}
    held_out = null.source(needs).read(needs, [index])[1].sum(axis=(1, 2)) > 0
    narrow = narrowed(found, signal, held_out, known)
    return _as_shift(narrow) if narrow and signal and not known else narrow


def _as_shift(found: Rejection) -> Rejection:
    """A sum's mean moves only with a column's. Among so few, that one may now stand out."""
    numeric = found.sums.features.encoding.numeric
    if not (places := [numeric.index(n) for n in found.columns if n in numeric]) or places[WIDE:]:
        return found
    assert found.null is not None
    gaps = Estimate.joined([found.null.difference("moments", j)[:1] for j in places])
    if np.count_nonzero(clear := gaps.excludes_zero(_SURE)) != 1:
        return found
    return found._replace(about="shift", columns=(numeric[places[clear.argmax()]],))


def _is_about_two_values(found: Rejection) -> bool:
    of_form = found.about in ("shape", "spread") and not found.within_pairs
    return of_form and any(columns.has_two_values(found.sums, name) for name in found.columns)


def _columns(sums: Sums, test: ComponentTest, index: int) -> tuple[str, ...]:
    features = test.schemes[0].source(test.statistic.needs).features
    needs = test.statistic.needs.removeprefix("local ").removeprefix("within ")
    encoding = features.encoding
    if needs == "pairs":
        return tuple(encoding.owners[j] for j in features.pairs[index])
    if needs == "learned":
        sizes = np.linalg.norm(features.banks[needs][index], axis=0)
        largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        return tuple(dict.fromkeys(encoding.owners[j] for j in largest[:_SUSPECTS]))
    if test.statistic.finding == "vector":
        vector = sums.views[index // len(LEADING if needs == "components" else SIZES)].vector
        return (vector.name,) if vector else ()
    if needs == "missing":
        return (sums.missing_columns[index],)
    if needs in ("levels", "level residuals"):
        return ([*encoding.levels][index],)
    # A column may differ within pairs by less than its rounding, and so be constant in the rows.
    name = encoding.numeric[index]
    return (name,) if name in sums.features.encoding.numeric else ()


def ranked(leaders: Sequence[Draft]) -> list[Draft]:
    """Keep the findings of the same columns together. Put signal first, and what is strongest."""
    groups: dict[tuple[str, ...], list[Draft]] = {}
    for each in leaders:
        groups.setdefault(each.columns, []).append(each)

    def weight(group: list[Draft]) -> tuple[bool, float]:
        whole = [found for each in group for found in (each, *each.echoes)]
        return any(each.signal for each in whole), max(each.strength for each in whole)

    for group in groups.values():
        strongest = max(group, key=lambda each: weight([each]))
        if not strongest.change.segment:  # what is left of a change in all rows follows it
            group.sort(key=lambda each: bool(each.change.segment))
    return [each for group in sorted(groups.values(), key=weight, reverse=True) for each in group]
