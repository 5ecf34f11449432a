"""What crosses to a PyTorch device, as far as the CPU and the meta device can show it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bochner as bo

torch = pytest.importorskip("torch")
device = pytest.importorskip("bochner._compute.device")


@pytest.fixture
def sent(monkeypatch):
    """The arrays that are handed to PyTorch."""
    arrays, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda a: arrays.append(a) or from_numpy(a))
    return arrays


def test_rows_cross_in_their_own_precision_and_are_centred_over_there(sent):
    rng = np.random.default_rng(0)
    x, y = (1e5 + rng.exponential(size=(2, 3000, 3))).astype(np.float32)
    found = bo.phase_discrepancy(x, y, n_frequencies=32, device="cpu", rng=0)
    assert [each.dtype for each in sent if len(each) == 3000] == [np.float32] * 2
    assert found == pytest.approx(bo.phase_discrepancy(x, y, n_frequencies=32, rng=0), rel=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_tensor_is_summed_where_it_is(sent, dtype):
    rng = np.random.default_rng(1)
    x = torch.tensor(rng.normal(size=(500, 2)), dtype=getattr(torch, dtype), requires_grad=True)
    omega = rng.normal(size=(7, 2))
    found = bo.characteristic_function(x, omega, device="cpu")
    assert max(map(len, sent)) == 7
    assert_allclose(found, np.exp(1j * x.detach().double().numpy() @ omega.T).mean(0), atol=1e-5)


def test_a_tensor_with_a_gap_is_refused():
    with pytest.raises(bo.InputError, match="missing"):
        bo.characteristic_function(torch.tensor([1.0, 2, np.nan]), [1.0], device="cpu")


def test_sums_need_no_value_on_the_host():
    """A meta tensor has no values, so any trip to the host would raise."""
    x, options = torch.empty((900, 3), device="meta"), {"dtype": "float32", "device": "meta"}
    sums = device.sums_there(x, np.ones((5, 3)), offsets=[0, 9, 900], center=np.ones(3), **options)
    assert (sums.shape, sums.device.type) == ((2, 10), "meta")
