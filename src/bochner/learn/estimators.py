"""Regression and classification with one label for each bag of rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._arrays import Floats
from bochner._errors import check_choice
from bochner.data.bags import Bags, bag_of_row
from bochner.kernels import RadialKernel
from bochner.learn import ensemble
from bochner.learn.candidates import propose
from bochner.learn.inputs import noisy_copies, training_set
from bochner.learn.intervals import Intervals
from bochner.learn.mixture import BagPredictor, Validation
from bochner.learn.outputs import BagClassifierMixin, BagRegressorMixin
from bochner.learn.subgroups import MemberOutputs, Subgroups
from bochner.learn.targets import Calibration, class_targets, regression_targets


class _BagRidge(BagPredictor):
    members_: tuple[ensemble.Member, ...]

    def __init__(
        self,
        *,
        features: str = "auto",
        noise: float | str = "auto",
        outer: str = "auto",
        center: bool | str = "auto",
        kernel: RadialKernel | None = None,
        n_frequencies: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.noise = noise
        self.outer = outer
        self.center = center
        self.kernel = kernel
        self.n_frequencies = n_frequencies
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _search(
        self,
        bags: Bags,
        targets: Floats,
        weights: Floats,
        noise: float | str,
        rng: np.random.Generator,
    ) -> Validation:
        """Fit the members to numeric bags. A twin's search is brief, as it has copies to fit."""
        check_choice("features", self.features, ("auto", "fourier", "phase"))
        check_choice("outer", self.outer, ("auto", "linear", "gaussian"))
        check_choice("center", self.center, ("auto", False, True))
        # Few bags need more noisy copies, and wide rows more frequencies, as far as memory allows.
        n_noisy = int(np.clip(min(2000 // len(bags), 50_000_000 // bags.values.size), 1, 7))
        wanted = min(32 * len(bags.columns), 2048, 2**23 // len(bags))
        count, is_twin = self._count_frequencies(max(wanted, 256)), noise == "auto"
        if is_twin:
            n_noisy, count = min(n_noisy, 2), max(count // 2, min(count, 128))
        candidates = propose(
            bags,
            features=self.features,
            outer=self.outer,
            center=self.center,
            kernel=self._kernel(),
            n_frequencies=count,
            rng=rng,
            classify=isinstance(self, BagClassifierMixin),
        )
        if is_twin:
            candidates = ensemble.for_twin(candidates, self.members_)
        copies = noisy_copies(bags, noise, n_noisy, rng)
        search = ensemble.Stacking(copies, targets, weights, self.n_jobs, self.progress, is_twin)
        self.members_, held_out = search.run(candidates, rng, prefer_wide=self.features == "phase")
        return Validation(np.arange(len(bags)), copies, held_out)

    def _outputs(self, encoded: Bags) -> Floats:
        return ensemble.predict(self.members_, encoded, self.n_jobs)

    def _row_outputs(self, encoded: Bags) -> Floats:
        return ensemble.contributions(self.members_, encoded, self.n_jobs)

    @property
    def chosen_(self) -> list[dict[str, Any]]:
        """The settings and share of each model in the average for clean bags, largest first."""
        return [member.describe() for member in self.members_]


class BagRegressor(BagRegressorMixin, _BagRidge):
    """Predict numbers from bags of rows, by ridge regression on their kernel mean embeddings.

    `fit` tries some thirty models, which differ in bandwidth, kind of features, centring and outer
    kernel, and averages the best by their leave-one-out predictions. Time and memory are linear
    in rows, and beyond 1,024 bags in bags too.

    Parameters
    ----------
    features
        "fourier", "phase" or "auto". "phase" withstands symmetric noise of unknown size if bags are
        large, but cannot see a bag's spread. "auto" tries both, and also the bags' means alone and
        soft maxima over each bag's rows, for labels that a few rows decide.
    noise
        "auto" also fits a twin to noisy copies of the bags, which answers for each bag as far as
        that looks noisy. A number fits one model, for bags whose columns may carry extra noise of
        up to this many times the variance within bags. So 0 is fastest, and has no protection.
    outer
        The kernel between embeddings: "linear", "gaussian" or "auto" (both).
    center
        True moves each bag to mean 0, so that a shifted bag gets the same prediction. False never
        does. "auto" tries both.
    kernel
        The kernel on rows, Gaussian by default. If it has no bandwidth, columns are standardised
        and several are tried. A bandwidth that you give is in the data's own units.
    n_frequencies
        Random frequencies in each model. By default 256, and up to 2,048 for many columns.
    random_state, n_jobs, progress
        The seed, the number of threads (by default one for each core), and whether to show a bar.

    Attributes
    ----------
    chosen_
        A dict for each model in the average, with its share and its settings.
    twin_
        The model for noisy bags, which has a `chosen_` of its own; or None.
    loo_predictions_
        Each training bag's prediction by the models fitted without it. They are a little
        optimistic, since the choice of models saw every bag.

    References
    ----------
    Szabó, Sriperumbudur, Póczos and Gretton, "Learning theory for distribution regression", JMLR
    2016. Law, Yau and Sejdinovic, "Testing and learning on distributions with symmetric noise
    invariance", NeurIPS 2017.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> spreads = rng.uniform(1, 3, 60)
    >>> bags = [rng.normal(0, spread, (200, 2)) for spread in spreads]
    >>> model = BagRegressor(random_state=0).fit(bags, spreads)
    >>> model.predict([rng.normal(0, 2, (200, 2))]).round()
    array([2.])
    """

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to bags `X`. `y` has shape (bags,) or (bags, outputs), and defaults to `X.labels`."""
        return self._fit(*training_set(X, y, sample_weight))

    def _learn(
        self,
        bags: Bags,
        labels: NDArray[Any],
        weights: Floats,
        noise: float | str,
        rng: np.random.Generator,
        clean: Validation | None,
    ) -> Validation:
        targets = regression_targets(labels)
        found = self._search(bags, targets, weights, noise, rng)
        intervals = Intervals.fit(self._outputs, bags, found.outputs - targets, rng)
        self.intervals_ = intervals.after_a_search()
        self.loo_predictions_ = found.outputs[0].reshape(labels.shape)
        return found

    def contributions(self, X: Any) -> Floats:
        """Return a value for each row, bag after bag. Their mean over a bag is its prediction.

        More rows like one whose value is above that mean would raise the prediction: the
        difference is the row's influence function. `X.rows` says where each row came from.
        """
        blend = self._blend(encoded := self._encode(X))[bag_of_row(encoded)]
        return self._shaped(blend.mean(lambda model, _: model._row_outputs(encoded)))

    def _member_outputs(self, encoded: Bags) -> MemberOutputs:
        alone = (replace(each, shares=np.ones_like(each.shares)) for each in self.members_)
        outputs = (ensemble.predict([each], encoded, self.n_jobs) for each in alone)
        return [(each.shares, own) for each, own in zip(self.members_, outputs, strict=True)]

    def _linearised(self, encoded: Bags, groups: Subgroups) -> Floats:
        return groups.means(self._row_outputs(encoded))

    def _shaped(self, outputs: Floats) -> Floats:
        return outputs[:, 0] if self.loo_predictions_.ndim == 1 else outputs


class BagClassifier(BagClassifierMixin, _BagRidge):
    """Predict a class from a bag of rows, with probabilities.

    It regresses an indicator of each class as `BagRegressor` does, and takes the same parameters.
    Probabilities come from a logistic fit to the leave-one-out scores.

    Attributes
    ----------
    classes_, chosen_
        The sorted classes, and a dict for each model in the average.
    loo_predictions_
        Each training bag's class according to the models fitted without it.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> bags = [rng.normal(0, 1 + i % 2, (100, 2)) for i in range(30)]
    >>> model = BagClassifier(random_state=0).fit(bags, ["narrow", "wide"] * 15)
    >>> model.predict([rng.normal(0, 2, (100, 2))]).tolist()
    ['wide']
    """

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to bags `X`. `y` has a class for each bag, and defaults to `X.labels`."""
        return self._fit(*training_set(X, y, sample_weight))

    def _learn(
        self,
        bags: Bags,
        labels: NDArray[Any],
        weights: Floats,
        noise: float | str,
        rng: np.random.Generator,
        clean: Validation | None,
    ) -> Validation:
        classes, codes = class_targets(labels)
        indicators = np.eye(len(classes))[codes]
        targets = indicators[:, 1:] if len(classes) == 2 else indicators
        found = self._search(bags, targets, weights, noise, rng)
        self.calibration_ = Calibration.fit(found.outputs, codes, weights)
        best = self.calibration_.probabilities(found.outputs[0]).argmax(axis=1)
        self.loo_predictions_ = classes[best]
        return found

    def contributions(self, X: Any) -> Floats:
        """Return logits for each row. Their mean over a bag is its `decision_function`."""
        blend = self._blend(encoded := self._encode(X))[bag_of_row(encoded)]
        return self._shaped(self._logits(blend, lambda model: model._row_outputs(encoded)))
