"""What `save` stores is what `load` gives."""

import numpy as np
import pytest
import torch
from torch import nn

from landmark_retrieval import Model, UserError, load, save
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.heads.gem import GeMHead


class RootedGeM(GeMHead):
    def forward(self, features):
        return super().forward(features).sqrt()


@pytest.fixture
def resnet():
    torch.manual_seed(0)
    return Model(ModelConfig("test_resnet", "netvlad", clusters=2), ImageConfig((96,))).eval()


def test_a_vgg_whose_weights_changed_keeps_its_default_precision_right(tiny_model, photo_classes, tmp_path):
    model, photos = load(tiny_model), sorted(photo_classes.glob("*/0.jpg"))
    first, *_, last = (layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d))
    first.weight.data *= 30
    last.weight.data /= 30
    save(model, tmp_path)
    exact = model.describe(photos, "float32")
    for each in model, load(tmp_path):
        assert (each.describe(photos) * exact).sum(axis=1).min() > 0.98
    assert load(tmp_path).fingerprint() == model.fingerprint()
    model.backbone.keep_calibration()
    assert (model.describe(photos) * exact).sum(axis=1).max() < 0.9


def test_a_vgg_with_a_layer_of_the_users_is_not_run_as_the_stock_one(tiny_model, photo_classes):
    model, photo = load(tiny_model), photo_classes / "class_0/0.jpg"
    model.backbone.stages[0][1] = nn.Tanh()
    assert np.vdot(model.describe(photo), model.describe(photo, "float32")) > 0.99


def test_a_subclassed_head_loads_as_itself(resnet, tmp_path):
    resnet.head, photo = RootedGeM(96), torch.rand(3, 40, 40)
    save(resnet, tmp_path)
    assert type(load(tmp_path).head) is RootedGeM
    np.testing.assert_array_equal(load(tmp_path).describe(photo), resnet.describe(photo))


def with_local_class(model):
    class Local(GeMHead):
        pass

    model.head = Local(96)


@pytest.mark.parametrize(
    "change",
    [
        with_local_class,
        lambda model: setattr(model.head.netvlad, "pools", (2,)),
        lambda model: setattr(model.head, "extra", nn.Linear(2, 2)),
        lambda model: model.backbone.stages.append(nn.Tanh()),
        lambda model: model.backbone.stages[0].register_forward_hook(lambda *call: -call[2]),
        lambda model: model.history.update(note=object()),
    ],
)
def test_a_change_that_would_be_lost_is_refused_and_the_saved_model_stays(change, resnet, tmp_path):
    save(resnet, tmp_path)
    before = load(tmp_path).fingerprint()
    change(resnet)
    with pytest.raises(UserError, match=r"could not be loaded|would"):
        save(resnet, tmp_path)
    assert load(tmp_path).fingerprint() == before
