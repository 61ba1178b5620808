"""How a GPU is fed, counted on the meta device, which has shapes and no values."""

from collections import Counter

import numpy as np
import pytest
import torch

from eval.speed.gpu_feeding import SHAPES, count_feeding
from landmark_retrieval.inference import batching

CPU = torch.device("cpu")


@pytest.mark.parametrize("photos", SHAPES)
def test_the_default_model_gets_large_batches_few_waits_and_no_attention_plans(photos):
    before = torch.backends.cuda.cudnn_sdp_enabled()
    counts = count_feeding(SHAPES[photos], backbone="test_vit")
    assert counts["photos"] == {"Oxford-845": 845, "landmarks": 996}[photos]
    assert counts["mean_batch"] >= 24
    assert 1 <= counts["host_waits"] <= counts["photos"] / 64
    assert counts["attention_calls"] > 0 == counts["attention_plans"]
    assert torch.backends.cuda.cudnn_sdp_enabled() == before


def job(number, width, passes):
    """Its result is its own pixels' sum, once for each pass, and each pass has another shape."""
    sums = []
    for height in range(1, passes + 1):
        (row,) = yield [np.full((height, width, 3), number % 256, np.uint8)]
        sums.append(int(row))
    return number, sums


@pytest.mark.parametrize("seed", range(6))
def test_results_come_in_order_and_few_photos_are_held(seed, monkeypatch):
    monkeypatch.setattr(batching, "_MOST_HELD", 60)
    monkeypatch.setattr(batching, "_PHOTOS_A_WAIT", 16)
    monkeypatch.setattr(batching, "_MOST_WAITING_BYTES", [300, 2**30][seed % 2])
    rng, started, sizes = np.random.default_rng(seed), Counter(), []
    widths, passes = rng.zipf(1.6, 500).clip(max=40).tolist(), rng.choice(3, 500, p=[0.05, 0.85, 0.1]).tolist()

    def jobs():
        for number in range(500):
            started["jobs"] += 1
            yield job(number, widths[number], passes[number])

    def forward(views):
        sizes.append(len(views[0]))
        return (views[0].sum(dim=(1, 2, 3)),)

    for place, (number, sums) in enumerate(batching.batch_by_batch(forward, jobs(), CPU, batch_size=8)):
        assert number == place
        assert sums == [3 * height * widths[number] * (number % 256) for height in range(1, passes[number] + 1)]
        assert started["jobs"] - place <= 60 + 4 * 8 + 8
    assert place == 499 and max(sizes) == 8 and sum(sizes) == sum(passes)
