"""The model: backbone, head and whitening, with the preprocessing that belongs to them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from landmark_retrieval.config import ImageConfig, ModelConfig, Precision, Runtime, ViewConfig
from landmark_retrieval.data.photos.reading import PhotoLike, Views, listed, read_views
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.backbones.backbone_factory import LAYOUT, create_backbone
from landmark_retrieval.models.fingerprint import fingerprint
from landmark_retrieval.models.heads.head_factory import HEADS, create_head, find_head, head_name
from landmark_retrieval.models.inference_model import InferenceModel
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening

PREPROCESSING = 2


class Model(nn.Module):
    """An ordinary module from pixels to unit descriptors. `describe` does the same from photos.

    Attributes:
        config: The architecture.
        image: How `describe` resizes photos.
        views: The finer points of that.
        upright: If there is one, `describe` turns the photos that it finds to be sideways.
        history: How the model was made, as JSON values. It does not affect descriptors.
        preprocessing: The version of `read_views` that it was made with, and so goes on using.
        layout: The same for the way its backbone is cut into stages.
    """

    @own_modes()
    def __init__(self, config: ModelConfig, image: ImageConfig, weights: str = "random", layout: int = LAYOUT) -> None:
        super().__init__()
        self.config, self.image, self.preprocessing, self.layout = config, image, PREPROCESSING, layout
        self.views = ViewConfig()
        self.history: dict[str, Any] = {}
        self.backbone = create_backbone(config, image, weights, find_head(config.head).needs_attention, layout)
        self.head = create_head(config, self.backbone)
        self.upright: Upright | None = None
        self.whitening: Whitening | None = None
        self._built_for = image

    @property
    def dim(self) -> int:
        """The length of a descriptor."""
        return self.head.dim if self.whitening is None else len(self.whitening.projection)

    @property
    def token_dim(self) -> int:
        """How many of a descriptor's last values are a class token that follows pooled local features."""
        return self.head.token_dim if self.whitening is None else 0

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    @property
    def is_built_in(self) -> bool:
        """Whether it is all timm's code and ours, whose habits we know."""
        return type(self.head) in HEADS.values() and timm.is_model(self.config.backbone)

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) RGB, as uint8 or floats from 0 to 1, to (B, dim) descriptors."""
        pooled = self.pool(self.backbone(pixels), (pixels.shape[2], pixels.shape[3]))
        return pooled if self.whitening is None else self.whitening(pooled)

    def pool(self, output: Tensor, size: tuple[int, int]) -> Tensor:
        """The backbone's output for photos of `size` (H, W) to descriptors, before whitening."""
        return self.head.pool(self.backbone.features(output, size))

    def read(self, photo: PhotoLike, image: ImageConfig | None = None) -> Views:
        """A photo's pixels as this model is shown them, under its own `image` settings unless given others.

        Others, as training gives, lead to one view of 8 bits for each size.
        """
        backbone, image = self.backbone, image or self.image
        views = self.views if image == self.image else replace(self.views, scales=(1.0,), rounded=True)
        read = partial(read_views, photo, views=views, version=self.preprocessing)
        if backbone.only_size:
            return read(ImageConfig((backbone.only_size,)))
        stride, is_uneven = backbone.stride, any(size % backbone.stride for size in image.sizes)
        exact = self.preprocessing > 1 and is_uneven and not backbone.needs_whole_strides
        smallest, enlarge_box = stride * self.head.window, backbone.enlarges_boxes
        if image.resize in ("shrink", "landscape") and not backbone.needs_whole_strides:
            stride = 1
        return read(image, stride, smallest, enlarge_box, exact_sizes=exact)

    def prepare(self, device: torch.device, runtime: Runtime) -> InferenceModel:
        """The model's fast form on `device`. The model itself stays as it is."""
        if self.backbone.only_size and self.image != ImageConfig(self._built_for.sizes[:1]):
            raise UserError(
                f"{self.config.backbone} takes square photos of one size, here {self._built_for.sizes[0]} px. "
                "Give it that size alone, with resize square."
            )
        parts = self.backbone, self.head, self.upright, self.whitening
        return InferenceModel(*parts, device, runtime, largest_side=max(self.image.sizes))

    def describe(self, photos: PhotoLike | Iterable[PhotoLike], precision: Precision = "auto") -> np.ndarray:
        """(N, dim) float32 descriptors of paths, Pillow images, arrays or tensors, on the model's device."""
        return Describer(self, Runtime(device=str(self.device), precision=precision)).describe(listed(photos))

    def fingerprint(self) -> str:
        """A hash of all that decides the descriptors: architecture, preprocessing and weights."""
        return fingerprint(self.serialised()[0])

    @own_modes()
    def serialised(self) -> tuple[dict[str, Any], bytes]:
        """What `model.json` says of the model, and the content of its weights file."""
        state = self.state_dict() | {f"backbone.{name}": each for name, each in self.backbone.current_state().items()}
        weights = safetensors.torch.save(_unshared(state))
        return self.description() | {"dim": self.dim, "sha256": hashlib.sha256(weights).hexdigest()}, weights

    def description(self) -> dict[str, Any]:
        """All but the weights, as JSON values: what `from_description` takes."""
        config = self.config
        if type(self.head) is not find_head(config.head):  # the user has put in another
            config = replace(config, head=head_name(type(self.head)))
        versions = {"preprocessing": self.preprocessing, "layout": self.layout}
        usual = asdict(ViewConfig())
        views = {name: value for name, value in asdict(self.views).items() if value != usual[name]}
        settings = {"model": asdict(config), "image": asdict(self.image), "views": views}
        return {**settings, **versions, "history": self.history}

    @classmethod
    def from_description(cls, description: dict[str, Any], state: dict[str, Tensor]) -> "Model":
        """The model with this description and this `state_dict`. If they are wrong, a built-in exception says how."""
        config, image = _settings(ModelConfig, description["model"]), _settings(ImageConfig, description["image"])
        preprocessing, layout = (description.get(name, 1) for name in ("preprocessing", "layout"))
        if preprocessing not in range(1, PREPROCESSING + 1) or layout not in range(1, LAYOUT + 1):
            raise ValueError(f"there is no preprocessing {preprocessing!r} with layout {layout!r}")
        with own_modes(), torch.random.fork_rng(devices=[]):
            with _WithoutRandomWeights():
                model = cls(config, image, layout=layout)
            if upright := _under("upright.", state):
                model.upright = Upright(**upright)
            if whitening := _under("whitening.", state):
                model.whitening = Whitening(**whitening)
            model.load_state_dict(state)
        model.backbone.keep_calibration()
        model.views = _settings(ViewConfig, description.get("views", {}))
        model.preprocessing, model.history = preprocessing, msgspec.convert(description["history"], dict)
        return model.eval()


class _WithoutRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be overwritten would take half of the time that loading takes."""

    _DRAWS = Tensor.uniform_, Tensor.normal_, Tensor.erfinv_, nn.init.kaiming_uniform_

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        return target if func in self._DRAWS and isinstance(target, nn.Parameter) else func(*args, **kwargs or {})


def _unshared(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory. No others are copied: a whitening may take half a gigabyte."""
    plain = {name: each.cpu().contiguous() for name, each in state.items()}
    users = Counter(each.untyped_storage().data_ptr() for each in plain.values())
    return {
        name: each.clone() if users[each.untyped_storage().data_ptr()] > 1 else each for name, each in plain.items()
    }


def _under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): each.cpu() for name, each in state.items() if name.startswith(prefix)}


def _settings(kind: Any, values: dict[str, Any]) -> Any:
    """A setting that is newer than the model takes its default. One that is unknown or wrong is damage."""
    try:
        return msgspec.convert(asdict(kind(**values)), kind)
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from error
