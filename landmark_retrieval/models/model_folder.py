"""A model on disk: a folder of `model.json` and the safetensors file that it names."""

import hashlib
from pathlib import Path
from typing import Any

import safetensors.torch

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
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.fingerprint import model_folder_of, weights_file
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.restoring import require_restorable

WEIGHTS = f"weights-{'?' * 12}.safetensors"
_VERSION = 3


def save(model: Model, folder: PathLike) -> None:
    """Write `model` to `folder`, replacing any model there. A kill leaves the old one or the new one, whole."""
    place = Path(folder).resolve()
    if (place / STORE_MANIFEST).exists() or (place.name == STORE_MODEL and (place.parent / STORE_MANIFEST).exists()):
        raise UserError(f"{folder} belongs to a store, whose descriptors need their own model. Choose another folder.")
    require_restorable(model)
    write(model, Path(folder))


def write(model: Model, folder: Path) -> None:
    """As `save`, for a model that is as we made or loaded it, and for a new store's own model too."""
    if (folder / MODEL_MANIFEST).exists():
        read_description(folder)  # other tools use this name too
    description, content = model.serialised()
    weights = weights_file(folder, description["sha256"])
    with written_aside(weights) as aside:
        aside.write_bytes(content)
    write_manifest(folder / MODEL_MANIFEST, "model", _VERSION, description)
    for stale in set(folder.glob(WEIGHTS)) - {weights}:
        stale.unlink()


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a model folder's `model.json`."""
    return read_manifest(folder / MODEL_MANIFEST, "model", _VERSION)


@own_modes()
def load(source: PathLike, device: str = "cpu") -> Model:
    """Open a model folder, or the model that a store carries. Needs no network, and imports no code."""
    folder = model_folder_of(source)
    if not Path(source).is_dir():
        raise UserError(f"There is no model or store at {folder}. `init` and `train` make a model.")
    if not (folder / MODEL_MANIFEST).exists() and (folder / RUN_MANIFEST).exists():
        raise UserError(f"The training run in {folder} has not finished. Run its `train` command again.")
    description = read_description(folder)
    try:
        content = weights_file(folder, description["sha256"]).read_bytes()
        if hashlib.sha256(content).hexdigest() != description["sha256"]:
            raise ValueError("its weights fail their checksum")
        model = Model.from_description(description, safetensors.torch.load(content))
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The model {folder} is damaged: {error}. Restore it from a copy.") from error
    return model.to(find_device(device))
