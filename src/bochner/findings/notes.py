"""What else a reader should know before acting on a verdict, such as measurement artefacts.

A note moves no p-value. Its thresholds are conventions, or a few standard errors.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.data.table import Table, spread_rows
from bochner.design.notes import INDEPENDENT
from bochner.instruments.coarsening import lattice_of
from bochner.results.finding import Finding
from bochner.results.plain import Note
from bochner.results.units import number, percent
from bochner.two_sample.differences import MIN_ALL_PAIRS
from bochner.two_sample.sums import Sums

_FEW_UNITS = 8
_MANY_MISSING = 0.1
_COLUMNS, _ROWS = 6, 5_000  # that are examined for measurement artefacts
_ADVICE = {
    "rounding": "One sample is rounded more coarsely in {}.",
    "counts": "{} could be counts, taken at different depths.",
    "proportional": "In {}, one sample could have noise in proportion to its values.",
}


def notes_on(
    sums: Sums,
    alpha: float,
    verdict: str,
    findings: Sequence[Finding],
    suspects: Sequence[str],
) -> Iterator[Note]:
    """Yield the notes, the gravest first."""
    yield from _on_codes(sums)
    yield from _on_missing(sums, findings)
    yield from sums.notes
    if sums.has_few_rows:
        yield Note(
            f"A sample has fewer than {MIN_ALL_PAIRS} rows, so the signal was tested with ranks "
            "and the exact paired test, which can see only large changes.",
            "few_rows",
        )
    if (design := sums.design) and design.units != "rows" and design.smallest_pvalue <= alpha:
        units = design.n_units[: 1 if design.paired else 2]
        if min(units) < _FEW_UNITS:
            yield Note(
                f"With {' and '.join(map(str, units))} {design.units}, only large differences "
                "can be found, and a change in the signal may pass as noise."
                + f" {INDEPENDENT}"
                * bool(design.evidence),
                "few_units",
            )
    explained = any(
        f.signal or verdict == "noise_like" for top in findings for f in (top, *top.echoes)
    )
    if verdict != "no_difference" and not explained:
        subject = "change in the signal" if verdict == "signal_differs" else "difference"
        yield Note(
            f"No single column or pair stands out as the {subject}. The most evidence is in "
            f"{listing(suspects or sums.features.encoding.names)}.",
            "no_finding",
        )


def _on_codes(sums: Sums) -> Iterator[Note]:
    """Point out repeated values that lie far from all the others."""
    codes: dict[str, list[str]] = {}
    for name in sums.features.encoding.numeric:
        if name in sums.piled_at_an_end and (code := sums.profile(name).code) is not None:
            codes.setdefault(number(code, 12), []).append(name)
    for text, names in [*codes.items()][:3]:
        x, y = map(percent, sums.profile(names[0]).share_of(float(text)))
        more = f" It is also in {listing(names[1:])}." if names[1:] else ""
        yield Note(
            f"{names[0]!r} is {text}, far from its other values, in {x} of A and {y} of B.{more} "
            f"If that is a code for a missing cell, blank it, or read files with --missing={text}.",
            "code",
        )


def _on_missing(sums: Sums, findings: Sequence[Finding]) -> Iterator[Note]:
    """Warn where a column's values differ and many of them are missing."""
    named = (name for f in findings if f.kind != "missingness" for name in f.columns)
    counted = (name for name in dict.fromkeys(named) if name in sums.missing_columns)
    if names := [name for name in counted if sums.missing_shares(name).max() > _MANY_MISSING]:
        yield Note(
            f"Many cells of {listing(names)} are missing. If their values are why, "
            "that can itself make or hide a difference.",
            "missing_cells",
        )


def notes_on_artefacts(
    sums: Sums, findings: Sequence[Finding], suspects: Sequence[str], allowed: Sequence[str]
) -> Iterator[Note]:
    """Look at the columns behind a change in the signal, except those with allowances or units."""
    behind = [each for each in findings if each.signal] or findings
    named = dict.fromkeys([*(name for each in behind for name in each.columns), *suspects])
    numeric = {*sums.features.encoding.numeric}
    numeric -= {each.columns[0] for each in findings if each.kind == "unit"}
    names = [name for name in named if name in numeric][:_COLUMNS]
    piled = [name for name in names if name in sums.piled_at_an_end]
    yield from [note for name in piled for note in _on_limit(sums, name)][:2]
    if sums.some_rows is None:
        return
    found: dict[str, list[str]] = {}
    for name in names:
        x, y = (_some_values(table, name) for table in sums.some_rows.tables.values())
        plain = name not in allowed and sums.units(name).about.unit != "level"
        if plain and min(len(np.unique(x)), len(np.unique(y))) > 2 and (word := _artefact(x, y)):
            found.setdefault(word, []).append(name)
    for word, own in found.items():
        advice = f'To test beyond that, use allow="{word}" (--allow {word}).'
        yield Note(f"{_ADVICE[word].format(listing(own, 3))} {advice}", "allow")


def _some_values(table: Table, name: str) -> Floats:
    values = np.asarray(table[name])
    values = values[np.isfinite(values)] if table.n_missing[name] else values
    return values[spread_rows(len(values), _ROWS)]


def _artefact(x: Floats, y: Floats) -> str | None:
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
    margin = 4 * error * 2**0.5 * ((sds / means) ** 2).max() * (1 + excess.max().clip(0))
    return bool(
        deeper
        and np.ptp(excess) < margin
        and excess.min() > -margin
        and np.ptp(1 / means) > margin / 2
    )


def _on_limit(sums: Sums, name: str) -> Iterator[Note]:
    """Both samples pile up at one end. Noise pushes more rows there, which looks like signal."""
    profile = sums.profile(name)
    if profile.distinct().min() < 10 or profile.code is not None:
        return
    used = np.flatnonzero(profile.shares.sum(axis=0))
    for word, cells in (("lowest", used), ("highest", used[::-1])):
        shares, inside = profile.shares[:, cells[0]], profile.shares[:, cells[1:6]]
        inside = inside * profile.exact[:, cells[1:6]]
        piled = (shares > (3 * inside).max(axis=1, initial=0.02)) & (shares * profile.n_rows > 5)
        if profile.exact[:, cells[0]].all() and piled.all():
            value = sums.units(name).value(profile.means[0, cells[0]], 6)
            x, y = map(percent, shares)
            yield Note(
                f"{name!r} piles up at its {word} value, {value}, in {x} of A and {y} of B. If "
                "that is a detection limit, more noise alone pushes more rows onto it, and counts "
                "as signal here.",
                "limit",
            )
