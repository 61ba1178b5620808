"""A checkpoint is one safetensors file, with JSON in its header, so that one rename replaces it."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import written_aside

_VERSION = 1


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    values: dict[str, Any]


def write_checkpoint(path: Path, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(values)
    header = {"format": "landmark-retrieval checkpoint", "version": str(_VERSION), "values": text}
    with written_aside(path) as aside:
        aside.write_bytes(safetensors.torch.save(tensors, {**header, "crc32": _checksum(tensors, text)}))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata()
            if int(header["version"]) > _VERSION:
                raise UserError(
                    f"{path} has checkpoint format {header['version']}, newer than this release's {_VERSION}. "
                    "Upgrade landmark-retrieval."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors, header["values"]) != header["crc32"]:
            raise ValueError("it fails its checksum")
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The checkpoint {path} is damaged: {error}. Restore it from a copy, or delete it to start again."
        ) from error
    return Checkpoint(tensors, json.loads(header["values"]))


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)
