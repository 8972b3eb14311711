import copy
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricfit import InputError, metrics
from metricfit._objectives.boosting import top_weights
from metricfit._objectives.pairwise import pairwise_objective
from metricfit._objectives.top import AveragePrecisionAtK, FBeta, PartialAUC

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from metricfit.torch import (  # noqa: E402
    AUCLoss,
    BalancedBatchSampler,
    FBetaLoss,
    PartialAUCLoss,
    PrecisionAtKLoss,
    UnbiasedLoss,
)

PAIRWISE = ["square", "exponential", "squared_hinge", "logistic", "hinge"]


def on_top(loss):
    return lambda s, y: pairwise_objective(loss)(s, y, top_weights(s, y, np.ones(len(y)), 0.23))


def unbiased(s, y):
    def log_loss(label):
        return np.logaddexp(0, np.where(label, -s, s))

    own, other = np.where(y, 0.3, 0.1), np.where(y, 0.1, 0.3)
    values = ((1 - other) * log_loss(y) - own * log_loss(~y)) / 0.6
    return values.mean(), (1 / (1 + np.exp(-s)) - (y - 0.1) / 0.6) / len(y)


TWINS = [
    *((AUCLoss(loss), pairwise_objective(loss)) for loss in PAIRWISE),
    *((PartialAUCLoss(0.23, loss=loss), on_top(loss)) for loss in PAIRWISE[:-1]),
    *((PartialAUCLoss(limit), PartialAUC(limit)) for limit in (0.001, 0.23, 1.0)),
    *((PrecisionAtKLoss(k), AveragePrecisionAtK(k)) for k in (1, 5, 0.2, 500)),
    *((FBetaLoss(beta), FBeta(beta)) for beta in (0.5, 1.0, 3.0)),
    (UnbiasedLoss((0.3, 0.1)), unbiased),
]
LOSSES = [loss for loss, _ in TWINS]
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=repr)


def batch(n=40, seed=0, share=0.3):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < share
    y[:2] = True, False
    return rng.normal(size=n) + y, y


def value_and_gradient(loss, scores, y, dtype=torch.float64, device="cpu"):
    tensor = torch.tensor(scores, dtype=dtype, device=device, requires_grad=True)
    value = loss(tensor, y)
    value.backward()
    assert value.shape == () and value.device == tensor.device
    return value.item(), tensor.grad.cpu().double().numpy()


@pytest.mark.parametrize(("loss", "twin"), TWINS, ids=map(repr, LOSSES))
def test_values_and_gradients_equal_the_numpy_objectives(loss, twin):
    for seed in range(24):
        scores, y = batch([2, 7, 60][seed % 3], seed, share=[0.2, 0.8][seed % 2])
        if seed % 4 >= 2:  # Ties, on steps that keep clear of kinks and of equal maximisers.
            scores = np.sin(np.round(scores * 2) / 2 + 0.1) * 1.7
        scores = scores * [1, 0.05, 3][seed // 8] * (seed != 5)
        value, gradient = value_and_gradient(loss, scores, y)
        expected = twin(scores, y)
        assert value == pytest.approx(expected[0], rel=1e-9, abs=1e-12)
        assert_allclose(gradient, expected[1], rtol=1e-9, atol=1e-12)


@every_loss
def test_gradcheck(loss):
    scores, y = batch(14)
    assert torch.autograd.gradcheck(lambda s: loss(s, y), torch.tensor(scores, requires_grad=True))


@every_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_is_as_exact_as_its_input_and_never_overflows(loss, dtype):
    scores, y = batch(3000)
    scores = torch.tensor(scores).to(dtype).double().numpy()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        value, gradient = value_and_gradient(loss, scores, y, dtype)
        wild = value_and_gradient(loss, -300 * scores, y, dtype)
    expected = value_and_gradient(loss, scores, y)
    assert value == pytest.approx(expected[0], rel=1e-5)
    assert_allclose(gradient, expected[1], rtol=1e-2, atol=1e-7)
    assert np.isfinite(wild[0]) and np.isfinite(wild[1]).all() and wild[1].any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize("loss", [*LOSSES, AUCLoss(running=True)], ids=repr)
def test_a_gpu_gives_the_same_results_and_keeps_them(loss):
    scores, y = batch(3000)
    scores = scores.astype(np.float16).astype(float)
    expected = value_and_gradient(copy.deepcopy(loss), scores, y)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.float16, 1e-2)):
        with torch.autocast("cuda"):
            value, gradient = value_and_gradient(copy.deepcopy(loss), scores, y, dtype, "cuda")
        assert value == pytest.approx(expected[0], rel=1e-4)
        assert_allclose(gradient, expected[1], rtol=tolerance, atol=1e-7)


@pytest.mark.parametrize("loss", [loss for loss in LOSSES if "logistic" not in repr(loss)], ids=repr)
def test_only_the_logistic_loss_forms_pairs(loss):
    from torch.overrides import TorchFunctionMode

    sizes = []

    class Sizes(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Sizes():
        value_and_gradient(loss, *batch(500))
    assert max(sizes) == 500


@pytest.mark.parametrize("loss", [*LOSSES[:-1], AUCLoss(running=True)], ids=repr)
@pytest.mark.parametrize("labels", [[0, 0, 0], [1, 1, 1], []])
def test_one_class_gives_zero_with_a_gradient(loss, labels):
    scores, y = np.array([-1.0, 0.5, 2.0][: len(labels)]), np.array(labels, bool)
    value, gradient = value_and_gradient(copy.deepcopy(loss), scores, y)
    # F-beta is no ranking loss: it is defined without negatives.
    expected = FBeta(loss.beta)(scores, y) if isinstance(loss, FBetaLoss) else (0, np.zeros(len(y)))
    assert value == pytest.approx(expected[0])
    assert_allclose(gradient, expected[1])


@every_loss
@pytest.mark.parametrize("row", [0, 1])
def test_a_score_of_nan_shows_in_the_loss(loss, row):
    scores, y = batch()
    scores[row] = np.nan
    assert np.isnan(value_and_gradient(loss, scores, y)[0])


def test_the_unbiased_loss_averages_to_the_true_log_loss_even_on_one_row():
    loss, score = UnbiasedLoss("0.3,0.1"), torch.tensor([0.7], dtype=torch.float64)
    as_positive, as_negative = loss(score, [1]).item(), loss(score, [0]).item()
    assert 0.7 * as_positive + 0.3 * as_negative == pytest.approx(np.logaddexp(0, -0.7))
    assert 0.1 * as_positive + 0.9 * as_negative == pytest.approx(np.logaddexp(0, 0.7))


@pytest.mark.parametrize("decay", [1.0, 0.8, 0.0])
def test_running_moments_give_the_square_loss_of_all_rows_so_far(decay):
    scores, y = batch(30)
    loss = AUCLoss(running=True, decay=decay)
    for end in range(3, 31, 3):
        now = slice(end - 3, end)
        weight = decay ** (np.arange(end)[::-1] // 3)
        expected = pairwise_objective("square")(scores[:end], y[:end], weight)
        value, gradient = value_and_gradient(loss, scores[now], y[now])
        assert value == pytest.approx(expected[0])
        assert_allclose(gradient, expected[1][now], atol=1e-12)
    assert torch.autograd.gradcheck(
        lambda s: copy.deepcopy(loss)(s, y), torch.tensor(scores, requires_grad=True)
    )


def test_running_moments_are_saved_and_survive_evaluation_and_overflow():
    scores, y = batch()
    loss, restored = AUCLoss(running=True), AUCLoss(running=True)
    value_and_gradient(loss, scores, y)
    restored.load_state_dict(loss.state_dict())
    assert value_and_gradient(loss.eval(), -scores, y)[0] == value_and_gradient(AUCLoss(), -scores, y)[0]
    value_and_gradient(loss.train(), scores * np.inf, y)
    value = value_and_gradient(loss, [0.3], [1])[0]
    assert value > 0
    assert value == pytest.approx(value_and_gradient(restored, [0.3], [1])[0], rel=1e-6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_running_moments_count_a_checkpointed_batch_once(reentrant):
    from torch.utils.checkpoint import checkpoint

    scores, y = batch(30)
    plain, checked = AUCLoss(running=True), AUCLoss(running=True)

    def checkpointed(s, labels):
        return checkpoint(checked, s, labels, use_reentrant=reentrant)

    for rows in np.split(np.arange(30), 3):
        given = torch.tensor(scores[rows], requires_grad=True)
        checkpointed(given, y[rows]).backward()
        assert_allclose(given.grad, value_and_gradient(plain, scores[rows], y[rows])[1], atol=1e-12)
        assert_allclose(checked.moments, plain.moments, atol=1e-12)
    assert checked.moments[:, 0].sum().item() == pytest.approx(10 * (1 + 0.9 + 0.81))


def test_labels_and_scores_come_in_the_usual_forms():
    import pandas as pd

    scores, y = batch()
    scores = torch.tensor(scores)
    for labels in (
        y.tolist(),
        2 * y - 1,
        torch.tensor(y)[:, None].float(),
        y.astype("u1"),
        pd.Series(y, range(5, 45)),
    ):
        assert AUCLoss()(scores[:, None], labels) == AUCLoss()(scores, y)


@pytest.mark.parametrize(
    "loss",
    [
        AUCLoss(running=True),
        AUCLoss("logistic"),
        PartialAUCLoss(),
        PrecisionAtKLoss(0.3),
        FBetaLoss(),
        LOSSES[-1],
    ],
    ids=repr,
)
def test_an_ordinary_optimiser_learns_to_rank(loss):
    torch.manual_seed(0)
    y = torch.rand(1000) < 0.1
    X = torch.randn(1000, 4) + 2 * y[:, None] * torch.tensor([1, -1, 0, 0])
    model = torch.nn.Linear(4, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(6):
        for rows in BalancedBatchSampler(y, 100):
            optimiser.zero_grad()
            loss(model(X[rows]), y[rows]).backward()
            optimiser.step()
    assert metrics.auc(y.numpy(), model(X).detach().numpy().ravel()) > 0.98


@pytest.mark.parametrize(
    ("positives", "share", "each"), [(3, 0.5, 8), (3, 0.001, 1), (90, 0.25, 4), (50, 0.999, 15)]
)
def test_the_sampler_fills_every_batch_and_draws_rows_evenly(positives, share, each):
    y = np.arange(100) < positives
    sampler = BalancedBatchSampler(y, 16, positive_share=share, random_state=0)
    batches = np.array(
        [rows.tolist() for rows in torch.utils.data.DataLoader(range(100), batch_sampler=sampler)]
    )
    assert batches.shape == (len(sampler), 16)
    assert (y[batches].sum(axis=1) == each).all()
    drawn = np.bincount(batches.ravel(), minlength=100)
    assert drawn.min() == 1 and np.ptp(drawn[y]) <= 1 and np.ptp(drawn[~y]) <= 1


def test_the_sampler_repeats_with_a_seed_and_changes_with_the_epoch():
    y = np.arange(100) < 10
    first, second = (BalancedBatchSampler(y, 8, random_state=3) for _ in range(2))
    assert list(first) == list(second) != list(first)
    orders = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        orders.append(list(BalancedBatchSampler(y, 8)))
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("replicas", [2, 4, 30])
@pytest.mark.parametrize("seed", [None, 5])
def test_replicas_share_out_each_epoch(replicas, seed):
    y = np.arange(100) < 10
    samplers = [
        BalancedBatchSampler(y, 8, random_state=seed, num_replicas=replicas, rank=rank)
        for rank in range(replicas)
    ]
    epochs = [np.array([list(sampler) for sampler in samplers]) for _ in range(2)]
    for batches in epochs:
        assert batches.shape == (replicas, len(samplers[0]), 8) == (replicas, -(-23 // replicas), 8)
        assert (y[batches].sum(axis=2) == 4).all()
        drawn = np.bincount(batches.ravel(), minlength=100)
        assert drawn.min() == 1 and np.ptp(drawn[y]) <= 1 and np.ptp(drawn[~y]) <= 1
    assert (epochs[0] != epochs[1]).any()


@pytest.mark.parametrize("options", [{}, {"random_state": 3}, {"num_replicas": 2, "rank": 1}])
def test_set_epoch_fixes_the_order_whatever_came_before(options):
    running, resumed = (BalancedBatchSampler(np.arange(100) < 10, 8, **options) for _ in range(2))
    orders = []
    for epoch in range(2):
        running.set_epoch(epoch)
        orders.append(list(running))
    resumed.set_epoch(1)
    assert orders[0] != orders[1] == list(resumed) == list(resumed)


TWO_RANKS = """
import json, torch, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from metricfit.torch import BalancedBatchSampler

y, drawn = torch.arange(32) < 16, []
for rank in range(2):
    torch.manual_seed(rank)
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
    drawn.append([list(BalancedBatchSampler(y, 8, **more)) for more in ({}, {"num_replicas": 1})])
    dist.destroy_process_group()
print(json.dumps(drawn))
"""


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this PyTorch has no process groups")
def test_the_process_group_gives_the_rank_unless_the_rows_are_already_divided():
    output = subprocess.check_output([sys.executable, "-c", TWO_RANKS])
    (first, alone), (second, also_alone) = json.loads(output)
    assert len(first) == len(second) == 2
    for batches in (first + second, alone, also_alone):
        assert sorted(np.ravel(batches)) == list(range(32))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: AUCLoss("cubic"), "squared_hinge"),
        (lambda: AUCLoss("logistic", running=True), "square"),
        (lambda: AUCLoss(decay=2), "decay"),
        (lambda: PartialAUCLoss(5), "rate"),
        (lambda: PrecisionAtKLoss(0), "count"),
        (lambda: FBetaLoss(-1), "beta"),
        (lambda: UnbiasedLoss("auto"), "estimate_rates"),
        (lambda: UnbiasedLoss((0.6, 0.5)), "sum"),
        (lambda: AUCLoss()(torch.zeros(3), [0, 1, 2]), "0, 1, 2"),
        (lambda: AUCLoss()(torch.zeros(3), [0, 1, -1]), "labels must"),
        (lambda: AUCLoss()(torch.zeros(2), ["no", "yes"]), "labels must"),
        (lambda: AUCLoss()(torch.zeros(3), [0, 1]), "3 scores but 2"),
        (lambda: AUCLoss()(torch.zeros(2, 2), [0, 1]), "one value per row"),
        (lambda: AUCLoss()(torch.tensor([0, 1]), torch.rand(2)), "floating-point"),
        (lambda: BalancedBatchSampler([0, 0], 2), "both classes"),
        (lambda: BalancedBatchSampler([0, 1], 1), "batch_size"),
        (lambda: BalancedBatchSampler([0, 1], 2, positive_share=1), "positive_share"),
        (lambda: BalancedBatchSampler([0, 1], 2, random_state=-1), "random_state"),
        (lambda: BalancedBatchSampler([0, 1], 2, num_replicas=0), "num_replicas must"),
        (lambda: BalancedBatchSampler([0, 1], 2, num_replicas=2), "Give both"),
        (lambda: BalancedBatchSampler([0, 1], 2, num_replicas=2, rank=2), "from 0 to 1"),
        (lambda: BalancedBatchSampler([0, 1], 2).set_epoch(-1), "epoch"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_without_torch_the_import_says_how_to_install_it():
    script = "import sys; sys.modules['torch'] = None; import metricfit.torch"
    assert (
        '".[torch]"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
