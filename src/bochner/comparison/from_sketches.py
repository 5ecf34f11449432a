"""The `Sums` of two sketches."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from bochner._arrays import Floats
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner._errors import InputError, listing
from bochner.design.design import against_ratio_bias
from bochner.design.partitions import Partition
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.levels import bins_of
from bochner.embeddings.summary import Arrays, Summary
from bochner.findings.checks import check_sketched, respelt
from bochner.findings.constants import LABEL, check_modes, modes_of_sketches
from bochner.findings.kind import Draft
from bochner.findings.sketched_segments import drafts_of_sketches
from bochner.inference.heavy_rows import UnitWeights
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.results.plain import Note
from bochner.segments.sketched import SketchedSegments
from bochner.sketches.parts import THRESHOLD
from bochner.sketches.sketch import Sketch, under_one_map
from bochner.sketches.strata import StratifiedSketch, by_stratum, levels_of
from bochner.two_sample.differences import MIN_ALL_PAIRS
from bochner.two_sample.local import KeyedSums, LocalSums
from bochner.two_sample.sums import Sums

_ALIKE = 1.25  # the ratio up to which random groups count as equally full


def sum_sketches(
    a: Sketch, b: Sketch, names: tuple[str, str], rng: np.random.Generator, *, keep: bool = False
) -> Sums:
    """Sum up the strata that both have. Without strata, each sketch is one.

    Constants that have changed are left out, unless we must `keep` every column.
    """
    a, b = under_one_map(a, b)
    shared = _shared_strata(a, b)
    keys, pairs = [*shared], [*shared.values()]
    for sketch, name in zip((a, b), names, strict=True):
        _check_enough(sketch, name)
    for side, name in enumerate(names):
        if (n_rows := sum(pair[side].values.n_rows for pair in pairs)) < MIN_ALL_PAIRS:
            raise InputError(
                f"Only {n_rows} row(s) of {name} are in strata that the other has too."
            )
    strata = [
        _of_stratum(a, b, factor, names, len(pairs) == 1, rng)
        for (a, b), factor in zip(pairs, _stratum_factors(pairs), strict=True)
    ]
    strata = [*map(_about_pooled_center, strata)] if len(strata) > 1 else strata
    sums, columns = Sums.of_strata(strata), a.features.encoding.names
    checks = [*check_modes(modes_of_sketches(sums, columns), columns, a.details)]
    labels = {check.columns[0]: LABEL for check in checks if check.kind == "constant"}
    if keep or not 0 < len(labels) < len(columns):
        labels = {}
    else:
        sums = Sums.of_strata(strata := [_without_constants(each, labels) for each in strata])
    sums = replace(sums, checks=[*sums.checks, *checks], left_out=sums.left_out | labels)
    if serial := sorted({name for pair in pairs for each in pair for name in each.serial}):
        text = (
            f"Rows share subjects or resemble their neighbours in {listing(serial)}, but a sketch "
            "takes them as independent, so the p-values are too small. Compare the rows in memory, "
            "or sketch them by period and use `monitor`."
        )
        sums = replace(sums, notes=[Note(text, "serial"), *sums.notes])
    if not (isinstance(a, StratifiedSketch) and isinstance(b, StratifiedSketch)):
        return sums
    features = reduce(FeatureMap.shared_with, (pair[0].features for pair in pairs), a.features)
    features = features.without(labels)
    sources = [replace(each, features=features) for each in sums.sources]
    partition, groups = Partition([*map(levels_of(a, b).__getitem__, keys)]), sums.random_groups
    cells = KeyedSums.of(partition, sources, groups, np.arange(len(groups.sample)))
    alone = [
        s.n_rows - sum(pair[side].values.n_rows for pair in pairs) for side, s in enumerate((a, b))
    ]
    text = (
        f"{alone[0]:,} row(s) of A and {alone[1]:,} of B are in strata that the other sample has "
        "no sums of, and were left out."
    )
    return replace(
        sums,
        sources=sources + [LocalSums(features, (), partitions=[cells])] * (len(keys) > 1),
        shown=sources,
        n_dropped=(a.n_dropped + alone[0], b.n_dropped + alone[1]),
        notes=[*[Note(text, "lone_strata")] * any(alone), *sums.notes],
    )


def search_sketches(a: Sketch, b: Sketch, sums: Sums, *, offsets: bool) -> list[Draft] | None:
    """Return the changes in segments, or None if the sketches have no cells to search."""
    if a.segment_map is None or b.segment_map is None or len(a.segment_map.cells) == 1:
        return None
    both = SketchedSegments(a.segment_map, [*_shared_strata(a, b).values()])
    encoding = replace(
        a.features.encoding, levels={**a.features.encoding.levels, **sums.features.encoding.levels}
    )
    return drafts_of_sketches(both, encoding, offsets)


def _shared_strata(a: Sketch, b: Sketch) -> dict[str, tuple[Sketch, Sketch]]:
    own, other = ({k: s for k, s in by_stratum(each).items() if s.values.n_rows} for each in (a, b))
    return {key: under_one_map(own[key], other[key]) for key in sorted(own.keys() & other.keys())}


def _stratum_factors(pairs: Sequence[tuple[Sketch, Sketch]]) -> Floats:
    """Return the mean weight that each stratum gets. Its contrast divides by both samples' own."""
    n_rows, effective, totals = np.transpose(
        [[(s.values.n_rows, s.effective_rows, s.values.weight.sum()) for s in p] for p in pairs]
    )
    means = totals / n_rows * (n_rows.sum(axis=1) / totals.sum(axis=1))[:, None]
    factors = against_ratio_bias(means.prod(axis=0), (1 / effective - 1 / n_rows).clip(0).sum(0))
    return factors / factors.mean()


def _of_stratum(
    a: Sketch,
    b: Sketch,
    factor: float,
    names: tuple[str, str],
    may_match: bool,
    rng: np.random.Generator,
) -> Sums:
    if size := may_match and _group_size_to_match(a, b):
        a, b = _with_groups_of(size, a), _with_groups_of(size, b)
    values = FeatureSums(
        a.features, [_in_rows(s.values, s, factor) for s in (a, b)], totals_rng=rng
    )
    checks = list(check_sketched([a.left_out, b.left_out], names[0]))
    lost = {name for check in checks if check.kind == "lost_column" for name in check.columns}
    held = np.array([name not in lost for name in (*a.columns, *a.aside)])[:, None]
    counts = [replace(s.gaps, sums={"missing": s.gaps.sums["missing"] * held}) for s in (a, b)]
    gaps = replace(values, parts=[*map(_in_rows, counts, (a, b), (factor, factor))])
    sources = [values, gaps] if any(each.sums["missing"].any() for each in counts) else [values]
    for name in a.features.encoding.levels:
        checks += respelt(name, _levels_in(a, b, name), _levels_in(b, a, name))
    groups = RandomGroups.of_sketches(*(len(p.counts) for p in values.parts), matched=bool(size))
    weights = [
        UnitWeights.of_sketch(s.values.only(s.values.counts > 0), s.max_weight) for s in (a, b)
    ]
    return Sums(
        names=names,
        random_groups=replace(groups, unit_weights=UnitWeights.joined(weights)),
        sources=sources,
        shown=sources,
        missing_columns=(*a.columns, *a.aside),
        left_out={**a.left_out, **b.left_out},
        n_dropped=(a.n_dropped, b.n_dropped),
        checks=checks,
        notes=_notes(a, b, values),
        details=a.details,
        weighted_sketch=any(each.values.weights is not None for each in (a, b)),
        new_levels={name: {*own, *b.unseen[name]} for name, own in a.unseen.items()},
    )


def _about_pooled_center(stratum: Sums) -> Sums:
    """Turn a stratum's Fourier sums to the circular mean of both samples.

    Its centre was fitted to one sample, which therefore lies closer to it. Over many small strata,
    that would add up to a difference in spread.
    """
    values, *gaps = stratum.sources
    d, shifts = len(stratum.features.encoding.numeric), np.zeros(stratum.features.encoding.width)
    lowest = values.read("axes", slice(d))[0][..., 0]
    shifts[:d] = np.angle(lowest.sum(axis=0)) / AXIS_FREQUENCIES[0]
    parts = [values.features.turned(part, shifts) for part in values.parts]
    sources = [replace(values, parts=parts), *gaps]
    return replace(stratum, sources=sources, shown=sources)


def _without_constants(sums: Sums, names: Collection[str]) -> Sums:
    """Take out columns that have one value in each sample. Those only turn a whole row's phases."""
    features, d = sums.features, len(sums.features.encoding.numeric)
    kept = ~np.isin(features.encoding.owners, [*names])
    pairs = kept[features.pairs].all(axis=1)
    blocks: dict[str, Any] = dict.fromkeys(("moments", "histograms", "tails"), kept[:d])
    blocks |= {"axes": kept, "pairs": pairs, "products": pairs}

    def select(arrays: Arrays, axis: int) -> dict[str, Any]:
        found = dict(arrays)
        for name in blocks.keys() & arrays.keys():
            found[name] = found[name].compress(blocks[name][: found[name].shape[axis]], axis)
        for name in () if pairs.any() else ("pairs", "products"):
            found.pop(name, None)
        return found | {name: found[name][..., kept[d:]] for name in {"levels"} & found.keys()}

    def reduced(part: Summary) -> Summary:
        row = np.append(part.mean("moments")[:, 0], part.mean("levels")[0]) * ~kept
        sums, totals = select(features.turned(part, row).sums, 1), select(part.totals, 0)
        return replace(part, sums=sums, totals=totals, absent=select(part.absent, 1))

    values, *gaps = (replace(each, features=features.without(names)) for each in sums.sources)
    sources = [replace(values, parts=[*map(reduced, values.parts)]), *gaps]
    return replace(sums, sources=sources, shown=sources)


def _group_size_to_match(*sketches: Sketch) -> float:
    """Return the rows in a random group of the smaller sketch, if saving has made those the fuller.

    A wild bootstrap of its few groups would have little power. With the other's pooled to the same
    size, permutations suffice. See the section `small` of benchmarks/sketches.py.
    """
    small, large = sorted((each.values for each in sketches), key=lambda each: each.n_rows)
    own, other = (each.counts[each.counts > 0] for each in (small, large))
    pooled = own.min() >= THRESHOLD and len(own) < len(small.counts) / 2
    unweighted = small.weights is None and large.weights is None
    return float(own.mean()) if pooled and unweighted and other.mean() < _ALIKE * own.mean() else 0


def _with_groups_of(size: float, sketch: Sketch) -> Sketch:
    counts = sketch.values.counts
    if _ALIKE * counts.sum() > size * np.count_nonzero(counts):
        return sketch
    ranks = (counts.cumsum() - counts / 2) / counts.sum()
    places = (ranks * (n := round(counts.sum() / size))).astype(np.intp).clip(max=n - 1)
    return replace(sketch, values=sketch.values.pooled(places), gaps=sketch.gaps.pooled(places))


def _in_rows(summary: Summary, sketch: Sketch, mean: float) -> Summary:
    """Keep the random groups that have values, and give any weights this `mean`."""
    if summary.weights is not None or mean != 1:
        summary = summary.scaled(mean * summary.n_rows / summary.weight.sum())
    return summary.only(sketch.values.counts > 0)


def _notes(a: Sketch, b: Sketch, values: FeatureSums) -> list[Note]:
    encoding, last = a.features.encoding, a.features.pairs.max(initial=0)
    unseen = {
        "keys that repeat": bool(a.aside),
        "pairs of columns, which are too many here": lacks_pairs(a),
        "pairs with categories": bool(encoding.levels) and 0 < last < len(encoding.numeric),
        "far outliers, given weights": not values.counts_rows,
        "rounding or pile-ups, which one did not count": any(
            np.isnan(each).any() for part in values.parts for each in part.totals.values()
        ),
    }
    limits = "; nor ".join(["repeated or shared rows", *(k for k, v in unseen.items() if v)])
    return [Note(f"Sketches cannot show {limits}.", "sketched")]


def _check_enough(sketch: Sketch, name: str) -> None:
    if (n_rows := sum(each.values.n_rows for each in by_stratum(sketch).values())) < MIN_ALL_PAIRS:
        more = f", and {sketch.n_dropped} left out" if sketch.n_dropped else ""
        raise InputError(
            f"{name} has {n_rows} usable row(s){more}; at least {MIN_ALL_PAIRS} are needed to "
            "compare with a sketch."
        )


def _levels_in(sketch: Sketch, other: Sketch, name: str) -> list[str]:
    """List a category's levels. One too rare to have kept its name may have it in the other."""
    known, theirs = sketch.features.encoding.levels[name], [*other.unseen[name]]
    counts = sketch.values.totals[f"levels of {name}"]
    counts = counts[bins_of(theirs, known, len(counts))]
    rare = (counts > 0) & (counts < THRESHOLD * sketch.max_weight)
    return [*known, *sketch.unseen[name], *compress(theirs, rare)]


def lacks_pairs(sketch: Sketch) -> bool:
    return len(sketch.features.encoding.names) > 1 and not len(sketch.features.pairs)
