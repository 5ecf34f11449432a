"""Which findings are only echoes of others. Each kind says what it explains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bochner.findings.kind import Draft


def fold(drafts: Sequence[Draft]) -> list[Draft]:
    """Return those that nothing accounts for, in their order, with the rest as their `echoes`.

    An echo goes under the strongest of its causes. A cause is a finding in one column, or a vector.
    """
    drafts = _most_specific(drafts)
    by_column: dict[str, list[Draft]] = {}
    for each in drafts:
        for name in each.parts or each.columns * (len(each.columns) == 1):
            by_column.setdefault(name, []).append(each)
    echoes: dict[Draft | None, list[Draft]] = {}
    for each in drafts:
        rivals = (other for name in each.columns for other in by_column.get(name, ()))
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
