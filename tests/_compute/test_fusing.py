"""The guard on the GPU kernels. `scripts/check_kernels.py` checks the kernels themselves."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from bochner._compute import device, reference
from bochner._compute.pooling import plain_gradients
from bochner.nn.functional import mean_features

CPU = torch.device("cpu")


def twins(error=0.0):
    """The NumPy twins in the kernels' place."""
    calls = []

    def sums(x, omega, offsets, weights=None):
        calls.append("sums")
        own = np.ones(len(x)) if weights is None else weights.numpy()
        found = reference.fourier_sums(x.numpy(force=True), omega.numpy(force=True), offsets, own)
        return torch.tensor(np.hstack([found.real, found.imag]))

    def gradients(x, omega, offsets, slopes, **_):
        calls.append("gradients")
        x, omega, slopes = (each.numpy(force=True) for each in (x, omega, slopes))
        return [torch.tensor(g * (1 + error)) for g in plain_gradients(x, omega, offsets, slopes)]

    return SimpleNamespace(sums=sums, gradients=gradients, calls=calls)


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [(twins(1e-3), "relative error"), (twins(np.nan), "nan"), (None, "AttributeError")],
)
def test_kernels_that_fail_their_check_are_not_used(monkeypatch, kernels, cause):
    monkeypatch.setattr(device, "import_module", lambda _: kernels)
    with pytest.warns(UserWarning, match=f"{cause}.*Plain PyTorch"):
        assert device.checked_kernels(CPU) is None


def test_kernels_that_pass_serve_the_engine_and_the_layers(monkeypatch):
    monkeypatch.setattr(device, "import_module", lambda _: twins())
    kernels = device.checked_kernels(CPU)
    kernels.calls.clear()
    monkeypatch.setattr(device, "kernels_for", lambda _: kernels)
    monkeypatch.setattr(device, "CHUNK", 40)
    rng, offsets = np.random.default_rng(0), np.array([0, 0, 5, 27, 30, 30])
    x, omega, weights = rng.normal(size=(30, 2)), rng.normal(size=(4, 2)), rng.random(30)
    sums = device.fourier_sums(x, omega, offsets=offsets, weights=weights, dtype="f4", device=CPU)
    assert_allclose(sums, reference.fourier_sums(x, omega, offsets, weights))
    rows = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    mean_features(rows, torch.tensor(omega, dtype=torch.float32), offsets).sum().backward()
    assert kernels.calls == ["sums"] * 3 + ["gradients"]
