"""A test that bags and their labels are related."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bochner._random import Seed, seeded
from bochner.data.bags import bag_means
from bochner.dependence.independence import hsic_test
from bochner.embeddings.components import principal_components
from bochner.learn.features import FourierFeatures
from bochner.learn.inputs import Inputs, training_set
from bochner.learn.perceptron import Location
from bochner.results.hypothesis_test import TestResult

_LEADING = 4


def association_test(
    bags: Any,
    labels: ArrayLike | None = None,
    *,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    n_resamples: int = 999,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> TestResult:
    """Test whether a bag's rows, or its covariates, tell anything of its label.

    Each bag is described by the leading components of its means, of its embedding, and of its
    embedding once centred. These know no labels, so `hsic_test` on them is exact.

    Small bags have noisier embeddings. So labels that depend on a bag's size alone count too.

    Parameters
    ----------
    bags, labels
        As in `BagRegressor.fit`. Labels may be numbers, several numbers, or classes.
    strata, groups
        One value for each bag, as in `hsic_test`: its batch, say, or its family.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> spreads = rng.uniform(1, 2, 30)
    >>> association_test([rng.normal(0, s, (100, 2)) for s in spreads], spreads, rng=0).pvalue
    0.001
    """
    (bags, y, _), (seed, generator) = training_set(bags, labels, None), seeded(rng)
    encoded = Inputs.fit(bags).encode(bags)
    views = [Location.fit(encoded)(bag_means(encoded))]
    for center in (False, True):
        embed = FourierFeatures(center=center, random_state=generator, n_jobs=n_jobs)
        views.append(embed.fit_transform(bags))
    x = np.hstack([each @ principal_components(each, _LEADING, generator).axes for each in views])
    design: dict[str, Any] = {"strata": strata, "groups": groups}
    found = hsic_test(x, y, n_resamples=n_resamples, n_jobs=n_jobs, rng=generator, **design)
    return replace(found, seed=seed)
