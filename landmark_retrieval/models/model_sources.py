"""All that may be given as a model, and the one place that tells them apart. A saved one is found without torch."""

from copy import copy, deepcopy
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Protocol, Union, runtime_checkable

from landmark_retrieval import distributed, parts, progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, PathLike
from landmark_retrieval.models.checkpoints.published import PUBLISHED, published_model
from landmark_retrieval.models.fingerprint import weights_file

if TYPE_CHECKING:
    from torch import nn

    from landmark_retrieval.models.model import Model

HUB = "hf-hub:"


@runtime_checkable
class OpenStore(Protocol):
    """What `open_store` returns."""

    path: Path

    @property
    def names(self) -> list[str]: ...


StoreSource = PathLike | OpenStore
ModelSource = Union[StoreSource, "nn.Module"]


def path_of(source: ModelSource) -> Path:
    """The path that was given, or that of the open store that was."""
    if not isinstance(source, PathLike | OpenStore):
        raise UserError(f"Give a path or an open store here, not a {type(source).__name__}.")
    return Path(source if isinstance(source, PathLike) else source.path)


def name_of(source: ModelSource) -> str:
    """For messages and results."""
    if isinstance(source, PathLike | OpenStore):
        return source if isinstance(source, str) else str(path_of(source))
    return f"<{getattr(source, 'history', {}).get('module', type(source).__name__)}>"


def resolve(source: ModelSource) -> "Path | Model":
    """The folder of a saved model, which is fetched if need be, or else a model that may be the caller's own."""
    if not isinstance(source, PathLike | OpenStore):
        return _from_module(source)
    if path_of(source).is_file():
        remedy = f"Name a network in it, as {source}:name" if str(source).endswith(".py") else "`convert` it first"
        raise UserError(f"{source} is a file, and a model is a folder. {remedy}.")
    if not isinstance(source, str) or Path(source).is_dir():
        return path_of(source)
    if source in PUBLISHED:
        return published_model(source)
    if source.startswith(HUB):
        return _from_hub(source)
    if parts.is_import_path(source):
        return _imported(source)
    if not Path(source).exists() and (near := get_close_matches(source, PUBLISHED, 1, 0.7)):
        raise UserError(f"There is no model or store at {source}. Did you mean the published model {near[0]}?")
    return Path(source)


def resolve_together(source: ModelSource) -> "Path | Model":
    """As `resolve`, for a command whose processes share the work, and so must all have one model."""
    found = resolve(source)
    if isinstance(found, Path) or distributed.world_size() == 1:
        return found
    if len(set(distributed.gather(found.fingerprint()))) > 1:
        raise UserError("The processes were given different weights. Call torch.manual_seed before making the network.")
    return found


def load(source: ModelSource, device: str = "cpu", *, network: "nn.Module | str | None" = None) -> "Model":
    """Open a model. Nothing in a saved one can have code imported, and a local one needs no connection.

    Args:
        source: A model folder, a store, a published model's name, hf-hub:owner/name[@revision], or an import path.
        network: For a model that was made from your own network: one like it, or its import path. Only its code is
            used. It can be left out where this process has wrapped that network, or imported its class.
    """
    from landmark_retrieval.inference.devices import find_device
    from landmark_retrieval.models import model_folder

    found, code = resolve(source), None if network is None else as_network(network)
    if network is not None and (code is None or not isinstance(found, Path)):
        raise UserError("network= takes an nn.Module or its import path, for a model that was saved from one like it.")
    return (
        model_folder.load(found, device, code) if isinstance(found, Path) else own_model(found).to(find_device(device))
    )


def as_network(source: ModelSource) -> "nn.Module | None":
    """The user's own network, if that is what `source` is, wraps or names."""
    from torch import nn

    from landmark_retrieval.models.known_networks import bare, make_module
    from landmark_retrieval.models.model import Model

    if isinstance(source, str) and parts.is_import_path(source) and not Path(source).is_dir():
        source = make_module(parts.import_part(source), source)
    return network if isinstance(source, nn.Module) and not isinstance(network := bare(source), Model) else None


def as_model(found: "Path | Model") -> "Model":
    """A resolved model to read from. Its settings and parts may be replaced, but its weights may be the caller's."""
    from landmark_retrieval.models import model_folder

    if isinstance(found, Path):
        return model_folder.load(found)
    model = copy(found)
    model._modules, model.history = dict(found._modules), dict(found.history)
    return model


def own_model(found: "Path | Model") -> "Model":
    """A resolved model that may be moved and trained."""
    from landmark_retrieval.inference.host import own_modes

    with own_modes():
        return as_model(found) if isinstance(found, Path) else deepcopy(found).eval()


def _from_module(module: object) -> "Model":
    from torch import nn

    from landmark_retrieval.models.model import Model
    from landmark_retrieval.models.model_folder import require_saveable
    from landmark_retrieval.models.wrapping import wrap

    if isinstance(module, Model):
        require_saveable(module)  # stores, caches and checkpoints know it by what would be saved
        return module
    if not isinstance(module, nn.Module):
        raise UserError(f"A model is a path, a name, an open store or an nn.Module, not a {type(module).__name__}.")
    progress.say(
        f"{type(module).__name__} is shown 224 × 224 px photos, normalised by ImageNet's mean and std. "
        "For other preprocessing, give landmark_retrieval.wrap(network, …) in its place."
    )
    return wrap(module)


def _imported(path: str) -> "Model":
    from landmark_retrieval.models.backbones.foreign import FOREIGN
    from landmark_retrieval.models.known_networks import make_module

    model = as_model(_from_module(make_module(parts.import_part(path), path)))
    if model.config.backbone == FOREIGN:
        model.history[FOREIGN] = Path(path).name
    return model


def _from_hub(source: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = source.removeprefix(HUB).partition("@")
    files = [MODEL_MANIFEST, weights_file(Path(), "*").name]
    try:
        folder = snapshot_download(repository, revision=revision or None, allow_patterns=files)
    except Exception as error:  # the hub client and its HTTP library each raise their own
        raise UserError(
            f"Cannot get {source} from the Hugging Face hub ({shorten(str(error), 300)}). Check the name, which is "
            f"{HUB}owner/name or {HUB}owner/name@revision. For a private model, run `hf auth login`."
        ) from error
    if not Path(folder, MODEL_MANIFEST).exists():
        raise UserError(
            f"{source} is not a landmark-retrieval model: it has no {MODEL_MANIFEST}. "
            "To run another kind, build it in a function and give --model my_nets.py:function."
        )
    return Path(folder)
