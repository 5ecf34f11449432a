"""Regression and classification on bags, with frequencies that are learned."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bochner._arrays import Floats, Indices
from bochner._compute.engine import Engine
from bochner._errors import DataWarning, InputError, check_choice, check_count, require
from bochner._progress import track
from bochner.data.bags import Bags, is_covariate
from bochner.embeddings.bags import BagEmbedding
from bochner.kernels import RadialKernel
from bochner.learn.candidates import fit_kernel
from bochner.learn.inputs import noisy_copies, training_set
from bochner.learn.intervals import Intervals
from bochner.learn.mixture import BagPredictor, Validation
from bochner.learn.outputs import BagClassifierMixin, BagRegressorMixin
from bochner.learn.perceptron import Location, Network
from bochner.learn.targets import Calibration, class_targets, regression_targets, smoothed_labels

if TYPE_CHECKING:
    from bochner.learn.training import Trainable, Trainer


MAX_HIDDEN = 4096
_WIDTHS = {"fourier": 1.0, "phase": 3.0}  # the first bandwidth, in median distances
_SLOPES = np.linspace(0.1, 1, 19).tolist()


class _BagNet(BagPredictor):
    network_: Network
    n_steps_: int

    def __init__(
        self,
        *,
        features: str = "phase",
        noise: float | str = "auto",
        center: bool | str = "auto",
        kernel: RadialKernel | None = None,
        n_frequencies: int = 64,
        n_hidden: int = 128,
        learning_rate: float = 0.01,
        max_steps: int = 3000,
        device: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.noise = noise
        self.center = center
        self.kernel = kernel
        self.n_frequencies = n_frequencies
        self.n_hidden = n_hidden
        self.learning_rate = learning_rate
        self.max_steps = max_steps
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _train(
        self,
        bags: Bags,
        targets: Floats,
        weights: Floats,
        codes: Indices | None,
        noise: float | str,
        rng: np.random.Generator,
        clean: Validation | None,
    ) -> "Trainer":
        """Fit the network to standardised targets or, given the classes' `codes`, to indicators.

        A twin holds out the same bags as the `clean` network, and takes no more steps than it did.
        """
        require("torch", extra="torch")
        from bochner.learn import training

        self._check_options(least_steps=training.CHECK_EVERY)
        strata = np.zeros(len(bags), np.intp) if codes is None else codes
        held = clean.held if clean else np.flatnonzero(training.hold_out(strata, rng))
        trainer = training.Trainer(
            copies=noisy_copies(bags[held], noise, 3, rng),
            sampler=training.BagSampler(bags, np.delete(np.arange(len(bags)), held), noise, rng),
            targets=targets,
            weights=weights / weights.mean(),
            classify=codes is not None,
            held=held,
            n_jobs=self.n_jobs,
        )
        with training.own_settings(Engine(device=self.device).device):
            model = self._start(bags, targets.shape[1], rng)
            start = model.export()
            most = self.n_steps_ if clean else self.max_steps
            steps = track(range(1, most + 1), "Training", show=self.progress)
            network, curve = trainer.run(model, steps, self.learning_rate, training.PATIENCE)
            constant = trainer.held_out_loss([np.zeros_like(targets[held])])
        if min(curve) > constant and not clean:
            warnings.warn(
                f"The network did no better than a constant on its {len(held):,} held-out bag(s). "
                "Try the other `features`, a lower `learning_rate`, or a ridge model.",
                DataWarning,
                stacklevel=5,
            )
        self.network_, self.initial_frequencies_ = network, start.frequencies
        self.validation_losses_ = np.array(curve)
        self.n_steps_ = training.CHECK_EVERY * len(curve)
        return trainer

    def _validation(self, trainer: "Trainer") -> Validation:
        outputs = np.array([self._outputs(each) for each in trainer.copies])
        return Validation(trainer.held, trainer.copies, outputs)

    def _check_options(self, least_steps: int) -> None:
        check_choice("features", self.features, tuple(_WIDTHS))
        check_choice("center", self.center, ("auto", False, True))
        check_count("n_hidden", self.n_hidden, least=0, most=MAX_HIDDEN)
        check_count("max_steps", self.max_steps, least=least_steps)
        rate = self.learning_rate
        if not (isinstance(rate, int | float | np.number) and 0 < rate < np.inf):
            raise InputError(f"`learning_rate` must be above 0, such as 0.01; got {rate!r}.")

    def _start(self, bags: Bags, n_outputs: int, rng: np.random.Generator) -> "Trainable":
        """Return the untrained network, with random frequencies at the data's bandwidth."""
        from bochner.learn.training import Pool, Trainable

        phase, m, d = self.features == "phase", self._count_frequencies(64), len(bags.columns)
        # Some labels follow a bag's shape and others its place, so half of the frequencies look at
        # each. Not so for phases: centred, they hold only skewness and beyond, which noise drowns.
        is_auto = self.center == "auto"
        split = is_auto and not phase and m > 1
        counts = (
            {True: m // 2, False: m - m // 2} if split else {bool(self.center) and not is_auto: m}
        )
        engine, pools = Engine(n_jobs=self.n_jobs, device=self.device), []
        width = _WIDTHS[self.features]
        for center, count in counts.items():
            kernel, scale = fit_kernel(self._kernel(), bags, center=center, width=width)
            frequencies = kernel.frequencies(count, d, rng=rng) / scale
            start = BagEmbedding(frequencies, phase, shrink=True, center=center)
            pools.append(Pool(start, scale * np.array(kernel.bandwidth), engine))
        widths = [self.n_hidden, n_outputs] if self.n_hidden else [n_outputs]
        shown = is_covariate(bags) | split
        return Trainable(pools, Location.fit(bags, shown) if shown.any() else None, widths, rng).to(
            self.device
        )

    def _outputs(self, encoded: Bags) -> Floats:
        return self.network_(encoded, self.n_jobs)


class BagNetRegressor(BagRegressorMixin, _BagNet):
    """Predict numbers from bags of rows, by a small network that learns its frequencies.

    The layers are: the mean of cos ω·x and sin ω·x over the bag; for phases, each pair scaled to
    length 1; batch normalisation; a hidden layer; a linear one. `fit` needs PyTorch, and stops
    when 15% of the bags, which it holds out, stop improving. A fitted network does not need it.

    A step takes 64 bags and resamples at most 32,768 of their rows, so its time does not grow with
    the data. With fewer than a few hundred bags, prefer `BagRegressor`.

    Parameters
    ----------
    features
        "phase" withstands symmetric noise of unknown size if bags are large, but cannot see a
        bag's spread. "fourier" sees everything, and is usually the more accurate on clean bags.
    noise
        As in `BagRegressor`. With "auto", a second network answers for the bags that look noisy.
    center
        True moves each bag to mean 0, so that a shifted bag gets the same prediction. False does
        not. "auto" is False for phases. With Fourier features it centres bags for half of the
        frequencies, and gives the head their means too.
    kernel
        The kernel whose frequencies the network starts from, Gaussian by default. If it has no
        bandwidth, that comes from the data. A bandwidth that you give is in the data's own units.
    n_frequencies, n_hidden
        The number of frequencies, and of hidden units. With `n_hidden=0` the head is linear.
    learning_rate, max_steps
        Those of AdamW.
    device
        A PyTorch device to train on, such as "cuda". Predictions are made on the processor.
    random_state, n_jobs, progress
        The seed, the number of threads (by default one for each core), and whether to show a bar.

    Attributes
    ----------
    n_steps_, validation_losses_
        The steps taken, and after every 25 the held-out mean squared error, as a share of the
        labels' variance. The network kept is the one with the least.

    References
    ----------
    Law, Yau and Sejdinovic, "Testing and learning on distributions with symmetric noise
    invariance", NeurIPS 2017.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> shapes = rng.uniform(1, 5, 100)
    >>> bags = [rng.gamma(shape, size=100) for shape in shapes]
    >>> model = BagNetRegressor(max_steps=100, random_state=0).fit(bags, shapes)
    >>> model.predict([rng.gamma(3, size=100)]).round()
    array([3.])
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
        mean = np.average(targets, axis=0, weights=weights)
        scale = self.label_sd_
        standard = (targets - mean) / np.where(scale, scale, 1)
        trainer = self._train(bags, standard, weights, None, noise, rng, clean)
        *inner, (last, bias) = self.network_.layers
        self.network_ = replace(self.network_, layers=(*inner, (last * scale, bias * scale + mean)))
        found = self._validation(trainer)
        errors = found.outputs - targets[found.held]
        self.intervals_ = Intervals.fit(self._outputs, found.copies[0], errors, rng).interpolated()
        if clean:  # a twin's checks differ more by chance, so the best of them flatters it
            self.intervals_ = self.intervals_.after_a_search()
        self.label_shape_ = labels.shape[1:]
        return found

    def _shaped(self, outputs: Floats) -> Floats:
        return outputs.reshape(-1, *self.label_shape_)


class BagNetClassifier(BagClassifierMixin, _BagNet):
    """Predict a class from a bag of rows, with probabilities, by a network on learned frequencies.

    It is `BagNetRegressor` trained on the log loss, and takes the same parameters.

    Attributes
    ----------
    classes_
        The sorted classes.
    n_steps_, validation_losses_
        The steps taken, and after every 25 the held-out log loss.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> bags = [rng.normal(0, 1 + i % 2, (50, 2)) for i in range(40)]
    >>> model = BagNetClassifier(features="fourier", max_steps=50, random_state=0)
    >>> model.fit(bags, ["narrow", "wide"] * 20).predict([rng.normal(0, 2, (50, 2))]).tolist()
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
        targets = smoothed_labels(codes)[:, 1:] if len(classes) == 2 else smoothed_labels(codes)
        trainer = self._train(bags, targets, weights, codes, noise, rng, clean)
        # A network soon fits its training bags perfectly, so the held-out ones cool its logits.
        found = self._validation(trainer)
        slope = min(_SLOPES, key=lambda s: trainer.held_out_loss(list(s * found.outputs)))
        self.calibration_ = Calibration(slope, np.zeros(targets.shape[1]))
        return found
