"""The networks that a saved foreign model's weights may belong to: those that the user has passed, named or imported.

A saved name never has a module imported or a function called.
"""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from landmark_retrieval import parts
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.backbones.foreign import ForeignBackbone
from landmark_retrieval.models.backbones.module_copies import skeleton

_passed: dict[tuple[str, tuple[float, ...]], nn.Module] = {}


def remember(backbone: ForeignBackbone) -> None:
    """Let this process open whatever is saved from the backbone's network."""
    _passed[backbone.attributes, tuple(backbone.probe.tolist())] = skeleton(backbone.network)


def known_networks(name: str, attributes: str) -> Iterator[nn.Module]:
    """The likeliest first, for a model that was saved with this import path and this hash of its attributes."""
    for key in sorted(_passed, key=lambda key: key[0] == attributes)[::-1]:
        yield _passed[key]
    for path, part in parts.named_parts(name):
        yield bare(make_module(part, path))
    with suppress(UserError):  # the class is not imported, or it needs arguments
        yield bare(make_module(parts.find_subclass(nn.Module, name), name))


def make_module(part: Any, path: str) -> nn.Module:
    """The module that a function or class gives. It is seeded, so that every process and every run gets the same."""
    if callable(part) and not isinstance(part, nn.Module):
        try:
            inspect.signature(part).bind()
        except TypeError as error:
            raise UserError(f"{path} needs arguments ({error}). Name a function that calls it with them.") from error
        with own_modes(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            part = part()
    if not isinstance(part, nn.Module):
        raise UserError(f"{path} must give an nn.Module, or what landmark_retrieval.wrap returns, not {part!r:.60}.")
    return part


def bare(module: nn.Module) -> nn.Module:
    """The network inside a foreign model of ours, or inside torch's wrappers for compiling and for several GPUs."""
    if isinstance(backbone := getattr(module, "backbone", None), ForeignBackbone):
        return backbone.network
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return bare(module.module)
    return bare(module._orig_mod) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]


def attributes_hash(network: nn.Module) -> str:
    """Of the numbers that its layers keep as public attributes. torch's own layers gain some with each release."""
    numbers = [
        (path, name, value)
        for path, layer in network.named_modules()
        if not type(layer).__module__.startswith("torch.")
        for name, value in sorted(vars(layer).items())
        if type(value) in (bool, int, float) and name != "training" and not name.startswith("_")
    ]
    return hashlib.sha256(ascii(numbers).encode()).hexdigest()[:16]
