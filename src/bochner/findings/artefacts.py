"""The marks that an instrument leaves on a column, and the notes that say what to do about them."""

from collections.abc import Iterator, Sequence

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.data.table import Table, spread_rows
from bochner.instruments.coarsening import lattice_of
from bochner.results.finding import Finding
from bochner.results.plain import Note
from bochner.results.units import percent
from bochner.two_sample.sums import Sums

_COLUMNS, _ROWS = 6, 5_000
_ADVICE = {
    "rounding": "One sample is rounded more coarsely in {}.",
    "counts": "{} could be counts, taken at different depths.",
    "proportional": "In {}, one sample could have noise in proportion to its values.",
}


def notes_on_marks(
    evidence: Sums, findings: Sequence[Finding], suspects: Sequence[str], allowed: Sequence[str]
) -> Iterator[Note]:
    """Look at the columns behind a change in the signal, except those with allowances."""
    named = dict.fromkeys([*(name for f in findings for name in f.columns), *suspects])
    names = [name for name in named if name in evidence.features.encoding.numeric][:_COLUMNS]
    piled = [name for name in names if name in evidence.piled_at_an_end]
    yield from [note for name in piled for note in _on_limit(evidence, name)][:2]
    if evidence.rows is None:
        return
    marked: dict[str, list[str]] = {}
    for name in names:
        x, y = (_some_values(table, name) for table in evidence.rows.tables.values())
        plain = name not in allowed and evidence.units(name).about.unit != "level"
        if plain and min(len(np.unique(x)), len(np.unique(y))) > 2 and (word := _mark(x, y)):
            marked.setdefault(word, []).append(name)
    for word, own in marked.items():
        advice = f'To test beyond that, use allow="{word}" (--allow {word}).'
        yield Note(f"{_ADVICE[word].format(listing(own, 3))} {advice}", "allow")


def _some_values(table: Table, name: str) -> Floats:
    values = np.asarray(table[name])
    values = values[np.isfinite(values)] if table.n_missing[name] else values
    return values[spread_rows(len(values), _ROWS)]


def _mark(x: Floats, y: Floats) -> str | None:
    if max(float(np.abs(each).max()) for each in (x, y)) > 1e100:  # no instrument gave these
        return None
    steps = np.array([(lattice_of(each) or (0, 0.0))[1] for each in (x, y)])
    lowest, means = min(x.min(), y.min()), np.array([x.mean(dtype=float), y.mean(dtype=float)])
    sds = np.array([x.std(dtype=float), y.std(dtype=float)])
    error = (1 / len(x) + 1 / len(y)) ** 0.5
    coarse = int(steps.argmax())
    if lowest >= 0 and steps.all() and _are_counts(means / steps, sds / steps, error):
        return "counts"
    if steps[coarse] > 1.5 * steps.min() and steps[coarse] > sds[coarse] / 5:
        return "rounding" if np.ptp(means) < steps[coarse] / 2 + 3 * error * sds.max() else None
    if lowest > 0:
        logs = np.log(x, dtype=float), np.log(y, dtype=float)
        shift, wider = np.diff([[each.mean(), each.var()] for each in logs], axis=0)[0]
        variance = max(each.var() for each in logs)
        clear = abs(wider) > 4 * error * variance * 2**0.5
        # Such noise lowers the mean logarithm by up to half of what it adds to its variance.
        kept = abs(shift + wider / 4) < abs(wider) / 4 + 3 * error * variance**0.5
        return "proportional" if clear and kept else None
    return None


def _are_counts(means: Floats, sds: Floats, error: float) -> bool:
    """Counts at two depths differ in their mean, and agree in (variance − mean) / mean²."""
    excess = (sds**2 - means) / means**2
    deeper = abs(np.log(means[1] / means[0])) > 3 * error * (sds / means).max()
    slack = 4 * error * 2**0.5 * ((sds / means) ** 2).max() * (1 + excess.max().clip(0))
    return bool(
        deeper
        and np.ptp(excess) < slack
        and excess.min() > -slack
        and np.ptp(1 / means) > slack / 2
    )


def _on_limit(evidence: Sums, name: str) -> Iterator[Note]:
    """Both samples pile up at one end. Noise pushes more rows there, which looks like signal."""
    profile = evidence.profile(name)
    if profile.distinct().min() < 10 or profile.code is not None:
        return
    used = np.flatnonzero(profile.shares.sum(axis=0))
    for word, cells in (("lowest", used), ("highest", used[::-1])):
        shares, inside = profile.shares[:, cells[0]], profile.shares[:, cells[1:6]]
        inside = inside * profile.exact[:, cells[1:6]]
        piled = (shares > np.maximum(3 * inside.max(axis=1), 0.02)) & (shares * profile.n_rows > 5)
        if profile.exact[:, cells[0]].all() and piled.all():
            value = evidence.units(name).value(profile.means[0, cells[0]], 6)
            x, y = map(percent, shares)
            yield Note(
                f"{name!r} piles up at its {word} value, {value}, in {x} of A and {y} of B. If "
                "that is a detection limit, more noise alone pushes more rows onto it, and counts "
                "as signal here.",
                "limit",
            )
