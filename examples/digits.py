"""Turn threes into eights, by climbing the witness function in an autoencoder's feature space.

The witness is high where eights are denser than threes. The baselines climb it in pixel space, and
add the difference between the mean eight and the mean three. A classifier that was trained on other
images judges the results. After Gardner and others, "Deep manifold traversal", 2015.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.svm import SVC
from torch import nn

from bochner.kernels import Gaussian
from bochner.nn import FourierPool

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for fewer steps")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
torch.manual_seed(options.seed)
torch.set_num_threads(1)  # the network is too small to gain from more

SOURCE, TARGET = 3, 8
pixels, digits = load_digits(return_X_y=True)
pixels, digits = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
ours, theirs = torch.randperm(len(pixels)).chunk(2)
sources, targets = (pixels[ours][digits[ours] == digit] for digit in (SOURCE, TARGET))
unseen, real = (pixels[theirs][digits[theirs] == digit] for digit in (SOURCE, TARGET))

encode = nn.Sequential(nn.Linear(64, 128), nn.SiLU(), nn.Linear(128, 12))
decode = nn.Sequential(nn.Linear(12, 128), nn.SiLU(), nn.Linear(128, 64), nn.Sigmoid())
optimizer = torch.optim.Adam([*encode.parameters(), *decode.parameters()], 0.01)
for _ in range(300 if options.quick else 2000):
    batch = pixels[ours[torch.randint(len(ours), (128,))]]
    optimizer.zero_grad()
    nn.functional.mse_loss(decode(encode(batch)), batch).backward()
    optimizer.step()


def climb(points, sources, targets):
    """Take small steps uphill, until each point's witness is that of a typical target."""
    kernel = Gaussian().fit(torch.cat([sources, targets]).numpy())
    pool = FourierPool(points.shape[1], 1024, kernel=kernel).requires_grad_(False)
    difference = (pool(targets[None]) - pool(sources[None]))[0]

    def witness(rows):  # a row is a bag of one
        return pool(rows[:, None]) @ difference

    goal = witness(targets).median()
    for _ in range(60):
        heights = witness(points.requires_grad_())
        (slopes,) = torch.autograd.grad(heights.sum(), points)
        steps = nn.functional.normalize(slopes) * kernel.bandwidth / 40
        points = points.detach() + steps * (heights < goal)[:, None]
    return points


codes = [encode(images).detach() for images in (unseen, sources, targets)]
results = {
    "unchanged": unseen,
    "witness, learned features": decode(climb(*codes)).detach(),
    "witness, pixels": climb(unseen.clone(), sources, targets).clamp(0, 1),
    "difference of means": (unseen + targets.mean(0) - sources.mean(0)).clamp(0, 1),
}
judge = SVC().fit(pixels[theirs].numpy(), digits[theirs].numpy())
print(f"{'':27}{f'judged {TARGET}':>10}{f'distance to a real {TARGET}':>24}{'distance moved':>17}")
for name, images in results.items():
    share = np.mean(judge.predict(images.numpy()) == TARGET)
    nearest, moved = torch.cdist(images, real).amin(1).mean(), (images - unseen).norm(dim=1).mean()
    print(f"{name:27}{share:10.2f}{nearest:24.2f}{moved:17.2f}")

print("\nOne image, in the order of the table:")
for line in torch.stack([images[0].view(8, 8) for images in results.values()], dim=1):
    print("   ".join("".join(2 * " .:*#"[int(4.99 * p)] for p in part) for part in line))
