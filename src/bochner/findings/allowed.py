"""The findings of a comparison in which effects of the instrument are allowed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bochner.findings.columns import measure_shift, shift
from bochner.findings.kind import Draft, Rejection
from bochner.inference.wild_bootstrap import SignFlips
from bochner.instruments.maps import ColumnMap
from bochner.two_sample.sums import Sums


@dataclass(frozen=True, eq=False)
class Allowed:
    columns: Mapping[str, ColumnMap]

    def of_signal(self, found: Sequence[Draft], plain: Sums, null: SignFlips) -> list[Draft]:
        everything = (each for top in found for each in ([top] if top.signal else top.echoes))
        return [self._as_beyond(each, plain, null) for each in everything if each.signal]

    def beside(self, beyond: Sequence[Draft], plain: Sequence[Draft]) -> list[Draft]:
        """Follow the findings of signal with the differences that noise or allowances explain."""
        known = {(each.columns, each.kind) for each in beyond}

        def demoted(findings: Sequence[Draft]) -> Iterator[Draft]:
            for each in findings:
                explained = self._touches(each) or not each.signal
                if explained and (each.columns, each.kind) not in known:
                    echoes = tuple(demoted(each.echoes))
                    yield replace(each, signal=False, allowed=each.signal, echoes=echoes)

        return [*beyond, *demoted(plain)]

    def _touches(self, found: Draft) -> bool:
        return found.kind.adjustable and any(name in self.columns for name in found.columns)

    def _as_beyond(self, found: Draft, plain: Sums, null: SignFlips) -> Draft:
        """Say on what scale it was found. A shift in logarithms is given as the plain one."""
        if not self._touches(found):
            return found
        logs = any(
            "proportional" in self.columns[n].words for n in found.columns if n in self.columns
        )
        if logs and found.kind is shift:
            change = measure_shift(Rejection(plain, "shift", found.columns, null))
            return replace(found, change=change, strength=change.strength, echoes=())
        return replace(found, lead=f"beyond what was allowed, {'and in logarithms, ' * logs}")
