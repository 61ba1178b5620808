"""`init`: a model without labels."""

import hashlib
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval import distributed
from landmark_retrieval.config import Config, Runtime, recipe
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import MODEL_MANIFEST, PathLike, locked
from landmark_retrieval.outputs import require_our_folder


@dataclass(frozen=True)
class Initialised:
    """Where the model is, and the length of its descriptors."""

    model: Path
    dim: int

    def as_json(self) -> dict[str, Any]:
        return {"model": str(self.model), "dim": self.dim}

    def __rich__(self) -> Text:
        return Text(f"The model is in {self.model}. It gives {self.dim:,} values a photo.")


@distributed.failing_together()
def init(
    photos: PathLike, *, out: PathLike, config: Config | PathLike = "paper", runtime: Runtime = Runtime()
) -> Initialised:
    """Make a model without labels: a pretrained backbone, k-means and whitening.

    Args:
        photos: A folder of photos like those that the model will describe.
        out: The model folder to write.
    """
    root, out, config = Path(photos), Path(out), recipe(config)
    names = list_photos(root)
    if not names:
        raise UserError(f"There are no photos in {root}.")

    from landmark_retrieval.models import model_folder
    from landmark_retrieval.training import initialisation
    from landmark_retrieval.training.input_files import changed_inputs, model_files, photo_files, stamps_hash

    def claim() -> int | None:
        """Hold the folder. If it has this model already, return the length of its descriptors."""
        if not (out / MODEL_MANIFEST).exists():
            require_our_folder(out, MODEL_MANIFEST, "model", leftovers=model_folder.WEIGHTS)
            stack.enter_context(locked(out, f"Another run is writing {out}. Wait for it, or choose another --out."))
            if not (out / MODEL_MANIFEST).exists():  # that run may have just ended
                return None
        existing = model_folder.load(out)
        if existing.history.get("job") != _job(config, names, existing.history.get("init", {})):
            raise UserError(f"{out} already holds another model. Choose a new --out, or delete that one.")
        inputs = model_files(config)
        if existing.history.get("stamps") not in (None, stamps_hash(sample)):
            inputs |= photo_files(sample)
        if changes := changed_inputs(existing.history.get("inputs", {}), inputs):
            raise UserError(f"{out} already holds another model: {some(changes)}. Choose a new --out, or delete it.")
        return existing.dim

    sample = initialisation.sample_photos(len(names), lambda index: root / names[index], config)
    with ExitStack() as stack:
        if dim := distributed.on_first(claim):
            return Initialised(out, dim)
        record = distributed.on_first(
            lambda: {"stamps": stamps_hash(sample), "inputs": model_files(config) | photo_files(sample)}
        )
        model = initialisation.initialise(sample, config, runtime)
        model.history |= {"job": _job(config, names, model.history["init"]), **record}
        distributed.on_first(lambda: model_folder.save(model, out))
    return Initialised(out, model.dim)


def _job(config: Config, names: list[str], recorded: Container[str]) -> str:
    """A hash of the photos and settings. One that is newer than the model, and so not `recorded`, does not count."""
    settings = {key: asdict(config)[key] for key in ("model", "image", "init", "whitening", "seed")}
    settings["init"] = {name: value for name, value in settings["init"].items() if name in recorded}
    settings["model"] = {name: value for name, value in settings["model"].items() if value != {}}
    return hashlib.sha256(ascii((settings, names)).encode()).hexdigest()
