"""The terms of the default regression: a standing set, and more by forward selection.

It starts with lines, a mean for each level, curves along each axis and along a learned direction,
and smooth functions of all columns. Finer curves, surfaces over two axes, the boxes of small
trees and steps across slanted or curved borders are then added for as long as the errors out of
fold follow them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np

from bochner._arrays import Floats, spans
from bochner.data.table import spread_rows
from bochner.regression.coordinates import Coordinates, learn_plane
from bochner.regression.terms import Border, Curves, Lines, ModelMatrix, Scale, Steps, Term

# Finer detail needs more frequencies, and is allowed less variance.
_COARSE, _MEDIUM = Scale(1.0, 4, 0.3), Scale(0.3, 8, 0.1)
_FINE, _FINEST = Scale(0.1, 16, 0.003), Scale(0.025, 64, 0.0003)
_WITH_MANY_ROWS = Scale(0.6, 8, 0.01), Scale(0.15, 16, 0.003)
_OVER_TWO_AXES = Scale(0.5, 56, 0.03)
_IN_ALL_COLUMNS = Scale(2.0, 16, 0.3), Scale(0.8, 48, 0.1), Scale(0.35, 40, 0.01)
_MOST_PAIRED = 12
_MOST_SLANTED = 6  # axes in a border. With more, one could be bent to pass `_CLEAR` by chance.
_TREE_ROWS = 4_000
_TESTED_ROWS = 8_000
_CLEAR = 5.0  # a normal score that chance seldom gives, though a tree has tried every cut
_ADDED = 170  # frequencies in one round
_BOXES = 24
_ROUGH = 4.0  # times the least variance of a term


def initial_terms(x: Coordinates, rng: np.random.Generator) -> Iterator[Term]:
    z = x.covariates
    yield Lines(np.arange(z.n_numeric), max(z.n_numeric, 1) ** -0.5)
    if z.n_numeric < len(z.owners):
        yield Lines(np.arange(z.n_numeric, len(z.owners)))
    if len(z.common):
        isotropic = x.columns[:, z.common] / len({z.owners[j] for j in z.common}) ** 0.5
        yield from (Curves.draw([isotropic], scale, rng) for scale in _IN_ALL_COLUMNS[:2])
    if len(z.common) > 1:
        yield from (Curves.draw([x.columns @ x.metric], scale, rng) for scale in _IN_ALL_COLUMNS)
    # Selection reads only some of many rows, and so misses what would bias a sum over all:
    # fine detail, and what happens in the tails, for which a stretched axis has no room.
    if x.own_axes and len(z.rows) > _TESTED_ROWS:
        plain = [x.unstretched([j]) for j in x.own_axes]
        yield from (Curves.draw(plain, scale, rng) for scale in _WITH_MANY_ROWS)
    for axes in filter(None, (x.own_axes, x.main_axis)):
        for scale in (_COARSE, _MEDIUM, _FINE) if len(axes) == 1 else (_COARSE, _MEDIUM):
            yield Curves.draw([x.stretched([j]) for j in axes], scale, rng)


def selected_terms(
    x: Coordinates, targets: Floats, errors: Floats, probes: Floats, rng: np.random.Generator
) -> list[Term]:
    """Return the terms that some column of errors follows more than chance would have it.

    `probes` are what the regression leaves of random signs that are as large as the errors.
    """
    some = spread_rows(len(errors), _TESTED_ROWS)
    both = np.hstack([errors, probes])[some].astype(np.float32)
    test = _ScoreTest(x.inputs[some], both, errors.shape[1])

    boxes = Steps.joined([_tree(x, errors, rng), _tree(x, targets, rng)])
    of_boxes = test.each_feature(boxes)
    # Curves cost more, so they must do better than any box.
    found = _best_curves([*_finer_curves(x, rng)], test, of_boxes.max(initial=_CLEAR))
    best = np.argsort(-of_boxes)[:_BOXES]
    if len(clear := best[of_boxes[best] > _CLEAR]):
        found.append(boxes.take(clear))
    if len(x.own_axes) > 1 and test.each_feature(border := _border(x, targets, boxes))[0] > _CLEAR:
        found.append(border)
    return found


def finest_if_rough(
    x: Coordinates, terms: Sequence[Term], variances: Floats, rng: np.random.Generator
) -> list[Term]:
    """Return the finest curves along each axis that has much detail at the scale above them.

    Such an effect is rough, so it has more at finer scales, though too little to stand out.
    `variances` are those of the terms that have been fitted, which come first.
    """

    def axes_at(scale: Scale, among: Iterable[Term]) -> set[int]:
        curves = (each for each in among if isinstance(each, Curves))
        return {x.axis_of(c.views[0]) for c in curves if c.kernel.bandwidth == scale.bandwidth}

    strong = compress(terms, variances > _ROUGH * _FINE.least_variance)
    rough = axes_at(_FINE, strong) - axes_at(_FINEST, terms)
    return [Curves.draw([x.stretched([j])], _FINEST, rng) for j in sorted(rough)]


@dataclass(frozen=True, eq=False)
class _ScoreTest:
    """How far features covary with errors, in sds of how far they do with the probes beside those.

    A cube root makes a sum of squares nearly normal (Wilson and Hilferty).
    """

    inputs: Floats
    errors_and_probes: Floats
    n_errors: int

    def each_feature(self, term: Term) -> Floats:
        return self._z_scores(self._squares(ModelMatrix([term], self.inputs)))

    def each_term(self, terms: Sequence[Term]) -> Floats:
        matrix = ModelMatrix(terms, self.inputs)
        return self._z_scores(self._squares(matrix) @ matrix.member)

    def _squares(self, matrix: ModelMatrix) -> Floats:
        runs = spans(len(self.inputs), 512)
        return np.square(sum(self.errors_and_probes[r].T @ matrix(self.inputs[r]) for r in runs))

    def _z_scores(self, squares: Floats) -> Floats:
        own, null = np.split(np.cbrt(squares), [self.n_errors])
        return (own.max(axis=0) - null.mean(axis=0)) / null.std(axis=0).clip(1e-3)


def _finer_curves(x: Coordinates, rng: np.random.Generator) -> Iterator[Curves]:
    for j in x.own_axes + x.main_axis:
        yield from (Curves.draw([x.stretched([j])], scale, rng) for scale in (_FINE, _FINEST))
    for pair in combinations(x.by_relevance[:_MOST_PAIRED], 2):
        yield Curves.draw([x.stretched(pair)], _OVER_TWO_AXES, rng)


def _best_curves(curves: Sequence[Curves], test: _ScoreTest, bar: float) -> list[Term]:
    scores = test.each_term(curves) if curves else np.empty(0)
    clear = [curves[i] for i in np.argsort(-scores) if scores[i] > bar]
    return [*compress(clear, np.cumsum([len(each.frequencies) for each in clear]) <= _ADDED)]


def _border(x: Coordinates, targets: Floats, boxes: Steps) -> Border:
    axes = x.unstretched(x.by_relevance[:_MOST_SLANTED])
    some = spread_rows(len(targets), _TREE_ROWS)
    lifted, known = Border.lift(x.inputs[some] @ axes), boxes.features(x.inputs[some])
    return Border(axes, *learn_plane(lifted, targets[some], known))


def _tree(x: Coordinates, targets: Floats, rng: np.random.Generator) -> Steps:
    """Return the boxes of a small tree on the common columns and the last stretched axis."""
    from sklearn.tree import DecisionTreeRegressor

    some = spread_rows(len(targets), _TREE_ROWS)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=12,
        min_samples_leaf=max(5, len(some) // 100),
        random_state=int(rng.integers(2**31)),
    )
    last = x.stretched((x.own_axes + x.main_axis)[-1:])
    used = np.c_[x.columns[:, x.covariates.common], last].any(axis=1)
    return Steps.of_tree(tree.fit(x.inputs[some] * used, targets[some]).tree_)
