"""k-means from a sketch alone: decode the sketch into a mixture, then cluster the mixture."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from bochner._compute.threads import serial_blas
from bochner._errors import DataWarning, InputError, check_count, listing
from bochner.applications.decoding import Decoder, Floats
from bochner.data.encoding import Encoding
from bochner.data.fitted import encode_points, layout_of
from bochner.embeddings.sketch import Sketch

MAX_CLUSTERS = 50


@dataclass(frozen=True, eq=False)
class Clusters:
    """Cluster centres, the heaviest first.

    Attributes
    ----------
    centers, columns
        Shape (clusters, columns), in the data's own units; and the columns' names.
    weights
        The estimated share of the rows that lie nearest to each centre.
    unexplained
        The size of what the decoded mixture misses of the sketch, as a share of the sketch's size.
    """

    centers: Floats = field(repr=False)
    weights: Floats
    columns: tuple[str, ...]
    unexplained: float
    _named: bool = field(repr=False)

    def predict(self, rows: Any) -> NDArray[np.intp]:
        """Return the number of each row's nearest centre."""
        origin = self.centers[0]
        encoding = Encoding(self.columns, tuple(origin), (1.0,) * len(origin), {})
        layout = layout_of(encoding, self.columns, named=self._named)
        x = encode_points(rows, "rows", layout, encoding)
        return pairwise_distances_argmin(x, self.centers - origin)


def sketch_kmeans(
    sketch: Sketch, n_clusters: int, *, rng: np.random.Generator | int | None = None
) -> Clusters:
    """Find k-means centres and their weights from a sketch, without the rows.

    A mixture of Gaussians is fitted to the sketch's characteristic function, one component at a
    time, until there are twice as many as clusters. k-means then runs on draws from that mixture.
    Distances are in the data's own units, as in scikit-learn. Time grows with the square of
    `n_clusters`, and does not depend on the number of rows.

    References
    ----------
    Keriven, Tremblay, Traonmilin and Gribonval, "Compressive k-means", ICASSP 2017. Keriven,
    Bourrier, Gribonval and Pérez, "Sketching for large-scale learning of mixture models", 2018.

    Examples
    --------
    >>> import bochner as bo
    >>> x = np.random.default_rng(0).normal(size=(4000, 2))
    >>> x[:1000] += 10
    >>> found = sketch_kmeans(bo.sketch(x + 5, rng=0), 2, rng=0)
    >>> found.centers.round().tolist(), found.weights.round(2).tolist()
    ([[5.0, 5.0], [15.0, 15.0]], [0.75, 0.25])
    """
    if not isinstance(sketch, Sketch):
        raise InputError(
            f"`sketch` must be made by bochner.sketch(data); got {type(sketch).__name__}."
        )
    check_count("n_clusters", n_clusters, most=MAX_CLUSTERS)
    encoding, generator = sketch.features.encoding, np.random.default_rng(rng)
    if encoding.levels:
        raise InputError(
            f"k-means needs numbers, but column {listing(encoding.levels)} of the sketch holds "
            "text. Sketch the data again with that column in `exclude`."
        )
    if sketch.values.n_rows < n_clusters:
        raise InputError(
            f"The sketch has {sketch.values.n_rows} row(s), too few for {n_clusters} clusters."
        )

    decoder = Decoder.of(sketch)
    if 2 * n_clusters * encoding.width > len(decoder.frequencies):
        raise InputError(
            f"{n_clusters} centres in {encoding.width} columns are more unknowns than the sketch's "
            f"{len(decoder.frequencies)} frequencies can fix. Use fewer clusters or columns."
        )
    with serial_blas():
        mixture = decoder.decode(max(2 * n_clusters, n_clusters + 8), generator)
    unexplained, by_chance = decoder.misfit(mixture, sketch.values.n_rows)
    if unexplained > max(0.01, by_chance):
        warnings.warn(
            f"The decoded mixture misses {unexplained:.1%} of the sketch, more than chance would, "
            "so the centres may be worse than those of k-means on the rows.",
            DataWarning,
            stacklevel=2,
        )

    points, shares = mixture.draw(1000, generator)
    mean, square = sketch.values.mean("moments").T
    points = np.where(square - mean**2 > 1e-12, points, mean)  # a constant column stays exact
    kmeans = KMeans(n_clusters, n_init=10, random_state=int(generator.integers(2**31)))
    labels = kmeans.fit_predict(points * encoding.scale, sample_weight=shares)
    weights = np.bincount(labels, shares, n_clusters) / shares.sum()
    order = np.argsort(-weights)
    centers = kmeans.cluster_centers_[order] + encoding.center
    return Clusters(centers, weights[order], encoding.numeric, unexplained, sketch.named)
