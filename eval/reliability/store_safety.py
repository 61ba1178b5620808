"""`extract` killed at random moments, out of disk, and racing itself: does the store end as a clean run's?

python -m eval.reliability.store_safety [--kills 20] [--photos 1500]

Each run is a fork of this process, so that the moments fall in the work and not in Python's start-up. Half of
the kills hit a first run, and half an update that drops, changes and adds photos. A reader watches each update.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import torch

from eval.harness import record
from eval.inputs.store_photos import write_model, write_photos
from landmark_retrieval import Runtime, UserError, extract, open_store


def content(path: Path) -> tuple:
    store = open_store(path)
    return store.names, store.sizes.tobytes(), store.descriptors[:].tobytes()


def is_tidy(path: Path) -> bool:
    """Whether it holds no file but the shards, the catalogue and any amendment, two manifests, and the model's two."""
    manifest = open_store(path).manifest
    files = [file for file in path.rglob("*") if file.is_file() and file.name != ".lock"]
    return len(files) == len(manifest.shards) + bool(manifest.amendment) + 5


class Job:
    """One `extract`, on a copy of the store `before` or on none, and what a clean run of it gives."""

    def __init__(self, photos: Path, model: Path, store: Path, before: Path | None) -> None:
        self.photos, self.model, self.store, self.before = photos, model, store, before
        self.reads = self.torn_reads = 0
        self.whole = [content(before)] if before else []
        self.reset()
        start = time.perf_counter()
        self.start().join()
        self.seconds = time.perf_counter() - start
        self.whole.append(content(store))

    def reset(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        if self.before:
            shutil.copytree(self.before, self.store)

    def run(self) -> int:
        runtime = Runtime(device="cpu", precision="float32")
        return extract(self.photos, out=self.store, model=self.model, prune=True, runtime=runtime).described

    def start(self, file_limit: int = resource.RLIM_INFINITY) -> multiprocessing.Process:
        def child() -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, resource.RLIM_INFINITY))
            try:
                self.run()
            except (UserError, OSError):
                sys.exit(3)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        return process

    def watch(self, process: multiprocessing.Process, seconds: float = np.inf) -> None:
        end = time.perf_counter() + seconds
        while process.is_alive() and (left := end - time.perf_counter()) > 0:
            if self.before:
                self.reads += 1
                self.torn_reads += content(self.store) not in self.whole
            process.join(min(left, 0.05))

    def recovers(self) -> bool:
        self.run()
        return content(self.store) == self.whole[-1] and is_tidy(self.store)


def killed(job: Job, rng: np.random.Generator) -> bool:
    while True:  # a run that ended before its moment is no kill
        job.reset()
        job.watch(process := job.start(), rng.uniform(0, job.seconds))
        process.kill()
        process.join()
        if process.exitcode:
            return job.recovers()


def out_of_disk(job: Job, file_limit: int) -> bool:
    """A limit on the length of files makes a write stop short and the next one fail, as a full disk does."""
    job.reset()
    job.watch(process := job.start(file_limit))
    return process.exitcode == 3 and job.recovers()


def raced(job: Job) -> bool:
    job.reset()
    processes = job.start(), job.start()
    for process in processes:
        job.watch(process)
    codes = sorted(process.exitcode for process in processes)  # the second waits a moment, and is then refused
    return codes in ([0, 0], [0, 3]) and content(job.store) == job.whole[-1]


def make_jobs(root: Path, count: int) -> list[Job]:
    write_photos(root / "old", count)
    model = write_model(root / "old", root / "model", clusters=32)
    first = Job(root / "old", model, root / "first", None)
    shutil.copytree(root / "first", root / "before")
    write_photos(root / "new", count + count // 4)
    write_photos(root / "new", count // 2, seed=1)
    for path in sorted((root / "new").rglob("*.jpg"))[::10]:
        path.unlink()
    update = Job(root / "new", model, root / "update", root / "before")
    assert update.whole[-1] == Job(root / "new", model, root / "fresh", None).whole[-1]
    return [first, update]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--photos", type=int, default=1500)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    faiss.omp_set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        jobs = make_jobs(Path(folder), arguments.photos)
        trials = {
            "kills": [killed(jobs[number % 2], rng) for number in range(arguments.kills)],
            "out_of_disk": [out_of_disk(job, limit) for job in jobs for limit in (50, 3001 * arguments.photos)],
            "two_writers": [raced(job) for job in jobs],
        }
    result = {name: {"trials": len(each), "same_as_clean": sum(each)} for name, each in trials.items()}
    reads = {"reads": jobs[1].reads, "not_whole": jobs[1].torn_reads}
    record("store_safety", {"photos": arguments.photos, **result, "reader_during_writes": reads})
    sys.exit(not all(map(all, trials.values())) or reads["not_whole"] > 0)
