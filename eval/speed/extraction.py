"""JPEG files to stored descriptors, past start-up: ours beside the plain pipeline at its best settings."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from eval.harness import DATA
from eval.speed.contenders import Contender, Lineup, cpu_lineup, race
from eval.speed.pipeline_baselines import PlainPipeline, best_settings
from landmark_retrieval import Describer, Model, open_store
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store

_COMPARED = 512


def require_agreement(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The median cosine between two sets of descriptors. timm's class token is compared with the end of ours.

    Random weights give all photos much the same descriptor, so the two must also agree once that is subtracted.
    """

    def median_cosine(a, b):
        return float(np.median(np.vecdot(a, b) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))))

    ours = ours[:, -theirs.shape[1] :]
    cosine, centred = median_cosine(ours, theirs), median_cosine(ours - ours.mean(0), theirs - theirs.mean(0))
    assert cosine > 0.98 and centred > 0.8, f"the two sides disagree: a cosine of {cosine}, and {centred} once centred"
    return cosine


class Extraction:
    """The contenders for one model and `count` photos of a folder, each warmed up and ready to race."""

    def __init__(self, model: Model, root: Path, count: int, lineup: Lineup, scratch: Path) -> None:
        self.model, self.root, self.lineup, self.scratch = model, root, lineup, scratch
        names = list_photos(root)
        self.names = names[:: max(1, len(names) // count)][:count]
        self.paths = [root / name for name in self.names]
        # On a CPU a few photos show which settings are best. A GPU's workers need them all to fill up.
        self.trial = self.paths if lineup.device == "cuda" else self.paths[:16]
        self.contenders, self.outputs, self.best = [], {}, []

    def add_ours(self, passes: int) -> None:
        for runtime in self.lineup.ours:
            describer = Describer(self.model, runtime)
            if (name := f"ours, {describer.precision}") not in self.outputs:
                self.outputs[name] = self.scratch / f"{describer.precision}_0"
                stores = self._begun_stores(describer, passes)
                describer.describe(self.trial)
                self.contenders.append(
                    Contender(name, describer.precision, True, partial(self._fill, stores, describer))
                )

    def add_eager(self) -> None:
        self.best = [best_settings(self.model, self.trial, each, self.lineup) for each in self.lineup.precisions]
        for settings in self.best:
            self._add_plain(settings)

    def add_compiled(self) -> None:
        for settings in self.best:
            self._add_plain(settings._replace(compiler=self.lineup.compiler))

    def measure(self, repeats: int) -> dict:
        rows = race(self.contenders, repeats)
        descriptors = [self._descriptors(row) for row in rows]
        reference = next(each for row, each in zip(rows, descriptors, strict=True) if not row["ours"])
        for row, each in zip(rows, descriptors, strict=True):
            row["cosine"] = require_agreement(each, reference)
        return {"photos": len(self.names), "rows": rows}

    def _add_plain(self, settings) -> None:
        plain = PlainPipeline(self.model, settings, self.lineup.device)
        plain.describe(self.paths if settings.compiler else self.trial)
        self.outputs[plain.name] = out = self.scratch / f"{len(self.outputs)}.npy"
        self.contenders.append(
            Contender(plain.name, settings.precision, False, partial(plain.extract, self.paths, out))
        )

    def _begun_stores(self, describer: Describer, count: int) -> Iterator[Path]:
        """Stores that hold the model already, as copying it in is part of start-up. Each began with one other photo."""
        stores = [self.scratch / f"{describer.precision}_{number}" for number in range(count)]
        Image.new("RGB", (64, 64)).save(self.scratch / "first.jpg")
        update_store(stores[0], self.scratch, ["first.jpg"], describer)
        for store in stores[1:]:
            shutil.copytree(stores[0], store)
        return iter(stores)

    def _fill(self, stores: Iterator[Path], describer: Describer) -> None:
        update = update_store(next(stores), self.root, self.names, lambda: describer, prune=True)
        assert update.described == len(self.names), update

    def _descriptors(self, row: dict) -> np.ndarray:
        out = self.outputs[row["name"]]
        rows = open_store(out).descriptors if row["ours"] else np.load(out, mmap_mode="r")
        return np.asarray(rows[:_COMPARED])


def compare_on_cpu(model: Model, root: Path, count: int, repeats: int, compiler: str | None) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        extraction = Extraction(model, root, count, cpu_lineup(compiler), Path(scratch))
        extraction.add_ours(passes=repeats)
        extraction.add_eager()
        if compiler:
            extraction.add_compiled()
        return extraction.measure(repeats)


def add_cpu_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--photos", type=Path, default=DATA / "oxford/jpg", help="a folder of 1,024-px JPEGs")
    parser.add_argument("--count", type=int, default=48)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--eager", dest="compiler", action="store_const", const=None, default="inductor", help="no torch.compile"
    )
