"""Telling a checkpoint's format from its content, and making a model of it."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps

from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.checkpoints import hloc_netvlad
from landmark_retrieval.models.checkpoints.assembly import Unsupported, weights_in
from landmark_retrieval.models.checkpoints.cirtorch import from_cirtorch
from landmark_retrieval.models.checkpoints.cosplace import from_cosplace
from landmark_retrieval.models.checkpoints.pytorch_netvlad import from_pytorch_netvlad, is_patch_netvlad
from landmark_retrieval.models.checkpoints.torch_file import read_torch_file
from landmark_retrieval.models.model import Model

_CALIBRATION_SCENES, _CALIBRATION_SIZE = 8, 224


@own_modes()
def convert_checkpoint(path: Path, multiscale: bool = False) -> Model:
    """The model, with the format's name under `history["convert"]`."""
    try:
        with torch.random.fork_rng(devices=[]):
            kind, model = _by_format(path, multiscale)
        if multiscale and len(model.views.scales) == 1:
            raise Unsupported(f"--multiscale is for cirtorch's checkpoints, and this is {kind}'s")
        _require_usable(model)
    except Unsupported as error:
        raise UserError(f"Cannot convert {path}: {error}.") from error
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot convert {path}: it is not laid out as its format's are ({cause}).") from error
    _calibrate(model)
    model.history = {"convert": {"format": kind}}
    return model


def _by_format(path: Path, multiscale: bool) -> tuple[str, Model]:
    with path.open("rb") as file:
        if file.read(len(hloc_netvlad.SIGNATURE)) == hloc_netvlad.SIGNATURE:
            return "hloc", hloc_netvlad.from_hloc(path)
    checkpoint = read_torch_file(path)
    weights = weights_in(checkpoint) if isinstance(checkpoint, dict) else {}
    if "features.0.weight" in weights and "meta" in checkpoint:
        return "cirtorch", from_cirtorch(checkpoint["meta"], weights, multiscale)
    if "encoder.0.weight" in weights:
        is_patch = is_patch_netvlad(checkpoint, weights)
        return "Patch-NetVLAD" if is_patch else "pytorch-NetVlad", from_pytorch_netvlad(weights, is_patch)
    if "aggregation.1.p" in weights:
        return "CosPlace", from_cosplace(weights)
    if "features.0.weight" in weights and "pool.p" in weights:
        raise Unsupported("it has cirtorch's weights without their `meta`, which says how to prepare photos")
    parts = some(dict.fromkeys(name.partition(".")[0] for name in weights), 4) if weights else "no weights"
    raise Unsupported(
        "it is not a checkpoint of hloc's NetVLAD, pytorch-NetVlad, Patch-NetVLAD, cirtorch, CosPlace or EigenPlaces "
        f"(it holds {parts}). Any other network runs as an nn.Module, by its import path"
    )


def _calibrate(model: Model) -> None:
    """Fit the int8 ranges. There are no photos of the user's, so generated ones stand in.

    They are softer than real photos, whose strongest activations would be clipped. So half are made harsher.
    """

    def harsh(scene: np.ndarray) -> np.ndarray:
        return np.array(ImageOps.autocontrast(Image.fromarray(scene), cutoff=8).filter(ImageFilter.SHARPEN))

    scenes, half = sample_facades(_CALIBRATION_SCENES, size=_CALIBRATION_SIZE), _CALIBRATION_SCENES // 2
    model.backbone.calibrate([*scenes[:half], *map(harsh, scenes[half:])])


def _require_usable(model: Model) -> None:
    if (whitening := model.whitening) is not None:
        shapes = whitening.mean.shape, whitening.projection.shape[1:]
        bias_fits = whitening.bias is None or whitening.bias.shape == (model.dim,)
        if set(shapes) != {(model.head.dim,)} or not bias_fits:
            raise Unsupported(f"its whitening does not fit its descriptors of {model.head.dim:,} values")
    if broken := [name for name, each in model.state_dict().items() if not each.sum().isfinite()]:
        raise Unsupported(f"some of its weights are NaN or infinite ({some(broken, 2)})")
