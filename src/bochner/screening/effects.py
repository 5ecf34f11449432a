"""How large each group's difference is, and in which columns a hit has moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bochner._arrays import Floats, Mask
from bochner._errors import listing
from bochner.data.table import About
from bochner.data.vectors import FEW_PARTS, WIDE, VectorColumns, vectors_among
from bochner.findings import columns as kinds
from bochner.findings import relations, vectors
from bochner.findings.kind import NOISE_COULD, Change, Draft, FindingKind
from bochner.instruments.effects import signed_root
from bochner.results.segments import in_words
from bochner.results.sizes import cohens_h
from bochner.results.units import Units, number
from bochner.screening.features import Columns
from bochner.screening.layout import Difference, Sets, column_means, filled, quotient
from bochner.screening.noise import Invariants
from bochner.screening.pvalues import simes, two_sided
from bochner.screening.rows import Rows, Tested
from bochner.screening.scores import winsorised
from bochner.screening.tails import quantiles
from bochner.two_sample.question import Question

# These choose among words for a change that a test has found, and move no p-value.
_CLEAR = 2.58  # Φ⁻¹(0.995)
_WIDER = 1.2  # times the sd
_MOST_FINDINGS = 20  # of one kind in one group; a bound on time
_UNSURE_SHIFT = replace(kinds.shift, caveat=NOISE_COULD)


class Described(NamedTuple):
    """A hit's findings, all columns that moved, and the p-value that noise explains it."""

    drafts: list[Draft]
    columns: tuple[str, ...]
    signal_pvalue: float


@dataclass(frozen=True, eq=False)
class Effects:
    """The differences of all groups from the control."""

    rows: Rows
    tested: Tested
    question: Question

    @cached_property
    def of_columns(self) -> list["ColumnEffects"]:
        rows = self.rows
        parts = zip(rows.columns, self.tested.of_columns, strict=True)
        return [
            ColumnEffects(each, z, self._n_tests, self.question, rows.details) for each, z in parts
        ]

    @cached_property
    def _n_tests(self) -> int:
        """A column's location and spread each count as one, and each share."""
        return 2 * sum(len(each.names) for each in self.rows.columns) + len(self.rows.shares)

    @cached_property
    def share_differences(self) -> Difference:
        layout = self.rows.layout
        return layout.difference(layout.residuals(self.rows.indicators))

    @cached_property
    def shares(self) -> Floats:
        """What the control has in each group's strata, and what the group has."""
        own = self.rows.layout.groups.mean(self.rows.indicators)
        return filled(np.array([own - self.share_differences.value, own]).round(6).clip(0, 1))

    @cached_property
    def _share_pvalues(self) -> Floats:
        return two_sided(self.tested.of_shares) * self._n_tests

    def sizes(self) -> Floats:
        """Return the root of a sum of squares over the columns, in the control's sds."""
        squares = np.max([each.squared_sizes() for each in self.of_columns], axis=0, initial=0)
        if self.rows.shares:
            h = cohens_h(self.shares) * (self._share_pvalues <= self.question.alpha)
            of_column = np.unique([s.column for s in self.rows.shares], return_inverse=True)[1]
            squares = squares + sum(h[:, of_column == j].max(axis=1) ** 2 for j in {*of_column})
        return np.broadcast_to(np.sqrt(squares), self.tested.pvalues.shape)

    def describe(self, group: int) -> Described:
        pvalue = self.tested.pvalues[group]
        parts = [each.invariants.pvalue(group, each.is_noisier(group)) for each in self.of_columns]
        if self.rows.shares:
            parts.append(simes(two_sided(self.tested.of_shares[[group]]))[0])
        signal_pvalue = max(pvalue, simes(np.array([parts]))[0])
        signal = signal_pvalue <= self.question.alpha

        of_shares = [*self._of_shares(group)]
        by_segment = [[*each.drafts(group, signal)] for each in self.of_columns]
        mixed = any(each.columns[0] in self.question.segment_by for each in of_shares)
        drafts = [*of_shares, *_in_segments_or_all(by_segment, mixed)]
        if not drafts and self.of_columns:
            drafts = [self.of_columns[0].of_all_together(group, signal)]
        drafts = [
            replace(each, pvalue=float(max(each.pvalue, signal_pvalue if each.signal else pvalue)))
            for each in sorted(drafts, key=lambda each: (not each.signal, -each.strength))
        ]
        moved = [name for each in drafts for name in each.columns]
        moved += [name for each in self.of_columns[: not mixed] for name in each.moved(group)]
        if self.of_columns:
            drafts = self.of_columns[0].with_vectors(group, drafts)
        return Described(drafts, tuple(dict.fromkeys(moved)), float(signal_pvalue))

    def _of_shares(self, group: int) -> Iterator[Draft]:
        pvalues, told = self._share_pvalues[group], set()
        for j in np.argsort(pvalues)[: np.count_nonzero(pvalues <= self.question.alpha)]:
            (name, level), shares = self.rows.shares[j], self.shares[:, group, j]
            kind = kinds.missingness if level is None else kinds.category_shares
            if (name, kind) not in told:
                told.add((name, kind))
                change = (
                    kinds.change_in_missing(name, shares)
                    if level is None
                    else kinds.change_in_level(name, repr(level), shares)
                )
                yield Draft(kind, (name,), change, True, pvalues[j], change.strength)


def _in_segments_or_all(by_segment: Sequence[list[Draft]], mixed: bool) -> Iterator[Draft]:
    """Tell a change of all rows if every segment has it, or none does and the mix is the same."""
    whole, *local = by_segment or [[]]
    found: dict[tuple[str, ...], list[Draft]] = {}
    for each in (draft for drafts in local for draft in drafts):
        found.setdefault(each.columns, []).append(each)
    everywhere = {c for c, own in found.items() if len({d.lead for d in own}) == len(local)}
    for each in whole if not mixed else ():
        if each.columns in everywhere or each.columns not in found:
            yield replace(each, echoes=tuple(found.pop(each.columns, ())))
    yield from (each for own in found.values() for each in own)


@dataclass(frozen=True, eq=False)
class ColumnEffects:
    """Those in some `columns`, whose `z` are adjusted for `n_tests` by Bonferroni's rule."""

    columns: Columns
    z: dict[str, Floats]
    n_tests: int
    question: Question
    details: dict[str, About]

    @cached_property
    def residuals(self) -> Floats:
        return self.columns.layout.residuals(self.columns.values)

    @cached_property
    def difference(self) -> Difference:
        return self.columns.layout.difference(self.residuals)

    @cached_property
    def invariants(self) -> Invariants:
        return Invariants.of(self.columns, self.residuals, self.question.noise)

    @cached_property
    def sds(self) -> Floats:
        """Of each group's rows. A column that the control has constant gets its own scale there."""
        sds = np.sqrt(self.difference.of_rows)
        sds[0] = np.where(sds[0] > 1e-5, sds[0], 1)
        return sds

    @cached_property
    def shifts(self) -> Floats:
        """In the control's sds, and safe from one failed unit."""
        layout = self.columns.layout
        means, weight = layout.units.mean(self.residuals), layout.units.weight(self.residuals)
        limits = np.array([[-3], [3]]) * self.sds[0]
        means = winsorised(means, layout.group_of_unit, *limits)
        groups = Sets(layout.group_of_unit)
        return filled(quotient(groups.total(means * weight), groups.total(weight)) / self.sds[0])

    @cached_property
    def _pvalues(self) -> dict[str, Floats]:
        """The adjusted p-value of each kind of change in each column, or 1 if it is not told."""
        z, alpha, found = self.z, self.question.alpha, self.difference
        shift, spread = (two_sided(z[name]) * self.n_tests for name in ("location", "spread"))
        if "whitened" in z:  # it sees more where columns are correlated, but also their echoes
            own = z["location"][:, joint := self.columns.joint] * np.sign(z["whitened"])
            alone = (own > 2) & (shift.min(axis=1, keepdims=True) > alpha)
            shift[:, joint] = np.where(
                alone, two_sided(z["whitened"]) * self.n_tests, shift[:, joint]
            )
        # A shift also takes rows away from the centre, and noise also moves a mean.
        clear = np.abs(found.value) > _CLEAR * found.error
        logs = np.log((self.sds / self.sds[0]).clip(1e-9)) * np.sign(z["spread"])
        chance = 3 / np.sqrt(self.columns.layout.n_rows[:, None].clip(2) - 1)
        spread[~(logs > np.where(clear, np.maximum(np.log(_WIDER), chance / 1.5), 0))] = 1
        shift[(spread <= alpha) & ~clear] = 1
        shape = np.ones_like(shift)
        if "shape" in z:
            shape = np.minimum(*np.hsplit(two_sided(z["shape"]), 2)) * 2 * self.n_tests
            wider = (spread <= alpha) & (logs > np.log(_WIDER))
            shape[wider | ((shift <= alpha) & clear)] = 1
            shift[shape <= alpha] = spread[shape <= alpha] = 1
        return {"shift": shift, "spread": spread, "shape": shape}

    @cached_property
    def _told(self) -> dict[str, Mask]:
        return {name: p <= self.question.alpha for name, p in self._pvalues.items()}

    @cached_property
    def _in_sds(self) -> dict[str, Floats]:
        """Each kind of change, as the shift that would be as plain to see."""
        shape = np.maximum(*np.hsplit(np.abs(self.z["shape"]), 2)) if "shape" in self.z else 0
        spread = filled(np.abs(self.sds / self.sds[0] - 1))
        return {"shift": np.abs(self.shifts), "spread": spread, "shape": shape * self._errors}

    @cached_property
    def _errors(self) -> Floats:
        return filled(self.difference.variance**0.5 / self.sds[0])

    @cached_property
    def _pair_pvalues(self) -> Floats:
        z = self.z.get("pairs", self.z["location"][:, :0])
        return two_sided(z) * (self.n_tests + z.shape[1])

    @cached_property
    def _pairs_told(self) -> Mask:
        pairs, moved = self.columns.pairs, np.any([*self._told.values()], axis=0)
        told = self._pair_pvalues <= self.question.alpha
        return np.asarray(told & ~moved[:, pairs].any(axis=2))

    @cached_property
    def _widening(self) -> Floats:
        """The ratio of sds over all columns, in the groups whose rows lie farther out or in."""
        ratios = np.sqrt(column_means((self.sds / self.sds[0]).T ** 2))
        radius = self.z["whole"][:, 1] if "whole" in self.z else np.zeros(len(ratios))
        return np.where(
            np.log(ratios.clip(1e-9) ** np.sign(radius)) * (np.abs(radius) > 3) > np.log(_WIDER),
            ratios,
            1,
        )

    def squared_sizes(self) -> Floats:
        """Add the changes that stand out, and what the other columns have beyond chance."""
        told, errors = self._told, self._errors
        squares = sum((self._in_sds[name] ** 2 * told[name]).sum(axis=1) for name in told)
        if len(pairs := self.columns.pairs):
            squares += (
                np.sum((self.z["pairs"] * errors[:, pairs[:, 0]] * self._pairs_told) ** 2, 1) / 3
            )
        chance = filled(self.difference.error / self.sds[0]) ** 2 * ~told["shift"]
        rest = np.sum(self.shifts**2 * ~told["shift"] - chance, axis=1)
        rest = (rest - np.sqrt(2 * np.sum(chance**2, axis=1)) * (squares > 0)).clip(0)
        wider = (self._widening - 1) ** 2 * np.sum(~told["spread"], axis=1) * (squares == 0)
        return np.asarray(squares + rest + wider)

    def is_noisier(self, group: int) -> bool:
        return bool(self._told["spread"][group].any() or self._widening[group] != 1)

    def moved(self, group: int) -> list[str]:
        sizes = sum(self._in_sds[name][group] * told[group] for name, told in self._told.items())
        return [self.columns.names[j] for j in np.argsort(-sizes)[: np.count_nonzero(sizes)]]

    def drafts(self, group: int, signal: bool) -> Iterator[Draft]:
        """Yield the findings of a hit. None is signal unless the hit is."""
        segment, names = self.columns.segment, self.columns.names
        lead = f"{in_words(segment, self.details)}, " if segment else ""
        for name, measure in (
            ("shift", self._shift),
            ("spread", self._spread),
            ("shape", self._shape),
        ):
            sizes, told = self._in_sds[name][group], np.flatnonzero(self._told[name][group])
            for j in told[np.argsort(-sizes[told])][:_MOST_FINDINGS]:
                kind, change, invariant = measure(group, j)
                change, pvalue = change._replace(segment=segment), self._pvalues[name][group, j]
                yield Draft(
                    kind,
                    (names[j],),
                    change,
                    signal and invariant,
                    pvalue,
                    float(sizes[j]),
                    lead=lead,
                )
        for k in np.flatnonzero(self._pairs_told[group])[:_MOST_FINDINGS]:
            pair, layout = self.columns.pairs[k], self.columns.layout
            samples = (filled(self.residuals[layout.rows_of(g)][:, pair]) for g in (0, group))
            r = np.array([_correlation(*each.T) for each in samples])
            change = relations.change_in_correlation(both := (names[pair[0]], names[pair[1]]), r)
            pvalue = float(self._pair_pvalues[group, k])
            invariant = signal and self.question.noise == "independent"
            yield Draft(
                relations.dependence, both, change, invariant, pvalue, abs(change.size) / 3**0.5
            )

    def _shift(self, group: int, j: int) -> tuple[FindingKind, Change, bool]:
        name, scale, layout = self.columns.names[j], self.columns.scale[j], self.columns.layout
        size, error = (
            scale * each[group, j] for each in (self.difference.value, self.difference.error)
        )
        half = stdtrit(layout.freedom_of_groups()[group, 0], 0.975) * error
        subject, interval = f"the mean of {name!r} is", (float(size - half), float(size + half))
        if not abs(size) > half:
            a, b = (np.nanmedian(self.residuals[layout.rows_of(g), j]) for g in (0, group))
            size, subject = (
                scale * (b - a),
                f"typical values of {name!r}, if not the mean, are",
            )
        change = kinds.change_in_location(
            subject,
            self._units(j),
            float(size),
            scale * self.sds[0, j],
            interval if interval[0] * interval[1] > 0 else None,
        )
        invariant = np.abs(self.invariants.of_column(group, j)).max() > 2
        return _UNSURE_SHIFT, change, bool(invariant)

    def _spread(self, group: int, j: int) -> tuple[FindingKind, Change, bool]:
        sds = self.columns.scale[j] * np.sqrt(self.difference.of_rows[[0, group], j])
        return (
            kinds.spread,
            kinds.extra_spread(
                self.columns.names[j], self._units(j), float(signed_root(np.diff(sds**2)[0]))
            ),
            False,
        )

    def _shape(self, group: int, j: int) -> tuple[FindingKind, Change, bool]:
        """Give the decile of the control below which the two have the most different shares."""
        columns, units = self.columns, self._units(j)
        samples = [self.residuals[columns.layout.rows_of(g), j] for g in (0, group)]
        cuts = quantiles(samples[0][:, None], np.arange(1, 10) / 10)
        shares = np.array([(x <= cuts).sum(axis=1) / np.isfinite(x).sum() for x in samples])
        top = np.ptp(shares, axis=0).argmax()
        level = np.nanmean(columns.values[columns.layout.control, j]) + cuts[top, 0]
        cut = units.value(columns.centre[j] + columns.scale[j] * level, 3, columns.scale[j])
        change = kinds.change_in_shape(columns.names[j], f"at most {cut}", shares[:, top])
        invariant = np.abs(self.invariants.of_column(group, j)).max() > _CLEAR
        return replace(kinds.shape, caveat=NOISE_COULD), change, bool(invariant)

    def _units(self, j: int) -> Units:
        return Units(self.details.get(self.columns.names[j], About()))

    def of_all_together(self, group: int, signal: bool) -> Draft:
        """Describe a hit in which no column stands out."""
        widening = float(self._widening[group])
        z = self.z["spread" if widening != 1 and not signal else "location"][group]
        top = np.argsort(-np.abs(z))[:FEW_PARTS]
        names = tuple(self.columns.names[j] for j in top)
        if widening != 1 and not signal:
            wider = f"over all columns, the sd is {number(widening, 2)} times as large"
            sd = float(np.sqrt(np.mean((self.sds[0] * self.columns.scale)[top] ** 2)))
            size = sd * float(signed_root(np.array(widening**2 - 1)))
            change = Change(
                size, lambda sides: f"{wider} in {sides[1]}, most of all in {listing(names)}"
            )
            return Draft(kinds.spread, names, change, False, 0, abs(widening - 1))
        ways = ", ".join(
            f"{n!r} ({'higher' if z[j] > 0 else 'lower'})" for n, j in zip(names, top, strict=True)
        )
        size = float(np.linalg.norm(self.shifts[group, top]))
        change = Change(
            size,
            lambda sides: f"no column stands out alone in {sides[1]}; these moved most: {ways}",
        )
        return Draft(
            replace(relations.combination, caveat=NOISE_COULD), names, change, signal, 0, size
        )

    def with_vectors(self, group: int, drafts: list[Draft]) -> list[Draft]:
        """Give a vector one finding, unless a few parts are the whole difference."""
        names, moved = self.columns.names, set(self.moved(group))
        for whole in self._vectors:
            parts = [each for each in drafts if {*whole.parts} >= {*each.columns}]
            many = len(moved & {*whole.parts}) > (FEW_PARTS if whole.declared else WIDE)
            if parts and (many or (whole.declared and not moved)):
                own = np.isin(names, whole.parts)
                scale, found = self.columns.scale[own] ** 2, self.difference
                radii = np.sqrt(filled(found.of_rows[[0, group]][:, own]) @ scale).clip(1e-300)
                gap = filled(found.value[group] ** 2 - found.error[group] ** 2)[own] @ scale
                change = vectors.change_in_vector(
                    whole, max(float(gap), 0.0) ** 0.5 / radii[0], radii[1] / radii[0]
                )
                cause = replace(parts[0], kind=vectors.vector, columns=(whole.name,), change=change)
                cause = replace(cause, echoes=tuple(parts), lead="")
                drafts = [cause if d is parts[0] else d for d in drafts if d not in parts[1:]]
        return drafts

    @cached_property
    def _vectors(self) -> list[VectorColumns]:
        return vectors_among(self.columns.names, self.details)


def _correlation(x: Floats, y: Floats) -> float:
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-12))
