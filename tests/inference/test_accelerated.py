"""The path that a GPU takes. Without one it runs in Triton's interpreter. Needs only torch, timm and triton."""

import numpy as np
import pytest
import torch
from PIL import Image

from landmark_retrieval import Describer, Model, Runtime
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.data.photos.reading import BadPhoto

pytest.importorskip("triton")


@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.99999), ("float16", 0.999)])
def test_batches_of_mixed_shapes_and_bad_files_give_the_cpus_descriptors_in_order(photo_classes, precision, cosine):
    torch.manual_seed(0)
    model = Model(ModelConfig("vgg11", clusters=4), ImageConfig((64,), "aspect"))
    paths = sorted(photo_classes.glob("*/0.jpg"))[:5]
    photos = [Image.open(path).rotate(90 * (number == 1), expand=True) for number, path in enumerate(paths)]
    expected = model.describe(photos, "float32")
    describer = Describer(model, Runtime(precision=precision, backend="triton", batch_size=2))

    outputs = list(describer.stream([*photos[:3], "absent.jpg", *photos[3:]]))

    assert isinstance(outputs.pop(3), BadPhoto)
    similarities = np.stack([output.value for output in outputs]) @ expected.T
    assert similarities.diagonal().min() > cosine
    assert similarities.argmax(axis=1).tolist() == [0, 1, 2, 3, 4]
