"""Ranking new periods among those of a reference."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bochner._errors import InputError
from bochner.comparison.tolerance import judge_closeness
from bochner.findings.columns import change_in_rows, row_count, shift
from bochner.findings.folding import with_allowances
from bochner.findings.kind import Draft
from bochner.monitoring.alarms import Alarms, sides_of
from bochner.monitoring.baseline import as_accepted
from bochner.monitoring.coverage import coverage_notes, skipped
from bochner.monitoring.drift import find_drifts
from bochner.monitoring.limits import calibration_of, periods_in_unit
from bochner.monitoring.measures import Measure
from bochner.monitoring.pooled import check_stuck, largest_change, pooled, sum_period
from bochner.monitoring.rows import Adjusted
from bochner.results.comparison import verdict_of
from bochner.results.episodes import Calendar
from bochner.results.finding import Finding
from bochner.results.methods import Procedure
from bochner.results.periods import PeriodComparison, PeriodComparisons
from bochner.results.plain import Note
from bochner.results.plot_data import PlotData
from bochner.results.sizes import EffectSize
from bochner.sketches.clock import Keys
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.period_sums import MOST_PAIRED
from bochner.sketches.periods import MAX_PERIODS, PeriodSketch, covered
from bochner.two_sample.question import Question

MOST_RANKED = 1_000  # of the reference's periods: the latest
FEWEST_PERIODS = 5  # periods, so that each has others to be scored against


def check_reference(reference: PeriodSketch, alpha: float) -> None:
    word = reference.clock.word
    if alpha < 1 / MOST_RANKED:
        raise InputError(
            f"Up to {MOST_RANKED:,} {word}s are ranked, so `alpha` must be at least 0.001."
        )
    if len(reference.keys) < FEWEST_PERIODS:
        raise InputError(
            f"The reference has {len(reference.keys):,} {word}(s), and needs at least "
            f"{FEWEST_PERIODS}. Give it more, or cut it finer with `every`."
        )


def rank_periods(
    adjusted: Adjusted,
    names: Mapping[int, str],
    dated: bool,
    question: Question,
    seed: int,
) -> PeriodComparisons:
    """`names` has those of the batches that were named or empty, by their periods' keys."""
    reference, new = adjusted.tested
    clock, rng = reference.clock, np.random.default_rng(seed)
    alarms, beyond = Alarms.of(reference, new, dated), _beyond(adjusted, dated, question.noise)
    left, new_left = adjusted.left or adjusted.tested
    current = as_accepted(reference)
    whole, whole_left, results = pooled(current), pooled(as_accepted(left)), {}
    settings = {"noise": question.noise, "alpha": float(question.alpha), "every": clock.every}
    settings |= {"reference_periods": len(reference.keys), "resampled": f"{clock.word}s"}
    calibration = calibration_of(reference, question.alpha)
    settings |= {"calibration": "rank" if calibration.by_rank else "tail", **question.settings}
    periods = [*reference.periods, *(names.get(k) or clock.name(k) for k in new.keys.tolist())]

    def result(key: int, pvalue: float, signal_pvalue: float) -> PeriodComparison:
        return PeriodComparison(
            verdict=verdict_of(pvalue, signal_pvalue, question.alpha),
            pvalue=pvalue,
            signal_pvalue=signal_pvalue,
            findings=(),
            effect_size=EffectSize(0.0, (0.0, 0.0)),
            names=("the reference", names.get(key) or clock.name(key)),
            n_rows=(reference.n_rows, 0),
            n_dropped=(reference.n_dropped, 0),
            columns=reference.columns,
            left_out=reference.left_out,
            notes=(),
            settings=settings,
            seed=seed,
            _plot_data=PlotData(),
            _periods=periods,
            _procedure=Procedure(sampling_weights=bool(reference.plan.weight_column)),
        )

    for i, key in enumerate(new.keys.tolist()):
        ranks, period = alarms.ranks(i, question), new.take([i])
        pvalue, signal_pvalue = float(ranks.pvalues.min()), ranks.signal_pvalue
        drafts, trace = alarms.findings(i, ranks)
        sums = sum_period(reference, whole, period)
        maps = adjusted.maps[i] if beyond else {}
        if beyond:
            mapped = beyond.ranks(i, question)
            signal_pvalue = max(pvalue, mapped.signal_pvalue)
            more, own = (
                beyond.findings(i, mapped) if signal_pvalue <= question.alpha else ([], None)
            )
            drafts = with_allowances(maps, more, drafts, sums, None)
            trace = own or trace
        values = adjusted.left and sum_period(left, whole_left, new_left.take([i]))
        findings = tuple(each.finding(sides_of(reference)) for each in drafts)
        close = judge_closeness(values or sums, maps, question, rng, findings)
        results[key] = replace(
            result(key, pvalue, signal_pvalue),
            findings=findings,
            estimates=alarms.estimates(i),
            score=float(ranks.scores.max()),
            limit=ranks.limit,
            scores=alarms.by_column(i, ranks, drafts),
            _trace=trace,
            effect_size=largest_change(sums),
            n_rows=(reference.n_rows, period.n_rows),
            left_out=sums.left_out,
            checks=(*sums.checks, *check_stuck(current, period, sums)),
            within_tolerance=close.within,
            distances=close.distances,
            _closeness=close.description,
        )
    for key, found in _empty_periods(
        reference, new, names, alarms.windows.cycle, dated, question.alpha
    ):
        if (unusual := found.pvalue <= question.alpha) or key in names:
            results[key] = replace(
                result(key, found.pvalue, found.pvalue), findings=(found,) * unusual
            )
    keys = sorted(results)
    last = results[keys[-1]]
    return PeriodComparisons(
        tuple(results[key] for key in keys),
        question.alpha,
        len(keys),
        pvalue=last.pvalue,
        signal_pvalue=last.signal_pvalue,
        seed=seed,
        period=clock.word,
        n_reference=len(reference.keys),
        n_independent=calibration.n_independent,
        _calendar=Calendar(keys, periods_in_unit(reference), clock.name),
        _drifts=tuple(find_drifts(reference, new, alarms.followed, dated, question.alpha)),
        _notes=(*adjusted.notes, *_notes(reference, new, dated)),
    )


def _beyond(adjusted: Adjusted, dated: bool, noise: str) -> Alarms | None:
    """Score the mapped periods in what noise spares, but for the means that offsets have set."""

    def is_signal(measure: Measure) -> bool:
        own = (adjusted.maps[0][n].words for n in measure.columns if n in adjusted.maps[0])
        fitted = measure.kind is shift and any("offset" in words for words in own)
        return noise in measure.invariant_to and not fitted

    return adjusted.beyond and Alarms.of(*adjusted.beyond, dated, is_signal)


def _empty_periods(
    reference: PeriodSketch,
    new: PeriodSketch,
    names: Mapping[int, str],
    cycle: int,
    dated: bool,
    alpha: float,
) -> Iterator[tuple[int, Finding]]:
    """Yield the periods without rows. Each is as unusual as such periods are in the reference."""
    keys, clock = reference.keys, reference.clock
    holes = np.array([*names], np.int64)
    if dated and len(new.keys):
        if len(expected := covered(new)) > MAX_PERIODS:
            raise InputError(
                f"The new rows run from {new.periods[0]} to {new.periods[-1]}, over the limit of "
                f"{MAX_PERIODS:,} {clock.word}s. Is one of those dates wrong?"
            )
        holes = np.union1d(holes, np.setdiff1d(expected, np.append(keys, skipped(new))))
    counts = reference.sums["rows"][:, 0]
    change = change_in_rows(np.array([counts.mean(), 0]))
    context = f"; reference {clock.word}s had {counts.min():,.0f} to {counts.max():,.0f}"
    cycles = [cycle] if cycle > 1 else [1, *clock.cycles[-1:] * dated]  # too short to tell which
    for key in np.setdiff1d(holes, new.keys).tolist():
        share = max(_share_empty(keys, key, each) for each in cycles)
        pvalue = max(share, min(1 / (1 + len(keys)), alpha))
        yield key, Draft(row_count, (), change, True, pvalue, 0.0, context=context).finding()


def _share_empty(keys: Keys, key: int, cycle: int) -> float:
    """Return the share of the periods at this place in a cycle that a reference has no rows for."""
    possible = (keys[-1] - key) // cycle - (keys[0] - 1 - key) // cycle
    return float(1 - np.sum(keys % cycle == key % cycle) / max(possible, 1))


def _notes(reference: PeriodSketch, new: PeriodSketch, dated: bool) -> Iterator[Note]:
    clock = reference.clock
    if n := reference.n_dropped + new.n_dropped:
        yield Note(f"{n:,} row(s) had no time, or a weight of 0, and were left out.", "no_time")
    yield from coverage_notes(new)
    if n := int(reference.sums["withheld"].sum() + new.sums["withheld"].sum()):
        text = f"{n:,} row(s) were saved under {THRESHOLD} to a {clock.word}, and so only counted."
        yield Note(text, "sketched")
    if not dated and clock.cycles:
        text = (
            f"The new rows have no {clock.time!r}, so daily or weekly patterns are not allowed for."
        )
        yield Note(text, "undated")
    if len(reference.plan.features.encoding.names) > MOST_PAIRED:
        yield Note(f"Pairs of columns are watched only up to {MOST_PAIRED} columns.", "sketched")
