"""The layers and the loss, against their formulae in plain PyTorch and NumPy."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.testing import assert_close

import bochner as bo
from bochner._compute import device
from bochner._compute.pooling import fourier_gradients, plain_gradients
from bochner.embeddings.bags import BagEmbedding
from bochner.kernels import Gaussian, Linear
from bochner.nn import FourierPool, MMDLoss, PhasePool

both_pools = pytest.mark.parametrize("kind", [FourierPool, PhasePool])
both_paths = pytest.mark.parametrize("fused", [True, False])
LOSSES = [{"method": "exact"}, {"method": "features"}, {"noise": "symmetric"}]
OFFSETS = [0, 1, 1, 4, 11]  # with a bag of one row and an empty one


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def gradients(pool, x, *args, **options):
    x = x.clone().requires_grad_()
    out = pool(x, *args, **options)
    return out, *torch.autograd.grad(out, [x, pool.frequencies], normal(*out.shape).to(out))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-10)])
@pytest.mark.parametrize(("d", "m"), [(1, 1), (3, 20), (17, 33)])
def test_the_backward_loop_matches_its_twin(dtype, tolerance, d, m):
    rng = np.random.default_rng(0)
    x, frequencies = rng.normal(size=(20_000, d)).astype(dtype), rng.normal(size=(m, d))
    x[200] *= 1e3  # this tile needs float64
    frequencies[16:, 0] = 0  # a column that a panel does not use still has a gradient
    offsets = np.array([0, 0, 1, 98, 98, 15_000, 20_000, 20_000])
    arguments = x, frequencies, offsets, rng.normal(size=(7, 2 * m))
    found = fourier_gradients(*arguments, n_jobs=2)
    for ours, expected in zip(found, plain_gradients(*arguments), strict=True):
        assert ours.dtype == dtype
        assert_allclose(ours, expected, atol=tolerance * np.abs(expected).max())
    assert_array_equal(fourier_gradients(*arguments, of_rows=False, n_jobs=1)[1], found[1])
    assert_array_equal(fourier_gradients(*arguments, of_frequencies=False, n_jobs=1)[0], found[0])


@both_pools
@both_paths
def test_gradcheck_of_the_pools(kind, fused):
    pool = kind(2, 3, fused=fused, rng=0).double()

    def run(x, frequencies):
        return functional_call(pool, {"frequencies": frequencies}, (x, OFFSETS))

    inputs = normal(11, 2).requires_grad_(), normal(3, 2, seed=1).requires_grad_()
    assert gradcheck(run, inputs)
    if not fused:
        assert gradgradcheck(run, inputs, fast_mode=True)


@both_pools
@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_fused_chunked_and_plain_pytorch_agree(kind, dtype, atol, monkeypatch):
    monkeypatch.setattr(device, "CHUNK", 40 * 70)  # chunks that cut through bags
    offsets, x = [0, 1, 100, 130, 400], normal(400, 5).to(dtype)
    fused, chunked = (kind(5, 20, fused=each, rng=0).to(dtype) for each in (True, False))

    def plain(x, offsets):
        waves = torch.exp(1j * (x @ fused.frequencies.T))
        phi = torch.stack([waves[a:b].mean(0) for a, b in pairwise(offsets)])
        if kind is PhasePool:
            n, squares = torch.tensor(offsets).diff()[:, None], phi.abs() ** 2
            phi = phi / (squares + 4 * (1 - squares) / n).sqrt()
        return torch.cat([phi.real, phi.imag], dim=1) / 20**0.5

    plain.frequencies = fused.frequencies
    for pool in (fused, chunked):
        assert_close(
            gradients(pool, x, offsets), gradients(plain, x, offsets), atol=atol, rtol=atol
        )


@both_pools
def test_the_pools_give_the_features_that_the_estimators_use(kind):
    bags, pool = bo.Bags([normal(n, 3).numpy() for n in (1, 3, 200)]), kind(3, 10, rng=0).double()
    embedding = BagEmbedding(pool.frequencies.detach().numpy(), kind is PhasePool, shrink=True)
    assert_allclose(
        pool(torch.tensor(bags.values), bags.offsets).detach(), embedding(bags), atol=2e-5
    )


@both_pools
@both_paths
def test_a_mask_equals_offsets_and_hides_its_padding(kind, fused):
    pool, x = kind(2, 5, fused=fused, rng=0).double(), normal(3, 4, 2)
    mask = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()
    assert_close(pool(x), pool(x, mask=torch.ones_like(mask)))
    x[~mask] = torch.nan
    out, at_x, at_frequencies = gradients(pool, x, mask=mask)
    expected = gradients(pool, x[mask], torch.tensor([0, 3, 3, 4]))
    assert_close((out, at_x[mask], at_frequencies), expected)
    assert not out[1].any()
    assert not at_x[~mask].any()


@both_paths
@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2)])
def test_no_bags_or_no_rows(fused, shape):
    out, _, at_frequencies = gradients(PhasePool(2, 5, fused=fused), torch.zeros(shape))
    assert out.shape == (shape[0], 10)
    assert not out.any()
    assert not at_frequencies.any()


@both_paths
def test_a_phase_of_modulus_zero_has_small_gradients(fused):
    pool = PhasePool(1, 1, fused=fused).double()
    pool.frequencies.data[:] = torch.pi
    out, *slopes = gradients(pool, torch.tensor([[0.0], [1.0]] * 50).double(), [0, 100])
    assert out.abs().max() < 1e-9
    assert all(0 < slope.abs().max() < 5 for slope in slopes)


@both_paths
def test_nothing_of_size_rows_by_frequencies_is_kept(fused):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.numel()) or t, lambda t: t
    ):
        PhasePool(2, 64, fused=fused)(torch.ones(2, 500, 2, requires_grad=True))
    assert 0 < sum(kept) < 1000 * 64 / 10


def test_odd_tensors_and_large_offsets():
    pool, x = FourierPool(3, 8, rng=0), normal(3, 50, 2).float().permute(2, 1, 0)
    assert_close(pool(x), pool(x.contiguous()))
    assert_close(pool(x.round().int()), pool(x.round()))
    assert_close(pool(x.bfloat16()), pool(x.bfloat16().float()))
    assert_close(pool(x + 1e5), pool((x + 1e5).double()).float())
    assert pool(x.index_fill(1, torch.tensor(3), torch.nan)).isnan().all()


def test_seeds_follow_pytorch():
    def draw(**options):
        return FourierPool(2, 4, **options).frequencies.tolist()

    torch.manual_seed(0)
    first = draw()
    torch.manual_seed(0)
    assert draw(rng=1) == draw(rng=1)
    assert first == draw() != draw()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool(torch.ones(5, 2)), r"\(bags, rows, 2\); got shape \(5, 2\)"),
        (lambda pool: pool(torch.ones(5, 3), [0, 5]), r"\(rows, 2\).*\(5, 3\)"),
        (lambda pool: pool(np.ones((1, 5, 2))), "tensor.*ndarray"),
        (lambda pool: pool(torch.ones(5, 2), [0, 2]), "rise from 0 to the number of rows, 5"),
        (lambda pool: pool(torch.ones(5, 2), [0, 9, 5]), "`offsets`"),
        (lambda pool: pool(torch.ones(5, 2), [-1, 5]), "`offsets`"),
        (lambda pool: pool(torch.ones(5, 2), [0.0, 5.0]), "whole numbers"),
        (lambda pool: pool(torch.ones(5, 2), [0, 5], mask=torch.ones(5)), "not both"),
        (lambda pool: pool(torch.ones(1, 5, 2), mask=torch.ones(1, 5)), "booleans"),
        (lambda _: FourierPool(2, 0), "n_frequencies"),
        (lambda _: FourierPool(2, kernel=Linear()), "must have frequencies"),
        (lambda _: MMDLoss([1, 0]), "positive"),
        (lambda _: MMDLoss(method="exact", noise="symmetric"), "no exact form"),
        (lambda _: MMDLoss()(torch.ones(1, 2), torch.ones(9, 2)), "`x`.*at least 2 rows"),
        (lambda _: MMDLoss()(torch.ones(9, 2), torch.ones(9)), "2 columns and `y` has 1"),
        (lambda _: MMDLoss()(torch.ones(9), torch.ones(9) / 0), "`y` has missing"),
        (lambda _: MMDLoss(1, method="exact")(torch.ones(9000), torch.ones(9)), "features"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(bo.InputError, match=message):
        call(FourierPool(2))


@pytest.mark.parametrize("options", LOSSES)
def test_gradcheck_of_the_loss(options):
    loss = MMDLoss([0.5, 2.0], n_frequencies=4, rng=0, **options).eval()
    x, y = normal(5, 2), normal(7, 2, seed=1)
    x[0] = x[1] = y[0]  # a distance has no slope at 0, but its square has
    assert gradcheck(loss, (x.requires_grad_(), y.requires_grad_()))


def test_the_loss_is_the_mean_unbiased_mmd2():
    x, y, bandwidths = normal(20, 2), normal(35, 2, seed=1) + 1, [0.3, 1.0, 3.0]
    expected = np.mean([bo.mmd2(x.numpy(), y.numpy(), Gaussian(b)) for b in bandwidths])
    assert MMDLoss(bandwidths)(x, y).item() == pytest.approx(expected, rel=1e-9)
    by_features = MMDLoss(bandwidths, method="features", n_frequencies=20_000, rng=0)
    assert by_features(x, y).item() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("options", LOSSES)
def test_units_and_offsets_do_not_change_the_default_loss(options):
    x, y = normal(60, 2), normal(90, 2, seed=1).exp()
    values = [
        MMDLoss(rng=0, **options)(a * x + b, a * y + b)
        for a, b in [(1, 0), (1e9, 0), (1e-9, 0), (1, 1e9)]
    ]
    assert_allclose(values, values[0], rtol=1e-4)


def test_bandwidths_stay_and_frequencies_change_only_in_training():
    loss, x, y = MMDLoss(method="features", rng=0), normal(30), normal(30, seed=1)
    assert loss(x, y) != loss(x, y)
    assert loss.eval()(x, y) == loss(x, y)
    resumed = MMDLoss()
    resumed.load_state_dict(loss.state_dict())
    resumed(x, 100 * y)
    assert resumed.bandwidths == loss.bandwidths


def test_the_noise_invariant_loss_sees_skew_but_not_noise():
    rng = np.random.default_rng(0)
    x, y = torch.tensor(rng.exponential(size=(2, 20_000)) - 1)
    y = y + torch.tensor(rng.laplace(size=20_000))
    plain, invariant = MMDLoss(rng=0), MMDLoss(noise="symmetric", rng=0)
    assert invariant(x, y) < invariant(-x, y) / 50
    assert plain(x, y) > plain(-x, y) / 2
    assert invariant(100 * x, y) > invariant(-x, y)  # spreading out is no way to cheat
