"""Callers that arrive together share cores, batches and passes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from landmark_retrieval.live import shared_describer, shared_search
from landmark_retrieval.live.gatherer import Gatherer
from landmark_retrieval.live.shared_describer import SharedDescriber
from landmark_retrieval.ranking.exact_search import top_k


def hold_until(gatherer, condition):
    """Keep its thread busy meanwhile."""

    def hold():
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.002)

    gatherer._thread.submit(hold)


def held_until_waiting(gatherer, count):
    hold_until(gatherer, lambda: sum(map(len, list(gatherer._waiting.values()))) == count)


def test_a_fault_reaches_only_those_who_were_served_with_it():
    with closing(Gatherer(lambda kind, requests: [request / kind for request in requests], 4)) as gatherer:
        with pytest.raises(ZeroDivisionError):
            gatherer.ask(0, 6)
        assert gatherer.ask(2, 6) == 3


def test_no_group_is_larger_than_allowed():
    with closing(Gatherer(lambda _, group: [len(group)] * len(group), 3)) as gatherer, ThreadPoolExecutor(4) as pool:
        hold_until(gatherer, lambda: gatherer._thread._work_queue.qsize() == 2)
        assert sorted(pool.map(gatherer.ask, "kkkk", range(4))) == [1, 3, 3, 3]


def test_searches_that_wait_together_make_one_pass_and_get_their_own_rows():
    database, passes = np.eye(6, dtype=np.float32), []

    class Scan:
        def search(self, queries, k):
            passes.append(len(queries))
            return top_k(queries, [database], k)

    scan, requests = Scan(), [database[4:5], database[:3], database[5:]]
    with closing(shared_search.SharedSearch("cpu")) as search, ThreadPoolExecutor(3) as pool:
        held_until_waiting(search._gatherer, 3)
        found = pool.map(lambda queries: search.nearest(scan, None, queries, 1, False)[1].ravel().tolist(), requests)
        assert (list(found), passes) == ([[4], [0, 1, 2], [5]], [5])


def test_on_an_accelerator_photos_of_several_callers_share_a_batch(describer, photo_classes, monkeypatch):
    photos, batches = sorted(photo_classes.glob("class_*/0.jpg")), []
    monkeypatch.setattr(SharedDescriber, "_goes_core_by_core", False)
    monkeypatch.setattr(describer, "batch_size", 8)

    def step(views):
        batches.append(len(views[0]))
        return describer.network(views)

    with closing(SharedDescriber(describer)) as shared, ThreadPoolExecutor(6) as pool:
        held_until_waiting(shared._batches, 6)
        outputs = list(pool.map(lambda photo: next(shared.map(step, [photo], "")).value, photos))
    assert batches == [6]
    np.testing.assert_allclose(torch.stack(outputs), describer.describe(photos), atol=1e-5)


def test_on_a_cpu_a_lone_photo_has_all_cores_and_many_have_one_each(describer, photo_classes, monkeypatch):
    photos, before = sorted(photo_classes.glob("class_*/*.jpg"))[:8], torch.get_num_threads()
    monkeypatch.setattr(shared_describer, "usable_threads", lambda: 4)
    together = threading.Barrier(4, timeout=30)

    def threads(_):
        return torch.tensor([torch.get_num_threads()])

    def threads_of_four_at_once(views):
        together.wait()
        return threads(views)

    with closing(SharedDescriber(describer)) as shared:
        assert [output.value for output in shared.map(threads_of_four_at_once, photos, "")] == [1] * 8
        assert [output.value for output in shared.map(threads, photos[:2], "")] == [2, 2]
        assert next(shared.map(threads, photos[:1], "")).value == 4
    assert torch.get_num_threads() == before
