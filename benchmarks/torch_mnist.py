"""The PyTorch losses beside cross-entropy and LibAUC, on MNIST with 1% positives.

Every method gets the same network and number of steps, and six settings, of which validation rows
choose one by the method's own measure. LibAUC's losses need only: pip install --no-deps libauc tqdm
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, product, repeat
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import data, tables
from examples.mnist_torch import Rows, imbalanced, measures, network
from metricfit.torch import AUCLoss, BalancedBatchSampler, PartialAUCLoss

BATCH, TIMED_BATCH, POSITIVE_SHARE, STEPS = 256, 4096, 0.25, 360
RATES = (3e-3, 1e-2, 3e-2)
# A loss of (scores, labels, row numbers), and the optimiser that goes with it.
Learner = tuple[Callable[[Tensor, Tensor, Tensor], Tensor], Any]


@dataclass(frozen=True)
class Method:
    name: str
    build: Callable[[nn.Module, Tensor, Any, float], Learner]  # From a model, labels, a variant and a rate.
    variants: tuple[Any, Any]
    measure: int  # 0 for AUC, 1 for partial AUC.
    batches: Callable[[Tensor, int, int], Iterator[Any]]  # From labels, a batch size and a seed, without end.


def shuffled(y: Tensor, size: int, seed: int) -> Iterator[Any]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(len(y))[: len(y) // size * size].reshape(-1, size)


def balanced(y: Tensor, size: int, seed: int) -> Iterator[Any]:
    sampler = BalancedBatchSampler(y, size, positive_share=POSITIVE_SHARE, random_state=seed)
    return chain.from_iterable(repeat(sampler))


def with_adam(make: Callable[[Any], nn.Module]) -> Callable[[nn.Module, Tensor, Any, float], Learner]:
    def build(model: nn.Module, y: Tensor, variant: Any, rate: float) -> Learner:
        loss = make(variant)
        return lambda s, y, rows: loss(s, y), torch.optim.Adam(model.parameters(), rate)

    return build


def our_methods() -> list[Method]:
    entropy = with_adam(lambda weight: nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weight)))
    top = with_adam(lambda loss: PartialAUCLoss(0.1, loss=loss))
    return [
        Method("Cross-entropy, plain batches", entropy, (1.0, 30.0), 0, shuffled),
        Method("Cross-entropy, balanced batches", entropy, (1.0, 3.0), 0, balanced),
        Method("AUCLoss", with_adam(AUCLoss), ("square", "squared_hinge"), 0, balanced),
        Method("PartialAUCLoss", top, ("hinge", "squared_hinge"), 1, balanced),
    ]


def libauc_methods() -> list[Method]:
    if not importlib.util.find_spec("libauc"):
        raise SystemExit("LibAUC is missing. Run: pip install --no-deps libauc tqdm")
    from libauc import losses, optimizers

    # LibAUC's sampler imports torchvision only to recognise image folders.
    absent = not importlib.util.find_spec("torchvision")
    if absent:
        sys.modules["torchvision"] = ModuleType("torchvision")
    from libauc.sampler import DualSampler

    if absent:
        del sys.modules["torchvision"]

    def dual(y: Tensor, size: int, seed: int) -> Iterator[Any]:
        sampler = DualSampler(None, size, labels=y.numpy(), sampling_rate=POSITIVE_SHARE, random_seed=seed)
        while True:
            yield from np.fromiter(sampler, np.int64).reshape(-1, size)

    def margin(model: nn.Module, y: Tensor, mode: str, rate: float) -> Learner:
        loss, rate = losses.AUCMLoss(device="cpu"), rate * (100 if mode == "sgd" else 1)
        optimiser = optimizers.PESG(model.parameters(), loss, rate, mode, verbose=False, device="cpu")
        return lambda s, y, rows: loss(s.sigmoid(), y), optimiser

    def robust(model: nn.Module, y: Tensor, temperature: float, rate: float) -> Learner:
        loss = losses.pAUC_DRO_Loss(len(y), Lambda=temperature, device="cpu")
        optimiser = optimizers.SOPAs(model.parameters(), rate, verbose=False, device="cpu")
        return lambda s, y, rows: loss(s.sigmoid(), y, rows), optimiser

    def tail(model: nn.Module, y: Tensor, eta: float, rate: float) -> Learner:
        loss = losses.pAUC_CVaR_Loss(len(y), int(y.sum()), beta=0.1, eta=eta, device="cpu")
        optimiser = optimizers.SOPA(model.parameters(), lr=rate, mode="adam", verbose=False, device="cpu")
        return lambda s, y, rows: loss(s.sigmoid(), y, rows), optimiser

    return [
        Method("LibAUC AUCMLoss, PESG", margin, ("sgd", "adam"), 0, dual),
        Method("LibAUC pAUC_DRO_Loss, SOPAs", robust, (1.0, 0.1), 1, dual),
        Method("LibAUC pAUC_CVaR_Loss, SOPA", tail, (0.1, 0.01), 1, dual),
    ]


def train(
    method: Method, setting: Any, training: Rows, seed: int, size: int, steps: int
) -> tuple[nn.Module, float]:
    """The trained model, and the median processor time of a step, without loading its batch."""
    torch.manual_seed(seed)
    model, (X, y), seconds = network(), training, []
    loss, optimiser = method.build(model, y, *setting)
    for drawn in islice(method.batches(y, size, seed), steps):
        rows = torch.tensor(drawn)
        images, labels, start = X[rows], y[rows, None], time.process_time()
        optimiser.zero_grad()
        loss(model(images), labels, rows).backward()
        optimiser.step()
        seconds.append(time.process_time() - start)
    return model, float(np.median(seconds))


def tuned(method: Method, training: Rows, validation: Rows) -> Any:
    def quality(setting: Any) -> float:
        model, _ = train(method, setting, training, 100, BATCH, STEPS)
        diverged = not all(weights.isfinite().all() for weights in model.parameters())
        return 0.0 if diverged else measures(model, validation)[method.measure]

    return max(product(method.variants, RATES), key=quality)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)
    methods = our_methods() + libauc_methods()
    training, validation, test = imbalanced(*data.libsvm("mnist"))
    print(
        f"{len(training[1]):,} training rows, {training[1].sum():.0f} positive. Mean ± deviation over seeds."
    )
    tables.header(["Method", "Variant, rate", "AUC", "pauc@0.1", f"ms a step of {TIMED_BATCH:,}"])
    for method in methods:
        setting = tuned(method, training, validation)
        runs = np.array([measures(train(method, setting, training, s, BATCH, STEPS)[0], test) for s in seeds])
        step = np.mean([train(method, setting, training, s, TIMED_BATCH, 5)[1] for s in seeds])
        spreads = (f"{values.mean():.4f} ± {values.std():.4f}" for values in runs.T)
        tables.row([method.name, "{}, {}".format(*setting), *spreads, f"{1000 * step:.1f}"])


if __name__ == "__main__":
    main()
