"""Which columns and pairs differ, and which of those findings are the causes of the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bochner.comparison.evidence import Evidence
from bochner.comparison.hypotheses import Hypotheses
from bochner.comparison.question import Question
from bochner.findings.wording import Wording
from bochner.findings.wording_learned import describe_learned, involved
from bochner.findings.wording_pairs import describe_pair, describe_within_pairs
from bochner.inference.null_distribution import NullDistribution
from bochner.results.finding import Finding
from bochner.two_sample.joint import LEADING
from bochner.two_sample.neighbours import SIZES
from bochner.two_sample.scoring import ComponentTest, compute_ahead

_CAUSES = ("unit", "distinct_values")  # these account for all else in their column
_SYMPTOMS = {  # what else a finding accounts for in its column: always, and if it is the stronger
    "outliers": (("spread", "pile_up"), ("shift",)),
    "shape": (("spread",), ("pile_up",)),
    "shift": ((), ("pile_up",)),
    "pile_up": ((), ("shift", "shape", "spread")),
}
_LEARNED = ("interaction", "combination")
_SUSPECTS = 3
_CAVEATS = {
    "spread": ". Noise could explain it.",
    **dict.fromkeys(_LEARNED, ". Noise could explain it."),
    "outliers": ". Look at these rows, though noise with heavy tails is not ruled out.",
    "dependence": '. Shared noise could explain it, unless noise is "independent".',
}


def find(
    evidence: Evidence, hypotheses: Hypotheses, overall: tuple[float, float], question: Question
) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """Describe the candidates that stand out among all of them, and name the likeliest columns."""
    if overall[0] > question.alpha:
        return (), ()
    vectors = any(view.vector for view in evidence.views)
    probes = [
        each for each in hypotheses.candidates if vectors or each.statistic.finding != "vector"
    ]
    compute_ahead(probes, question.engine.n_jobs)
    places = [(each, i) for each in probes for i in range(len(each.z_scores().observed))]
    scores = NullDistribution.joined(each.z_scores() for each in probes)
    pvalues = scores.max_t_pvalues
    # Resampling cannot rank beyond its smallest p-value, but chi-squares still can.
    excess = np.hstack([each.distribution().excess for each in probes])
    strengths = np.sqrt(excess.clip(0) / hypotheses.nulls.flipped.precision[0])
    order, wording = np.lexsort((-excess, pvalues)), Wording(evidence, hypotheses.nulls.flipped)

    found: dict[tuple[tuple[str, ...], str], Finding] = {}
    for best in order[: np.count_nonzero(pvalues <= question.alpha)]:
        probe, index = places[best]
        signal = question.noise in probe.statistic.invariant_to
        for each in _describe(wording, probe, index, probe.schemes[0] is hypotheses.swaps, signal):
            pvalue = max(float(pvalues[best]), overall[each.signal])
            earlier = found.get(key := (each.columns, each.kind))
            if pvalue <= question.alpha and (earlier is None or each.signal > earlier.signal):
                strength = float(each.strength or strengths[best])
                text = each.description + ("." if each.signal else _CAVEATS.get(each.kind, "."))
                found[key] = replace(each, description=text, pvalue=pvalue, strength=strength)

    of_signal = overall[1] <= question.alpha
    likeliest = (places[best] for best in np.argsort(-scores.observed)[: 10 * _SUSPECTS])
    suspects = dict.fromkeys(
        name
        for probe, index in likeliest
        if not of_signal or question.noise in probe.statistic.invariant_to
        for name in _columns(evidence, probe, index)
    )
    return _causes_first(_simplest(list(found.values()))), tuple(suspects)[:_SUSPECTS]


def _columns(evidence: Evidence, probe: ComponentTest, index: int) -> tuple[str, ...]:
    needs = probe.statistic.needs
    features = probe.schemes[0].source(needs).features
    if needs == "pairs":
        return tuple(features.encoding.owners[j] for j in features.pairs[index])
    if needs == "learned":
        owners = features.encoding.owners
        return tuple(owners[j] for j in involved(features.banks[needs][index])[:_SUSPECTS])
    if probe.statistic.finding == "vector":
        vector = evidence.views[index // len(LEADING if needs == "components" else SIZES)].vector
        return (vector.name,) if vector else ()
    names = dict.fromkeys(("levels", "level residuals"), tuple(features.encoding.levels))
    names["missing"] = evidence.gap_columns
    return (names.get(needs, features.encoding.numeric)[index],)


def _describe(
    wording: Wording, probe: ComponentTest, index: int, within_pairs: bool, signal: bool
) -> Iterator[Finding]:
    evidence, kind = wording.evidence, str(probe.statistic.finding)
    columns = _columns(evidence, probe, index)
    if kind == "vector":  # `fold_vectors` describes it
        yield from [Finding(columns, kind, 0.0, "", signal)] * len(columns)
    elif kind == "combination":
        block = probe.schemes[0].source("learned").features.banks["learned"][index]
        if not within_pairs:
            yield replace(describe_learned(evidence, block), signal=signal)
    elif within_pairs and kind != "shift":
        yield describe_within_pairs(evidence, kind, columns)
    elif kind == "dependence":
        yield replace(describe_pair(evidence, index), signal=signal)
    else:
        yield from wording.describe(kind, columns[0], signal)


def _simplest(findings: Sequence[Finding]) -> list[Finding]:
    """A learned frequency sees any change in its columns, so it yields to other findings."""
    kept = [each for each in findings if each.kind not in _LEARNED]
    for kind in _LEARNED:
        own = (each for each in findings if each.kind == kind)
        for each in sorted(own, key=_place_in_column):
            said = {name for other in kept if other.signal >= each.signal for name in other.columns}
            kept += [each] * said.isdisjoint(each.columns)
    return kept


def _causes_first(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Fold echoes under their causes. Then put signal first, and what is strongest."""
    by_columns: dict[tuple[str, ...], list[Finding]] = {}
    for each in sorted(findings, key=_place_in_column):
        by_columns.setdefault(each.columns, []).append(each)
    echoes: dict[int, list[Finding]] = {}
    leaders: dict[tuple[str, ...], list[Finding]] = {}
    for each in sorted(findings, key=lambda each: (len(each.columns), _place_in_column(each))):
        rivals = [other for name in each.columns for other in by_columns.get((name,), [])]
        causes = [other for other in rivals if other is not each and _accounts_for(other, each)]
        if causes:
            echoes.setdefault(id(max(causes, key=lambda cause: cause.strength)), []).append(each)
        else:
            leaders.setdefault(each.columns, []).append(each)

    def below(finding: Finding) -> tuple[Finding, ...]:
        return tuple(f for echo in echoes.get(id(finding), []) for f in (echo, *below(echo)))

    def weight(group: list[Finding]) -> tuple[bool, float]:
        whole = [f for each in group for f in (each, *below(each))]
        return any(each.signal for each in whole), max(each.strength for each in whole)

    groups = sorted(leaders.values(), key=weight, reverse=True)
    return tuple(replace(each, echoes=below(each)) for group in groups for each in group)


def _place_in_column(finding: Finding) -> tuple[int, bool, float]:
    place = _CAUSES.index(finding.kind) if finding.kind in _CAUSES else len(_CAUSES)
    return place, not finding.signal, -finding.strength


def _accounts_for(cause: Finding, other: Finding) -> bool:
    """Say whether `other` is only what `cause`, a finding in one of its columns, would lead to."""
    if "missingness" in (cause.kind, other.kind):
        return False
    if cause.kind in _CAUSES:
        return _place_in_column(cause) < _place_in_column(other)
    if not cause.signal and cause.kind != "pile_up":
        # Noise on whole numbers leaves the other sample the rounded one. The step's own sd is 0.29.
        rounded = cause.kind == "spread" and other.kind == "rounding"
        return rounded and -cause.size / other.size > 0.3
    always, if_stronger = _SYMPTOMS.get(cause.kind, ((), ()))
    symptom = other.kind in (*if_stronger, "dependence")
    return other.kind in always or (symptom and cause.strength > other.strength)
