"""What crosses to a PyTorch device, as far as the CPU and the meta device can show it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bochner as bo
from bochner.kernels import Gaussian, Laplace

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


@pytest.fixture
def fetched(monkeypatch):
    """The tensors that become arrays."""
    tensors, numpy = [], torch.Tensor.numpy
    monkeypatch.setattr(torch.Tensor, "numpy", lambda t, **o: tensors.append(t) or numpy(t, **o))
    return tensors


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1e12)])
def test_the_exact_test_sends_its_rows_once_and_as_they_are(sent, dtype, offset):
    """The kernel is so wide that the sums are done again in double precision."""
    x, y = (offset + np.random.default_rng(0).normal(size=(2, 60, 3))).astype(dtype)
    options = {"kernel": [Gaussian(1.0), Gaussian(1e3)], "n_resamples": 99, "rng": 0}
    found, expected = (bo.mmd_test(x, y, device=each, **options) for each in ("cpu", None))
    assert [(each.shape, each.dtype) for each in sent if each.ndim == 2] == [((120, 3), dtype)]
    assert found.details["mmd2"] == pytest.approx(expected.details["mmd2"], rel=1e-5)
    assert found.pvalue == expected.pvalue


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("kernel", [Gaussian(2.0), None, Laplace(2.0)], ids=str)
def test_mmd2_fetches_tensors_only_to_fit_or_to_evaluate_a_kernel(sent, fetched, kernel, unbiased):
    rng = np.random.default_rng(2)
    x, y = ((1e5 + rng.normal(size=(n, 3))).astype(np.float32) for n in (70, 40))
    tensors = (torch.tensor(each, requires_grad=True) for each in (x, y))
    found = bo.mmd2(*tensors, kernel, unbiased, device="cpu")
    assert found == pytest.approx(bo.mmd2(x, y, kernel, unbiased), rel=1e-9)
    assert sum(t.shape[-1] == 3 for t in fetched) == (0 if kernel == Gaussian(2.0) else 2)
    assert [each.dtype for each in sent if each.ndim == 2] == [np.float32] * (kernel is None)


@pytest.mark.parametrize(
    ("y", "message"), [([1, np.nan, 3], "missing"), ([1.0], "1 usable"), (np.eye(2), "has 2")]
)
def test_mmd2_refuses_the_tensors_that_it_would_as_arrays(y, message):
    with pytest.raises(bo.InputError, match=message):
        bo.mmd2(torch.arange(5.0), torch.tensor(y), Gaussian(1.0), device="cpu")


def _bags(x):
    return x.reshape(20, 3, 2)


CALLS = {
    "compare": lambda x, w: bo.compare(x, x + 1, weights=(w, w), n_resamples=19, rng=0).pvalue,
    "hsic": lambda x, w: bo.hsic(x, w),
    "kernel": lambda x, w: (*Gaussian(w[:2]).bandwidth, Gaussian().fit(x).bandwidth),
    "bags": lambda x, w: bo.Bags(_bags(x), ids=w[:20], labels=w[:20]).ids,
    "noise": lambda x, w: bo.add_noise(_bags(x), 1.0, variance=w[:2], rng=0).values,
    "regressor": lambda x, w: (
        bo.BagRegressor(features="fourier", noise=0, n_frequencies=8, random_state=0)
        .fit(_bags(x), w[:20], sample_weight=w[20:40])
        .predict(_bags(x))
    ),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_narrow_strided_tensor_with_gradients_counts_as_its_numbers(call, dtype):
    numbers = (np.random.default_rng(3).integers(8, 64, (60, 5)) / 8).astype(np.float32)
    tensor = torch.tensor(numbers, dtype=getattr(torch, dtype), requires_grad=True)
    assert_allclose(*(call(each[:, 1::2], each[:, 0]) for each in (tensor, numbers)))


def test_compare_fetches_each_tensor_once(fetched):
    bo.compare(*torch.tensor(np.random.default_rng(4).normal(size=(2, 60, 3))), n_resamples=19)
    assert [each.shape for each in fetched] == [(60, 3)] * 2


def test_a_tensor_with_a_gap_is_refused():
    with pytest.raises(bo.InputError, match="missing"):
        bo.characteristic_function(torch.tensor([1.0, 2, np.nan]), [1.0], device="cpu")


def test_sums_need_no_value_on_the_host():
    """A meta tensor has no values, so any trip to the host would raise."""
    x, options = torch.empty((900, 3), device="meta"), {"dtype": "float32", "device": "meta"}
    sums = device.sums_there(x, np.ones((5, 3)), offsets=[0, 9, 900], center=np.ones(3), **options)
    assert (sums.shape, sums.device.type) == ((2, 10), "meta")
