"""A mixture of two experts: a model of the bags as they are, and its twin, trained for noise."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bochner._arrays import Floats, Indices
from bochner._compute.threads import serial_blas
from bochner._errors import InputError
from bochner._random import generator
from bochner.data.bags import Bags
from bochner.data.synthetic import check_noise
from bochner.learn.base import BagEstimator
from bochner.learn.moments import BagMoments, Support
from bochner.learn.noise import NoiseEvidence, NoiseGauge

_PRICE = 0.02  # the share by which the twin may raise the squared error on clean bags
_THRESHOLDS = np.append(0, np.geomspace(0.25, 1000, 60))
_POWERS = np.linspace(0, 1, 21)


class Validation(NamedTuple):
    """The clean and noisy `copies` of the bags at `held`, and a model's held-out `outputs`.

    Those have shape (copies, bags, outputs).
    """

    held: Indices
    copies: list[Bags]
    outputs: Floats


class Expert(NamedTuple):
    """A model, its `share` of each bag's answer, and by what factor noise has `grown` its error.

    `say` is its share of the interval. A false alarm there only costs width, so the twin has the
    whole say wherever noise is noticed, even if the evidence does not earn it the prediction.
    """

    model: Any
    share: Floats
    say: Floats
    grown: Floats


@dataclass(frozen=True)
class Blend:
    """Who answers for each bag. Arrays have a row for each bag, and broadcast over outputs.

    `novelty` is the error to add for a bag outside the training bags, in the labels' own spread.
    """

    experts: list[Expert]
    novelty: Floats

    def __getitem__(self, parents: Indices) -> "Blend":
        """Return the blend for parts of the bags, each of which keeps its parent's."""
        experts = [Expert(model, *(a[parents] for a in arrays)) for model, *arrays in self.experts]
        return Blend(experts, self.novelty[parents])

    def mean(self, answer: Callable[[Any, Floats], Floats]) -> Floats:
        """Average `answer(model, grown)` over the experts."""
        return np.sum([e.share * answer(e.model, e.grown) for e in self.experts], axis=0)


class BagPredictor(BagEstimator):
    """Fits a model, learns what its training bags look like, and by default fits its twin.

    Models of earlier releases have none of the attributes that default to None.
    """

    noise: float | str
    random_state: Any
    n_jobs: int | None
    gauge_: NoiseGauge | None = None
    twin_: Self | None = None

    # Fits one model, given for a twin the clean model's `Validation`, and returns its own.
    _learn: Callable[..., Validation]
    # What a regressor and a classifier do differently: see outputs.py.
    _describe_labels: Callable[[NDArray[Any], Floats], None]
    _errors: Callable[[Floats, NDArray[Any]], Floats]
    _losses: Callable[[Validation, NDArray[Any], Floats], Floats]

    def noise_level(self, X: Any) -> Floats:
        """Return how much noisier than the training bags each bag is, or 0 if none is noticed.

        The scale is that of `noise=` and `add_noise`: twice the added variance, as a share of the
        variance within training bags, averaged over the numeric columns. About one clean bag in
        fifty gets a level above 0. Noise within the training bags' own range of spreads is missed.
        """
        encoded = self._encode(X)
        if self.gauge_ is None:
            raise InputError("This model is of a release that did not measure noise. Fit it again.")
        evidence, ratio = self.gauge_.read(self.gauge_.moments(encoded))
        return np.where(evidence > self.gauge_.limit, ratio, 0.0)[:, 0]

    def _fit(self, bags: Bags, labels: NDArray[Any], weights: Floats) -> Self:
        if not (is_auto := isinstance(self.noise, str) and self.noise == "auto"):
            check_noise(self.noise)
        model, rng = copy(self), generator(self.random_state)  # a failed fit leaves `self` whole
        model.inputs_, model.twin_ = self._fit_inputs(bags), None
        model._describe_labels(labels, weights)
        bags = model.inputs_.encode(bags)
        with serial_blas():
            model.gauge_, moments, evidence = NoiseGauge.fit(bags, center=self.center is True)
        clean = model._learn(bags, labels, weights, 0 if is_auto else self.noise, rng, None)
        model._learn_limits(moments, labels, weights, clean)
        if is_auto and model.gauge_.clean:
            twin = copy(model)
            noisy = twin._learn(bags, labels, weights, "auto", rng, clean)
            twin._learn_limits(moments, labels, weights, noisy)
            own = model._errors(clean.outputs[0], labels[clean.held])
            other = twin._errors(noisy.outputs[0], labels[clean.held])
            model.twin_ = twin
            model.threshold_ = _threshold(evidence, clean.held, own, other, weights)
        self.__dict__.update(vars(model))
        return self

    def _learn_limits(
        self, clean: BagMoments, labels: NDArray[Any], weights: Floats, validation: Validation
    ) -> None:
        """Learn where the training bags lie, and the power of 1 + noise that errors grow as."""
        assert self.gauge_ is not None
        held, copies, _ = validation
        with serial_blas():
            moments = [self.gauge_.moments(each) for each in copies[1:]]
            self.support_, self.growth_ = Support.fit([clean, *moments]), (1.0, np.zeros(1))
            if not moments:
                return
            levels = [self.gauge_.read(each).expected for each in moments]
        noise = 1 + np.array([np.zeros((len(held), 1)), *levels])
        typical = float(np.exp(np.log(noise).mean()))
        losses = [
            weights[held] @ self._losses(validation, labels[held], (noise / typical) ** p).sum(0)
            for p in _POWERS
        ]
        self.growth_ = typical, _POWERS[np.argmin(losses, axis=0)]

    def _blend(self, encoded: Bags) -> Blend:
        ones = np.ones((len(encoded), 1))
        if self.gauge_ is None:
            return Blend([Expert(self, ones, ones, ones)], 0 * ones)
        found = self.gauge_.read(moments := self.gauge_.moments(encoded))
        experts = [self._as_expert(ones, ones, found)]
        if self.twin_ is not None:
            twin, share = copy(self.twin_), _gate(found.evidence, self.threshold_)
            twin.n_jobs, say = self.n_jobs, np.maximum(share, found.evidence > self.gauge_.limit)
            both = self._as_expert(1 - share, 1 - say, found), twin._as_expert(share, say, found)
            experts = [expert for expert in both if (expert.share + expert.say).any()]
        distance = np.prod([e.model.support_.distance(moments) ** e.say for e in experts], axis=0)
        # This rises smoothly from a distance of 1, to about 1 at 1.7, and then ever more slowly.
        return Blend(experts, np.arcsinh(4 * (distance - 1).clip(0) ** 2 / distance.clip(1)))

    def _as_expert(self, share: Floats, say: Floats, found: NoiseEvidence) -> Expert:
        typical, power = self.growth_
        return Expert(self, share, say, ((1 + found.expected) / typical) ** power)


def _gate(evidence: Floats, threshold: Floats) -> Floats:
    """Return the twin's share: the chance of noise, but that a near certainty counts as one."""
    return (1.1 * expit(evidence - threshold) - 0.05).clip(0, 1)


def _threshold(
    evidence: Floats, held: Indices, own: Floats, other: Floats, weights: Floats
) -> Floats:
    """Return, for each output, the least prior log odds against noise that clean bags can afford.

    `own` and `other` are the two models' errors on the bags at `held`: (bags, outputs, parts). If
    the best constant share of the twin is k, which we take a standard error low, then a share g
    costs g·(g − 2k) times their squared gap. Where the label is the spread, the gap is wide, and
    the twin gets only what is surely noise.
    """

    def mean(values: Floats) -> Floats:
        return np.average(values, axis=0, weights=weights[held])

    gaps = np.sum((other - own) ** 2, axis=2)
    gains = np.sum(own * (own - other), axis=2)
    best = ((mean(gains) - gains.std(axis=0) / len(held) ** 0.5) / (mean(gaps) + 1e-300)).clip(0, 1)
    # One new bag in n + 1 has more evidence than any seen. We give that an exponential tail.
    top = np.sort(evidence.clip(0), axis=0)[-5:]
    unseen = top[-1] + max(np.mean(top[1:] - top[0]), 1) * -np.log(np.arange(0.5, 50) / 50)[:, None]
    prices = []
    for threshold in _THRESHOLDS:
        shares = _gate(evidence, threshold), _gate(unseen, threshold)
        cost, beyond = (share * (share - 2 * best).clip(0) for share in shares)
        # Few held-out bags may miss the costly ones, so the costs of all bags count as well.
        seen = np.maximum(mean(cost[held] * gaps), cost.mean(axis=0) * mean(gaps))
        prices.append(seen + beyond.mean(axis=0) * gaps.max(axis=0) / (len(evidence) + 1))
    too_dear = np.sum(prices > _PRICE * mean(np.sum(own**2, axis=2)), axis=0)
    return _THRESHOLDS[too_dear.clip(max=len(_THRESHOLDS) - 1)]
