"""Each period as one group of a plain sketch, so that `compare` can take a sketch with periods.

Its sums are kept under "plain NAME", and the weight of the rows that they pass over under "absent
NAME". For time and size, the features of whole rows and of pairs are of the numeric columns alone.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bochner._arrays import Floats, add_by, narrow
from bochner._compute.engine import Engine
from bochner._compute.moments import BINS, EDGES, FAR
from bochner._errors import InputError
from bochner.data.columns import Labels
from bochner.data.encoding import Encoding
from bochner.data.table import Table, with_columns
from bochner.embeddings.feature_map import FeatureMap
from bochner.embeddings.levels import add_unseen, count_codes, fold_unseen
from bochner.embeddings.summary import Summary
from bochner.embeddings.weights import Weights
from bochner.sketches.periods import PeriodSketch, cell_units
from bochner.sketches.planning import draw_features
from bochner.sketches.sketch import Sketch

PLAIN, ABSENT = "plain ", "absent "
_RANDOM_GROUPS = 256  # within the range of a plain sketch's


def plan_embeddings(encoding: Encoding, table: Table) -> FeatureMap:
    """Draw the features. Their seed is fixed, so one sample gives one map."""
    features = draw_features(
        _embedded(encoding), _folded(table, encoding), np.random.default_rng(0)
    )
    padding = (0, 0), (0, 0), (0, encoding.width - features.encoding.width)
    banks = {name: np.pad(bank, padding) for name, bank in features.banks.items()}
    return replace(features, encoding=encoding, banks=banks, tails=True)


def embed_periods(
    features: FeatureMap, table: Table, weights: Weights, period: NDArray[np.intp], n_periods: int
) -> dict[str, NDArray[Any]]:
    """Return the sums of each period, whose rows come one period after another."""
    if not features.banks:
        return {}
    table, encoding = _folded(table, features.encoding), _embedded(features.encoding)
    banks = {name: bank[..., : encoding.width] for name, bank in features.banks.items()}
    own, n = replace(features, encoding=encoding, banks=banks), max(n_periods, 1)
    summary, sums = own.summarize(table, period, n, Engine(n_jobs=1), weights), {}
    for name in summary.sums.keys() - {"levels", "moments"}:
        shape = summary.sums[name].shape
        absent = summary.absent.get(name, np.zeros(1))
        sums[PLAIN + name] = narrow(summary.sums[name])
        sums[ABSENT + name] = np.broadcast_to(
            absent, (*shape[:2], shape[2] if name in banks else 1)
        )
    weight = np.ones(len(table)) if weights is None else weights

    def count(codes: NDArray[Any], n_codes: int) -> Floats:
        return count_codes(codes, n_codes, weight, period, n).astype(np.float32)

    x = encoding.transform(table).T
    x[np.abs(x) > 1e99] = np.nan  # encoding clips infinite cells
    bins = np.where(np.isnan(x), -1, EDGES[1:-1].searchsorted(x, "right"))[: len(encoding.numeric)]
    histograms = np.reshape([count(each, BINS) for each in bins], (-1, n, BINS))
    sums["histograms"] = histograms.swapaxes(0, 1)
    x = np.nan_to_num(x).clip(-1e12, 1e12)
    products = [np.bincount(period, weight * x[a] * x[b], n) for a, b in features.pairs]
    sums["pair products"] = np.reshape(products, (len(features.pairs), n)).T.astype(float)
    for name, known in features.encoding.levels.items():
        sums[f"stand-ins of {name}"] = count(cast(Labels, table[name]).codes, len(known))
    return {name: np.array(each[:n_periods]) for name, each in sums.items()}


def without_embeddings(sketch: PeriodSketch) -> PeriodSketch:
    """Return what ranking periods needs, so that new ones are sketched sooner."""
    extra = (PLAIN, ABSENT, "histograms", "pair products", "stand-ins of ")
    plan = replace(sketch.plan, features=replace(sketch.plan.features, banks={}))
    sums = {name: each for name, each in sketch.sums.items() if not name.startswith(extra)}
    return replace(sketch, plan=plan, sums=sums)


def as_plain(sketch: PeriodSketch) -> Sketch:
    """Return the sketch of all the rows, with whole periods as its random groups."""
    features, sums = sketch.plan.features, sketch.sums
    if not features.banks:
        raise InputError(
            "This sketch with periods has only the sums that `monitor` needs. To compare it, "
            "sketch its data again."
        )
    encoding, (rows, *weights) = features.encoding, sums["rows"].T
    rows, weight, d = rows - sums["withheld"], weights[0][:, None], len(encoding.numeric)
    own, absent = (
        {k.removeprefix(kind): v + np.zeros(1) for k, v in sums.items() if k.startswith(kind)}
        for kind in (PLAIN, ABSENT)
    )
    own["moments"], absent["moments"] = sums["moments"], absent["tails"]
    stand_ins = [sums[f"stand-ins of {name}"] for name in encoding.levels]
    lacking = [np.broadcast_to(weight - s.sum(axis=1, keepdims=True), s.shape) for s in stand_ins]
    own["levels"], absent["levels"] = (
        np.hstack([weight[:, :0], *s])[:, None] for s in (stand_ins, lacking)
    )

    totals = {
        k: v.sum(axis=0, dtype=float)
        for k, v in sums.items()
        if k.startswith(("values of", "levels of", "histograms"))
    }
    for (name, grid), scale in zip(features.grids.items(), encoding.scale, strict=True):
        totals[f"values of {name}"] *= cell_units(grid, scale)
    totals["tails"] = own["tails"].sum(axis=0).reshape(d, 2, len(FAR))
    if len(features.pairs):
        totals["products"] = sums["pair products"].sum(axis=0)

    def grouped(array: NDArray[Any]) -> NDArray[Any]:
        return add_by(np.pad(array, [(0, _RANDOM_GROUPS)] + [(0, 0)] * (array.ndim - 1)), places)

    places = np.arange(len(rows) + _RANDOM_GROUPS) % _RANDOM_GROUPS
    weighted = not np.allclose(weights, rows)
    counts, moments = grouped(rows), grouped(np.c_[*weights]) if weighted else None
    own, absent = ({k: grouped(v) for k, v in each.items()} for each in (own, absent))
    return replace(
        sketch.plan,
        values=Summary(counts, own, totals, {k: v for k, v in absent.items() if v.any()}, moments),
        gaps=Summary(counts, {"missing": grouped(sums["missing"][..., None])}, weights=moments),
        left_out={
            **sketch.left_out,
            **{k: v for own in sketch.odd.values() for k, v in own.items()},
        },
        unseen={name: add_unseen(own.values()) for name, own in sketch.unseen.items()},
        n_weightless=sketch.n_dropped,
        max_weight=sketch.max_weight,
        segment_map=None,  # whose sums take the rows as independent
    )


def _embedded(encoding: Encoding) -> Encoding:
    return encoding.select(encoding.numeric or encoding.names)


def _folded(table: Table, encoding: Encoding) -> Table:
    folded = {n: fold_unseen(cast(Labels, table[n]), known) for n, known in encoding.levels.items()}
    return with_columns(table, folded)
