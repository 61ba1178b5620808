import inspect

import pytest
import torch
import torch.nn.functional as F
from pytorch_metric_learning import losses, miners

from landmark_retrieval import Config, UserError, recipe
from landmark_retrieval.config import LossConfig
from landmark_retrieval.training.losses import create_loss

LABELS = torch.tensor([0, 0, 1, 2, 2, 3])
BY_CLASS = torch.arange(4).repeat_interleave(4)
UNUSABLE = {"ManifoldLoss", "SelfSupervisedLoss", "VICRegLoss"}
WRAPPERS = {"CrossBatchMemory": {"loss": "NTXentLoss"}, "MultipleLosses": {"losses": ["contrastive", "arc-face"]}}


def names_in(library):
    classes = (name for name, each in vars(library).items() if inspect.isclass(each))
    return [name for name in classes if not name.startswith(("Base", "Generic")) and "Mixin" not in name]


def loss_of(name, options=None, miner=None, miner_options=None, **changes):
    changes |= {"loss.name": name, "loss.options": options or {}, "mining.options": miner_options or {}}
    return create_loss(recipe("paper", changes | {"mining.name": miner}), 4, 8)


def batch():
    return F.normalize(torch.randn(16, 8, generator=torch.Generator().manual_seed(0)), dim=1).requires_grad_()


def has_gradient(loss):
    descriptors = batch()
    gradients = torch.autograd.grad(loss(descriptors, BY_CLASS), [descriptors, *loss.parameters()])
    return all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_the_triplet_loss_is_on_squared_distances_and_counts_satisfied_triplets():
    descriptors = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8], [1, 0], [1, 0], [-1, 0]], requires_grad=True)
    loss = create_loss(Config(), 4, 2)(descriptors, LABELS)
    assert loss.item() == pytest.approx(((2 - 0.8 + 0.1) + 0) / 2)
    assert torch.autograd.grad(loss, descriptors)[0].isfinite().all()  # although one distance is zero


def test_arcface_adds_its_margin_in_radians():
    arcface = create_loss(Config(loss=LossConfig("arcface")), 2, 2)
    arcface.W.data = torch.eye(2)
    angle = torch.tensor(0.7)
    expected = F.cross_entropy(30 * torch.stack([(angle + 0.15).cos(), angle.sin()]), torch.tensor(0))
    loss = arcface(torch.stack([angle.cos(), angle.sin()])[None], torch.tensor([0]))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


def test_arcface_refuses_long_descriptors():
    with pytest.raises(UserError, match="32,768"):
        create_loss(Config(loss=LossConfig("arcface")), 10, 32_768)


@pytest.mark.parametrize("name", names_in(losses))
def test_each_loss_of_the_library_gives_a_gradient_or_is_refused_by_name(name):
    if name in UNUSABLE:
        with pytest.raises(UserError, match=f"{name} takes no labels"):
            loss_of(name)
    else:
        assert has_gradient(loss_of(name, WRAPPERS.get(name)))


@pytest.mark.parametrize("name", sorted(set(names_in(miners)) - {"EmbeddingsAlreadyPackagedAsTriplets"}))
def test_each_miner_of_the_library_feeds_a_loss(name):
    assert has_gradient(loss_of("contrastive", miner=name))


@pytest.mark.parametrize("name", ["contrastive", "ContrastiveLoss", "pytorch_metric_learning.losses:ContrastiveLoss"])
def test_options_reach_the_loss_and_its_distance_and_reducer(name):
    loss = loss_of(name, {"neg_margin": 3, "distance": {"name": "LpDistance", "p": 1}, "reducer": "mean"})
    descriptors = torch.tensor([[1.0, 0], [0, 1], [1, 0]])
    assert loss(descriptors, torch.tensor([0, 0, 1])).item() == pytest.approx(2 + (3 + 1) / 2)


def test_a_batch_miner_chooses_the_triplets():
    distances = torch.cdist(batch(), batch()).square()
    same = BY_CLASS[:, None] == BY_CLASS
    hardest = distances.where(same, 0).amax(1) - distances.where(~same, 9).amin(1)
    loss = loss_of("triplet", miner="batch-hard")(batch(), BY_CLASS)
    assert loss.item() == pytest.approx((hardest + 0.1).clamp(min=0).mean().item(), rel=1e-5)


def test_a_losss_weights_follow_the_seed_and_leave_the_callers_generator():
    before = torch.get_rng_state()
    first, again, other = (loss_of("proxy-anchor", seed=seed).proxies for seed in (0, 0, 1))
    assert first.shape == (4, 8) and torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["contrastiv"], "Did you mean ContrastiveLoss"),
        (["contrastive", {"margin": 1}], "Its options are: pos_margin, neg_margin"),
        (["contrastive", {"distance": "far"}], r"loss\.options\.distance: 'far'"),
        (["contrastive", {"neg_margin": "wide"}], "does not work with these"),
        (["CrossBatchMemory"], "missing 1 required positional argument: 'loss'"),
        (["smooth-ap", {}, "rank"], "the miner rank"),
        (["contrastive", {}, "hardest"], r"mining\.name: 'hardest'"),
        (["triplet", {}, None, {"gap": 3}], "the miner rank has none"),
        (["torch.nn:CrossEntropyLoss", {}, "batch-hard"], "must take"),
        (["torch.nn:CrossEntropyLoss", {"reduction": "none"}], "must return one number"),
        (["collections:Counter"], "subclass of torch.nn.Module"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        loss_of(*arguments)


def test_class_vectors_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(UserError, match="81,313 × 32,768"):
        create_loss(Config(loss=LossConfig("cosface")), 81_313, 32_768)
