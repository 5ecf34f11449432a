"""One run on a monitored table: learning, testing what is new, keeping it, and accepting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

import numpy as np

from bochner._errors import InputError, check_count
from bochner.checking.feed import RUN_TIME, Content, Feed
from bochner.checking.outcomes import accepted, period_outcome, with_drifts
from bochner.checking.schedule import WEEK, Schedule
from bochner.checking.state import ADOPTED, LEARNED, Ledger, LedgerEntry
from bochner.monitoring.ranking import FEWEST_PERIODS
from bochner.monitoring.rows import History
from bochner.monitoring.series import monitor
from bochner.results.outcomes import ERROR, FAIL, PASS, Outcome, TableOutcome
from bochner.results.periods import PeriodComparisons
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import PeriodSketch
from bochner.sketches.sketching import sketch

READING = ("columns", "exclude", "read_options")
_SKETCHING = ("time", "every", "zone", "weights", "segments", "n_jobs", "rng")
_OF_ROWS = ("strata", "given", "allow")
_KEPT = 90  # periods by default, or four weeks if that is more


def sketched(data: Any, settings: Mapping[str, Any], like: Any = None) -> PeriodSketch:
    return sketch(data, like=like, **{name: settings[name] for name in (*READING, *_SKETCHING)})


class Run:
    """Brings the `reference` and the `ledger` up to date with a feed."""

    def __init__(
        self,
        feed: Feed,
        reference: PeriodSketch | None,
        ledger: Ledger,
        settings: Mapping[str, Any],
        fail_on: Sequence[str],
        keep: int | None,
        date: np.datetime64 | None,
    ) -> None:
        self.feed, self.clock, self.reference = feed, feed.clock, reference
        self.ledger, self.entries, self.number = ledger, ledger.entries, ledger.n_runs + 1
        self.settings, self.fail_on = settings, fail_on
        self.schedule = Schedule.of(self.clock, feed.periods, date)
        self.week = WEEK.get(self.clock.word, 0) * (not self.clock.numbered)
        self.keep = max(_KEPT, 4 * self.week) if keep is None else keep
        check_count("keep", self.keep, least=max(FEWEST_PERIODS, self.week))
        if reference is not None and not self.entries:
            ledger.adopt(reference, feed.periods)
        first = min(self._held, default=-np.inf)
        self.present = [key for key in sorted(feed.periods) if first <= key <= self.schedule.last]

    @property
    def _held(self) -> list[int]:
        return self.reference.keys.tolist() if self.reference else []

    @property
    def _needing_rows(self) -> list[str]:
        return [name for name in _OF_ROWS if self.settings[name]]

    def judge(self) -> None:
        """Judge what is new or has changed. If nothing is, the last run's outcomes stand."""
        ledger, periods = self.ledger, self.feed.periods
        fresh = [*filter(self._is_fresh, self.present)]
        if came := [k for k in fresh if k > ledger.latest and periods[k].n_rows >= THRESHOLD]:
            ledger.arrived, ledger.n_arrived = self.schedule.now, len(came) if self.entries else 1
        missing = [*self.schedule.missing(ledger, {key: periods[key] for key in self.present})]
        options = repr([self.fail_on, {**self.settings, "n_jobs": None}])
        if not (fresh or missing):
            last = ledger.last_run(self.schedule.last)
            if options != ledger.options or any(each.status == ERROR for each in last.values()):
                fresh = [key for key in self.present if key in last and not last[key].accepted]
        ledger.options, ledger.notes = options, [] if fresh else ledger.notes
        ledger.note_unreadable(self.feed.unreadable, self.number)
        for key in missing:
            self._enter(key, FAIL, "No rows have come.")
        fresh = self._learn(fresh)
        self._test([key for key in fresh if not self._is_open(key)])
        self._test([key for key in fresh if self._is_open(key)])

    def _is_open(self, key: int) -> bool:
        whole = self.settings["complete"] or self.clock.time == RUN_TIME
        return key >= self.schedule.first_open and not whole

    def _is_fresh(self, key: int) -> bool:
        """Fewer rows of an earlier period are stragglers, or what a moving window still holds."""
        if (entry := self.entries.get(key)) is None or (entry.is_open and not self._is_open(key)):
            return True
        own = self.feed.periods[key]
        fewer = own.n_rows < entry.content.n_rows and key < self.present[-1]
        if fewer and (entry.outcome.status == PASS or key == min(self.feed.periods)):
            return False
        return own[:2] != entry.content[:2]

    def _enter(self, key: int, status: str, reason: str, reported: bool = True) -> None:
        n_rows = self.feed.periods.get(key, Content()).n_rows
        self._record(key, Outcome(self.clock.name(key), status, reason, n_rows), reported)

    def _record(self, key: int, outcome: Outcome, reported: bool = True) -> None:
        content, run = self.feed.periods.get(key, Content()), self.number if reported else LEARNED
        self.entries[key] = LedgerEntry(content, run, outcome, self._is_open(key))

    def _learn(self, fresh: list[int]) -> list[int]:
        """Take periods on trust until there are enough, and return those that are left to test.

        Enough is also a whole week, or the first weekend would fail and never be learned. A first
        run takes all but the latest.
        """
        counts = {key: self.entries[key].content.n_rows for key in {*self._held} & {*self.entries}}

        def is_enough() -> bool:
            full = [key for key, n_rows in counts.items() if n_rows >= THRESHOLD]
            return len(full) >= FEWEST_PERIODS and max(full) - min(full) + 1 >= self.week

        learned, over = [], [key for key in fresh if not self._is_open(key)]
        for key in over:
            if not is_enough() or (self.reference is None and key != over[-1]):
                counts[key] = self.feed.periods[key].n_rows
                learned.append(key)
        if learned:
            self._trust(learned[-self.keep :])
        left, reason = fresh[len(learned) :], "It was taken on trust, to start the reference."
        if not is_enough():
            n_full = sum(n_rows >= THRESHOLD for n_rows in counts.values())
            learned, left = fresh, []
            reason = (
                f"Not tested yet. The reference has {n_full:,} {self.clock.word}(s) of at least "
                f"{THRESHOLD} rows, and needs {FEWEST_PERIODS}{', over a week' * bool(self.week)}."
            )
        for key in learned:
            self._enter(key, PASS, reason, reported=not left and key == learned[-1])
        return left

    def _trust(self, learned: list[int]) -> None:
        """The scales and cells are chosen again from all rows so far, if the source has them."""
        own = {key: self.entries[key] for key in self._held if key in self.entries}
        if any(e.run == ADOPTED or e.content != self.feed.periods.get(k) for k, e in own.items()):
            return self._merge(self._sketch(learned))
        self.reference = sketched(self.feed.rows([*self._held, *learned]), self.settings)
        if self.reference.columns != self.feed.columns:
            self.feed = replace(self.feed, columns=self.reference.columns)
            self.entries |= {k: replace(e, content=self.feed.periods[k]) for k, e in own.items()}

    def _sketch(self, keys: list[int]) -> PeriodSketch:
        return sketched(self.feed.rows(keys), self.settings, self.reference)

    def _test(self, keys: list[int]) -> None:
        if not keys:
            return
        try:
            result = self._monitored(new := self._sketch(keys), keys)
        except InputError as error:
            if len(keys) == 1:
                return self._enter(keys[0], ERROR, str(error))
            for key in keys:  # so that one period's error holds up no other
                self._test([key])
            return
        by_name, usual = {each.names[1]: each for each in result.comparisons}, []
        for key, name in zip(new.keys.tolist(), new.periods, strict=True):
            outcome = period_outcome(by_name[name], self.fail_on)
            if not self._is_open(key) and (key not in self.entries or self.entries[key].is_open):
                self.ledger.adapt(outcome, self.settings["alpha"])
            self._record(key, outcome)
            ordinary = not outcome.is_alarm or "tolerance" in self.fail_on
            usual.append(outcome.status == PASS and ordinary and not self._is_open(key))
        if "drift" not in self.fail_on:
            self.ledger.notes += map(str, result.drifts)
        elif usual:
            self._record(key, with_drifts(outcome, result.drifts))
        self.ledger.notes += [note for note in result.notes if "Failed check: " not in note]
        if any(usual):  # a profile cannot be cleared of the others
            self._merge(new if all(usual) else replace(new.take(usual), profile={}))

    def _monitored(self, new: PeriodSketch, keys: list[int]) -> PeriodComparisons:
        assert self.reference is not None
        settings = {**self.settings, "complete": not self._is_open(keys[-1])}
        settings["alpha"] = self.ledger.level(settings["alpha"])
        if not (asked := self._needing_rows):
            return cast(PeriodComparisons, monitor(self.reference, new, **settings))
        if len(held := [key for key in self._held if key in self.feed.periods]) < FEWEST_PERIODS:
            raise InputError(
                f"`{asked[0]}` needs the rows of at least {FEWEST_PERIODS} of the reference's "
                f"periods, and the source has those of {len(held)}."
            )
        old = History(self.feed.rows(held), self.reference.accepted)
        return cast(PeriodComparisons, monitor(old, self.feed.rows(keys), **settings))

    def _merge(self, new: PeriodSketch) -> None:
        self.reference = self._without(new).merge(new).last(self.keep)

    def _without(self, new: PeriodSketch) -> PeriodSketch:
        assert self.reference is not None
        return self.reference.take(~np.isin(self.reference.keys, new.keys))

    def accept(self) -> None:
        """Accept what this run reports. Its latest period brings those before it that are alike.

        A period from before the reference's last is only excused: the state has moved on since.
        """
        outcomes = {key: each.outcome for key, each in self.entries.items()}
        odd = {
            key: [[*columns] for columns in each.columns[:1]]
            for key, each in outcomes.items()
            if (each.status == FAIL or each.columns) and not each.accepted
        }
        keys = [key for key in self.ledger.last_run(self.schedule.last) if key in odd]
        latest = max({*keys} & {*self.present}, default=None)
        if latest is not None and latest >= self._held[-1]:
            earlier = (key for key in reversed(self.present) if key <= latest)
            keys += (alike := [*takewhile(lambda key: odd.get(key) == odd[latest], earlier)])
            new = self._sketch(alike)
            usual = self._without(new).accept(new, alpha=self.settings["alpha"])
            if self._needing_rows:  # after adjustments, a change may show only in the findings
                own = {*usual.accepted.get(alike[-1], ()), *map(tuple, outcomes[latest].columns)}
                usual = replace(usual, accepted={**usual.accepted, alike[-1]: tuple(sorted(own))})
            self.reference = usual.last(self.keep)
        for key in keys:
            self.entries[key] = replace(self.entries[key], outcome=accepted(outcomes[key]))

    def outcome(self, name: str) -> TableOutcome:
        ledger, about = self.ledger, ""
        outcomes, notes = [*ledger.last_run(self.schedule.last).values()], [*ledger.notes]
        for error, run in ledger.unreadable.values():
            if run == ledger.n_runs:
                outcomes.append(Outcome("", ERROR, error))
            else:
                notes.append(f"Still not read: {error}")
        if not (self.feed.periods or ledger.unreadable) and self.schedule.expects_rows(ledger):
            lacking = "are no rows in" if self.feed.source.parts else "is no file"
            outcomes = [Outcome("", FAIL, f"There {lacking} {self.feed.source.name!r}.")]
        if self.reference is not None and (names := self.reference.periods):
            span = f"from {names[0]} to {names[-1]}"
            about = f"The reference has {len(names):,} {self.clock.word}(s), {span}."
        history = [self.entries[key].outcome for key in sorted(self.entries)]
        nothing = Outcome("", PASS, "It has no period that the reference lacks.")
        return TableOutcome(name, outcomes or [nothing], about, notes, history)
