"""The loss of a step: a module from its (N, dim) descriptors and (N,) labels to a scalar."""

import copy
import inspect
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from pytorch_metric_learning import losses, miners
from torch import Tensor, nn

from landmark_retrieval import parts
from landmark_retrieval.config import Config, LossConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.training.library_parts import build_part, find_part, required_arguments
from landmark_retrieval.training.mining import miner_name
from landmark_retrieval.training.seeds import seeded

_BUILT_IN = {
    "triplet": losses.TripletMarginLoss,
    "multi-similarity": losses.MultiSimilarityLoss,
    "arcface": losses.ArcFaceLoss,
}
_ARCFACE_DIM = 2048
_MOST_CLASS_WEIGHTS = 500_000_000  # 8 GB with their gradients and Adam's state


class _Mined(nn.Module):
    """A loss on the pairs or triplets that a miner picks in the batch."""

    def __init__(self, loss: nn.Module, miner: Callable[[Tensor, Tensor], object]) -> None:
        super().__init__()
        self.loss, self.miner = loss, miner

    def forward(self, descriptors: Tensor, labels: Tensor) -> Tensor:
        return self.loss(descriptors, labels, self.miner(descriptors, labels))


def _triplets_in_order(descriptors: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """The rank miner's steps come as anchor, positive, negative, anchor, …"""
    return torch.arange(len(descriptors), device=descriptors.device).view(-1, 3).unbind(1)


def create_loss(config: Config, classes: int | None, dim: int, device: torch.device | str = "cpu") -> nn.Module:
    """The recipe's loss with its miner, for `classes` classes and descriptors of length `dim`.

    Positions have no classes. Their labels hold for one round, so a loss may not carry them further.
    """
    if classes is None and _remembers_labels(config.loss):
        raise UserError(
            f"The {config.loss.name} loss keeps something for each class, and positions have no classes. "
            "Use one that compares the photos of a step, such as triplet or multi-similarity."
        )
    known = {"num_classes": classes or config.mining.classes, "embedding_size": dim, "descriptors_dim": dim}
    with seeded(config.seed):
        loss, miner = _loss(config.loss, known), miner_name(config)
        if miner == "rank" and config.loss.name == "triplet":
            loss = _Mined(loss, _triplets_in_order)
        elif miner not in ("rank", "none"):
            if len(inspect.signature(loss.forward).parameters) < 3:
                raise UserError(f"To use the miner {miner}, {config.loss.name} must take (descriptors, labels, mined).")
            part = find_part(miner, miners, "mining.name")
            loss = _Mined(loss, build_part(part, config.mining.options, "mining.options", known))
    if miner != "rank" and config.train.batch < 2 and compares_photos(loss):
        raise UserError(f"The {config.loss.name} loss compares classes: train.batch must be 2 or more.")
    _try_out(loss.to(device), config, dim, torch.device(device))
    return loss


def compares_photos(loss: nn.Module) -> bool:
    """Whether it needs pairs of photos. One with weights of its own may compare a photo with its class's vector."""
    return next(loss.parameters(), None) is None


def needs_equal_classes(config: LossConfig) -> bool:
    """Whether a batch must have the same number of photos of each class."""
    return _find(config) is losses.SmoothAPLoss


def _remembers_labels(config: LossConfig) -> bool:
    return _find(config) is losses.CrossBatchMemory or "num_classes" in required_arguments(_find(config))


def _find(config: LossConfig) -> Callable[..., object]:
    return _BUILT_IN.get(config.name) or find_part(config.name, losses, "loss.name")


def _loss(config: LossConfig, known: dict[str, int]) -> nn.Module:
    classes, dim = known["num_classes"], known["embedding_size"]
    options: dict[str, object] = {}
    if config.name == "triplet":  # the mean of max(0, ‖a−p‖² − ‖a−n‖² + margin)
        squared = {"name": "LpDistance", "power": 2, "normalize_embeddings": False}
        options = {"margin": config.margin, "distance": squared, "reducer": "MeanReducer"}
    elif config.name == "arcface":
        if dim > _ARCFACE_DIM:
            raise UserError(
                f"ArcFace keeps a vector for each class, so it takes descriptors of at most {_ARCFACE_DIM:,} values, "
                f"and this head gives {dim:,}. Choose another model.head or loss.name."
            )
        options = {"margin": math.degrees(config.angle), "scale": config.scale}
    if classes * dim > _MOST_CLASS_WEIGHTS and "num_classes" in required_arguments(_find(config)):
        raise UserError(
            f"{config.name} keeps a vector for each class: {classes:,} × {dim:,} values do not fit in memory. "
            "Choose a model.head with shorter descriptors, such as gem, or another loss.name."
        )
    if not (isinstance(kind := _find(config), type) and issubclass(kind, nn.Module)):
        raise UserError(f"loss.name: {config.name} must be a subclass of torch.nn.Module.")
    loss = build_part(kind, options | config.options, "loss.options", known)
    if config.name == "arcface":
        loss.get_parameter("W").data /= math.sqrt(dim)  # near unit length, or Adam's steps would hardly turn them
    return loss


def _try_out(loss: nn.Module, config: Config, dim: int, device: torch.device) -> None:
    """Call a copy on a made-up batch, so that what does not fit is refused before any long work."""
    by_class = torch.arange(2).repeat_interleave(config.mining.photos)
    labels = torch.tensor([0, 0, 1] * 2) if miner_name(config) == "rank" else by_class
    with seeded(config.seed, device):
        descriptors = F.normalize(torch.randn(len(labels), dim), dim=1).to(device).requires_grad_()
        try:
            value = copy.deepcopy(loss)(descriptors, labels.to(device))
        except Exception as error:
            if any(map(parts.is_import_path, (config.loss.name, miner_name(config)))):
                raise  # a user's own code keeps its traceback
            raise UserError(
                f"The loss {config.loss.name} does not work with these loss.options and the miner "
                f"{miner_name(config)}: {error}"
            ) from error
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
        raise UserError(f"The loss {config.loss.name} must return one number, as a tensor that has a gradient.")
