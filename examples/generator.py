"""Train a small generator with MMDLoss: on clean data, and on noisy data with either loss.

The signal lies on an arc. The ordinary loss copies whatever noise the data has; the noise-invariant
one recovers the arc without being told how much noise there is.
"""

import argparse

import numpy as np
import torch
from torch import nn

import bochner as bo
from bochner.nn import MMDLoss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
rng = np.random.default_rng(options.seed)
torch.manual_seed(options.seed)
torch.set_num_threads(1)  # the network is too small to gain from more

# The default bandwidths reach down to the gaps between neighbours, 0.003 on the clean arc. Random
# features that fine add mostly noise to the gradient, and make training magnify rounding errors.
BANDWIDTHS = [0.1, 0.2, 0.4, 0.8, 1.6]


def arc(n):
    angle = np.pi * rng.beta(1.2, 2, n)
    return np.c_[np.cos(angle), np.sin(angle)]


def train(data, loss):
    """Return 2,000 rows from a generator that was trained to match `data`."""
    data = torch.tensor(data, dtype=torch.float32)
    net = nn.Sequential(nn.Linear(4, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))
    n_steps = 300 if options.quick else 1500
    # The invariant loss is nearly flat while the rows are a small blob at the data's centre. To get
    # past that, Adam needs long steps and a short memory of the large gradients that led there.
    optimizer = torch.optim.Adam(net.parameters(), betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.04, total_steps=n_steps)
    for _ in range(n_steps):
        optimizer.zero_grad()
        loss(net(torch.randn(512, 4)), data).backward()
        optimizer.step()
        schedule.step()
    return net(torch.randn(2000, 4)).detach().numpy()


def gaussian(data):
    return rng.multivariate_normal(data.mean(axis=0), np.cov(data.T), 2000)


clean, fresh = arc(5000), arc(2000)
noisy = clean + rng.normal(0, 0.3, clean.shape)
samples = {
    "clean data: MMDLoss": train(clean, MMDLoss(BANDWIDTHS)),
    "clean data: fitted Gaussian": gaussian(clean),
    "noisy data: noise-invariant loss": train(noisy, MMDLoss(noise="symmetric")),
    "noisy data: MMDLoss": train(noisy, MMDLoss(BANDWIDTHS)),
    "noisy data: fitted Gaussian": gaussian(noisy),
}
print(f"{'':34}{'energy distance to the signal':>31}{'mean distance from the circle':>31}")
for name, rows in samples.items():
    off = np.abs(np.linalg.norm(rows, axis=1) - 1).mean()
    print(f"{name:34}{bo.energy_distance(rows, fresh):31.4f}{off:31.3f}")
