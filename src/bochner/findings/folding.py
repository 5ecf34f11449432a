"""Which findings are explained: by others, as each kind declares, or by what `allow` permits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bochner.findings.columns import measure_shift, shift
from bochner.findings.kind import Draft, Rejection
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.maps import Maps
from bochner.two_sample.sums import Sums


def fold_echoes(drafts: Sequence[Draft]) -> list[Draft]:
    """Return those that nothing accounts for, in their order, with the rest as their `echoes`.

    An echo goes under the strongest of its causes. A cause is a finding in one column, or a vector.
    It may account for findings in that column, and for those whose segment the column defines.
    """
    drafts = _most_specific(drafts)
    by_column: dict[str, list[Draft]] = {}
    for each in drafts:
        for name in each.parts or each.columns * (len(each.columns) == 1):
            by_column.setdefault(name, []).append(each)
    echoes: dict[Draft | None, list[Draft]] = {}
    for each in drafts:
        names = (*each.columns, *(each.change.segment or ()))
        rivals = (other for name in names for other in by_column.get(name, ()))
        causes = (other for other in rivals if other is not each and _explains(other, each))
        echoes.setdefault(max(causes, key=lambda c: c.strength, default=None), []).append(each)

    def below(cause: Draft) -> Iterator[Draft]:
        yield from cause.echoes
        for echo in echoes.get(cause, ()):
            yield from (replace(echo, echoes=()), *below(echo))

    return [replace(each, echoes=tuple(below(each))) for each in echoes.get(None, ())]


def _explains(cause: Draft, other: Draft) -> bool:
    outdone = not cause.parts and cause.strength > other.yields_above
    return outdone or cause.kind.explains(cause, other)


def _most_specific(drafts: Sequence[Draft]) -> list[Draft]:
    """Drop each omnibus finding that shares a column with another, unless it alone is signal."""
    omnibus = sorted((c for c in drafts if c.kind.omnibus), key=lambda c: c.place)
    kept = set(drafts).difference(omnibus)
    for each in omnibus:
        said = {name for other in kept if other.signal >= each.signal for name in other.columns}
        if said.isdisjoint(each.columns):
            kept.add(each)
    return [each for each in drafts if each in kept]


def with_allowances(
    maps: Maps, beyond: Sequence[Draft], plain: Sequence[Draft], sums: Sums, null: SignFlips | None
) -> list[Draft]:
    """Follow the signal `beyond` the maps with the `plain` findings that noise or those explain.

    The `sums` and their `null` are the plain ones.
    """
    everything = (each for top in beyond for each in ([top] if top.signal else top.echoes))
    signal = [_as_beyond(each, maps, sums, null) for each in everything if each.signal]
    known = {(each.columns, each.kind) for each in signal}

    def demoted(findings: Sequence[Draft]) -> Iterator[Draft]:
        for each in findings:
            explained = _is_mapped(each, maps) or not each.signal
            if explained and (each.columns, each.kind) not in known:
                echoes = tuple(demoted(each.echoes))
                yield replace(each, signal=False, allowed=each.signal, echoes=echoes)

    return [*signal, *demoted(plain)]


def _is_mapped(found: Draft, maps: Maps) -> bool:
    return found.kind.adjustable and any(name in maps for name in found.columns)


def _as_beyond(found: Draft, maps: Maps, plain: Sums, null: SignFlips | None) -> Draft:
    """Say on what scale it was found. A shift in logarithms is given as the plain one."""
    if not _is_mapped(found, maps):
        return found
    logs = any("proportional" in maps[name].words for name in found.columns if name in maps)
    if logs and found.kind is shift and null:
        change = measure_shift(Rejection(plain, "shift", found.columns, null))
        return replace(found, change=change, strength=change.strength, echoes=())
    return replace(found, lead=f"beyond what was allowed, {'and in logarithms, ' * logs}")
