"""scikit-learn transformers that turn each bag into one row of features."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bochner._arrays import Floats
from bochner._errors import check_choice
from bochner._random import generator
from bochner.data.bags import as_bags, batches
from bochner.embeddings.bags import BagEmbedding
from bochner.kernels import RadialKernel
from bochner.learn.base import BagEstimator
from bochner.learn.candidates import fit_kernel


class _BagFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BagEstimator):
    center: bool
    random_state: Any
    n_jobs: int | None

    def _fit(self, bags: Any, *, width: float, phase: bool, shrink: bool) -> Self:
        """`width` is the bandwidth, in median distances, for a kernel that has none."""
        check_choice("center", self.center, (False, True))
        count, kernel = self._count_frequencies(256), self._kernel()
        inputs = self._fit_inputs(bags := as_bags(bags))
        encoded = inputs.encode(bags)
        kernel, scale = fit_kernel(kernel, encoded, center=self.center, width=width)
        frequencies = kernel.frequencies(count, len(scale), rng=generator(self.random_state))
        self.inputs_, self.kernel_ = inputs, kernel
        means = 1.0 * np.isinf(scale) if encoded.layout.covariates else None
        self.embedding_ = BagEmbedding(frequencies / scale, phase, shrink, bool(self.center), means)
        return self

    def transform(self, X: Any) -> Floats:
        """Return shape (bags, 2·n_frequencies): real parts, then imaginary parts."""
        parts = batches(self._encode(X), 4096)
        return np.vstack([self.embedding_(part, self.n_jobs) for part in parts])

    def transform_partitions(
        self, frame: Any, *, by: str, weights: str | None = None
    ) -> tuple[NDArray[Any], Floats]:
        """Return the names and the features of the bags in a long Dask DataFrame.

        A bag's rows may lie in any partitions. `by` and `weights` are as in `Bags.from_frame`.
        """
        from bochner.learn.partitions import embed_partitions

        check_is_fitted(self)
        return embed_partitions(frame, self.inputs_, self.embedding_, by, weights)

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.width


class FourierFeatures(_BagFeatures):
    """Each bag's empirical characteristic function φ(ω) = mean of exp(i ω·x), over √m.

    The squared distance between two bags' features estimates their biased MMD². Time is
    O(rows · m · columns), and nothing of size rows × m is stored.

    Parameters
    ----------
    kernel
        The kernel on rows, Gaussian by default. If it has no bandwidth, columns are standardised
        and the bandwidth is half the median distance between rows. A bandwidth that you give is
        in the data's own units.
    n_frequencies
        m, the number of random frequencies.
    center
        Move each bag to mean 0 first, so that only its shape counts.
    random_state, n_jobs
        The seed of the frequencies, and the number of threads (by default, one for each core).

    Attributes
    ----------
    kernel_
        The kernel, with its bandwidth.

    References
    ----------
    Rahimi and Recht, "Random features for large-scale kernel machines", NeurIPS 2007.

    Examples
    --------
    >>> bags = [np.array([[0.0], [1.0]]), np.array([[2.0], [3.0], [5.0]])]
    >>> FourierFeatures(n_frequencies=64, random_state=0).fit_transform(bags).shape
    (2, 128)
    """

    def __init__(
        self,
        *,
        kernel: RadialKernel | None = None,
        n_frequencies: int = 256,
        center: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_frequencies = n_frequencies
        self.center = center
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns' scales and the bandwidth from the bags `X`, and draw frequencies."""
        return self._fit(X, width=0.5, phase=False, shrink=False)


class PhaseFeatures(_BagFeatures):
    """The phase φ/|φ| of each bag's characteristic function, over √m.

    Additive Gaussian, Laplace or Student noise leaves the phase as it is. So does any change to a
    bag that looks like such noise, a wider spread for one: these features cannot see it.

    Parameters
    ----------
    shrink
        Divide by √(|φ|² + 4(1 − |φ|²)/n) for a bag of n rows, so that a phase which is mostly
        sampling error fades to 0. False gives the paper's plain phase.
    kernel, n_frequencies, center, random_state, n_jobs
        As in `FourierFeatures`, but the default bandwidth is twice the median distance: phases
        survive noise only at low frequencies.

    References
    ----------
    Law, Yau and Sejdinovic, "Testing and learning on distributions with symmetric noise
    invariance", NeurIPS 2017.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> bag = rng.exponential(size=20_000)
    >>> clean, noisy = PhaseFeatures(random_state=0).fit([bag]).transform(
    ...     [bag, bag + rng.normal(size=20_000)]
    ... )
    >>> bool(np.linalg.norm(clean - noisy) < 0.05)
    True
    """

    def __init__(
        self,
        *,
        kernel: RadialKernel | None = None,
        n_frequencies: int = 256,
        center: bool = False,
        shrink: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_frequencies = n_frequencies
        self.center = center
        self.shrink = shrink
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns' scales and the bandwidth from the bags `X`, and draw frequencies."""
        check_choice("shrink", self.shrink, (False, True))
        return self._fit(X, width=2.0, phase=True, shrink=bool(self.shrink))
