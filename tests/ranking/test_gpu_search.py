"""The GPU's code, on a GPU if there is one and otherwise with torch on the CPU."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval import evaluate, export, extract, search
from landmark_retrieval.evaluation import ranks
from landmark_retrieval.inference import devices
from landmark_retrieval.ranking import compressed_index, gpu_choice, gpu_search
from landmark_retrieval.ranking.exact_search import top_k

GPU = gpu_search.Gpu(devices.find_device("auto"))
LARGE = {"queries": 10**6, "values": 10**9, "at_once": 8192}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from([0, 1, 3, 20]), st.integers(1, 70), st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_the_best_rows_are_numpys_ties_included(count, k, lengths):
    rng = np.random.default_rng(k)  # small multiples of a quarter: exact scores of both signs, and many ties
    queries, *blocks = (rng.integers(-2, 3, (length, 3)).astype(np.float32) / 4 for length in (count, *lengths))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_search, "_SCORES_AT_ONCE", 100)
        for found, expected in zip(GPU.top_k(queries, blocks, k), top_k(queries, blocks, k), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_scores_are_true_float32_whatever_the_caller_has_set():
    rows = np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32)
    with torch.autocast(GPU.device.type, torch.bfloat16):
        scores, indices = GPU.top_k(rows, [rows], 64)
    np.testing.assert_allclose(scores, np.take_along_axis(rows.astype(float) @ rows.T, indices, 1), atol=2e-4)


def test_commands_pass_on_their_device_and_give_the_same_results(tiny_model, photo_classes, tmp_path, monkeypatch):
    store, asked = extract(photo_classes, out=tmp_path / "store", model=tiny_model).store, []
    # Four ones each: exact cosines, with many ties.
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).permuted(np.tile([1.0] * 4 + [0] * 4, (24, 1)), axis=1))

    def results():
        export(store, format="pairs", out=tmp_path / "pairs.txt", top=3, device="cuda:3")
        found = search(store, photo_classes / "class_1/0.jpg").results[0]
        scored = evaluate("folder", photo_classes, descriptors=tmp_path / "rows.npy").map
        return (tmp_path / "pairs.txt").read_text(), [match.name for match in found], scored

    expected = results()
    monkeypatch.setattr(ranks, "_SCORES_ON_GPU", 24 * 7)
    for module in compressed_index, ranks:
        monkeypatch.setattr(module, "choose_gpu", lambda device, *_, **__: asked.append(device) or GPU)
    assert results() == expected and asked == ["cuda:3", "auto", "auto"]


def test_a_gpu_is_taken_only_for_large_work_and_never_against_the_users_choice(monkeypatch):
    monkeypatch.setattr(devices, "find_device", lambda name: torch.device("cuda:0"))
    monkeypatch.setattr(gpu_choice, "cores", lambda: 16)
    assert gpu_choice.choose_gpu("auto", **LARGE).device.type == "cuda"
    assert gpu_choice.choose_gpu("cpu", **LARGE) is None
    assert gpu_choice.choose_gpu("auto", queries=1, values=10**11, at_once=1) is None
    assert gpu_choice.choose_gpu("cuda", queries=70, values=10**7, at_once=70) is None


def test_torch_is_not_imported_for_small_work_or_without_a_driver():
    code = f"""
import sys
from landmark_retrieval.ranking import gpu_choice
for has_driver, work in (True, dict(queries=70, values=10**7, at_once=70)), (False, {LARGE}):
    gpu_choice._has_nvidia_driver = lambda: has_driver
    print(gpu_choice.choose_gpu("auto", **work), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines() == ["None False"] * 2
