"""The blocks of the default regression: those of usual effects, and more where errors ask.

It starts with lines, a mean for each level, curves along each axis and along a learned direction,
and smooth functions of all columns. Finer curves, surfaces over two axes, the boxes of small
trees and steps across slanted or curved borders are then added for as long as the errors out of
fold follow them.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, compress

import numpy as np

from bochner._arrays import Floats
from bochner.data.table import spread_rows
from bochner.inference.buckets import Codes
from bochner.regression.blocks import Block, Border, Curves, Features, Lines, Steps
from bochner.regression.covariates import Covariates, takes_many_values
from bochner.regression.directions import evening, learn_plane, learn_view

# Bandwidth, frequencies and least variance. Finer detail needs more, and is allowed less.
_ALONG_AN_AXIS = ((1.0, 4, 0.3), (0.3, 8, 0.1), (0.1, 16, 0.003), (0.025, 64, 0.0003))
_WITH_MANY_ROWS = ((0.6, 8, 0.01), (0.15, 16, 0.003))
_OVER_TWO_AXES = 0.5, 56, 0.03
_IN_ALL_COLUMNS = ((2.0, 16, 0.3), (0.8, 48, 0.1), (0.35, 40, 0.01))
_MOST_AXES = 30
_MOST_PAIRED = 12
_MOST_SLANTED = 6  # axes in a border. With more, one could be bent to pass `_CLEAR` by chance.
_TREE_ROWS = 4_000
_CLEAR = 5.0  # a normal score that chance seldom gives, though a tree has tried every cut
_ADDED = 170  # frequencies in one round
_BOXES = 24
_ROUGH = 4.0  # times the least variance of a block


class Basis:
    """Makes `inputs` for the blocks: the covariates' columns, and then some stretched axes."""

    def __init__(self, z: Covariates, targets: Floats, rng: np.random.Generator) -> None:
        self.z, self.rng, width, d = z, rng, z.rows.shape[1], len(z.common)
        own, many = np.eye(width), takes_many_values(z.rows)
        self.view = own[:, z.common]
        if d > 1:
            self.view = self.view @ learn_view(z.rows[:, z.common], targets, rng)
        self.along = own[:, many][:, :_MOST_AXES]
        self.names = [*np.array(z.owners)[many][:_MOST_AXES].tolist()]
        if self.has_main_direction:
            self.along = np.c_[self.along, self.view[:, -1]]
        self._evenings = [*map(evening, (z.rows @ self.along).T)]
        self.inputs = self.inputs_of(z.rows)
        self._unit = np.eye(self.inputs.shape[1])
        self.axes = list(range(width, self.inputs.shape[1]))

    @property
    def has_main_direction(self) -> bool:
        return len(self.z.common) > 1 and bool(self.names)

    def inputs_of(self, rows: Floats) -> Floats:
        axes = zip(self._evenings, (rows @ self.along).T, strict=True)
        return np.column_stack([rows, *(even(values) for even, values in axes)])

    def usual(self) -> Iterator[Block]:
        z, columns = self.z, self._unit[:, : len(self.view)]
        yield Lines(np.arange(z.n_numeric), max(z.n_numeric, 1) ** -0.5)
        if z.n_numeric < len(z.owners):
            yield Lines(np.arange(z.n_numeric, len(z.owners)))
        if len(z.common):
            n_covariates = len({z.owners[j] for j in z.common})
            for scale in _IN_ALL_COLUMNS[:2]:
                yield Curves.draw([columns[:, z.common] / n_covariates**0.5], *scale, self.rng)
        for scale in _IN_ALL_COLUMNS * (len(z.common) > 1):
            yield Curves.draw([columns @ self.view], *scale, self.rng)
        # `asked_for` reads only some of many rows, and so misses what would bias a sum over all:
        # fine detail, and what happens in the tails, for which a stretched axis has no room.
        if self.names and len(z.rows) > 2 * _TREE_ROWS:
            plain = np.hsplit(columns @ self.along[:, : len(self.names)], len(self.names))
            yield from (Curves.draw(plain, *scale, self.rng) for scale in _WITH_MANY_ROWS)
        for axes in filter(None, (self.axes[: len(self.names)], self.axes[len(self.names) :])):
            for scale in _ALONG_AN_AXIS[: 3 if len(axes) == 1 else 2]:
                yield Curves.draw([self._unit[:, [j]] for j in axes], *scale, self.rng)

    def asked_for(self, errors: Floats, placebos: Floats, targets: Floats) -> list[Block]:
        """Return the blocks that some column of errors follows more than chance would have it.

        `placebos` are what the regression leaves of pure noise that is as large as the errors.
        """
        some = spread_rows(len(errors), 2 * _TREE_ROWS)
        inputs, both = self.inputs[some], np.hstack([errors, placebos])[some].astype(np.float32)

        def scores(squares: Floats) -> Floats:
            own, null = np.split(np.cbrt(squares), [errors.shape[1]])
            return (own.max(axis=0) - null.mean(axis=0)) / null.std(axis=0).clip(1e-3)

        def squares(blocks: Sequence[Block]) -> tuple[Floats, Floats]:
            features, runs = Features(blocks, inputs), np.arange(0, len(some), 512)
            sums = sum(both[i : i + 512].T @ features(inputs[i : i + 512]) for i in runs)
            return np.square(sums), features.member

        boxes, curves = Steps.joined([*map(self._tree, (errors, targets))]), [*self._finer()]
        of_boxes = scores(squares([boxes])[0])
        of_curves = scores(np.matmul(*squares(curves))) if curves else np.empty(0)
        bar = of_boxes.max(initial=_CLEAR)  # curves cost more, so they must do better than any box
        clear = [curves[i] for i in np.argsort(-of_curves) if of_curves[i] > bar]
        sizes = np.cumsum([len(each.frequencies) for each in clear])
        found: list[Block] = [*clear[: np.count_nonzero(sizes <= _ADDED)]]
        best = np.argsort(-of_boxes)[:_BOXES]
        found += [boxes.take(best[of_boxes[best] > _CLEAR])] * bool(bar > _CLEAR)
        borders = self._borders(boxes, targets)
        return found + [each for each in borders if scores(squares([each])[0])[0] > _CLEAR]

    def implied(self, blocks: Sequence[Block], variances: Floats) -> list[Block]:
        """Return the finest curves along each axis that has much detail at the scale above them.

        Such an effect is rough, so it has more at finer scales, though too little to stand out.
        """
        (width, _, least), finest = _ALONG_AN_AXIS[2:]

        def axes(blocks: Iterable[Block], width: float) -> set[int]:
            curves = (each for each in blocks if isinstance(each, Curves))
            return {int(c.views[0].argmax()) for c in curves if c.kernel.bandwidth == width}

        rough = axes(compress(blocks, variances > _ROUGH * least), width) - axes(blocks, finest[0])
        return [Curves.draw([self._unit[:, [j]]], *finest, self.rng) for j in sorted(rough)]

    def _finer(self) -> Iterator[Curves]:
        for j in self.axes:
            for scale in _ALONG_AN_AXIS[2:]:
                yield Curves.draw([self._unit[:, [j]]], *scale, self.rng)
        for pair in combinations([self.axes[i] for i in self._weightiest], 2):
            yield Curves.draw([self._unit[:, pair]], *_OVER_TWO_AXES, self.rng)

    @property
    def _weightiest(self) -> Codes:
        weights = np.linalg.norm(self.along.T @ self.view, axis=1)[: len(self.names)]
        return np.argsort(-weights)[:_MOST_PAIRED]

    def _borders(self, boxes: Steps, targets: Floats) -> Iterator[Border]:
        if len(self.names) > 1:
            axes = self._unit[:, : len(self.view)] @ self.along[:, self._weightiest[:_MOST_SLANTED]]
            inputs = self.inputs[some := spread_rows(len(targets), _TREE_ROWS)]
            lifted, known = Border.lift(inputs @ axes), boxes.features(inputs)
            yield Border(axes, *learn_plane(lifted, targets[some], known))

    def _tree(self, targets: Floats) -> Steps:
        from sklearn.tree import DecisionTreeRegressor

        some = spread_rows(len(targets), _TREE_ROWS)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=12,
            min_samples_leaf=max(5, len(some) // 100),
            random_state=int(self.rng.integers(2**31)),
        )
        used = np.isin(np.arange(self.inputs.shape[1]), [*self.z.common, *self.axes[-1:]])
        return Steps.of_tree(tree.fit(self.inputs[some] * used, targets[some]).tree_)
