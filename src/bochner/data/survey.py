"""What the columns of text in a source hold, found once so that all its batches are read alike."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from bochner._errors import InputError
from bochner.data.columns import Labels, concatenate
from bochner.data.frames import Spool
from bochner.data.table import Table, as_category, interpreted, spread_rows, text_of
from bochner.data.text import Spelling, recognise, tidy

_JUDGED_ROWS = 20_000  # at a time. A source with no more is read exactly as one table is


class TextSample(NamedTuple):
    """Cells from each column of text in some batches, and how many rows those have."""

    columns: dict[str, Labels]
    n_rows: int

    @classmethod
    def of(cls, table: Table) -> "TextSample":
        return cls({name: _thinned(text) for name, text in text_of(table).items()}, len(table))

    @classmethod
    def pool(cls, samples: Sequence["TextSample"]) -> "TextSample":
        names = dict.fromkeys(name for each in samples for name in each.columns)
        parts = {n: [each.columns[n] for each in samples if n in each.columns] for n in names}
        columns = {name: _thinned(as_category(concatenate(own))) for name, own in parts.items()}
        return cls(columns, sum(each.n_rows for each in samples))


def find_spellings(samples: Iterable[TextSample]) -> dict[str, Spelling]:
    """Judge a source's text, and look only as far as some column's spelling is open.

    >>> pages = [TextSample({"on": Labels.from_values([d])}, 1) for d in ("2/3/24", "1/25/24")]
    >>> find_spellings(pages)["on"].notation
    'month first'
    """
    found: dict[str, Spelling] = {}
    undecided: dict[str, Labels] = {}
    for run in _runs(samples):
        seen = TextSample.pool([TextSample(undecided, 0), *run]).columns
        for name in [name for name in seen if name not in found]:
            with suppress(InputError):  # a word that is a stray so far may yet be a category
                if (spelling := recognise(name, tidy(seen[name]))).settled:
                    found[name] = spelling
        if not (undecided := {name: text for name, text in seen.items() if name not in found}):
            break
    return found | {name: recognise(name, tidy(text)) for name, text in undecided.items()}


def read_alike(raw: Iterator[Table]) -> Iterator[Table]:
    """Interpret the batches of one source. Those that are looked at ahead wait in a spool."""
    spool = Spool()
    spellings = find_spellings(TextSample.of(spool.add(table)) for table in raw)
    for table in chain(spool.replay(), raw):
        yield interpreted(table, spellings)


def _runs(samples: Iterable[TextSample]) -> Iterator[list[TextSample]]:
    run, n_rows = list[TextSample](), 0
    for sample in samples:
        run.append(sample)
        if (n_rows := n_rows + sample.n_rows) >= _JUDGED_ROWS:
            yield run
            run, n_rows = [], 0
    if run:
        yield run


def _thinned(text: Labels) -> Labels:
    """Keep rows from all over a column, and one of each level, since a rare one may be telling."""
    if len(text) <= _JUDGED_ROWS:
        return text
    firsts = np.unique(text.codes, return_index=True)[1]
    firsts = firsts[spread_rows(len(firsts), _JUDGED_ROWS)]
    return text[np.union1d(firsts, spread_rows(len(text), _JUDGED_ROWS))].compact()
