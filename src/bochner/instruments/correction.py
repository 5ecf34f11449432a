"""Putting the error of a fitted map into the sums of features, so that resamples carry it.

An error δ in B's map moves B's mean of each feature by Jδ, and δ is a sum of influence values, one
for each random group. Adding those to the groups leaves the totals as they are. A contrast then
varies, under sign flips, as it would if the map were fitted anew each time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bochner._arrays import Codes, Floats
from bochner._compute.moments import AXIS_FREQUENCIES
from bochner.data.table import Table, spread_rows
from bochner.embeddings.feature_map import PAIR_FREQUENCIES, FeatureMap
from bochner.inference.resampling import FeatureSums
from bochner.instruments.maps import ColumnMap

_ROWS = 4_000  # for the derivatives J, whose own error only adds variance
_CELLS_AT_ONCE = 2**20


class MappedRows(NamedTuple):
    """Rows of B as features see them, with their `places` among those that were mapped."""

    table: Table
    weights: Floats | None
    places: Codes


class _Sensitivity(NamedTuple):
    """Some encoded rows of B, and how each random group's errors move each of their columns."""

    x: Floats
    weights: Floats
    slopes: Floats
    of_shift: Floats
    of_parameter: Floats


def with_fit_errors(
    source: FeatureSums, b: MappedRows, maps: Mapping[str, ColumnMap]
) -> FeatureSums:
    """Correct the Fourier sums of a source that was made from B's mapped rows."""
    if not source.has("axes"):
        return source
    sensitivity, (in_a, in_b) = _sensitivity(source, b, maps), source.parts
    sums = [dict(part.sums) for part in source.parts]
    for name, blocks, frequencies in _blocks(source.features, in_b.sums["axes"].shape[1]):
        p, q = in_a.mean(name), in_b.mean(name)
        from_a, from_b = np.split(_changes(sensitivity, blocks, frequencies, q), [len(in_a.counts)])
        # A's random groups can move only A's mean, and 1 / (1 + ε) of it does what 1 + ε of B's
        # does.
        from_a *= -p * q.conj() / (np.abs(q) ** 2 + 1 / in_b.effective_rows)
        for own, part, change in zip(sums, source.parts, (from_a, from_b), strict=True):
            own[name] = own[name] + part.present(name).sum(axis=0) * change
    return replace(
        source, parts=[replace(p, sums=s) for p, s in zip(source.parts, sums, strict=True)]
    )


def _sensitivity(source: FeatureSums, b: MappedRows, maps: Mapping[str, ColumnMap]) -> _Sensitivity:
    encoding, rows = source.features.encoding, spread_rows(len(b.table), _ROWS)
    x = encoding.transform(b.table.take(rows))
    slopes, n_random_groups = np.zeros(x.shape), sum(len(part.counts) for part in source.parts)
    of_shift, of_parameter = np.zeros((2, encoding.width, n_random_groups), np.float32)
    for j, (name, scale) in enumerate(zip(encoding.numeric, encoding.scale, strict=True)):
        if name in maps and (fit := maps[name].fit):
            if not fit.identified:
                # The fit is then far from linear. Its parameter can only have lessened the gap, so
                # it is safe to take it as known (Anderson and Rubin, 1949).
                of_shift[j] = fit.shift_alone / scale
                continue
            of_shift[j], of_parameter[j] = fit.shift.influence / scale, fit.parameter.influence
            own = fit.slopes(maps[name].unmapped[b.places[rows]]) / scale
            # A row that the error turns by over a radian answers it as noise, not in proportion.
            slopes[:, j] = np.where(np.abs(own) * np.linalg.norm(of_parameter[j]) < 1, own, 0)
    own_weights = np.ones(len(rows)) if b.weights is None else b.weights[rows]
    return _Sensitivity(x, own_weights, slopes, of_shift, of_parameter)


def _blocks(features: FeatureMap, n_axes: int) -> Iterator[tuple[str, Any, Floats]]:
    """Yield each feature's sets of columns, (blocks, r), and its frequencies, (blocks, m, r)."""
    local = [("axes", np.arange(n_axes)[:, None], AXIS_FREQUENCIES[:, None])]
    local += [("pairs", features.pairs, PAIR_FREQUENCIES)] * bool(len(features.pairs))
    for name, blocks, pattern in local:
        yield name, blocks, np.broadcast_to(pattern, (len(blocks), *pattern.shape))
    if (bank := features.banks.get("phase")) is not None:
        yield "phase", np.tile(np.arange(bank.shape[2]), (len(bank), 1)), bank


def _changes(sensitivity: _Sensitivity, blocks: Any, frequencies: Floats, means: Any) -> Any:
    """Return what each random group's errors add to B's `means` of some features."""
    found, size = [], len(sensitivity.x) * max(frequencies.shape[1:])
    for run in np.array_split(np.arange(len(blocks)), 1 + len(blocks) * size // _CELLS_AT_ONCE):
        used, omega = blocks[run], frequencies[run].mT
        x = sensitivity.x.T[used].mT
        weights = sensitivity.weights[:, None] * (np.isnan(x) @ (omega != 0) == 0)
        weights = (weights / weights.sum(axis=1, keepdims=True).clip(1e-300)).astype(np.float32)
        angles = (np.nan_to_num(x) @ omega).clip(-1e9, 1e9).astype(np.float32)
        slopes = sensitivity.slopes.T[used].astype(np.float32)
        moments = slopes @ (weights * np.cos(angles)) + 1j * slopes @ (weights * np.sin(angles))
        by_parameter = sensitivity.of_parameter[used].mT @ (omega * moments)
        by_shift = sensitivity.of_shift[used].mT @ (omega * means[run, None])
        found.append(1j * (by_parameter - by_shift))
    return np.concatenate(found).transpose(1, 0, 2)
