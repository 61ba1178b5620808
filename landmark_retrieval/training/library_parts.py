"""Building a loss or miner from its name: one of pytorch-metric-learning's classes, or a user's by import path."""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from types import ModuleType
from typing import Any

from pytorch_metric_learning import distances, losses, miners, reducers, regularizers

from landmark_retrieval import parts
from landmark_retrieval.config.checks import Options
from landmark_retrieval.errors import UserError

_SUFFIXES = {losses: "loss", miners: "miner", distances: "distance", reducers: "reducer", regularizers: "regularizer"}
# The library's options whose values are parts themselves.
_NESTED = {
    **dict.fromkeys(("loss", "losses"), losses),
    **dict.fromkeys(("miner", "miners"), miners),
    **dict.fromkeys(("embedding_regularizer", "weight_regularizer"), regularizers),
    "distance": distances,
    "reducer": reducers,
}
_UNLABELLED = {losses.ManifoldLoss, losses.SelfSupervisedLoss, losses.VICRegLoss}
# The library has no defaults for these.
_DEFAULTS = {losses.RankedListLoss: {"margin": 0.4, "Tn": 5}}


def find_part(name: str, library: ModuleType, setting: str) -> Callable[..., Any]:
    """The class at an import path, or the library's: `ContrastiveLoss` may also be written `contrastive`."""
    if parts.is_import_path(name):
        return parts.import_part(name)
    classes = {_plain(each, library): kind for each, kind in vars(library).items() if _is_concrete(each, kind)}
    if (found := classes.get(_plain(name, library))) is None:
        close = get_close_matches(_plain(name, library), classes, 1)
        raise UserError(
            f"{setting}: {name!r} is not built in, nor in {library.__name__}, nor a path like file.py:Name."
            + "".join(f" Did you mean {classes[each].__name__}?" for each in close)
        )
    if found in _UNLABELLED:
        raise UserError(f"{setting}: {found.__name__} takes no labels, so `train` cannot use it. Choose another.")
    return found


def build_part(part: Callable[..., Any], options: Options, setting: str, known: Mapping[str, Any]) -> Any:
    """Call `part` with the `options` of `setting`, and with those of the `known` values that it requires."""
    if not callable(part):
        raise UserError(f"{setting} are for a class, and {part!r:.60} is none.")
    arguments = {name: known[name] for name in required_arguments(part) if name in known}
    if not _is_from_library(part):
        return parts.build(part, setting, **arguments | options)
    arguments |= _DEFAULTS.get(part, {})
    for name, value in options.items():
        arguments[name] = _nested(value, _NESTED[name], f"{setting}.{name}", known) if name in _NESTED else value
    try:
        return part(**arguments)
    except Exception as error:  # the library checks options by assertions and bare exceptions too
        own = ", ".join(name for name, each in _parameters(part).items() if each.kind is each.POSITIONAL_OR_KEYWORD)
        raise UserError(f"{setting} do not fit {part.__name__}: {error}. Its options are: {own}.") from error


def required_arguments(part: Callable[..., Any]) -> list[str]:
    return [name for name, each in _parameters(part).items() if each.default is each.empty]


def _is_from_library(part: Any) -> bool:
    return part.__module__.startswith("pytorch_metric_learning.")


def _nested(value: Any, library: ModuleType, setting: str, known: Mapping[str, Any]) -> Any:
    """A part written as `Name` or as `{name: Name, option: value}`, or a list of such."""
    if value is None:
        return None
    if isinstance(value, list):
        return [_nested(each, library, setting, known) for each in value]
    options = dict(value) if isinstance(value, dict) else {"name": value}
    return build_part(find_part(str(options.pop("name", "")), library, setting), options, setting, known)


def _plain(name: str, library: ModuleType) -> str:
    return "".join(filter(str.isalnum, name.lower())).removesuffix(_SUFFIXES[library])


def _is_concrete(name: str, kind: object) -> bool:
    return inspect.isclass(kind) and not name.startswith(("Base", "Generic")) and not name.endswith("Mixin")


def _parameters(part: Any) -> dict[str, inspect.Parameter]:
    """Its own, and those of the base class to which it hands on `*args`, as CosFaceLoss does."""
    own = dict(inspect.signature(part).parameters)
    if inspect.isclass(part) and _is_from_library(part) and "args" in own:
        return own | _parameters(part.__base__)
    return own
