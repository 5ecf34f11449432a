"""Label images from their bags of patches.

The images are the 8 × 8 handwritten digits that come with scikit-learn (from the UCI repository).
Each is then put at a random place on a larger canvas. A bag of patches does not record where they
were, so it is not disturbed; a model on the pixels is.
"""

import argparse

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import bochner as bo


def scatter(images, rng):
    """Put each image somewhere on a 16 × 16 canvas."""
    canvases = np.zeros((len(images), 16, 16))
    for canvas, image in zip(canvases, images, strict=True):
        top, left = rng.integers(1, 8, 2)
        canvas[top : top + 8, left : left + 8] = image
    return canvases


def patches(image):
    """Return the 4 × 4 patches that have some ink, one in each row."""
    rows = sliding_window_view(image, (4, 4)).reshape(-1, 16)
    return rows[rows.sum(axis=1) > 2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use fewer images")
    n = 300 if parser.parse_args().quick else None
    digits = load_digits()
    images, labels = digits.images[:n] / 16, digits.target[:n]
    train, test = train_test_split(np.arange(len(labels)), stratify=labels, random_state=0)

    print(f"scikit-learn's digits: accuracy on {len(test)} held-out images.")
    print(f"{'':28}centred  moved")
    scores = {}
    centred = np.pad(images, [(0, 0), (4, 4), (4, 4)])
    for canvases in (centred, scatter(images, np.random.default_rng(0))):
        bags = bo.Bags([patches(canvas) for canvas in canvases])
        means = np.array([bag.mean(axis=0) for bag in bags])
        for name, model, inputs in [
            ("bags of patches", bo.BagClassifier(outer="linear", random_state=0), bags),
            ("baseline: mean patch", LogisticRegression(C=1e3, max_iter=2000), means),
            ("baseline: SVM on pixels", SVC(C=10), canvases.reshape(len(labels), -1)),
        ]:
            model.fit(inputs[train], labels[train])
            scores.setdefault(name, []).append(model.score(inputs[test], labels[test]))
    for name, (still, moved) in scores.items():
        print(f"{name:28}{still:7.2f}{moved:7.2f}")


if __name__ == "__main__":
    main()
