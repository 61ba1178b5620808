"""The path that a GPU takes. Without one it runs in Triton's interpreter."""

import numpy as np
import pytest
import torch
from PIL import Image

from landmark_retrieval import Describer, Model, Runtime
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.data.photos.reading import BadPhoto
from landmark_retrieval.inference.devices import find_device
from landmark_retrieval.models.kmeans import kmeans
from landmark_retrieval.models.pca import principal_components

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


@pytest.mark.parametrize("length", [64, 2100])
def test_principal_components_on_the_device_are_numpys(length):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(80, 4)) * [8, 4, 2, 1] @ rng.normal(size=(4, length))).astype(np.float16)
    _, lengths, expected = np.linalg.svd(vectors - vectors.mean(axis=0, dtype=float), full_matrices=False)

    _, directions, variances = principal_components(torch.from_numpy(vectors), 3, find_device("auto"))

    assert np.abs(np.vecdot(directions.cpu().numpy(), expected[:3])).min() > 0.999
    np.testing.assert_allclose(variances.cpu().numpy(), lengths[:3] ** 2 / 79, rtol=0.02)


def test_kmeans_on_the_device_ends_at_the_means_of_its_clusters():
    rng = np.random.default_rng(0)
    vectors = (10 * np.eye(8)[rng.integers(2, size=200)] + rng.normal(size=(200, 8))).astype(np.float32)
    means = [vectors[vectors.argmax(axis=1) == axis].mean(axis=0) for axis in (0, 1)]

    centroids = kmeans(torch.from_numpy(vectors).to(find_device("auto")), 2, seed=0).cpu().numpy()

    np.testing.assert_allclose(sorted(centroids, key=np.argmax), means, atol=1e-4)
