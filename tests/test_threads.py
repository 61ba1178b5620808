import os

import pytest

from landmark_retrieval import threads


@pytest.mark.parametrize(
    ("files", "processes", "expected"),
    [
        ({}, 1, 64),
        ({"cpu.max": "max 100000\n"}, 1, 64),
        ({"cpu.max": "400000 100000\n"}, 1, 4),
        ({"cpu.max": "400000 100000\n"}, 2, 2),
        ({"cpu.max": "50000 100000\n"}, 1, 1),
        ({"cpu.max": "9900000 100000\n"}, 1, 64),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1, 64),
    ],
)
def test_cores_follow_a_containers_quota(files, processes, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    assert threads.cores() == expected
