"""Compare data sets, learn from groups of rows and test dependence, with kernel mean embeddings.

Public names load on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bochner import kernels as kernels
    from bochner._errors import InputError as InputError

__version__ = "0.1.0"

_SUBMODULES = ("kernels", "nn")
_HOMES = {
    "approximate_posterior": "applications.abc",
    "CauseEffectClassifier": "applications.causal",
    "sketch_kmeans": "applications.clustering",
    "prototypes": "applications.summaries",
    "BagNetClassifier": "learn.networks",
    "BagNetRegressor": "learn.networks",
    "embedding_moduli": "learn.moduli",
    "Comparison": "comparison.result",
    "Comparisons": "comparison.series",
    "Finding": "comparison.findings",
    "compare_groups": "comparison.series",
    "monitor": "comparison.series",
    "Sketch": "embeddings.sketch",
    "sketch": "embeddings.sketching",
    "DataWarning": "_errors",
    "InputError": "_errors",
    "compare": "comparison.compare",
    "Bags": "data.bags",
    "read_table": "data.files",
    "BagClassifier": "learn.estimators",
    "BagRegressor": "learn.estimators",
    "FourierFeatures": "learn.features",
    "PhaseFeatures": "learn.features",
    "asymmetry_test": "stats.asymmetry",
    "conditional_independence_test": "stats.dependence.conditional",
    "distance_correlation": "stats.dependence.distance",
    "distance_covariance": "stats.dependence.distance",
    "hsic": "stats.dependence.hsic",
    "hsic_test": "stats.dependence.hsic",
    "interaction_test": "stats.dependence.interaction",
    "pairwise_dependence": "stats.dependence.pairwise",
    "dependence_witness": "stats.dependence.witness",
    "characteristic_function": "stats.distances",
    "energy_distance": "stats.distances",
    "mmd2": "stats.distances",
    "phase_discrepancy": "stats.distances",
    "mmd_test": "stats.mmd",
    "phase_test": "stats.phase",
    "TestResult": "stats.result",
    "witness": "stats.witness",
    "load": "storage",
    "save": "storage",
}
__all__ = ["kernels", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"bochner.{name}")
    if name in _HOMES:
        return getattr(import_module(f"bochner.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bochner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
