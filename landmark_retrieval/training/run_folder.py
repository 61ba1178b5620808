"""The folder of a training run, which is a model folder once the run has ended."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from landmark_retrieval import distributed
from landmark_retrieval.config import Config
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import MODEL_MANIFEST, PARTIAL, RUN_MANIFEST, locked, read_manifest, write_manifest
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.model_folder import read_description
from landmark_retrieval.models.provenance import UNREADABLE
from landmark_retrieval.outputs import require_our_folder
from landmark_retrieval.training.input_files import changed_inputs, loss_files, model_files
from landmark_retrieval.training.loader import can_be_read
from landmark_retrieval.training.photo_ledger import PhotoLedger
from landmark_retrieval.training.training_data import Photos, TrainingSet

_KIND, _VERSION = "training run", 2
# These decide memory, disk and time, but not the result.
_FREE = "train.accumulate", "train.cache", "train.checkpoint_seconds", "rerank.", "benchmark."
_IMPLIED_IN_VERSION_1: dict[str, Any] = {
    "mining.name": None,
    **{name: {} for name in ("model.backbone_options", "model.head_options", "mining.options", "loss.options")},
}


def flat_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a run's result, as JSON values under their options' names."""
    flat: dict[str, Any] = {}
    for section, value in json.loads(json.dumps(asdict(config))).items():
        flat |= {f"{section}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {section: value}
    return {name: value for name, value in flat.items() if not name.startswith(_FREE)}


class RunFolder:
    """Where a run's files are. Only the first process writes any but the cache."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint, self.cache = path / "checkpoint.safetensors", path / "cache"
        self.close_ups = self.cache / "close-ups"
        self.ledger = path / "photos.npz"
        self.log, self.tensorboard, self.report = path / "log.jsonl", path / "tensorboard", path / "report.html"

    def history(self) -> dict[str, Any] | None:
        """What the finished model records of its training; None before the end."""
        return read_description(self.path)["history"].get("train") if (self.path / MODEL_MANIFEST).exists() else None

    @contextmanager
    def claimed(self, config: Config, data: TrainingSet, start: Model | None) -> Iterator[None]:
        """Hold the folder for the run with these settings and inputs. Refuse it if it holds another run."""

        def claim() -> None:
            self._require_ours()
            refusal = f"Another run is training in {self.path}. Wait for it, or choose another --out."
            stack.enter_context(locked(self.path, refusal))
            self._adopt(config, data, start)

        with ExitStack() as stack:
            distributed.on_first(claim)
            yield
            distributed.barrier()
            if distributed.is_first() and self.history():
                self.checkpoint.unlink(missing_ok=True)
                shutil.rmtree(self.cache, ignore_errors=True)

    def checked_ledger(self, data: Photos) -> PhotoLedger:
        """The ledger of the photos that this run has used so far. If they have changed, the run is refused.

        A photo that can no longer be read is no change, since a run leaves it out anyway. Nor, until the
        run has ended, is one that could not be opened before.
        """
        ledger = PhotoLedger(len(data), data.path)
        if not distributed.gather(self.ledger.exists())[0]:  # a new run, or one of format 1
            return ledger
        ledger.load(self.ledger)
        changed = ledger.changed()
        if self.history() is None:
            changed = changed[changed["hash"] != UNREADABLE]
        if example := next(filter(can_be_read, map(data.path, changed["photo"])), None):
            raise self._refusal([f"the content of the photos has changed ({len(changed):,}, such as {example})"])
        return ledger

    def _refusal(self, changes: list[str]) -> UserError:
        return UserError(
            f"{self.path} holds another run: {some(changes, 8)}. Undo that to go on, or choose a new --out."
        )

    def _require_ours(self) -> None:
        if (self.path / MODEL_MANIFEST).exists() and not ((self.path / RUN_MANIFEST).exists() and self.history()):
            raise UserError(
                f"{self.path} already holds another model. Choose a new --out; --model starts from an existing one."
            )
        require_our_folder(self.path, RUN_MANIFEST, _KIND)

    def _adopt(self, config: Config, data: TrainingSet, start: Model | None) -> None:
        settings, marker = flat_settings(config), self.path / RUN_MANIFEST
        inputs = {
            "the list of photos and labels": data.fingerprint,
            "--model": start.fingerprint() if start else None,
            **loss_files(config),
            **model_files(config),
        }
        recorded = read_manifest(marker, _KIND, _VERSION) if marker.exists() else None
        if recorded and (self.checkpoint.exists() or self.history()):
            before = recorded.get("settings", {})
            if recorded["version"] == 1:
                before = _IMPLIED_IN_VERSION_1 | before
                inputs["--model"] = _fingerprint_in_version_1(start) if start else None
            if not self.history():  # a run cannot take these up half way
                before = {"train.blend": 1.0, "mining.close_ups": 0} | before
            changes = [f"{k} was {before[k]}, not {v}" for k, v in settings.items() if before.get(k, v) != v]
            if changes := changes + changed_inputs(recorded.get("inputs", {}), inputs):
                raise self._refusal(changes)
        else:  # new, or it never came as far as a checkpoint
            for stale in (self.cache, self.tensorboard):
                shutil.rmtree(stale, ignore_errors=True)
            self.ledger.unlink(missing_ok=True)
            write_manifest(marker, _KIND, _VERSION, {"settings": settings, "inputs": inputs})
        for leftover in self.path.glob(f".*{PARTIAL}"):
            leftover.unlink()


def _fingerprint_in_version_1(model: Model) -> str:
    known = "backbone", "head", "pools", "clusters", "local_dim", "sizes", "resize"
    settings = asdict(model.config) | asdict(model.image)
    digest = hashlib.sha256(json.dumps({k: settings[k] for k in known if settings[k]}, sort_keys=True).encode())
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
