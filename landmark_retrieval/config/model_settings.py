"""What a model is, what it is shown, and how it is started without labels."""

from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from landmark_retrieval.config.checks import Options, check_fields, no_options, require

_LARGEST_SIZE = 16_384
_LARGEST_TRAINING_SIZE = 512


@dataclass(frozen=True)
class ModelConfig:
    """The architecture.

    Args:
        backbone: A timm model's name, or an import path such as backbones.py:MyBackbone.
        head: What turns the backbone's output into one vector: netvlad or gem. For a transformer also token (its
            class token), attended and adaptive (NetVLAD where that token attends, joined to it) and salient
            (NetVLAD that learns which patches count). Or an import path, such as heads.py:MyHead.
        pools: Sizes of the stride-1 max pools before NetVLAD; 1 is no pooling.
        clusters: NetVLAD's number of clusters.
        local_dim: The length to which attended, adaptive and salient project each patch.
        backbone_options: The backbone's own keyword arguments, as {name: value, …}.
        head_options: The same for the head.
    """

    backbone: str = "vgg16.tv_in1k"
    head: str = "netvlad"
    pools: tuple[int, ...] = (2, 3)
    clusters: int = 64
    local_dim: int | None = None
    backbone_options: Options = no_options()
    head_options: Options = no_options()

    def __post_init__(self) -> None:
        check_fields(self, "model.", pools=1, clusters=1, local_dim=1)
        distinct = len(set(self.pools) & {1, 2, 3}) == len(self.pools)
        require(distinct, f"model.pools takes each of 1, 2 and 3 at most once, not {self.pools}.")
        if self.head in ("attended", "adaptive", "salient"):
            require(self.local_dim and self.pools == (1,), f"The {self.head} head needs a local_dim, and pools [1].")


@dataclass(frozen=True)
class ImageConfig:
    """How photos are resized for describing.

    Args:
        sizes: Resolutions in pixels. The descriptors of several are summed.
        resize: square stretches a photo or box to size × size. aspect scales a photo's longer side to
            the size; a box keeps its photo's scale, except that a transformer is shown it at the full size.
            shrink only reduces photos that are larger than the size, and does not round their sides.
            landscape stretches to 4:3, with the size as the width.
    """

    sizes: tuple[int, ...] = (336,)
    resize: Literal["square", "aspect", "shrink", "landscape"] = "square"

    def __post_init__(self) -> None:
        check_fields(self, "image.", sizes=16)
        require(max(self.sizes) <= _LARGEST_SIZE, f"image.sizes must be {_LARGEST_SIZE:,} or less, not {self.sizes}.")

    @property
    def training_size(self) -> int:
        """The side of training's square crops, unless the recipe gives one. The size of shrink is only a limit."""
        size = median_low(self.sizes)
        return min(size, _LARGEST_TRAINING_SIZE) if self.resize == "shrink" else size


@dataclass(frozen=True)
class ViewConfig:
    """The finer points of preprocessing, in which published models differ. They belong to a model, not to a recipe.

    Args:
        filter: Pillow's bilinear or lanczos, or OpenCV's area. To shrink with lanczos is Pillow's `thumbnail`.
        reduced_decoding: Decode a large JPEG at a half, a quarter or an eighth of its size, which is faster.
        as_stored: Ignore EXIF orientation and colour profiles. A box is still given on the upright photo.
        scales: Each resized photo is shown at these multiples of its size, interpolated without antialiasing.
        rounded: Round to 8 bits what the area filter and the scales give. Otherwise pixels are floats from 0 to 1.
    """

    filter: Literal["bilinear", "lanczos", "area"] = "bilinear"
    reduced_decoding: bool = True
    as_stored: bool = False
    scales: tuple[float, ...] = (1.0,)
    rounded: bool = True

    def __post_init__(self) -> None:
        check_fields(self, "views.", scales=0.125)
        require(max(self.scales) <= 4, f"views.scales must be 4 or less, not {self.scales}.")


@dataclass(frozen=True)
class InitConfig:
    """The label-free start.

    Args:
        weights: The backbone's: pretrained (from the Hugging Face hub), random, or a local file.
        photos: At most this many photos are sampled for k-means.
        alpha: Sharpness of the soft assignment at the start.
        upright: For a transformer: learn to tell sideways photos, and turn them when describing.
    """

    weights: str = "pretrained"
    photos: int = 500
    alpha: float = 30.0
    upright: bool = False

    def __post_init__(self) -> None:
        check_fields(self, "init.", photos=1, alpha=0)


@dataclass(frozen=True)
class WhiteningConfig:
    """PCA whitening, the last stage of init and train.

    Args:
        dim: Dimensions to keep; 0 turns whitening off. Unless given: 2,048 from 8,192 photos or more, else off.
            After training on positions: up to 2,048, from 1,000 photos.
        photos: At most this many photos are sampled for the fit.
    """

    dim: int | None = None
    photos: int = 65_000

    def __post_init__(self) -> None:
        check_fields(self, "whitening.", dim=0, photos=1)
