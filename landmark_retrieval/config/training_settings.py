"""How a model is trained."""

from dataclasses import dataclass
from typing import Literal

from landmark_retrieval.config.checks import Options, check_fields, no_options, require


@dataclass(frozen=True)
class TrainConfig:
    """The optimisation, by Adam.

    Args:
        labels: What says which photos belong together: classes, positions, or auto for whichever the data has.
        steps: Optimiser steps in the whole run.
        batch: Classes or places in a step, over all processes: a triplet of each from the rank miner, else
            mining.photos of each.
        size: The side of the square training photos. Unless given, the middle one of image.sizes, and with
            resize shrink at most 512.
        frozen: How many leading stages of the backbone stay as they are. VGG16 has 5.
        backbone_rate: The backbone's peak learning rate.
        head_rate: The head's peak learning rate.
        warmup: Steps over which the rates rise from zero.
        decay: The fraction of their peaks to which the rates have fallen by the last step.
        blend: How far the result lies from the starting weights (0) to the trained ones (1). Less forgets less.
        augment: Crop, tilt and recolour the photos. Without it, the frozen stages' output is cached.
        accumulate: Split each step into this many passes, to save memory. The gradient is the same.
        cache: A folder for the frozen stages' output that is kept, so that other runs can use it too.
        cache_gb: Most disk space for the frozen stages' output; 0 turns the cache off.
        checkpoint_seconds: Time between checkpoints.
    """

    labels: Literal["auto", "classes", "positions"] = "auto"
    steps: int = 64_000
    batch: int = 6
    size: int | None = None
    frozen: int = 0
    backbone_rate: float = 1e-5
    head_rate: float = 1e-5
    warmup: int = 2000
    decay: float = 0.1
    blend: float = 1.0
    augment: bool = True
    accumulate: int = 1
    cache: str | None = None
    cache_gb: float = 10.0
    checkpoint_seconds: float = 120.0

    def __post_init__(self) -> None:
        check_fields(self, "train.", steps=1, batch=1, size=16, frozen=0, warmup=0, accumulate=1)
        check_fields(self, "train.", backbone_rate=0, head_rate=0, cache_gb=0, checkpoint_seconds=0)
        require(0 < self.decay <= 1, f"train.decay must be above 0 and at most 1, not {self.decay}.")
        require(0 < self.blend <= 1, f"train.blend must be above 0 and at most 1, not {self.blend}.")


@dataclass(frozen=True)
class MiningConfig:
    """The pool that each round draws, and what is mined from it.

    Args:
        classes: Most classes, or places, in a pool.
        photos: Most photos of each.
        close_ups: More classes in each pool, made of close-ups of the training photos. They make the model forget less.
        near: With positions: positives lie within this distance. Unless given, 10 m, or 2 frames.
        far: Negatives lie beyond this distance, and validation counts a result within it. Unless given, 25 m, or
            10 frames.
        kind: Which triplets the rank miner takes: both, hard or semi-hard.
        gap: A hard triplet's positive lies fewer than this many ranks behind its negative.
        name: rank (the paper's miner, on the whole pool), none, or a miner for each batch: one of
            pytorch-metric-learning's, such as BatchHardMiner, or an import path. Unless given, rank for the
            triplet loss and none for the others.
        options: That miner's own keyword arguments, as {name: value, …}.
    """

    classes: int = 512
    photos: int = 4
    close_ups: int = 0
    near: float | None = None
    far: float | None = None
    kind: Literal["both", "hard", "semi-hard"] = "both"
    gap: int = 20
    name: str | None = None
    options: Options = no_options()

    def __post_init__(self) -> None:
        check_fields(self, "mining.", classes=2, photos=2, close_ups=0, near=0, far=0, gap=2)


@dataclass(frozen=True)
class LossConfig:
    """What training minimises.

    Args:
        name: triplet, multi-similarity or arcface; any loss of pytorch-metric-learning, such as ContrastiveLoss
            or contrastive; or an import path, such as losses.py:MyLoss.
        margin: The triplet loss's margin, on squared distances.
        angle: ArcFace's margin, in radians.
        scale: ArcFace's scale.
        options: The loss's own keyword arguments, as {name: value, …}.
    """

    name: str = "triplet"
    margin: float = 0.1
    angle: float = 0.15
    scale: float = 30.0
    options: Options = no_options()

    def __post_init__(self) -> None:
        check_fields(self, "loss.", margin=0, angle=0, scale=1)


@dataclass(frozen=True)
class ValidationConfig:
    """Retrieval among classes, or in areas, that training never sees.

    Args:
        classes: Most classes to hold out, and never more than a fifth; 0 turns validation off.
        photos: Most photos of each to score. With positions, the areas hold up to classes × photos.
        every: Steps between validations, which wait for the end of a round.
    """

    classes: int = 500
    photos: int = 8
    every: int = 2000

    def __post_init__(self) -> None:
        check_fields(self, "validation.", classes=0, photos=2, every=1)
        require(self.classes != 1, "validation.classes must be 0, or 2 or more.")
