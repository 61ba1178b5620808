"""The folder of a training run, which is a model folder once the run has ended."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from landmark_retrieval import distributed
from landmark_retrieval.config import Config
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import (
    MODEL_MANIFEST,
    PARTIAL,
    RUN_MANIFEST,
    locked,
    read_manifest,
    write_manifest,
)
from landmark_retrieval.models.model_folder import read_description
from landmark_retrieval.outputs import require_our_folder

_KIND, _VERSION = "training run", 1
# These decide memory, disk and time, but not the result.
_FREE = "train.accumulate", "train.cache_gb", "train.checkpoint_seconds", "rerank.", "benchmark."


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
        self.log, self.tensorboard, self.report = path / "log.jsonl", path / "tensorboard", path / "report.html"

    def history(self) -> dict[str, Any] | None:
        """What the finished model records of its training; None before the end."""
        return read_description(self.path)["history"].get("train") if (self.path / MODEL_MANIFEST).exists() else None

    @contextmanager
    def claimed(self, settings: dict[str, Any], inputs: dict[str, str | None]) -> Iterator[None]:
        """Hold the folder for the run with these settings and these fingerprints of its inputs."""

        def claim() -> None:
            self._require_ours()
            refusal = f"Another run is training in {self.path}. Wait for it, or choose another --out."
            stack.enter_context(locked(self.path, refusal))
            self._adopt(settings, inputs)

        with ExitStack() as stack:
            distributed.on_first(claim)
            yield
            distributed.barrier()
            if distributed.is_first() and self.history():
                self.checkpoint.unlink(missing_ok=True)
                shutil.rmtree(self.cache, ignore_errors=True)

    def _require_ours(self) -> None:
        if (self.path / MODEL_MANIFEST).exists() and not ((self.path / RUN_MANIFEST).exists() and self.history()):
            raise UserError(
                f"{self.path} already holds another model. Choose a new --out; --model starts from an existing one."
            )
        require_our_folder(self.path, RUN_MANIFEST, _KIND)

    def _adopt(self, settings: dict[str, Any], inputs: dict[str, str | None]) -> None:
        marker = self.path / RUN_MANIFEST
        recorded = read_manifest(marker, _KIND, _VERSION) if marker.exists() else None
        if recorded and (self.checkpoint.exists() or self.history()):
            before = recorded.get("settings", {})
            changes = [f"{k} was {before[k]}, not {v}" for k, v in settings.items() if before.get(k, v) != v]
            changes += [f"{k} has changed" for k, v in inputs.items() if recorded.get("inputs", {}).get(k) != v]
            if changes:
                raise UserError(
                    f"{self.path} holds another run: {some(changes, 8)}. Undo that to go on, or choose a new --out."
                )
        else:  # new, or it never came as far as a checkpoint
            for stale in (self.cache, self.tensorboard):
                shutil.rmtree(stale, ignore_errors=True)
            write_manifest(marker, _KIND, _VERSION, {"settings": settings, "inputs": inputs})
        for leftover in self.path.glob(f".*{PARTIAL}"):
            leftover.unlink()
