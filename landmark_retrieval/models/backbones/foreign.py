"""Anyone's `nn.Module` from pixels to vectors, as a backbone whose vector stands for the class token.

Its weights are saved, and its code is not. In the code's place goes a *probe*: a few numbers from its output on a
fixed picture. They are part of the fingerprint, and they show whether a network is the one that the weights are for.
"""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import ModelConfig, Precision
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.devices import frozen_copy
from landmark_retrieval.inference.host import own_modes, set_own_threads
from landmark_retrieval.models.backbones.backbone import Backbone, Features, Stages
from landmark_retrieval.models.backbones.module_copies import own_copy

FOREIGN = "module"
"""The `model.backbone` of such a model. `model.backbone_options` are the arguments of `ForeignBackbone`."""

# Saved probes depend on these two and on `probe_pixels`. The step is far above float32's differences between machines.
_PROBE_LENGTH, _PROBE_STEP = 8, 2**-9
_LEAST_COSINE = 0.99
_SMALLEST_SIDE = 32  # what the usual five halvings need

_network: ContextVar[nn.Module] = ContextVar("network")


@contextmanager
def built_from(network: nn.Module) -> Iterator[None]:
    """Settings cannot hold code, so a foreign model is built inside this. It gets its own copy of `network`."""
    token = _network.set(network)
    try:
        yield
    finally:
        _network.reset(token)


def create_foreign(config: ModelConfig) -> Backbone:
    if (network := _network.get(None)) is None:
        raise UserError(f"model.backbone cannot be {FOREIGN}. Give your own network as --model my_nets.py:name.")
    return ForeignBackbone(own_copy(network), **config.backbone_options)


def require_feature_map(config: ModelConfig, option: str) -> None:
    if config.backbone == FOREIGN:
        raise UserError(f"{option} needs local features, and your own network gives one vector a photo. Leave it out.")


def probe_pixels(size: Sequence[int], count: int = 1) -> Tensor:
    """(count, 3, H, W) uint8 patchworks, coarse and fine, which are the same on every machine and in every release."""
    height, width = size
    pixels = torch.zeros(count, 3, height, width, dtype=torch.uint8)
    for cell, divisor in (64, 2), (16, 4), (4, 8), (1, 8):
        cells = _fixed_bytes(count, 3, height // cell + 1, width // cell + 1) // divisor
        pixels += cells.repeat_interleave(cell, 2).repeat_interleave(cell, 3)[..., :height, :width]
    return pixels


class ForeignBackbone(Backbone):
    """Its stages are the network's children. Only a plain `nn.Sequential` can be run in parts.

    Args:
        probe_size: The height and width of the probe's picture.
        attributes: A hash of the network's numeric attributes. It takes small differences into the fingerprint.
    """

    probe: Tensor
    has_token = True

    def __init__(self, network: nn.Module, dim: int, stride: int, probe_size: Sequence[int], attributes: str) -> None:
        super().__init__([], dim, stride)
        self.network, self.probe_size, self.attributes = network.eval(), tuple(probe_size), attributes
        self.register_buffer("probe", torch.zeros(_PROBE_LENGTH))
        self.register_state_dict_post_hook(_untie)

    @property
    def stages(self) -> nn.ModuleList:  # type: ignore[override]
        return nn.ModuleList(self.network if self._is_sequence() else [*self.network.children()] or [self.network])  # type: ignore[arg-type]

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Where the network cannot be run in parts, all of it runs with the last stages."""
        photos = len(x)
        x = x.clone(memory_format=torch.contiguous_format) if start else self.normalised(x)  # it may work in place
        if self._is_sequence():
            for stage in self.stages[start:stop]:
                x = stage(x)
        elif stop is None:
            x = self.network(x)
        if stop is not None:
            if not isinstance(x, Tensor) or x.shape[:1] != (photos,):
                raise UserError(f"This network's first {stop} children give no batch of tensors. Change train.frozen.")
            return x
        if x.numel() != photos * self.dim:
            raise UserError(
                f"At this size of photo, the network's vectors are not {self.dim:,} long. Use its own size."
            )
        return x.reshape(photos, self.dim)

    def normalised(self, pixels: Tensor) -> Tensor:
        """In torch's usual memory layout, which `view` needs, and with very thin photos widened."""
        x = super().normalised(pixels)
        least = min(-(-_SMALLEST_SIDE // self.stride) * self.stride, *self.probe_size)
        if min(x.shape[2:]) < least:
            x = F.interpolate(x, [max(side, least) for side in x.shape[2:]], mode="bilinear")
        return x.contiguous()

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        return Features(output[:, :, None, None], output)

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        """A call may keep things on the network, so each thread has a copy. Hooks may keep them anywhere."""
        has_hooks = any(layer._forward_hooks or layer._forward_pre_hooks for layer in self.modules())
        own, turn = threading.local(), threading.Lock() if has_hooks else nullcontext()

        def run(x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
            if not hasattr(own, "backbone"):
                own.backbone = frozen_copy(self, self.mean.device)
            with turn, _arithmetic(x.device, precision):
                return own.backbone(x, start, stop)

        return run

    @torch.no_grad()
    def holds_in(self, precision: Precision) -> bool:
        """Whether the network runs in `precision`, with nearly the output that it has in float32."""
        pixels = probe_pixels(self.probe_size).to(self.mean.device)
        try:
            with _arithmetic(pixels.device, precision):
                rounded = self(pixels).float()
        except (RuntimeError, TypeError):  # an operation that lacks the type
            return False
        return bool(F.cosine_similarity(rounded, self(pixels).float()) >= _LEAST_COSINE)

    def current_state(self) -> dict[str, Tensor]:
        return self.state_dict() | ({} if self.fits_probe() else {"probe": self.take_probe()})

    def fits_probe(self) -> bool:
        """Whether the network gives the output that `probe` records."""
        return bool((self._probe_values() - self.probe.cpu()).abs().max() <= _PROBE_STEP)

    def take_probe(self) -> Tensor:
        """On one thread and rounded, so that one network has one fingerprint."""
        with ThreadPoolExecutor(1, initializer=set_own_threads, initargs=(1,)) as pool:
            values = pool.submit(self._probe_values).result()
        return (values / _PROBE_STEP).round() * _PROBE_STEP + 0.0  # the sum makes −0 equal to 0

    def _probe_values(self) -> Tensor:
        with own_modes(), torch.no_grad():
            vector = frozen_copy(self, torch.device("cpu")).float()(probe_pixels(self.probe_size))[0]
            return (_fixed_bytes(_PROBE_LENGTH, self.dim) % 2 * 2.0 - 1) @ F.normalize(vector.float(), dim=0)

    def _is_sequence(self) -> bool:
        network = self.network
        is_plain = isinstance(network, nn.Sequential) and type(network).forward is nn.Sequential.forward
        return is_plain and not (network._forward_hooks or network._forward_pre_hooks)


def _arithmetic(device: torch.device, precision: Precision) -> Any:
    return nullcontext() if precision == "float32" else torch.autocast(device.type, getattr(torch, precision))


def _fixed_bytes(*shape: int) -> Tensor:
    """From a hash, since no random generator promises to keep its stream."""
    content = hashlib.shake_128(b"probe").digest(torch.Size(shape).numel())
    return torch.frombuffer(bytearray(content), dtype=torch.uint8).view(shape)


def _untie(backbone: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """safetensors refuses tensors that share memory, as the weights of a layer with two names do."""
    seen = set()
    for name in [name for name in state if name.startswith(prefix)]:
        if (place := state[name].untyped_storage().data_ptr()) in seen:
            state[name] = state[name].clone()
        seen.add(place)
