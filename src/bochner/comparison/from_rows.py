"""Evidence from two tables in memory."""

from dataclasses import replace

import numpy as np

from bochner._compute.engine import Engine
from bochner.comparison.evidence import MIN_ROWS, Evidence, Summaries
from bochner.comparison.screening import screen_pairs
from bochner.data.matching import mostly_missing
from bochner.data.serial import NOTICEABLE, autocorrelation_time
from bochner.embeddings.feature_map import FeatureMap, all_pairs, phase_bank, summarize_gaps
from bochner.inference.design import Buckets
from bochner.inference.inputs import MIN_UNITS, Samples
from bochner.two_sample.mmd import EXACT_ROWS, mmd_bank

_ALL_PAIRS_WIDTH = 24


def evidence_from_rows(matched: Samples, engine: Engine, rng: np.random.Generator) -> Evidence:
    sparse = mostly_missing([matched.x.table, matched.y.table])
    samples = matched.without(sparse).complete(nan_policy="omit", least=MIN_ROWS)
    encoding = samples.encoding
    constant = dict.fromkeys(set(samples.x.table.names) - set(encoding.names), "constant")

    buckets = Buckets.deal(samples.x.units, samples.y.units, rng, width=encoding.width)
    exact = len(samples.x) + len(samples.y) <= EXACT_ROWS
    kernels = samples.fitted_kernels()
    banks = {"phase": phase_bank(encoding, rng), "mmd": mmd_bank(samples, kernels, exact, rng)}
    features = FeatureMap(encoding, banks, columns=True)
    narrow = encoding.width <= _ALL_PAIRS_WIDTH or len(encoding.names) == 1
    if narrow:
        features = replace(features, pairs=all_pairs(encoding))
    values = Summaries(*samples.summarize(features, buckets, engine), buckets)

    notes = _notes_on_order(samples)
    pair_features, pairs = features, values
    if not narrow and min(samples.x.n_units, samples.y.n_units) >= 2 * MIN_UNITS:
        pair_features, held_out = screen_pairs(samples, rng)
        dealt = Buckets.deal(held_out.x.units, held_out.y.units, rng)
        pairs = Summaries(*held_out.summarize(pair_features, dealt, engine), dealt)
        notes.append(
            f"Columns and levels form too many pairs to test them all, so a third of the "
            f"{samples.unit} chose {len(pair_features.pairs)}, and the rest tested those."
        )
    return Evidence(
        names=(samples.x.source, samples.y.source),
        features=features,
        values=values,
        pair_features=pair_features,
        pairs=pairs,
        gaps=_gaps(matched, rng) if sparse or any(samples.n_dropped) else None,
        gap_columns=matched.x.table.names,
        rows=samples,
        exact_kernels=kernels if exact else [],
        left_out={**matched.left_out, **sparse, **dict(sorted(constant.items()))},
        n_dropped=samples.n_dropped,
        notes=notes,
    )


def _gaps(matched: Samples, rng: np.random.Generator) -> Summaries:
    x, y = matched.x, matched.y
    buckets = Buckets.deal(x.units, y.units, rng, width=len(x.table.names))
    in_x, in_y = map(summarize_gaps, (x.table, y.table), buckets.codes, buckets.counts)
    return Summaries(in_x, in_y, buckets)


def _notes_on_order(samples: Samples) -> list[str]:
    """Say so if the rows do not look independent, since the p-values rest on that."""
    if samples.unit == "groups":
        return []
    names = samples.encoding.names
    length, name = max(
        autocorrelation_time(sample.table.select(names)) for sample in (samples.x, samples.y)
    )
    if samples.block_length is None and length >= NOTICEABLE:
        return [
            f"Neighbouring rows resemble each other in {name!r}. If the table is only sorted, that "
            "is harmless. If its rows are a time series or come in groups, these p-values are too "
            "small: give a block length or the groups."
        ]
    if (
        samples.block_length is not None
        and samples.block_length < 3 * length
        and length >= NOTICEABLE
    ):
        return [
            f"{name!r} stays correlated over about {length:.0f} rows, so with blocks of "
            f"{samples.block_length} these p-values may be too small. The series is too short for "
            "blocks that are long enough: is it a trend, or is the table sorted?"
        ]
    return []
