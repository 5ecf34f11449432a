"""What is kept for a table between runs."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from math import exp, inf, log
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from bochner._errors import InputError
from bochner._files import replacing
from bochner.checking.feed import Content
from bochner.monitoring.ranking import MOST_RANKED
from bochner.results.outcomes import PASS, Outcome
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.periods import PeriodSketch

ADOPTED, LEARNED = -1, 0  # in place of a run's number, for periods that no run reports
# These hold the rate in the `censoring` section of benchmarks/check.py.
_STEP, _MOST_SLACK, _NEAR = 0.5, log(20), 2


class State(NamedTuple):
    folder: Path
    name: str

    def file(self, ending: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / (quote(self.name, safe=" ").replace(".", "%2E") + ending)


@dataclass(frozen=True)
class LedgerEntry:
    """A period as it was in the `run` that gave this `outcome`."""

    content: Content
    run: int
    outcome: Outcome
    is_open: bool = False


@dataclass
class Ledger:
    """What became of each period, so that a run judges only what is new and a retry repeats it.

    The latest periods `arrived` at this Unix time, `n_arrived` at once. A file that is `unreadable`
    has its error, and the run that first gave it. For `slack`, see `adapt`.
    """

    entries: dict[int, LedgerEntry] = field(default_factory=dict)
    unreadable: dict[str, tuple[str, int]] = field(default_factory=dict)
    arrived: float = 0.0
    n_arrived: int = 1
    slack: float = 0.0
    options: str = ""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path, reference: PeriodSketch | None) -> "Ledger":
        """A ledger holds only for the reference that it was saved with."""
        held = read_json(path) if path.exists() else {}
        if held.pop("map_id", "") != (reference and reference.plan.map_id):
            return cls()
        entries = {
            int(key): LedgerEntry(
                Content(*own["content"]), own["run"], Outcome(**own["outcome"]), own["is_open"]
            )
            for key, own in held["entries"].items()
        }
        return replace(cls(**held), entries=entries)

    def save(self, path: Path, reference: PeriodSketch | None) -> None:
        """Forget the periods that the reference has left behind, and the earlier runs' traces."""
        first, n_runs = min(reference.keys if reference else [], default=-inf), self.n_runs
        entries = {
            key: each
            if each.run == n_runs
            else replace(each, outcome=replace(each.outcome, _trace=None))
            for key, each in self.entries.items()
            if key >= first or each.run == n_runs
        }
        held = asdict(replace(self, entries=entries))
        write_json(path, {"map_id": reference and reference.plan.map_id, **held})

    def adopt(self, reference: PeriodSketch, periods: Mapping[int, Content]) -> None:
        """Enter the periods of a reference that was made elsewhere."""
        counts = reference.sums["rows"][:, 0].astype(int).tolist()
        for key, name, n_rows in zip(
            reference.keys.tolist(), reference.periods, counts, strict=True
        ):
            own = periods.get(key, Content())
            outcome = Outcome(name, PASS, "It was in the reference.", n_rows)
            self.entries[key] = LedgerEntry(
                own if own.n_rows == n_rows else Content(n_rows), ADOPTED, outcome
            )

    def level(self, alpha: float) -> float:
        """Return the level at which to test, for `alpha` of ordinary periods to alarm."""
        return min(alpha, max(alpha * exp(-self.slack), 1 / MOST_RANKED))

    def adapt(self, outcome: Outcome, alpha: float) -> None:
        """Lower the level after an alarm that may be by chance, and otherwise raise it a little.

        A reference that keeps no alarm loses its tail, so its limit would sink for ever: in three
        simulated years, until every other day alarms. This is adaptive conformal inference (Gibbs
        and Candès, 2021) on a log scale. A far or a lasting alarm does not count.
        """
        tested = (self.entries[key].outcome for key in sorted(self.entries, reverse=True))
        before = next((each for each in tested if each.verdict), None)
        lasting = before is not None and before.is_alarm
        near = (outcome.score or 0) < _NEAR * (outcome.limit or 0)
        step = _STEP * ((outcome.is_alarm and near and not lasting) - alpha)
        self.slack = min(max(self.slack + step, 0), _MOST_SLACK)

    def note_unreadable(self, errors: Mapping[str, str], run: int) -> None:
        known = {(name, error): first for name, (error, first) in self.unreadable.items()}
        self.unreadable = {name: (e, known.get((name, e), run)) for name, e in errors.items()}

    @property
    def n_runs(self) -> int:
        """Count the runs that found something new."""
        runs = [each.run for each in self.entries.values()]
        return max([0, *runs, *(run for _, run in self.unreadable.values())])

    @property
    def latest(self) -> float:
        """The last period that had rows or was missed, but for stray dates."""
        real = (k for k, each in self.entries.items() if not 0 < each.content.n_rows < THRESHOLD)
        return max(real, default=-inf)

    def last_run(self, until: float) -> dict[int, Outcome]:
        """Return the outcomes of the last run that judged periods up to one."""
        own = {key: each for key, each in sorted(self.entries.items()) if key <= until}
        last = max([1, *(each.run for each in own.values())])
        return {key: each.outcome for key, each in own.items() if each.run == last}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{str(path)!r} is damaged. Restore it, or delete it.") from None


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(content).encode())
