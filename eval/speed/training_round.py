"""A training round, mining included, from 1,024-px JPEGs: ours against the plain pipeline.

Both describe the same pool and mine it, then take the same steps on the same triplets, without augmentation.
As in the paper, a round trains on a triplet from half of its classes.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__" and not find_spec("pytorch_metric_learning"):
    print("Skipped training_round: pytorch-metric-learning is not installed.")
    sys.exit()

import torch
import torch.nn.functional as F

from eval.harness import record, side_by_side
from eval.speed.miner import loop_triplets
from eval.speed.pipeline_baselines import PlainModel, plain_loader, write_jpegs
from landmark_retrieval import config as settings
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.models.model import Model
from landmark_retrieval.threads import cores
from landmark_retrieval.training import initialisation
from landmark_retrieval.training.rounds import plan_round
from landmark_retrieval.training.run_folder import RunFolder
from landmark_retrieval.training.trainer import Trainer, TrainState

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
FIRST_LAYERS = {0: 0, 4: 24}  # of a stage, in torchvision's VGG16


class PlainTrainer:
    def __init__(self, ours, data, config, autocast):
        self.data, self.config, self.workers, self.autocast = data, config, 0, autocast
        self.layout = torch.channels_last if autocast else torch.contiguous_format
        self.model = PlainModel(ours).to(DEVICE, memory_format=self.layout)
        self.model.features[: FIRST_LAYERS[config.train.frozen]].requires_grad_(False)
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(trainable, lr=config.train.head_rate / config.train.warmup)

    def forward(self, photos, batch_size):
        paths = [self.data.path(photo) for photo in photos]
        for images in plain_loader(paths, batch_size, self.workers, self.config.train.size):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=self.autocast):
                descriptors = self.model(images.to(DEVICE, non_blocking=True, memory_format=self.layout))
            yield descriptors.float()

    @torch.no_grad()
    def describe(self, photos):
        return torch.cat(list(self.forward(photos, 64 if GPU else 4)))

    def choose_workers(self, photos):
        def trial(workers):
            self.workers = workers
            self.describe(photos).cpu()

        counts = sorted({cores() // 2, cores()} if GPU else {0, 1, cores()})
        trial(counts[-1])
        seconds = side_by_side({workers: partial(trial, workers) for workers in counts}, repeats=1)
        self.workers = min(seconds, key=seconds.get)

    def train_round(self, pool, steps):
        descriptors, losses = self.describe(pool), []
        loop_triplets((descriptors @ descriptors.T).cpu().numpy(), self.data.labels[pool], self.config.mining, 0)
        for batch in self.forward([photo for step in steps for photo in step], len(steps[0])):
            anchors, positives, negatives = batch[0::3], batch[1::3], batch[2::3]
            near, far = ((anchors - others).square().sum(dim=1) for others in (positives, negatives))
            loss = F.relu(near - far + self.config.loss.margin).mean()
            loss.backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).tolist()


def compare(data, folder, config, repeats):
    runtime, losses = settings.Runtime(), {}
    sample = initialisation.sample_photos(len(data), data.path, config)
    torch.manual_seed(0)
    model = Model(config.model, config.image, config.init.weights).eval()
    initialisation.calibrate(model, sample)
    caches = {"ours": 0, "ours_cached": 10} if config.train.frozen else {"ours": 0}
    rounds = {}
    for name, cache_gb in caches.items():
        changed = replace(config, train=replace(config.train, cache_gb=cache_gb))
        trainer = Trainer(model, data, sample, changed, runtime, RunFolder(folder))
        rounds[name] = partial(our_round, trainer)
    pool = trainer.pools.draw(0)
    steps = plan_round(trainer.feed, pool, config, 0).steps[: config.train.steps]  # this also fills the cache
    for name in ("plain", "plain_autocast") if GPU else ("plain",):
        plain = PlainTrainer(model, data, config, autocast=name != "plain")
        plain.choose_workers(pool[: 1024 if GPU else 8])
        rounds[name] = partial(plain.train_round, pool, steps)
    contenders = {name: lambda name=name: losses.update({name: rounds[name]()}) for name in rounds}
    if GPU:
        side_by_side(contenders, repeats=1)  # kernels compile
    seconds = side_by_side(contenders, repeats)
    difference = max(abs(a - b) for run in losses.values() for a, b in zip(run, losses["plain"], strict=True))
    assert difference < 0.02, losses
    speedups = {name: seconds["plain"] / seconds[name] for name in rounds if name != "plain"}
    facts = {"pool": len(pool), "steps": len(steps), "precision": trainer.feed.describer.precision}
    return facts | {"seconds": seconds, "speedup": speedups, "loss_difference": difference}


def our_round(trainer):
    trainer.at = TrainState()
    return trainer.train_round()["losses"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=512 if GPU else 24)
    parser.add_argument("--size", type=int, default=336)
    parser.add_argument("--repeats", type=int, default=3 if GPU else 1)
    parser.add_argument("--weights", default="random", help="random, pretrained or a file")
    options, result = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        write_jpegs(Path(name) / "data", options.classes, 4)
        data = read_labelled(Path(name) / "data")
        for frozen in FIRST_LAYERS:
            steps = max(1, options.classes // 12)
            config = settings.Config(
                init=settings.InitConfig(options.weights),
                train=settings.TrainConfig(steps=steps, size=options.size, frozen=frozen, augment=False),
                validation=settings.ValidationConfig(classes=0),
            )
            result[f"frozen_{frozen}"] = compare(data, Path(name) / "out", config, options.repeats)
    record("training_round_gpu" if GPU else "training_round", {"size": options.size, **result})


if __name__ == "__main__":
    main()
