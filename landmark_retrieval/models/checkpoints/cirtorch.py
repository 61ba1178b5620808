"""Checkpoints of filipradenovic/cnnimageretrieval-pytorch: `meta` and a `state_dict`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.checkpoints.assembly import Unsupported, Weights, assemble, fill, require_all_taken, take
from landmark_retrieval.models.checkpoints.torch_file import PickledArray
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.whitening import Whitening

_POOLINGS = {"gem": "gem", "mac": "max", "spoc": "mean"}
# The scales of its README's results, for networks with a whitening layer and for those without.
_SCALES_WITH_LAYER, _SCALES = (1.0, 2**0.5, 1 / 2**0.5), (1.0, 1 / 2**0.5, 0.5)
_USUAL_WHITENING = "retrieval-SfM-120k"


def from_cirtorch(meta: Mapping[str, Any], weights: Weights, multiscale: bool) -> Model:
    if meta["pooling"] not in _POOLINGS:
        raise Unsupported(f"its pooling is {meta['pooling']}, and only gem, mac and spoc are converted")
    for variant, words in ("regional", "regional pooling"), ("local_whitening", "local whitening"):
        if meta.get(variant):
            raise Unsupported(f"it has {words} (meta['{variant}']), which is not converted")
    options: dict[str, Any] = {"pooling": _POOLINGS[meta["pooling"]]}
    head = {"exponent": weights.pop("pool.p").squeeze()} if meta["pooling"] == "gem" else {}
    # The layer was trained with the rest, so it belongs to the head, where fine-tuning keeps it.
    if has_layer := meta.get("whitening"):
        head |= {f"projection.{name}": each for name, each in take(weights, "whiten.").items()}
        options |= {"normalise": "pooled", "projection": len(head["projection.weight"])}
    elif meta["pooling"] == "gem":
        options["join_by_exponent"] = True
    image = ImageConfig((1024,), "shrink")
    model = assemble(take(weights, "features."), image, "lanczos", head="gem", head_options=options)
    fill(model.head, head, "pooling")
    require_all_taken(weights)
    model.backbone.mean.copy_(_tensor(meta["mean"]).view(3, 1, 1))
    model.backbone.std.copy_(_tensor(meta["std"]).view(3, 1, 1))
    if multiscale:
        model.views = replace(model.views, scales=_SCALES_WITH_LAYER if has_layer else _SCALES, rounded=False)
    if meta.get("Lw"):
        model.whitening = _learned_whitening(meta["Lw"], "ms" if multiscale else "ss")
    return model


def _learned_whitening(by_dataset: Mapping[str, Any], kind: str) -> Whitening:
    """There is one for each training set, learned at a single scale (ss) and at several (ms)."""
    dataset = _USUAL_WHITENING if _USUAL_WHITENING in by_dataset else next(iter(by_dataset))
    if kind not in by_dataset[dataset]:
        remedy = "Leave out" if kind == "ms" else "Pass"
        raise Unsupported(f"it has no meta['Lw'][{dataset!r}][{kind!r}]. {remedy} --multiscale")
    if len(by_dataset) > 1:
        progress.say(f"Of the checkpoint's {len(by_dataset)} whitenings, taking the one learned on {dataset}.")
    learned = by_dataset[dataset][kind]
    return Whitening(_tensor(learned["m"]).flatten(), _tensor(learned["P"]))


def _tensor(values: Any) -> Tensor:
    return values.tensor() if isinstance(values, PickledArray) else torch.as_tensor(values, dtype=torch.float32)
