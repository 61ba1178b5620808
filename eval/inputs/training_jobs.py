"""Small training runs in processes of their own, for the checks that kill or multiply them."""

import multiprocessing
import os
import socket
import sys
import time

import numpy as np
import torch

from landmark_retrieval import Runtime, load, recipe, train
from landmark_retrieval.data.synthetic_facades import draw_building, photograph
from landmark_retrieval.training import initialisation

# Forked from a server that has the libraries loaded, a run starts at once.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "albumentations",
        "torch._dynamo",
        "torch.utils.tensorboard",
        "landmark_retrieval.training.training_run",
        "landmark_retrieval.report.training_page",
    ]
)
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

SMALL = {
    "model.backbone": "test_resnet",
    "model.clusters": 4,
    "init.weights": "random",
    "init.photos": 16,
    "image.sizes": [96],
    "whitening.dim": 0,
    "train.steps": 6,
    "train.batch": 3,
    "train.warmup": 2,
    "train.backbone_rate": 1e-4,
    "train.head_rate": 1e-3,
    "validation.every": 3,
}
CACHED_VGG = {"model.backbone": "vgg11", "image.sizes": [64], "train.frozen": 4, "train.augment": False}


def small_config(changes=None):
    return recipe("paper", SMALL | (changes or {}))


def write_classes(folder, classes=10, each=3):
    """Synthetic façades, a folder for each."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        building = draw_building(rng)
        (folder / f"{label:02}").mkdir(parents=True)
        for view in range(each):
            photograph(building, rng).resize((128, 96)).save(folder / f"{label:02}" / f"{view}.jpg")
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(data, out, config, environment=None, may_end=True):
    """Start `train` on one CPU thread, and return its process. Unless it `may_end`, it waits where it would end."""
    process = _CONTEXT.Process(target=_train_quietly, args=(data, out, config, environment or {}, may_end))
    process.start()
    return process


def run_job(data, out, config, processes):
    """`train` in several processes that are set up as by torchrun. Returns their exit statuses."""
    job = {"WORLD_SIZE": str(processes), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job["TORCHELASTIC_RUN_ID"] = "job"
    started = [launch(data, out, config, job | {"RANK": str(rank)}) for rank in range(processes)]
    for process in started:
        process.join()
    return [process.exitcode for process in started]


def _train_quietly(data, out, config, environment, may_end):
    os.environ |= environment
    torch.set_num_threads(1)
    if not may_end:
        initialisation.fit_postprocessing = lambda *_: time.sleep(600)
    with open(os.devnull, "w") as sys.stderr:  # noqa: PTH123
        try:
            train(data, out=out, config=config, runtime=Runtime(device="cpu"))
        finally:
            sys.stderr = sys.__stderr__


def weights(folder):
    """A model's parameters as one vector."""
    return torch.cat([parameter.detach().flatten() for parameter in load(folder).parameters()])


def write_positions(folder, places=10, each=3):
    """The same façades 100 m apart, each photographed every 4 m. Returns their CSV file."""
    photos = sorted(write_classes(folder, places, each).glob("*/*.jpg"))
    rows = (f"{p.parent.name}/{p.name},{700_000 + 100 * int(p.parent.name) + 4 * int(p.stem)},5700000" for p in photos)
    (table := folder / "positions.csv").write_text("\n".join(["path,easting,northing", *rows]))
    return table
