"""PyTorch modules: pooling over bags at learned frequencies, and a loss between samples."""

from bochner._errors import require

require("torch", extra="torch")

from bochner.nn.loss import MMDLoss  # noqa: E402
from bochner.nn.pools import FourierPool, PhasePool  # noqa: E402

__all__ = ["FourierPool", "MMDLoss", "PhasePool"]
