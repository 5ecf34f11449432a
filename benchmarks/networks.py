"""Learned frequencies: layer, memory, threads, stars, few_bags, moduli and intervals.

The networks' noise curves are in `benchmarks.bags`. `BOCHNER_PLOTS=folder` keeps the picture.
"""

import os
import time
from copy import deepcopy
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import torch

from benchmarks import bag_tasks as tasks
from benchmarks.common import best_times, generators, header, main, row, run_python
from bochner import BagClassifier, BagNetClassifier, BagNetRegressor, BagRegressor, embedding_moduli
from bochner.data.synthetic import add_noise, gamma_bags
from bochner.learn.evaluation import folds, score_models
from bochner.learn.inputs import Inputs
from bochner.learn.perceptron import Network
from bochner.learn.training import BagSampler, Head, Trainer, hold_out, own_settings
from bochner.nn import FourierPool, PhasePool
from bochner.report.bags import histograms


def plain_pool(x, frequencies, phase):
    """The layer as one would write it for bags of one size, which is PyTorch's best case."""
    angles = x @ frequencies.T
    real, imaginary = angles.cos().mean(1), angles.sin().mean(1)
    squares = real**2 + imaginary**2
    divisor = (squares + 4 * (1 - squares) / x.shape[1]).sqrt().tile(2) if phase else 1
    return torch.cat([real, imaginary], dim=1) / divisor / len(frequencies) ** 0.5


def passes(phase, of_rows, n_bags=64):
    """Return a forward and backward pass of each contender, on the same bags and frequencies."""
    x = torch.randn(n_bags, 1000, 16, generator=torch.manual_seed(0)).requires_grad_(of_rows)
    pool = (PhasePool if phase else FourierPool)(16, 128, rng=0)
    wanted = [pool.frequencies, x][: 1 + of_rows]
    return {
        "fused": lambda: torch.autograd.grad(pool(x).sum(), wanted),
        "plain": lambda: torch.autograd.grad(plain_pool(x, pool.frequencies, phase).sum(), wanted),
    }


def layer(options):
    """Milliseconds for a forward and backward pass: 64 bags of 1,000 × 16, 128 frequencies."""
    header("layer", "gradients", "threads", "fused", "plain", "ratio", "relative difference")
    most = torch.get_num_threads()
    for phase, of_rows, threads in [(p, r, t) for p in (0, 1) for r in (0, 1) for t in {1, most}]:
        torch.set_num_threads(threads)
        contenders = passes(phase, bool(of_rows))
        pairs = zip(contenders["fused"](), contenders["plain"](), strict=True)
        apart = max(float((a - b).abs().max() / b.abs().max()) for a, b in pairs)
        fused, plain = best_times(contenders, 2 if options.quick else 7).values()
        names = ["FourierPool", "PhasePool"][phase], ["frequencies", "and rows"][of_rows]
        row(*names, threads, 1000 * fused, 1000 * plain, plain / fused, apart)
    torch.set_num_threads(most)


def memory(options):
    """Megabytes by which that pass of PhasePool raises a new process's peak, gradients included."""
    header("gradients", "fused", "plain", "ratio")
    for of_rows in (True,) if options.quick else (False, True):
        fused, plain = (
            float(
                run_python(
                    "from benchmarks.networks import passes\n"
                    f"passes(True, {of_rows}, n_bags=1)[{name!r}]()\n"  # loads the code
                    f"run = passes(True, {of_rows})[{name!r}]\n"
                    "import ctypes; ctypes.CDLL(None).malloc_trim(0)\n"  # or freed pages are reused
                    "open('/proc/self/clear_refs', 'w').write('5')\n"  # forgets the peak so far
                    "before = peak_mb()\n"
                    "run()\n"
                    "print(peak_mb() - before)"
                )[0]
            )
            for name in ("fused", "plain")
        )
        row(["frequencies", "and rows"][of_rows], fused, plain, plain / fused)


def threads(options):
    """Milliseconds a step in a loop of that pass and a dense layer, whose threads then spin."""
    header("PyTorch's threads", "n_jobs", "fused", "plain")
    x, dense, most = torch.randn(64, 1000, 16), torch.nn.Linear(256, 256), torch.get_num_threads()
    pool, n_steps = FourierPool(16, 128, rng=0), 3 if options.quick else 10

    def loop(layer):
        return lambda: [dense(layer(x)).square().sum().backward() for _ in range(n_steps)]

    for theirs, pool.n_jobs in [(1, 1), (most, 1), (1, most), (most, most)]:
        torch.set_num_threads(theirs)
        contenders = {"fused": loop(pool)}
        if theirs == pool.n_jobs:
            contenders["plain"] = loop(lambda x: plain_pool(x, pool.frequencies, False))
        times = [1000 * each / n_steps for each in best_times(contenders, 3).values()]
        row(theirs, pool.n_jobs, *[*times, ""][:2])


class RandomFrequencies(BagNetRegressor):
    """The same network and training, but the frequencies stay where they start."""

    def _start(self, *arguments):
        model = super()._start(*arguments)
        model.pools.requires_grad_(False)
        return model


class DeepSets(torch.nn.Module):
    """Two ReLU layers on each row and their mean over the bag (Zaheer and others, 2017).

    It has our head, and like our network it sees rows both as they are and centred.
    """

    def __init__(self, d, rng, width=32):
        super().__init__()
        torch.manual_seed(rng.integers(2**31))
        layers = torch.nn.Linear(2 * d, width), torch.nn.Linear(width, width)
        self.rows = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU())
        self.head = Head([width, 128, 1], rng)

    def pool(self, bags):
        x, offsets = torch.tensor(bags.values).float(), torch.tensor(bags.offsets)
        owner, sizes = torch.repeat_interleave(offsets.diff()), offsets.diff()[:, None]

        def mean(z):
            return z.new_zeros(len(sizes), z.shape[1]).index_add(0, owner, z) / sizes

        return mean(self.rows(torch.cat([x, x - mean(x).index_select(0, owner)], dim=1)))

    def forward(self, batch):
        return self.head(self.pool(batch))

    def export(self):
        frozen = deepcopy(self).requires_grad_(False)
        return Network((lambda bags, _: frozen.pool(bags).numpy(),), None, self.head.layers())


def deep_sets(train, test, seconds, rng):
    """Train as our networks do, for so much processor time. Return predictions and the steps."""
    end, inputs = time.process_time() + seconds, Inputs.fit(train)
    bags, mean, sd = inputs.encode(train), train.labels.mean(), train.labels.std()
    is_held = hold_out(np.zeros(len(bags), int), rng)
    sampler = BagSampler(bags, np.flatnonzero(~is_held), 0, rng)
    targets, held = (train.labels[:, None] - mean) / sd, np.flatnonzero(is_held)
    trainer = Trainer(sampler, targets, np.ones(len(bags)), False, held, [bags[held]], 1)
    steps = takewhile(lambda step: step <= 25 or time.process_time() < end, count(1))
    with own_settings():
        network, curve = trainer.run(DeepSets(len(bags.columns), rng), steps, 0.01, np.inf)
    return network(inputs.encode(test), 1)[:, 0] * sd + mean, 25 * len(curve)


def stars(options):
    """Star clusters, five folds: RMSE, and the mean steps and processor seconds of a fit."""
    bags, rng = tasks.stars(), np.random.default_rng(options.seed)
    shared = {
        "random_state": options.seed,
        "n_jobs": 1,
        "noise": 0,
        **({"max_steps": 200} if options.quick else {}),
    }
    ours = "Fourier network, 64 learned frequencies"
    models = {
        ours: BagNetRegressor(features="fourier", **shared),
        "the same, 64 random frequencies": RandomFrequencies(features="fourier", **shared),
        "phase network, 64 learned frequencies": BagNetRegressor(**shared),
        "BagRegressor": BagRegressor(noise=0, random_state=options.seed, n_jobs=1),
        "boosting": tasks.boosting(len(bags)),
    }
    BagNetRegressor(max_steps=25).fit(gamma_bags(100, 100, rng=0))  # loads the code
    found = {name: [] for name in [*models, "Deep Sets, for the Fourier network's time"]}
    for train, test in folds(bags, 5, classify=False, seed=options.seed)[
        : 1 if options.quick else 5
    ]:
        for name, results in found.items():
            start = time.process_time()
            if (model := models.get(name)) is not None:
                guesses = model.fit(bags[train], bags.labels[train]).predict(bags[test])
                steps = getattr(model, "n_steps_", np.nan)
            else:
                guesses, steps = deep_sets(bags[train], bags[test], found[ours][-1][2], rng)
            error = np.mean((guesses - bags.labels[test]) ** 2)
            results.append((error, steps, time.process_time() - start))
    header("model", "RMSE", "by fold", "steps", "seconds")
    for name, results in found.items():
        errors, steps, seconds = np.transpose(results)
        by_fold = " ".join(f"{error:.3f}" for error in np.sqrt(errors))
        steps = "" if np.isnan(steps[0]) else round(steps.mean())
        row(name, np.sqrt(errors.mean()), by_fold, steps, seconds.mean())


def few_bags(options):
    """Classification with few bags, one deal of five folds."""
    header("data", "model", "accuracy", "AUC", "log loss")
    shared = {
        "random_state": options.seed,
        "noise": 0,
        **({"max_steps": 50} if options.quick else {}),
    }
    models = {
        "Fourier network": BagNetClassifier(features="fourier", **shared),
        "phase network": BagNetClassifier(**shared),
        "BagClassifier": BagClassifier(noise=0, random_state=options.seed),
    }
    for task in (tasks.musk, tasks.leukaemia):
        bags = task()
        scores = score_models(models, bags, folds(bags, 5, classify=True, seed=options.seed))
        for name in models:
            row(task.__name__, name, *(scores.mean(name, metric)[0] for metric in scores.metrics))


def moduli(options):
    """Fourier networks on the Gamma task: MSE and median moduli on 500 new bags, in one run."""
    n, found = 100 if options.quick else 500, {}
    bags = gamma_bags(2 * n, 2 * n, rng=options.seed)
    header("trained", "MSE", "at r = 3", "random", "learned", "random, r = 3", "learned, r = 3")
    for name, noise in {"trained clean": 0, "trained with noise=3": 3}.items():
        model = BagNetRegressor(features="fourier", noise=noise, random_state=options.seed)
        model.fit(bags[:n])
        tests = bags[n:], add_noise(bags[n:], 3, rng=options.seed)
        m = found[name] = embedding_moduli(model, bags[n:], noise=3, rng=options.seed)
        errors = [np.mean((model.predict(test) - test.labels) ** 2) for test in tests]
        row(name, *errors, *map(np.median, (m.random, m.learned, m.random_noisy, m.learned_noisy)))
    if folder := os.environ.get("BOCHNER_PLOTS"):
        histograms(found).savefig(Path(folder) / "networks-moduli.png", dpi=80)


def intervals(options):
    """Coverage of 90% intervals on 500 new Gamma bags of 100 rows: the mean of 10 fits."""
    header("training bags", "coverage", "lowest")
    for n in (100, 400):
        found = []
        for rng in generators(options, ("intervals", n), 10):
            bags = gamma_bags(n + 500, 100, rng=rng)
            model = BagNetRegressor(noise=0, random_state=rng).fit(bags[:n])
            low, high = model.predict_interval(bags[n:])
            found.append(np.mean((low <= bags.labels[n:]) & (bags.labels[n:] <= high)))
        row(n, np.mean(found), min(found))


if __name__ == "__main__":
    main(layer, memory, threads, stars, few_bags, moduli, intervals)
