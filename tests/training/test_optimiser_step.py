import copy

import pytest
import torch
import torch.nn.functional as F

from landmark_retrieval import Config, Model, Runtime
from landmark_retrieval.config import ImageConfig, LossConfig, ModelConfig, TrainConfig
from landmark_retrieval.training.checkpoint import read_checkpoint, write_checkpoint
from landmark_retrieval.training.losses import create_loss
from landmark_retrieval.training.optimiser_step import OptimiserStep, rate_factor
from landmark_retrieval.training.validation import holds_up

LABELS = torch.tensor([0, 0, 1, 2, 2, 3])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Model(ModelConfig("test_resnet", pools=(1, 2), clusters=4), ImageConfig((64,)))


@pytest.fixture
def pixels():
    coarse = torch.rand(6, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, size=64, mode="bilinear")


def learner_of(model, **changes):
    config = TrainConfig(**{"steps": 10, "warmup": 0, "decay": 1, "head_rate": 1e-2} | changes)
    return OptimiserStep(model, create_loss(Config(), 4, model.dim), config, Runtime(precision="float32"), 64)


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def papers_loss(descriptors):
    a, p, n = descriptors[0::3], descriptors[1::3], descriptors[2::3]
    return ((a - p).square().sum(1) - (a - n).square().sum(1) + 0.1).clamp(min=0).mean()


def test_the_papers_rate_rises_for_2000_steps_and_falls_to_a_tenth():
    factors = [rate_factor(TrainConfig(), step) for step in (0, 999, 1999, 33_000, 63_999)]
    assert factors == pytest.approx([1 / 2000, 0.5, 1, 0.1**0.5, 0.1], rel=1e-3)


@pytest.mark.parametrize("accumulate", [1, 2, 4, 9])
def test_steps_are_plain_adam_with_two_rates_in_any_number_of_passes(model, pixels, accumulate):
    plain, start, learner = copy.deepcopy(model), flat(model), learner_of(model, accumulate=accumulate)
    groups = [{"params": plain.backbone.parameters(), "lr": 1e-5}, {"params": plain.head.parameters(), "lr": 1e-2}]
    adam = torch.optim.Adam(groups)
    for step in range(2):
        loss = papers_loss(plain(pixels))
        loss.backward()
        adam.step()
        adam.zero_grad()
        assert learner.step(step, pixels, LABELS, True).item() == pytest.approx(loss.item(), abs=1e-5)
    assert (flat(model) - flat(plain)).norm() < 1e-2 * (flat(plain) - start).norm()


@pytest.mark.parametrize("fault", ["loss", "gradient", "photo"])
def test_a_bad_step_changes_neither_weights_nor_adam(model, pixels, fault):
    learner = learner_of(model)
    learner.step(0, pixels, LABELS, True)
    weights, state = flat(model), copy.deepcopy(learner.state_dict())
    if fault == "gradient":
        model.head.netvlad.bias.register_hook(lambda gradient: gradient + torch.inf)
    assert learner.step(1, pixels * (torch.nan if fault == "loss" else 1), LABELS, fault != "photo").isnan()
    assert torch.equal(flat(model), weights)
    torch.testing.assert_close(learner.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "options"), [("CrossBatchMemory", {"loss": "NTXentLoss"}), ("dynamic-soft-margin", {})]
)
def test_what_a_loss_remembers_survives_a_checkpoint_and_a_bad_step(model, pixels, name, options, tmp_path):
    def learner():
        loss = create_loss(Config(loss=LossConfig(name, options=options)), 4, model.dim)
        still = TrainConfig(backbone_rate=0, head_rate=0)
        return OptimiserStep(model, loss, still, Runtime(precision="float32"), 64)

    first, resumed = learner(), learner()
    first.step(0, pixels.flip(0), LABELS, True)
    assert first.step(1, pixels, LABELS, False).isnan()
    write_checkpoint(tmp_path / "file", first.state_dict(), {})
    resumed.load_state_dict(read_checkpoint(tmp_path / "file").tensors)
    assert resumed.step(2, pixels, LABELS, True) == first.step(2, pixels, LABELS, True)


@pytest.mark.parametrize(
    ("scores", "kept"),
    [([0.9, 0.8, 0.7], True), ([0.9, 0.8, 0.6], True), ([0.95, 0.9, 0.8], True), ([0.8, 0.71, 0.6], False)],
)
def test_a_later_model_loses_only_to_a_clear_drop(scores, kept):
    assert holds_up(scores, [0.9, 0.8, 0.7]) is kept


def test_a_model_that_scores_higher_than_one_that_holds_up_does_too():
    peak = [0.99, 0.97]
    assert holds_up([1.0, 0.93], peak) and holds_up([0.98, 0.96], peak)
    assert not holds_up([0.6, 0.9], peak)
