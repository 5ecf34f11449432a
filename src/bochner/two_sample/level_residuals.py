"""Shares of levels beyond what covariates predict. Counts alone gain nothing from a prediction."""

from bochner._arrays import Floats
from bochner.inference.resampling import Scheme


def unexplained_shares(scheme: Scheme) -> Floats:
    return scheme.statistics("level residuals", lambda p, q: p - q)
