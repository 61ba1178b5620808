"""Instance-level image retrieval: train, evaluate and extract NetVLAD descriptors.

Names are imported on first use, so that `import landmark_retrieval` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from landmark_retrieval.commands.compare import compare as compare
    from landmark_retrieval.commands.convert import convert as convert
    from landmark_retrieval.commands.demo import demo as demo
    from landmark_retrieval.commands.download import download as download
    from landmark_retrieval.commands.evaluate import evaluate as evaluate
    from landmark_retrieval.commands.export import export as export
    from landmark_retrieval.commands.extract import extract as extract
    from landmark_retrieval.commands.index import index as index
    from landmark_retrieval.commands.init import init as init
    from landmark_retrieval.commands.recognise import recognise as recognise
    from landmark_retrieval.commands.remove import remove as remove
    from landmark_retrieval.commands.search import search as search
    from landmark_retrieval.commands.serve import serve as serve
    from landmark_retrieval.commands.train import train as train
    from landmark_retrieval.config import Config as Config
    from landmark_retrieval.config import Runtime as Runtime
    from landmark_retrieval.config import recipe as recipe
    from landmark_retrieval.data.photos.reading import Photo as Photo
    from landmark_retrieval.errors import UserError as UserError
    from landmark_retrieval.hloc.global_features import extract_global_features as extract_global_features
    from landmark_retrieval.hloc.retrieval_pairs import pairs_from_retrieval as pairs_from_retrieval
    from landmark_retrieval.inference.describer import Describer as Describer
    from landmark_retrieval.live.live_store import LiveStore as LiveStore
    from landmark_retrieval.models.backbones.backbone import Backbone as Backbone
    from landmark_retrieval.models.backbones.backbone import Features as Features
    from landmark_retrieval.models.heads.head import Head as Head
    from landmark_retrieval.models.model import Model as Model
    from landmark_retrieval.models.model_folder import save as save
    from landmark_retrieval.models.model_sources import load as load
    from landmark_retrieval.models.wrapping import wrap as wrap
    from landmark_retrieval.store.reader import open_store as open_store

COMMANDS = (
    "demo",
    "download",
    "init",
    "convert",
    "train",
    "evaluate",
    "compare",
    "extract",
    "remove",
    "index",
    "search",
    "recognise",
    "serve",
    "export",
)
_HOMES = {
    **{name: f"commands.{name}" for name in COMMANDS},
    "Config": "config",
    "Runtime": "config",
    "recipe": "config",
    "Photo": "data.photos.reading",
    "LiveStore": "live.live_store",
    "open_store": "store.reader",
    "UserError": "errors",
    "Describer": "inference.describer",
    "load": "models.model_sources",
    "wrap": "models.wrapping",
    "save": "models.model_folder",
    "Model": "models.model",
    "Backbone": "models.backbones.backbone",
    "Features": "models.backbones.backbone",
    "Head": "models.heads.head",
    "extract_global_features": "hloc.global_features",
    "pairs_from_retrieval": "hloc.retrieval_pairs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
