"""Queries go on while another process is killed at each step of a commit. eval/reliability has this at full size."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from landmark_retrieval import LiveStore, Runtime, index, open_store
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store

# One commit puts three rows of a new group in place of the last group. The writer dies before its nth change of a file.
WRITER = """
import os, sys
import numpy as np
from landmark_retrieval import open_store
from landmark_retrieval.store import commit
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.opening import as_writer

path, group, steps = sys.argv[1], sys.argv[2], [int(sys.argv[3])]
commit._MOST_CHANGED_SHARE = float(sys.argv[4])

def die(event, _):
    if event in ("os.rename", "os.remove"):
        steps[0] -= 1
        if steps[0] < 0:
            os._exit(9)

store = open_store(path)
with as_writer(store.path, 0):
    rows = np.eye(3, store.manifest.dim)
    entries = (Entry(f"group/{group}/{copy}", (1, 1), (0, 0, 0), 0, "float32") for copy in range(3))
    write_shard(store.path / "data", zip(entries, rows))
    *_, added = read_journals(store.path / "data", store.manifest.shards)
    sys.addaudithook(die)
    commit.commit_changes(store, added, store.amended.names_from("group/"), [])
"""


def test_queries_never_fail_and_see_each_commit_whole(tmp_path, photo_classes, describer):
    path, originals, done = tmp_path / "store", list_photos(photo_classes), threading.Event()
    update_store(path, photo_classes, originals, describer)
    index(path)
    query = np.random.default_rng(0).standard_normal(describer.model.dim)

    def group_in(live):
        names = sorted(match.name for match in live.search(query, top=99).results[0])
        group = int(names[-1].split("/")[1])
        assert names == originals + [f"group/{group}/{copy}" for copy in range(3)]
        return group

    def watch(live):
        groups = []
        while not done.wait(0.02):
            groups.append(group_in(live))
        return groups

    def write(group, steps, share):
        return subprocess.run([sys.executable, "-c", WRITER, path, str(group), str(steps), str(share)]).returncode

    assert write(0, 99, 1) == 0
    # A share of 1 amends the catalogue, and 0 writes it whole. The third step replaces the manifest.
    trials, seen = [(steps, share) for share in (1, 0) for steps in (0, 2, 4, 7, 99)], []
    with LiveStore(path, runtime=Runtime(device="cpu")) as live, ThreadPoolExecutor(2) as pool:
        watchers = [pool.submit(watch, live) for _ in range(2)]
        try:
            for group, (steps, share) in enumerate(trials, 1):
                assert write(group, steps, share) == (0 if steps == 99 else 9)
                seen.append(group_in(live))
        finally:
            done.set()
    assert seen == [0, 0, 3, 4, 5, 5, 5, 8, 9, 10]
    assert all(groups and groups == sorted(groups) for groups in (watcher.result() for watcher in watchers))
    assert len(np.asarray(open_store(path).descriptors)) == 27
