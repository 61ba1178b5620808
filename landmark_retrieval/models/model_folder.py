"""A model on disk: a folder of `model.json`, the safetensors file that it names, and a model card."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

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
from landmark_retrieval.inference.devices import find_device, frozen_copy
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.backbones.foreign import FOREIGN, ForeignBackbone, built_from
from landmark_retrieval.models.fingerprint import model_folder_of, weights_file
from landmark_retrieval.models.heads.class_token import TokenHead
from landmark_retrieval.models.known_networks import known_networks, remember
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.model_card import write_card
from landmark_retrieval.models.restoring import require_restorable

WEIGHTS = weights_file(Path(), "?" * 12).name
_VERSION = 3


def save(model: Model, folder: PathLike) -> None:
    """Write `model` to `folder`, replacing any model there. A kill leaves the old one or the new one, whole."""
    if Path(folder, STORE_MANIFEST).exists() or _is_a_stores(Path(folder)):
        raise UserError(f"{folder} belongs to a store, whose descriptors need their own model. Choose another folder.")
    require_saveable(model)
    write(model, Path(folder))


def require_saveable(model: Model) -> None:
    """Refuse a model that would not load as it is. A foreign network is checked when it is loaded, by its probe."""
    if not isinstance(model.backbone, ForeignBackbone):
        require_restorable(model)
    elif type(model.head) is not TokenHead:
        raise UserError("A wrapped network takes no other head. Add the layers to the network, and wrap that.")


def write(model: Model, folder: Path) -> None:
    """As `save`, for a model that is as we made or loaded it, and for a store's own model too, which gets no card."""
    if (folder / MODEL_MANIFEST).exists():
        read_description(folder)  # other tools use this name too
    description, content = model.serialised()
    weights = weights_file(folder, description["sha256"])
    with written_aside(weights) as aside:
        aside.write_bytes(content)
    write_manifest(folder / MODEL_MANIFEST, "model", _VERSION, description)
    for stale in set(folder.glob(WEIGHTS)) - {weights}:
        stale.unlink()
    # After the manifest: to the guards on output folders, a README without one is someone else's.
    if not _is_a_stores(folder):
        write_card(folder, description, model.backbone.mean.flatten().tolist(), model.backbone.std.flatten().tolist())


def _is_a_stores(folder: Path) -> bool:
    place = folder.resolve()
    return place.name == STORE_MODEL and (place.parent / STORE_MANIFEST).exists()


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a model folder's `model.json`."""
    return read_manifest(folder / MODEL_MANIFEST, "model", _VERSION)


@own_modes()
def load(source: PathLike, device: str = "cpu", network: nn.Module | None = None) -> Model:
    """Open a model folder, or the model that a store carries. Needs no connection, and imports no code.

    A foreign model takes its code from `network`, or else from one of the `known_networks`.
    """
    folder = model_folder_of(source)
    if not Path(source).is_dir():
        raise UserError(f"There is no model or store at {folder}. `init` and `train` make a model.")
    if not (folder / MODEL_MANIFEST).exists() and (folder / RUN_MANIFEST).exists():
        raise UserError(f"The training run in {folder} has not finished. Run its `train` command again.")
    description = read_description(folder)
    with _as_damage(folder):
        content = weights_file(folder, description["sha256"]).read_bytes()
        if hashlib.sha256(content).hexdigest() != description["sha256"]:
            raise ValueError("its weights fail their checksum")
        state, is_foreign = safetensors.torch.load(content), description["model"]["backbone"] == FOREIGN
    if is_foreign:
        return _foreign(folder, description, state, network).to(find_device(device))
    if network is not None:
        raise UserError(f"The model in {folder} was not made from a network of your own. Give none for it.")
    with _as_damage(folder):
        model = Model.from_description(description, state)
    return model.to(find_device(device))


def with_saved_probe(model: Model, folder: Path) -> Model:
    """`model`, with the fingerprint of the one in `folder` if only the rounding of their probes differs."""
    if isinstance(model.backbone, ForeignBackbone):
        with suppress(UserError, OSError, KeyError, TypeError, safetensors.SafetensorError):
            with safetensors.safe_open(weights_file(folder, read_description(folder)["sha256"]), "pt") as file:
                probe = file.get_tensor("backbone.probe")
            if probe.shape == model.backbone.probe.shape:
                model = frozen_copy(model, model.device)
                model.backbone.probe = probe.to(model.device, copy=True)  # a fingerprint keeps it only if it fits
    return model


def _foreign(folder: Path, description: dict[str, Any], state: dict[str, Tensor], given: nn.Module | None) -> Model:
    """With the first network that takes these weights, and then gives the output that they were saved with."""
    with _as_damage(folder):
        name = str(dict(description["history"]).get(FOREIGN))
        attributes = description["model"]["backbone_options"]["attributes"]
    prefix, fault = "backbone.network.", "has other layers"
    shapes = {key.removeprefix(prefix): each.shape for key, each in state.items() if key.startswith(prefix)}
    for network in known_networks(name, attributes) if given is None else [given]:
        if {key: each.shape for key, each in network.state_dict().items()} != shapes:
            continue
        with built_from(network), _as_damage(folder):
            model = Model.from_description(description, state)
        assert isinstance(model.backbone, ForeignBackbone)
        fault = "gives other vectors with these weights, so its code or its settings differ"
        with suppress(UserError, AssertionError, RuntimeError, ValueError):  # it may not even take the photos' size
            if model.backbone.fits_probe():
                remember(model.backbone)
                return model
    if given is not None:
        raise UserError(f"The model {folder} was made from the network {name!r}. The one given {fault}.")
    near_miss = f" One that was imported or passed {fault}." if "vectors" in fault else ""
    raise UserError(
        f"The model {folder} has the weights of the network {name!r}, and opening a model runs no code of its "
        f"choosing.{near_miss} If you trust that code, name the function or class that builds it: --import "
        "FILE.py:NAME. In Python, pass lr.load(folder, network=…) as the model."
    )


@contextmanager
def _as_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The model {folder} is damaged: {error}. Restore it from a copy.") from error
