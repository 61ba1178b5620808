"""`init`: a model without labels."""

import hashlib
from collections.abc import Container
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval import distributed
from landmark_retrieval.config import Config, Runtime, recipe
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, PathLike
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

    if (out / MODEL_MANIFEST).exists():
        existing = model_folder.load(out)
        if existing.history.get("job") != _job(config, names, existing.history.get("init", {})):
            raise UserError(f"{out} already holds another model. Choose a new --out, or delete that one.")
        return Initialised(out, existing.dim)
    require_our_folder(out, MODEL_MANIFEST, "model", leftovers=model_folder.WEIGHTS)
    sample = initialisation.sample_photos(len(names), lambda index: root / names[index], config)
    model = initialisation.initialise(sample, config, runtime)
    model.history["job"] = _job(config, names, model.history["init"])
    if distributed.is_first():
        model_folder.save(model, out)
    distributed.barrier()
    return Initialised(out, model.dim)


def _job(config: Config, names: list[str], recorded: Container[str]) -> str:
    """A hash of the photos and settings. One that is newer than the model, and so not `recorded`, does not count."""
    settings = {key: asdict(config)[key] for key in ("model", "image", "init", "whitening", "seed")}
    settings["init"] = {name: value for name, value in settings["init"].items() if name in recorded}
    settings["model"] = {name: value for name, value in settings["model"].items() if value != {}}
    return hashlib.sha256(ascii((settings, names)).encode()).hexdigest()
