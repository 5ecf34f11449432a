"""Compare data sets, learn from groups of rows and test dependence, with kernel mean embeddings.

Public names load on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers; it mirrors _HOMES
    from bochner import kernels as kernels
    from bochner._errors import DataWarning as DataWarning
    from bochner._errors import InputError as InputError
    from bochner._files import locked as locked
    from bochner.applications.abc import approximate_posterior as approximate_posterior
    from bochner.applications.calibration import check_posterior as check_posterior
    from bochner.applications.causal import CauseEffectClassifier as CauseEffectClassifier
    from bochner.applications.clustering import sketch_kmeans as sketch_kmeans
    from bochner.applications.summaries import prototypes as prototypes
    from bochner.comparison.checks import Check as Check
    from bochner.comparison.compare import compare as compare
    from bochner.comparison.comparisons import Comparisons as Comparisons
    from bochner.comparison.finding import Finding as Finding
    from bochner.comparison.gate import assert_same as assert_same
    from bochner.comparison.group_results import GroupComparisons as GroupComparisons
    from bochner.comparison.groups import compare_groups as compare_groups
    from bochner.comparison.result import Comparison as Comparison
    from bochner.comparison.series import monitor as monitor
    from bochner.data.bags import Bags as Bags
    from bochner.data.files import read_table as read_table
    from bochner.data.synthetic import add_noise as add_noise
    from bochner.dependence.conditional import (
        conditional_independence_test as conditional_independence_test,
    )
    from bochner.dependence.distance import distance_correlation as distance_correlation
    from bochner.dependence.distance import distance_covariance as distance_covariance
    from bochner.dependence.hsic import hsic as hsic
    from bochner.dependence.hsic import hsic_test as hsic_test
    from bochner.dependence.interaction import interaction_test as interaction_test
    from bochner.dependence.pairwise import pairwise_dependence as pairwise_dependence
    from bochner.dependence.witness import dependence_witness as dependence_witness
    from bochner.embeddings.periods import PeriodSketch as PeriodSketch
    from bochner.embeddings.sketch import Sketch as Sketch
    from bochner.embeddings.sketching import sketch as sketch
    from bochner.inference.result import TestResult as TestResult
    from bochner.instruments.aligner import Aligner as Aligner
    from bochner.learn.association import association_test as association_test
    from bochner.learn.estimators import BagClassifier as BagClassifier
    from bochner.learn.estimators import BagRegressor as BagRegressor
    from bochner.learn.features import FourierFeatures as FourierFeatures
    from bochner.learn.features import PhaseFeatures as PhaseFeatures
    from bochner.learn.moduli import embedding_moduli as embedding_moduli
    from bochner.learn.networks import BagNetClassifier as BagNetClassifier
    from bochner.learn.networks import BagNetRegressor as BagNetRegressor
    from bochner.storage import load as load
    from bochner.storage import save as save
    from bochner.two_sample.asymmetry import asymmetry_test as asymmetry_test
    from bochner.two_sample.distances import characteristic_function as characteristic_function
    from bochner.two_sample.distances import energy_distance as energy_distance
    from bochner.two_sample.distances import mmd2 as mmd2
    from bochner.two_sample.distances import phase_discrepancy as phase_discrepancy
    from bochner.two_sample.mmd import mmd_test as mmd_test
    from bochner.two_sample.phase import phase_test as phase_test
    from bochner.two_sample.witness import witness as witness

__version__ = "0.3.0"

_SUBMODULES = ("kernels", "nn")
_HOMES = {
    "DataWarning": "_errors",
    "InputError": "_errors",
    "locked": "_files",
    "approximate_posterior": "applications.abc",
    "association_test": "learn.association",
    "check_posterior": "applications.calibration",
    "CauseEffectClassifier": "applications.causal",
    "sketch_kmeans": "applications.clustering",
    "prototypes": "applications.summaries",
    "compare": "comparison.compare",
    "Finding": "comparison.finding",
    "Comparison": "comparison.result",
    "Comparisons": "comparison.comparisons",
    "compare_groups": "comparison.groups",
    "GroupComparisons": "comparison.group_results",
    "Check": "comparison.checks",
    "assert_same": "comparison.gate",
    "monitor": "comparison.series",
    "Bags": "data.bags",
    "read_table": "data.files",
    "add_noise": "data.synthetic",
    "Sketch": "embeddings.sketch",
    "PeriodSketch": "embeddings.periods",
    "sketch": "embeddings.sketching",
    "Aligner": "instruments.aligner",
    "BagClassifier": "learn.estimators",
    "BagRegressor": "learn.estimators",
    "FourierFeatures": "learn.features",
    "PhaseFeatures": "learn.features",
    "embedding_moduli": "learn.moduli",
    "BagNetClassifier": "learn.networks",
    "BagNetRegressor": "learn.networks",
    "asymmetry_test": "two_sample.asymmetry",
    "conditional_independence_test": "dependence.conditional",
    "distance_correlation": "dependence.distance",
    "distance_covariance": "dependence.distance",
    "hsic": "dependence.hsic",
    "hsic_test": "dependence.hsic",
    "interaction_test": "dependence.interaction",
    "pairwise_dependence": "dependence.pairwise",
    "dependence_witness": "dependence.witness",
    "characteristic_function": "two_sample.distances",
    "energy_distance": "two_sample.distances",
    "mmd2": "two_sample.distances",
    "phase_discrepancy": "two_sample.distances",
    "mmd_test": "two_sample.mmd",
    "phase_test": "two_sample.phase",
    "TestResult": "inference.result",
    "witness": "two_sample.witness",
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
