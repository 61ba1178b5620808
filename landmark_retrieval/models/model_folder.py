"""A model on disk: a folder of `model.json` and the safetensors file that it names."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch

from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import (
    MODEL_MANIFEST,
    RUN_MANIFEST,
    STORE_MANIFEST,
    STORE_MODEL,
    PathLike,
    read_manifest,
    write_manifest,
    written_aside,
)
from landmark_retrieval.inference.devices import find_device
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening

WEIGHTS = f"weights-{'?' * 12}.safetensors"
_VERSION = 2


def save(model: Model, folder: PathLike) -> None:
    """Write `model` to `folder`, replacing any model there. A kill leaves the old one or the new one, whole."""
    place = Path(folder).resolve()
    if (place / STORE_MANIFEST).exists() or (place.name == STORE_MODEL and (place.parent / STORE_MANIFEST).exists()):
        raise UserError(f"{folder} belongs to a store, whose descriptors need their own model. Choose another folder.")
    write(model, Path(folder))


def write(model: Model, folder: Path) -> None:
    """As `save`, for a new store's own model too."""
    if (folder / MODEL_MANIFEST).exists():
        read_description(folder)  # other tools use this name too
    description, content = model.serialised()
    weights = _weights_file(folder, description["sha256"])
    with written_aside(weights) as aside:
        aside.write_bytes(content)
    write_manifest(folder / MODEL_MANIFEST, "model", _VERSION, description)
    for stale in set(folder.glob(WEIGHTS)) - {weights}:
        stale.unlink()


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a model folder's `model.json`."""
    return read_manifest(folder / MODEL_MANIFEST, "model", _VERSION)


def load(source: PathLike, device: str = "cpu") -> Model:
    """Open a model folder, or the model that a store carries. Needs no network."""
    folder = Path(source)
    if not folder.is_dir():
        raise UserError(f"There is no model or store at {folder}. `init` and `train` make a model.")
    if (folder / STORE_MANIFEST).exists():
        folder /= STORE_MODEL
    if not (folder / MODEL_MANIFEST).exists() and (folder / RUN_MANIFEST).exists():
        raise UserError(f"The training run in {folder} has not finished. Run its `train` command again.")
    manifest = read_description(folder)
    try:
        content = _weights_file(folder, manifest["sha256"]).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["sha256"]:
            raise ValueError("its weights fail their checksum")
        tensors = safetensors.torch.load(content)
        with torch.random.fork_rng(devices=[]):
            model = Model(_settings(ModelConfig, manifest["model"]), _settings(ImageConfig, manifest["image"]))
        if "upright.weight" in tensors:
            model.upright = Upright(tensors["upright.weight"], tensors["upright.bias"])
        if "whitening.mean" in tensors:
            model.whitening = Whitening(tensors["whitening.mean"], tensors["whitening.projection"])
        model.load_state_dict(tensors)
        model.history = msgspec.convert(manifest["history"], dict)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The model {folder} is damaged: {error}. Restore it from a copy.") from error
    return model.eval().to(find_device(device))


def _settings(kind: Any, values: dict[str, Any]) -> Any:
    """A setting that is newer than the model takes its default. One that is unknown or wrong is damage."""
    try:
        return msgspec.convert(asdict(kind(**values)), kind)
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from error


def _weights_file(folder: Path, checksum: str) -> Path:
    """Named by content, so that writing the manifest is the one step that replaces a model."""
    return folder / f"weights-{checksum[:12]}.safetensors"
