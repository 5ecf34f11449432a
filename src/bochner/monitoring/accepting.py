"""Finding what has changed in the periods that a user accepts, and since when."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np

from bochner._errors import InputError
from bochner.monitoring.alarms import Alarms
from bochner.monitoring.coverage import with_coverage
from bochner.monitoring.drift import find_drifts
from bochner.monitoring.measures import Measure
from bochner.monitoring.ranking import MOST_RANKED, check_reference
from bochner.results.episodes import ROWS
from bochner.sketches.period_embeddings import without_embeddings
from bochner.sketches.periods import PeriodSketch, periods_under_one_map
from bochner.sketches.sketch import Sketch
from bochner.sketches.sketching import sketch
from bochner.two_sample.question import Question


def accept(reference: PeriodSketch, data: Any, alpha: float) -> PeriodSketch:
    """A change covers the latest periods in which its alarms most outnumber the quiet ones.

    A drift that raises no alarm is accepted where it stands.
    """
    new = data if isinstance(data, Sketch | PeriodSketch) else sketch(data, like=reference)
    merged = reference.merge(new)  # type: ignore[arg-type]
    assert isinstance(new, PeriodSketch)
    if not len(new.keys):
        raise InputError("There are no rows to accept.")
    if reference.clock.counts_rows:
        new = new.starting_at(int(merged.keys[-1]) + 1 - len(new.keys))
    earlier = reference.take(reference.keys < new.keys[0]).take(slice(-MOST_RANKED, None))
    check_reference(earlier, alpha)
    pair = periods_under_one_map(without_embeddings(earlier), without_embeddings(new))
    alarms, question = Alarms.of(*with_coverage(*pair, False), True), Question(alpha=alpha)
    unusual = []
    for i in range(len(new.keys)):
        ranks = alarms.ranks(i, question)
        unusual.append(_subjects(compress(alarms.measures, ranks.scores > ranks.limit)))
    changes: dict[int, list[tuple[str, ...]]] = {int(new.keys[-1]): []}
    for subject in sorted(set().union(*unusual)):
        lead = np.cumsum([1 if subject in each else -1 for each in reversed(unusual)])
        if lead.max() > 0:
            changes.setdefault(int(new.keys[-1 - lead.argmax()]), []).append(subject)
    for drift in find_drifts(alarms.reference, alarms.new, alarms.followed, True, alpha):
        subject = () if drift.column == ROWS else (drift.column,)
        if drift.end == new.keys[-1] and subject not in chain(*changes.values()):
            changes[drift.end].append(subject)
    accepted = {k: tuple(sorted({*own, *merged.accepted.get(k, ())})) for k, own in changes.items()}
    return replace(merged, accepted={**merged.accepted, **accepted})


def _subjects(unusual: Iterable[Measure]) -> set[tuple[str, ...]]:
    """A column in several unusual pairs has changed itself, unless its partners have."""
    found = {tuple(sorted(each.columns)) for each in unusual}
    pairs = (own for own in found if len(own) == 2 and not any((name,) in found for name in own))
    return found | {(name,) for name, n in Counter(chain(*pairs)).items() if n > 1}
