"""The network in PyTorch, its minibatches, and the loop that trains it. Only `fit` imports this."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter, functional

from bochner._arrays import Floats, Indices, Mask
from bochner._compute.device import without_autocast
from bochner._compute.engine import Engine
from bochner._compute.threads import count_threads
from bochner._errors import InputError
from bochner.data.bags import Bags, bag_of_row, bag_totals, effective_sizes, replaced
from bochner.data.synthetic import within_variance
from bochner.embeddings.bags import BagEmbedding
from bochner.learn.inputs import with_noise
from bochner.learn.perceptron import Location, Network
from bochner.nn.functional import mean_features, phases

CHECK_EVERY = 25  # steps
PATIENCE = 400  # steps without a gain of 1% on the held-out bags
_WEIGHT_DECAY = 0.1
_EPSILON = 1e-5
BATCH_BAGS = 64
BATCH_ROWS = 32_768
_BATCH_CELLS = 2**21
_HELD_SHARE = 0.15
_MOST_HELD = 512
_CLEAN_SHARE = 0.25  # of a batch's bags, when training for noise


def hold_out(strata: Indices, rng: np.random.Generator) -> Mask:
    """Mark a random share of the bags, evenly from each stratum but never the whole of one."""
    order = np.lexsort((rng.random(len(strata)), strata))
    spare = order[1:][np.diff(strata[order]) == 0]
    if not len(spare):
        raise InputError("Every bag is a class of its own. If labels are numbers, use a regressor.")
    count = min(int(np.ceil(_HELD_SHARE * len(spare))), _MOST_HELD)
    held = np.zeros(len(strata), bool)
    held[spare[((np.arange(count) + rng.random()) * len(spare) / count).astype(int)]] = True
    return held


@dataclass(frozen=True, eq=False)
class Minibatch:
    """Resampled rows of the bags at `picked`, whose own effective sizes are `sizes`."""

    picked: Indices
    values: Floats
    offsets: Indices
    sizes: Floats

    @cached_property
    def means(self) -> Floats:
        return np.add.reduceat(self.values, self.offsets[:-1]) / np.diff(self.offsets)[:, None]


class BagSampler:
    """Draws bags, and from each as many rows as it has, with replacement and by their weights.

    A network then never sees one bag twice, so it cannot learn its sampling error by heart. Large
    bags give fewer rows, which bounds the time of a step.
    """

    def __init__(
        self, bags: Bags, among: Indices, noise: float | str, rng: np.random.Generator
    ) -> None:
        self.bags, self.among, self.noise, self.rng = bags, among, noise, rng
        self.sizes = effective_sizes(bags)
        self.n_bags = min(BATCH_BAGS, len(among))
        most = max(min(BATCH_ROWS, _BATCH_CELLS // len(bags.columns)) // self.n_bags, 32)
        self.counts = np.minimum(self.sizes.round(), most).astype(np.intp)
        self.variance = within_variance(bags) if noise else None
        self.ladder = None
        if bags.weights is not None:  # the rows of bag i divide (i, i + 1] among them
            totals = bag_totals(bags, np.ones(len(bags.values)))
            self.ladder = np.cumsum(bags.weights / totals[bag_of_row(bags)])

    def draw(self) -> Minibatch:
        picked = self.rng.choice(self.among, self.n_bags, replace=False)
        counts, cuts = self.counts[picked], self.bags.offsets
        starts, stops = np.repeat(cuts[picked], counts), np.repeat(cuts[picked + 1], counts)
        uniform = self.rng.random(len(starts))
        if self.ladder is None:
            rows = starts + (uniform * (stops - starts)).astype(np.intp)
        else:
            rows = self.ladder.searchsorted(np.repeat(picked, counts) + uniform)
            rows = rows.clip(starts, stops - 1)  # the ladder's sums are rounded
        values, offsets = self.bags.values.take(rows, axis=0), np.append(0, counts.cumsum())
        if self.variance is not None:
            variance = self.variance * (self.rng.random((self.n_bags, 1)) > _CLEAN_SHARE)
            clean = replaced(self.bags, values=values, offsets=offsets)
            values = with_noise(clean, self.noise, variance, self.rng).values
        return Minibatch(picked, values, offsets, self.sizes[picked])


class Head(torch.nn.Module):
    """Batch renormalisation (Ioffe, 2017), then linear layers of the given widths.

    Features are scaled by running statistics, in training as in use, while gradients flow as in
    batch normalisation. Scaling by each batch's own statistics would blur a precise regression.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, widths: list[int], rng: np.random.Generator) -> None:
        super().__init__()
        weights = [rng.uniform(-1, 1, (a, b)) / np.sqrt(a) for a, b in pairwise(widths)]
        weights[-1] *= 0  # training starts from a constant prediction
        self.weights = torch.nn.ParameterList(torch.tensor(w).float() for w in weights)
        self.biases = torch.nn.ParameterList(torch.zeros(n).float() for n in widths[1:])
        self.register_buffer("mean", torch.zeros(widths[0]).float())
        self.register_buffer("variance", torch.ones(widths[0]).float())
        self.n_batches = 0

    def forward(self, features: Tensor) -> Tensor:
        self.n_batches += 1
        momentum = max(0.05, 1 / self.n_batches)
        z = functional.batch_norm(
            features, self.mean, self.variance, training=True, momentum=momentum, eps=_EPSILON
        )
        z = z + ((features - self.mean) * (self.variance + _EPSILON).rsqrt() - z).detach()
        for depth, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            z = torch.addmm(bias, functional.silu(z) if depth else z, weights)
        return z

    def layers(self) -> tuple[tuple[Floats, Floats], ...]:
        """Return the same function as linear layers alone."""
        first, *rest = zip(map(_array, self.weights), map(_array, self.biases), strict=True)
        weights = first[0] / np.sqrt(_array(self.variance) + _EPSILON)[:, None]
        return (weights, first[1] - _array(self.mean) @ weights), *rest


class Pool(torch.nn.Module):
    """The twin of a `BagEmbedding`, but for its division by √m, that has gradients.

    Rows are divided by `unit`, the bandwidth in each column. Frequencies then start as standard
    normal, and one learning rate suits any data.
    """

    def __init__(self, start: BagEmbedding, unit: Floats, engine: Engine) -> None:
        super().__init__()
        self.start, self.unit = start, unit
        self.fused, self.n_jobs = engine.device is None, count_threads(engine.n_jobs)
        self.frequencies = Parameter(torch.tensor(start.frequencies * np.nan_to_num(unit)).float())

    def forward(self, batch: Minibatch) -> Tensor:
        send, values = self.frequencies.new_tensor, batch.values
        if self.start.center:
            values = values - np.repeat(batch.means, np.diff(batch.offsets), axis=0)
        x = send(values / self.unit).clamp_(-1e15, 1e15)  # so that float32 does not overflow
        z = mean_features(x, self.frequencies, batch.offsets, fused=self.fused, n_jobs=self.n_jobs)
        return phases(z, send(4 / batch.sizes[:, None])) if self.start.phase else z

    def export(self) -> BagEmbedding:
        return replace(self.start, frequencies=_array(self.frequencies) / self.unit)


class Trainable(torch.nn.Module):
    """The twin of a `Network` that has gradients. `widths` are those of its layers' outputs."""

    def __init__(
        self,
        pools: list[Pool],
        location: Location | None,
        widths: list[int],
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.pools: Any = torch.nn.ModuleList(pools)
        self.location = location
        roots = [np.full(pool.start.width, np.sqrt(len(pool.frequencies))) for pool in pools]
        self.scale = np.concatenate([*roots, np.ones_like(location.origin) if location else []])
        self.head = Head([len(self.scale), *widths], rng)

    def forward(self, batch: Minibatch) -> Tensor:
        parts = [pool(batch) for pool in self.pools]
        if self.location:
            parts.append(parts[0].new_tensor(self.location(batch.means)))
        return self.head(torch.cat(parts, dim=1))

    def export(self) -> Network:
        (weights, bias), *rest = self.head.layers()
        layers = (weights * self.scale[:, None], bias), *rest
        return Network(tuple(pool.export() for pool in self.pools), self.location, layers)


@dataclass(frozen=True, eq=False)
class Trainer:
    """Fits a module that maps a `Minibatch` to outputs, has a `head`, and can `export` itself.

    `targets` and `weights` are those of all bags. The targets are standardised numbers or, with
    `classify`, probabilities. `copies` hold the bags at `held`, clean and noisy.
    """

    sampler: BagSampler
    targets: Floats
    weights: Floats
    classify: bool
    held: Indices
    copies: list[Bags]
    n_jobs: int | None

    def run(
        self, model: Any, steps: Iterable[int], learning_rate: float, patience: float
    ) -> tuple[Any, list[float]]:
        """Return the network that did best on the held-out bags, and their loss at each check.

        What is checked is a moving average of the parameters, which takes the place of a
        decaying learning rate and needs no end that is known in advance. `steps` count from 1.
        """
        average, optimizer = deepcopy(model), _optimizer(model, learning_rate)
        pairs = list(zip(average.state_dict().values(), model.state_dict().values(), strict=True))
        best, curve, last_gain, bar = None, [], 0, np.inf
        excess: Tensor | float = 0.0
        for step in steps:
            batch = self.sampler.draw()
            outputs = model(batch)
            loss = self._loss(outputs, batch.picked)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for slow, fast in pairs:
                slow.lerp_(fast, min(max(8 / step, 0.01), 1))
            # A constant's loss is about 1, but far more on a batch that holds a wild label.
            excess += loss.detach() - 10 * self._loss(torch.zeros_like(outputs), batch.picked) - 1
            if step % CHECK_EVERY:
                continue
            if not (excess < 0 and all(slow.isfinite().all() for slow, _ in pairs)):
                raise InputError(
                    f"Training diverged by step {step:,}: its loss grew tenfold. Lower "
                    f"`learning_rate` from {learning_rate:g}; the default is 0.01."
                )
            network, excess = average.export(), 0.0
            curve.append(self.held_out_loss([network(bags, self.n_jobs) for bags in self.copies]))
            if curve[-1] <= min(curve):
                best = network
            if curve[-1] < 0.99 * bar:
                last_gain, bar = step, curve[-1]
            if step - last_gain >= patience:
                break
        return best, curve

    def held_out_loss(self, outputs: list[Floats]) -> float:
        return float(np.mean([self._loss(torch.tensor(each), self.held) for each in outputs]))

    def _loss(self, outputs: Tensor, picked: Indices) -> Tensor:
        targets = outputs.new_tensor(self.targets[picked])
        if not self.classify:
            losses = (outputs - targets).square().mean(1)
        elif outputs.shape[1] == 1:
            losses = (functional.softplus(outputs) - targets * outputs)[:, 0]
        else:
            losses = functional.cross_entropy(outputs, targets, reduction="none")
        return losses @ outputs.new_tensor(self.weights[picked] / len(picked))


def _optimizer(model: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """Weights decay, and so do the frequencies of phases: only low ones withstand noise."""
    free = {m.frequencies for m in model.modules() if isinstance(m, Pool) and not m.start.phase}
    groups = [
        {"params": [p for p in model.parameters() if p in free], "weight_decay": 0},
        {"params": [p for p in model.parameters() if p not in free], "weight_decay": _WEIGHT_DECAY},
    ]
    return torch.optim.AdamW(groups, learning_rate, (0.9, 0.99), fused=True)


@contextmanager
def own_settings(device: Any = None) -> Iterator[None]:
    """Train with gradients, in full precision and on one thread, whatever the caller has set.

    The head is too small to gain from PyTorch's threads, which spin and take cores from ours.
    With one, the order of its sums is fixed too, so that one seed gives one model.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad(), without_autocast(device or "cpu"):
            yield
    finally:
        torch.set_num_threads(before)


def _array(tensor: Tensor) -> Floats:
    return tensor.numpy(force=True).astype(np.float64)
