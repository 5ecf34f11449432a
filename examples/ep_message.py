"""Learn an expectation-propagation message, and compute it exactly only when unsure.

The factor is p = logistic(z). Its incoming messages are a normal on z and a beta on p, and the
outgoing message needs the mean and variance of z under their product. We learn the map from samples
of the incoming messages to those moments, after Jitkrittum et al., "Kernel-based just-in-time
learning for passing expectation propagation messages", UAI 2015. All messages are generated, and
halfway through they move to a region that the model has not seen.
"""

import argparse

import numpy as np
from scipy import integrate, special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LinearRegression

import bochner as bo

TOLERANCE = 0.15  # the widest 90% interval that we accept, as a half-width
WARM_UP = 40


def incoming(n, rng):
    """Return a row for each message: the normal's mean and sd, and the beta's two shapes."""
    means = rng.uniform(-2, 2, n) + 3 * (np.arange(n) >= n // 2)
    shapes = 1 + rng.permuted(np.tile([0, 1], (n, 1)), axis=1) * rng.uniform(0.5, 3, (n, 1))
    return np.column_stack([means, rng.uniform(0.7, 2, n), shapes])


def samples(message, uniforms):
    """Sample both messages. Shared stratified uniforms keep sampling noise out of features."""
    mean, sd, a, b = message
    z, p = mean + sd * special.ndtri(uniforms[:, 0]), special.betaincinv(a, b, uniforms[:, 1])
    return np.column_stack([z, p])


def exact(message):
    """The slow way to the outgoing mean and log variance: numerical integration."""
    mean, sd, a, b = message

    def moments(z):
        tilt = special.expit(z) ** (a - 1) * special.expit(-z) ** (b - 1)
        return np.exp(-0.5 * ((z - mean) / sd) ** 2) * tilt * z ** np.arange(3)

    mass, first, second = integrate.quad_vec(moments, -30, 30, epsrel=1e-6)[0]
    return np.array([first / mass, np.log(second / mass - (first / mass) ** 2)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="pass fewer messages")
    messages = incoming(300 if parser.parse_args().quick else 2000, np.random.default_rng(0))
    uniforms = stats.qmc.Sobol(2, seed=0).random(128)
    bags = bo.Bags([samples(message, uniforms) for message in messages])
    embedder = bo.FourierFeatures(kernel=bo.kernels.Gaussian((4.0, 0.7)), random_state=0)
    features = embedder.fit_transform(bags)

    # A Gaussian process on the embeddings, because its intervals widen far from what it has seen.
    known = {i: exact(messages[i]) for i in range(WARM_UP)}
    model = GaussianProcessRegressor(9.0 * Matern(0.5, nu=2.5), alpha=1e-6, optimizer=None)
    model.fit(features[:WARM_UP], list(known.values()))
    never = model.predict(features)
    guessed = {}
    for i in range(WARM_UP, len(messages)):
        moments, sds = model.predict(features[[i]], return_std=True)
        if 1.645 * sds.max() <= TOLERANCE:
            guessed[i] = moments[0]
        else:
            known[i] = exact(messages[i])
            model.fit(features[list(known)], list(known.values()))

    # The truth for the guessed messages is computed only to score them.
    rest = list(guessed)
    truth = np.array([exact(messages[i]) for i in rest])
    linear = LinearRegression().fit(messages[list(known)], list(known.values()))
    print(f"Generated messages: {len(known)} of {len(messages)} were computed exactly.")
    print(f"{'RMS error on the others':40}mean  log variance")
    for name, predicted in {
        "embeddings, asking when unsure": list(guessed.values()),
        "baseline: never asking after warm-up": never[rest],
        "baseline: linear in the parameters": linear.predict(messages[rest]),
    }.items():
        mean, log_variance = np.sqrt(np.mean((predicted - truth) ** 2, axis=0))
        print(f"{name:39}{mean:.3f}  {log_variance:.3f}")


if __name__ == "__main__":
    main()
