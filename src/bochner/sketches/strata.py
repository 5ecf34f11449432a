"""A sketch for each stratum under one map, so that samples can be compared within strata."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bochner._compute.engine import Engine
from bochner._errors import InputError, listing
from bochner.data.columns import as_written
from bochner.data.encoding import center_and_scale
from bochner.data.samples import hash_of
from bochner.data.table import Table
from bochner.embeddings.levels import pseudonym
from bochner.sketches.batches import match_batch, sketch_batch
from bochner.sketches.parts import THRESHOLD, as_one
from bochner.sketches.planning import fingerprint, safe_center
from bochner.sketches.sketch import Sketch, by_key

_MAX_STRATA = 250  # a bound on size: some 60 MB for 20 columns
_FEWEST_GROUPS = 16  # in a stratum, so that one alone can give a p-value below 1 in 1,000


class Stratum(str):
    """The pseudonym of a stratum. Its `levels` are known until it is saved."""

    levels: dict[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class StratifiedSketch(Sketch):
    """Sketches of the `strata` that the columns `by` give. Its own sums are of no rows.

    A stratum is known by its pseudonym. Its columns have `centers` of their own, so that the scales
    can be those within strata.
    """

    by: tuple[str, ...] = ()
    centers: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    strata: Mapping[str, Sketch] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return sum(each.n_rows for each in self.strata.values())

    @property
    def n_dropped(self) -> int:
        return sum(each.n_dropped for each in self.strata.values())

    @property
    def effective_rows(self) -> float:
        parts = [each.values for each in self.strata.values()]
        weight, squares = (
            sum(getattr(p, k).sum() for p in parts) for k in ("weight", "squared_weight")
        )
        return float(weight**2 / (squares or 1))

    def __add__(self, other: Sketch) -> "StratifiedSketch":
        assert isinstance(other, StratifiedSketch)
        strata = by_key(self.strata, other.strata, operator.add)
        _check_count(len(strata), self.by)
        return replace(self, strata=strata, parts=as_one(self.parts + other.parts))

    def empty(self) -> "StratifiedSketch":
        return replace(self, strata={}, parts=())


def by_stratum(sketch: Sketch) -> Mapping[str, Sketch]:
    """Return the sketches of the strata. A plain sketch is one."""
    return sketch.strata if isinstance(sketch, StratifiedSketch) else {"": sketch}


def levels_of(*sketches: StratifiedSketch) -> dict[str, dict[str, str]]:
    """Return each stratum's levels if any sketch knows them, or else its pseudonym as one."""
    keys, by = [key for each in sketches for key in each.strata], " × ".join(sketches[0].by)
    return {k: {by: k} for k in keys} | {k: k.levels for k in keys if isinstance(k, Stratum)}


def plan_strata(plan: Sketch, by: Sequence[str], samples: Mapping[str, Table]) -> StratifiedSketch:
    """Share a sketch's groups out among the strata of some samples, and fit their centres."""
    encoding, parts = plan.features.encoding, dict[str, list[Table]]()
    for source, sample in samples.items():
        for key, rows in _split(sample, by, source):
            parts.setdefault(key, []).append(match_batch(plan, rows, source).table)
    _check_count(len(parts), by)
    centers, scales = {key: [*encoding.center] for key in parts}, [*encoding.scale]
    for j, name in enumerate(encoding.numeric):
        residuals = []
        for key, tables in parts.items():
            column = np.concatenate([np.asarray(table[name], float) for table in tables])
            if np.isfinite(column).sum() >= 2 * THRESHOLD:
                centers[key][j] = safe_center(column, center_and_scale(column)[0])
                residuals.append(column - centers[key][j])
        # Whole halvings, so that the scale of a sparse column shows no value.
        within = center_and_scale(np.concatenate([[], *residuals]), by_counts=False)[1]
        if within and not plan.details.get(name):
            scales[j] *= min(2.0 ** round(np.log2(within / scales[j])), 1)
    features = replace(plan.features, encoding=replace(encoding, scale=tuple(scales)))
    used = np.arange(len(plan.values.counts)) < max(
        len(plan.values.counts) // len(parts), _FEWEST_GROUPS
    )
    plan = replace(
        plan,
        features=features,
        values=plan.values.only(used),
        gaps=plan.gaps.only(used),
        map_id=fingerprint((*plan.columns, *by), features, plan.aside),
    )
    return StratifiedSketch(
        **vars(plan), by=tuple(by), centers={key: tuple(each) for key, each in centers.items()}
    )


def sketch_strata(
    like: StratifiedSketch, table: Table, source: str, *, seed: Sequence[int], engine: Engine
) -> StratifiedSketch:
    """Return the sketch of one batch under the map of `like`."""
    plain, strata = Sketch(**{name: vars(like)[name] for name in Sketch.__match_args__}), {}
    for key, rows in _split(table, like.by, source):
        encoding = like.features.encoding
        encoding = replace(encoding, center=like.centers.get(key, encoding.center))
        own = replace(plain, features=replace(like.features, encoding=encoding))
        strata[key] = sketch_batch(own, rows, source, seed=[hash_of(key), *seed], engine=engine)
    parts = (
        (n, checksum * (2 * hash_of(key) + 1))
        for key, s in strata.items()
        for n, checksum in s.parts
    )
    return replace(like, strata=strata, parts=as_one(tuple(parts)))


def _split(table: Table, by: Sequence[str], source: str) -> Iterator[tuple[str, Table]]:
    labels = [as_written(table[table.find(name, source)]) for name in by]
    codes = np.array([each.codes for each in labels]).reshape(len(labels), len(table))
    if n_missing := np.count_nonzero((codes < 0).any(axis=0)):
        raise InputError(
            f"{n_missing:,} row(s) of {source} have no entry in `strata`. Fill it in, or leave "
            "those rows out."
        )
    found, stratum = np.unique(codes, axis=1, return_inverse=True)
    _check_count(found.shape[1], by)
    for k, own in enumerate(found.T):
        levels = [each.levels[code] for each, code in zip(labels, own, strict=True)]
        key = Stratum(pseudonym(repr(levels)))
        key.levels = dict(zip(by, levels, strict=True))
        yield key, table.take(stratum.ravel() == k)


def _check_count(n_strata: int, by: Sequence[str]) -> None:
    if n_strata > _MAX_STRATA:
        raise InputError(
            f"{listing(by)} give over {_MAX_STRATA} strata, which is the limit for a sketch or a "
            "stream. Merge small ones, or compare the rows in memory."
        )
