"""Second derivatives, and the settings by which PyTorch trades precision for speed."""

import numpy as np
import pytest

import bochner as bo

torch = pytest.importorskip("torch")
from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from bochner.nn import FourierPool, MMDLoss, PhasePool  # noqa: E402
from bochner.nn.waves import exact_product  # noqa: E402


def rows(*shape, dtype=torch.float32):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape), dtype=dtype)


@pytest.mark.parametrize("layer", [FourierPool, PhasePool])
def test_a_gradient_penalty_through_the_fused_loops_is_right(layer):
    found = []
    for fused in (True, False):
        pool = layer(2, 8, fused=fused, rng=0).double()
        x = rows(3, 10, 2, dtype=torch.float64).requires_grad_()
        (slope,) = torch.autograd.grad(pool(x).sum(), x, create_graph=True)
        (slope.square().sum() + x.sum()).backward()
        hessian = torch.autograd.functional.hessian(lambda z, pool=pool: pool(z).sum(), x)
        found.append((x.grad, pool.frequencies.grad, hessian))
    assert_close(*found)
    assert found[0][2].abs().max() > 1e-3


@pytest.mark.parametrize("method", ["exact", "features"])
def test_the_loss_has_right_first_and_second_derivatives(method):
    loss = MMDLoss([0.5, 2], method=method, n_frequencies=4, rng=0).eval()
    x, y = (rows(n, 2, dtype=torch.float64).requires_grad_() for n in (4, 5))
    assert torch.autograd.gradcheck(loss, (x, y))
    assert torch.autograd.gradgradcheck(loss, (x, y))


def test_autocast_changes_neither_a_fit_nor_a_loss():
    bags = np.random.default_rng(0).normal(size=(40, 30, 2)) * np.linspace(1, 3, 40)[:, None, None]

    def run():
        model = bo.BagNetRegressor(features="fourier", max_steps=50, random_state=0)
        fitted = model.fit(bags, np.linspace(1, 3, 40)).predict(bags)
        return fitted, MMDLoss()(rows(20, 3), rows(30, 3)), PhasePool(2, rng=0)(rows(3, 9, 2))

    with torch.autocast("cpu", dtype=torch.bfloat16):
        cast = run()
    assert_close(cast, run())


def test_autocast_does_not_reach_the_statistics_on_a_device():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 2))

    def run():
        options = {"n_resamples": 99, "device": "cpu", "n_jobs": 1, "rng": 0}
        found = (bo.mmd_test(x, y, method=each, **options) for each in ("exact", "features"))
        return [each.null_distribution for each in found]

    with torch.autocast("cpu", dtype=torch.bfloat16):
        cast = run()
    assert_close(cast, run())


def test_a_device_without_autocast_works():
    """As Apple's GPUs are in PyTorch 2.4."""
    a = torch.ones(2, 3, device="meta")
    assert exact_product(a, a.T).shape == (2, 2)


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append((function.__name__, [a for a in args if isinstance(a, torch.Tensor)]))
        return function(*args, **kwargs or {})


def test_angles_are_formed_where_tf32_cannot_reach():
    pool, x = FourierPool(3, fused=False), rows(2, 9, 3)
    with Calls() as calls:
        pool(x)
    assert {a.dtype for name, args in calls.seen if "matmul" in name for a in args} == {
        torch.float64
    }


def test_the_loss_avoids_what_gpus_lack_or_do_in_cubic_memory():
    x, y = rows(20, 3).requires_grad_(), rows(30, 3).requires_grad_()
    with Calls() as calls:
        MMDLoss()(x, y)
    assert not {"double", "pdist"} & {name for name, _ in calls.seen}
    assert not any(a.requires_grad for name, args in calls.seen if name == "cdist" for a in args)
