"""Train a small network to find the digits 5 to 9, when only 1% of its training images show them.

    python examples/mnist_torch.py [FILE]

FILE is MNIST in LIBSVM format. Without it, scikit-learn downloads the images from OpenML.
"""

import argparse

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import fetch_openml, load_svmlight_file
from torch import Tensor, nn

from metricfit.metrics import auc, partial_auc
from metricfit.torch import BalancedBatchSampler, PartialAUCLoss

Rows = tuple[Tensor, Tensor]


def imbalanced(pixels: NDArray, digits: NDArray, seed: int = 0) -> tuple[Rows, Rows, Rows]:
    """Training, validation and test rows, at 14 × 14 pixels. Only the training rows lose positives."""
    images = nn.functional.pad(torch.tensor(pixels, dtype=torch.float32), (0, 784 - pixels.shape[1]))
    X = nn.functional.avg_pool2d(images.view(-1, 1, 28, 28), 2).flatten(1) / 255
    y = digits >= 5
    order = np.random.default_rng(seed).permutation(len(y))
    test, validation, rest = np.split(order, [len(y) // 6, len(y) // 4])
    negatives = rest[~y[rest]]
    training = np.concatenate([negatives, rest[y[rest]][: len(negatives) // 99]])
    labels = torch.tensor(y, dtype=torch.float32)
    return (X[training], labels[training]), (X[validation], labels[validation]), (X[test], labels[test])


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, 1))


def measures(model: nn.Module, rows: Rows) -> tuple[float, float]:
    """AUC, and partial AUC up to a false-positive rate of 0.1."""
    with torch.no_grad():
        scores, y = model(rows[0]).ravel().numpy(), rows[1].numpy()
    return auc(y, scores), partial_auc(y, scores, max_fpr=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?")
    file = parser.parse_args().file
    if file:
        sparse, digits = load_svmlight_file(file, dtype=np.float32, zero_based=False)
        pixels = sparse.toarray()
    else:
        pixels, digits = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    (X, y), validation, test = imbalanced(pixels, digits.astype(float))

    torch.manual_seed(0)
    model, loss = network(), PartialAUCLoss(max_fpr=0.1, loss="squared_hinge")
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    batches = BalancedBatchSampler(y, batch_size=256, positive_share=0.25)
    for epoch in range(1, 5):
        for rows in batches:
            optimiser.zero_grad()
            loss(model(X[rows]), y[rows]).backward()
            optimiser.step()
        print(
            "epoch {}: validation AUC {:.4f}, partial AUC {:.4f}".format(epoch, *measures(model, validation))
        )
    print("test AUC {:.4f}, partial AUC {:.4f}".format(*measures(model, test)))


if __name__ == "__main__":
    main()
