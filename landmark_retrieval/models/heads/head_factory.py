"""From `model.head` to a head: a built-in one by name, or the user's own by import path."""

import inspect

from landmark_retrieval import parts
from landmark_retrieval.config import ModelConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Backbone
from landmark_retrieval.models.heads.adaptive import AdaptiveHead
from landmark_retrieval.models.heads.attended import AttendedHead
from landmark_retrieval.models.heads.class_token import TokenHead
from landmark_retrieval.models.heads.gem import GeMHead
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.heads.netvlad import NetVLADHead
from landmark_retrieval.models.heads.salient import SalientHead

HEADS: dict[str, type[Head]] = {
    "netvlad": NetVLADHead,
    "attended": AttendedHead,
    "adaptive": AdaptiveHead,
    "salient": SalientHead,
    "gem": GeMHead,
    "token": TokenHead,
}


def find_head(name: str) -> type[Head]:
    """The class of that name. The name may come from a saved model, so nothing is imported for it."""
    return parts.find_subclass(Head, name) if parts.is_import_path(name) else parts.choose(name, HEADS, "model.head")


def head_name(kind: type) -> str:
    """The name under which `find_head` finds a class."""
    return next((name for name, own in HEADS.items() if own is kind), f"{kind.__module__}:{kind.__name__}")


def create_head(config: ModelConfig, backbone: Backbone) -> Head:
    """A head is given `head_options`, and those of the model's own settings that it has a parameter for."""
    kind = find_head(config.head)
    if (kind.needs_token and not backbone.has_token) or (kind.needs_attention and not backbone.has_attention):
        raise UserError(
            f"The {config.head} head needs a transformer with a class token, and {config.backbone} has none. "
            "Use --config paper, or --model.head netvlad or gem."
        )
    settings = {"clusters": config.clusters, "pools": config.pools, "local_dim": config.local_dim}
    wanted = {name: settings[name] for name in inspect.signature(kind).parameters if settings.get(name)}
    head = parts.build(kind, "model.head_options", backbone.dim, **wanted | config.head_options)
    if not isinstance(getattr(head, "dim", None), int):
        raise UserError(f"The head {config.head} must set self.dim to the length of its vectors.")
    return head
