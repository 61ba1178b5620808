"""The plain pipeline that a competent user writes: a DataLoader, Pillow's reduced decoding, autocast, `channels_last`,
batches of one shape, and perhaps `torch.compile`. Run as a script, it describes a folder.
"""

import argparse
import copy
import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

from eval.harness import side_by_side
from eval.speed.head_baselines import eager_head
from landmark_retrieval import load


class Settings(NamedTuple):
    precision: str
    batch: int
    workers: int
    compiler: str | None = None

    def __str__(self):
        compiled = ", compiled" if self.compiler else ""
        return f"{self.precision}{compiled}, batch {self.batch}, workers {self.workers}"


class PlainVGG(nn.Module):
    """torch's own layers and the eager head, with the weights of one of our models."""

    name = "plain"

    def __init__(self, ours):
        super().__init__()
        self.stages = nn.Sequential(*copy.deepcopy(ours.backbone.stages))
        self.head = nn.ParameterList(each.detach().clone() for each in ours.head.netvlad.parameters())

    def forward(self, x, start=0):
        for stage in list(self.stages)[start:]:
            x = stage(x)
        return eager_head(x, *self.head)

    def compile_with(self, compiler):
        self.compile(backend=compiler)


class PlainViT(nn.Module):
    """timm's transformer, put together again from one of our models. It gives only the class token."""

    name = "timm"

    def __init__(self, ours):
        super().__init__()
        embedding, *blocks, last = copy.deepcopy(ours.backbone.stages)
        self.network = embedding.network
        self.network.blocks, self.network.norm = nn.Sequential(*blocks, last.block), last.norm

    def forward(self, x):
        return F.normalize(self.network(x).float())

    def compile_with(self, compiler):
        """Block by block, so that one graph serves every block and every shape."""
        for block in self.network.blocks:
            block.compile(backend=compiler, dynamic=True)


class PlainPhotos(Dataset):
    """From a path to (H, W, 3) uint8 pixels."""

    def __init__(self, image, stride):
        self.size, self.is_square, self.stride = image.sizes[0], image.resize == "square", stride

    def __getitem__(self, path):
        with Image.open(path) as image:
            sides = self._sides(image)
            image.draft("RGB", sides)
            return torch.from_numpy(np.array(image.convert("RGB").resize(sides, Image.Resampling.BILINEAR)))

    def shape(self, path):
        if self.is_square:
            return self.size, self.size
        with Image.open(path) as image:
            return self._sides(image)

    def _sides(self, image):
        sides = [self.size] * 2 if self.is_square else [side * self.size / max(image.size) for side in image.size]
        return tuple(round(side / self.stride) * self.stride for side in sides)


class PlainPipeline:
    """Its workers outlive a pass, so that starting them is not timed."""

    def __init__(self, ours, settings, device):
        self.settings, self.device = settings, device
        network = PlainViT(ours) if ours.backbone.has_token else PlainVGG(ours)
        self.network = network.to(device, memory_format=torch.channels_last).eval()
        if settings.compiler:
            torch._dynamo.config.recompile_limit = 64  # past the default of 8, it would quietly run eagerly
            self.network.compile_with(settings.compiler)
        self.name = f"{network.name}, {settings}"
        self.mean, self.std = (255 * each.to(device) for each in (ours.backbone.mean, ours.backbone.std))
        self.photos, self._batches = PlainPhotos(ours.image, ours.backbone.stride), []
        workers = {"num_workers": settings.workers, "persistent_workers": settings.workers > 0}
        self._loader = DataLoader(self.photos, batch_sampler=self._batches, pin_memory=device == "cuda", **workers)

    def autocast(self):
        precision = self.settings.precision
        return torch.autocast(self.device, getattr(torch, precision), enabled=precision != "float32")

    def normalised(self, pixels):
        return (pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2) - self.mean) / self.std

    def inputs(self, batches):
        """For each list of paths, the network's input."""
        self._batches[:] = batches
        return map(self.normalised, self._loader)

    def describe(self, paths):
        """The descriptors in order, on the device."""
        by_shape, size = defaultdict(list), self.settings.batch
        for position, path in enumerate(paths):
            by_shape[self.photos.shape(path)].append(position)
        batches = [group[at : at + size] for group in by_shape.values() for at in range(0, len(group), size)]
        with torch.no_grad(), self.autocast():  # one context, in which autocast converts each weight once
            rows = [self.network(x) for x in self.inputs([[paths[at] for at in batch] for batch in batches])]
        return torch.cat(rows)[np.argsort(np.concatenate(batches))]

    def extract(self, paths, out):
        np.save(out, self.describe(paths).cpu().numpy())


def best_settings(ours, paths, precision, lineup):
    """The batch size and worker count at which the eager pipeline describes `paths` soonest."""

    def seconds(settings):
        pipeline = PlainPipeline(ours, settings, lineup.device)
        # A GPU prepares for each shape; a CPU need only start the workers.
        pipeline.describe(paths if lineup.device == "cuda" else paths[: settings.batch]).cpu()
        return side_by_side({"": lambda: pipeline.describe(paths).cpu()}, repeats=1)[""]

    return min((Settings(precision, *each) for each in itertools.product(lineup.batches, lineup.workers)), key=seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "photos", "out":
        parser.add_argument(name, type=Path)
    for name, kind in {"device": str, "precision": str, "batch": int, "workers": int}.items():
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    pipeline = PlainPipeline(load(given.model), Settings(given.precision, given.batch, given.workers), given.device)
    pipeline.extract(sorted(given.photos.glob("*.jpg")), given.out)


if __name__ == "__main__":
    main()
