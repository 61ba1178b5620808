"""Inside someone else's program."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from landmark_retrieval import Describer, Runtime, init, load, recipe, save
from landmark_retrieval.inference import batching
from landmark_retrieval.inference.precisions import true_float32


@contextmanager
def doubles_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


MODES = [torch.inference_mode, torch.no_grad, partial(torch.autocast, "cpu"), doubles_by_default]


def tf32_flags():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


def test_threads_that_overlap_keep_float32_and_leave_the_flags_as_they_were():
    before, first, second = tf32_flags(), true_float32(), true_float32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = tf32_flags()
    second.__exit__(None, None, None)
    assert during == ("ieee", "ieee") != before == tf32_flags()


def test_a_half_read_stream_leaves_flags_modes_and_new_threads_alone(tiny_model, photo_classes, monkeypatch):
    def state():
        with ThreadPoolExecutor(1) as pool:
            in_new_thread = pool.submit(torch.get_num_threads).result()
        return tf32_flags(), torch.is_grad_enabled(), torch.get_num_threads(), in_new_thread

    monkeypatch.setattr(batching, "cores", lambda: 2)
    threads, seen = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        before, describer = state(), Describer(load(tiny_model), Runtime("cpu", "float32"))

        def step(views):
            seen.add((threading.get_ident(), torch.get_num_threads()))
            return describer.network(views)

        outputs = describer.map(step, sorted(photo_classes.glob("*/*.jpg")), "")
        assert len([next(outputs) for _ in range(23)]) == 23 and state() == before
    finally:
        torch.set_num_threads(threads)
    assert [count for _, count in seen] == [1, 1]


def test_a_describer_neither_moves_nor_changes_the_callers_model(tiny_model, photo_classes):
    model, photo = load(tiny_model).train(), photo_classes / "class_0/0.jpg"
    model.head.netvlad.backend = "torch"
    first, fingerprint = Describer(model, Runtime("cpu", "bfloat16")), model.fingerprint()
    before = first.describe([photo])
    with mock.patch("landmark_retrieval.inference.describer.find_device", return_value=torch.device("meta")):
        assert Describer(model).network.head.netvlad.weight.is_meta
    model.describe(photo)
    np.testing.assert_array_equal(first.describe([photo]), before)
    assert (model.device.type, model.head.netvlad.backend, model.fingerprint()) == ("cpu", "torch", fingerprint)
    assert model.head.training and all(parameter.requires_grad for parameter in model.parameters())
    assert first.network.head.netvlad.backend == "torch"


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_model_that_the_caller_has_cast_still_describes(dtype, tiny_model, photo_classes):
    photo = photo_classes / "class_0/0.jpg"
    assert np.vdot(load(tiny_model).to(dtype).describe(photo), load(tiny_model).describe(photo)) > 0.98


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_do_not_change_a_model_that_is_made_loaded_or_saved(mode, photo_classes, tmp_path):
    small = {"model.backbone": "test_vit", "init.weights": "random", "image.sizes": [64], "whitening.dim": 4}
    config, photo = recipe("dinov2", small | {"model.clusters": 2}), photo_classes / "class_0/0.jpg"
    plain = load(init(photo_classes, out=tmp_path / "plain", config=config).model)
    with mode():
        model = load(init(photo_classes, out=tmp_path / "model", config=config).model)
        descriptor = model.describe(photo)
        save(model, tmp_path / "again")
    assert load(tmp_path / "again").fingerprint() == plain.fingerprint()
    np.testing.assert_array_equal(descriptor, plain.describe(photo))
    model(torch.rand(1, 3, 64, 64))[0, 0].backward()
    assert model.head.projection.weight.grad.any()
