"""Evidence from two tables in memory."""

from dataclasses import replace

import numpy as np

from bochner._compute.engine import Engine
from bochner.comparison.evidence import MIN_ROWS, Evidence
from bochner.comparison.screening import screen_pairs
from bochner.data.matching import mostly_missing
from bochner.embeddings.feature_map import FeatureMap, all_pairs, phase_bank, summarize_gaps
from bochner.inference.design import MIN_UNITS
from bochner.inference.notes import Note, note_on_order
from bochner.inference.nulls import Summaries
from bochner.two_sample.mmd import EXACT_ROWS, mmd_bank, with_exact_mmd
from bochner.two_sample.samples import Samples

_ALL_PAIRS_WIDTH = 24


def evidence_from_rows(matched: Samples, engine: Engine, rng: np.random.Generator) -> Evidence:
    sparse = mostly_missing(list(matched.tables.values()))
    tables = {s: t.select(n for n in t.names if n not in sparse) for s, t in matched.tables.items()}
    samples = replace(matched, tables=tables).complete(nan_policy="omit", least=MIN_ROWS)
    encoding, names = samples.encoding, next(iter(matched.tables.values())).names
    constant = {name: "constant" for name in names if name not in (*encoding.names, *sparse)}

    buckets = samples.design.deal(rng, width=encoding.width)
    exact, kernels = sum(samples.n_rows) <= EXACT_ROWS, samples.fitted_kernels()
    banks = {"phase": phase_bank(encoding, rng), "mmd": mmd_bank(samples, kernels, exact, rng)}
    features = FeatureMap(encoding, banks, columns=True, tails=True)
    narrow = encoding.width <= _ALL_PAIRS_WIDTH or len(encoding.names) == 1
    features = replace(features, pairs=all_pairs(encoding)) if narrow else features
    values = pairs = samples.summarize(features, buckets, engine)
    values = with_exact_mmd(values, samples, kernels, buckets, engine) if exact else values

    notes = note_on_order([t.select(encoding.names) for t in tables.values()], samples.design)
    if not narrow and min(samples.design.n_units) >= 2 * MIN_UNITS:
        pairs = screen_pairs(samples, buckets, engine, rng)
        text = (
            "Columns and levels form too many pairs to test them all, so a third of the rows "
            f"chose {len(pairs.features.pairs)}, and the rest tested those."
        )
        notes.append(Note(text, "screened_pairs"))
    gaps = None
    if sparse or any(samples.n_dropped):  # incomplete rows join the buckets at random
        counts = np.bincount(buckets.sample)
        codes = (rng.integers(c, size=n) for c, n in zip(counts, matched.n_rows, strict=True))
        x, y = map(summarize_gaps, matched.tables.values(), codes, counts)
        gaps = Summaries(features, x, y)
    left_out = {**matched.left_out, **sparse, **constant}
    found = buckets, values, pairs, gaps, names, samples
    return Evidence(tuple(tables), *found, left_out, samples.n_dropped, notes=notes)
