"""The frozen stages' output, on disk: a file a photo."""

import hashlib
import math
import os
import shutil
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from landmark_retrieval import distributed
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.model import Model
from landmark_retrieval.training.training_data import Photos


class FeatureCache:
    """Takes photos until it is full, and evicts none: pools are uniform, so no photo is likelier than another.

    Attributes:
        room: Bytes that this process may still add. All together stay within `limit` and half the free disk.
    """

    def __init__(self, folder: Path, data: Photos, limit: float) -> None:
        self.folder, self.data = folder, data
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make the cache {folder}: {error.strerror}. Choose another train.cache.") from error
        used = sum(file.stat().st_size for file in folder.iterdir())
        self.room = min(limit - used, shutil.disk_usage(folder).free / 2) / distributed.world_size()

    def get(self, photo: int) -> Tensor | None:
        """A file that a kill cut short counts as absent."""
        try:
            return safetensors.torch.load(self._file(photo).read_bytes())["output"]
        except (OSError, safetensors.SafetensorError):
            return None

    def put(self, photo: int, output: Tensor) -> None:
        content = safetensors.torch.save({"output": output.contiguous()})
        self.room -= len(content)
        if self.room >= 0:
            try:
                self._file(photo).write_bytes(content)
            except OSError:  # a full disk costs only speed
                self.room = -1

    def entry_bytes(self) -> float:
        """The size of a photo's file; infinite while there is none."""
        return next((file.stat().st_size for file in self.folder.iterdir()), math.inf)

    def clear(self) -> None:
        for file in self.folder.iterdir():
            file.unlink()

    def _file(self, photo: int) -> Path:
        """Named so that a photo that is edited or deleted loses its entry."""
        path = self.data.path(photo)
        status, name = path.stat(), hashlib.sha256(os.fsencode(path)).hexdigest()[:24]
        return self.folder / f"{name}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}.safetensors"


def frozen_fingerprint(model: Model, frozen: int, side: int) -> str:
    """A hash of what decides the frozen stages' output, so that only runs which agree in it share their files."""
    if not model.is_built_in:
        raise UserError("train.cache cannot tell when your own network's code changes. Leave it out for this model.")
    backbone, stages = model.backbone, model.backbone.stages[:frozen]
    settings = model.config.backbone, model.config.backbone_options, model.views, model.preprocessing, model.layout
    digest = hashlib.sha256(repr((settings, side, stages)).encode())
    for tensor in backbone.mean, backbone.std, *stages.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
