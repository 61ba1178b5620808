"""The frozen stages' output, on disk: a file a photo."""

import math
import shutil
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from landmark_retrieval import distributed
from landmark_retrieval.data.labelled import LabelledSet


class FeatureCache:
    """Takes photos until it is full, and evicts none: pools are uniform, so no photo is likelier than another.

    Attributes:
        room: Bytes that this process may still add. All together stay within `limit` and half the free disk.
    """

    def __init__(self, folder: Path, data: LabelledSet, limit: float) -> None:
        self.folder, self.data = folder, data
        folder.mkdir(parents=True, exist_ok=True)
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
        status = self.data.path(photo).stat()
        return self.folder / f"{photo}-{status.st_size}-{status.st_mtime_ns}.safetensors"
