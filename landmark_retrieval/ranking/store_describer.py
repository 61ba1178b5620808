"""A store's own model, ready to describe its queries."""

from functools import lru_cache
from pathlib import Path

from landmark_retrieval.config import Runtime
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.fingerprint import model_folder_of, read_fingerprint
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.model_folder import load, with_saved_probe
from landmark_retrieval.models.model_sources import ModelSource, as_network, resolve
from landmark_retrieval.store.reader import Store


def describer_of(store: Store, runtime: Runtime, model: ModelSource | None = None) -> Describer:
    """The store's model. The latest stays loaded, since loading takes longer than a search.

    A `model` must be the store's own, unless it is a bare network or an import path, which supplies only the code.
    """
    digest = read_fingerprint(model_folder_of(store.path))
    if store.manifest.model not in (None, digest):
        raise UserError(f"{store.path} has been given another model since it was opened. Open it again.")
    if model is not None:
        network = as_network(model)
        if network is None or isinstance(model, Model):
            found = resolve(model)
            if isinstance(found, Path):
                given = read_fingerprint(model_folder_of(found))
            else:
                given = with_saved_probe(found, model_folder_of(store.path)).fingerprint()
            if given != digest:
                raise UserError(f"{store.path} was made with another model, and carries it. Leave out --model.")
        if network is not None:
            return Describer(load(store.path, network=network), runtime)
    return _loaded(store.path.resolve(), digest, runtime)


@lru_cache(maxsize=1)
def _loaded(store: Path, digest: str, runtime: Runtime) -> Describer:
    return Describer(load(store), runtime)
