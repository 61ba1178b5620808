"""`convert`: another project's checkpoint as a model of ours."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, PathLike, locked
from landmark_retrieval.outputs import require_our_folder


@dataclass(frozen=True)
class Converted:
    """Where the model is, whose format the checkpoint had, its backbone, and the length of its descriptors."""

    model: Path
    format: str
    backbone: str
    dim: int

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"model": str(self.model)}

    def __rich__(self) -> Text:
        return Text(
            f"The model is in {self.model}: a {self.backbone} from {self.format}'s format, with its preprocessing. "
            f"It gives {self.dim:,} values a photo."
        )


def convert(checkpoint: PathLike, *, out: PathLike, multiscale: bool = False, size: int | None = None) -> Converted:
    """Turn another project's checkpoint into a model that gives the same descriptors.

    It reads hloc's NetVLAD (.mat), pytorch-NetVlad, Patch-NetVLAD, cirtorch, CosPlace and EigenPlaces, and tells
    the format from the file. None of the file's code is run.

    Args:
        checkpoint: The file, as its authors' code saved it.
        out: The model folder to write.
        multiscale: For cirtorch: describe photos at the three scales of its published results.
        size: The longer side of a resized photo, in pixels, in place of the authors'.
    """
    path, out = Path(checkpoint), Path(out)
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}.")
    sizes = None if size is None else ImageConfig((size,)).sizes

    from landmark_retrieval.models import model_folder
    from landmark_retrieval.models.checkpoints.conversion import convert_checkpoint

    with path.open("rb") as file:
        job = {"sha256": hashlib.file_digest(file, "sha256").hexdigest(), "multiscale": multiscale, "size": size}
    require_our_folder(out, MODEL_MANIFEST, "model", leftovers=model_folder.WEIGHTS)
    if (out / MODEL_MANIFEST).exists():
        model_folder.load(out)  # a damaged model must not pass for the finished job
    else:
        model = convert_checkpoint(path, multiscale)
        model.image = replace(model.image, sizes=sizes or model.image.sizes)
        model.history["convert"] |= {"file": path.name, **job}
        with locked(out, f"Another run is writing {out}. Wait for it, or choose another --out."):
            if not (out / MODEL_MANIFEST).exists():  # that run may have just ended
                model_folder.save(model, out)
    saved = model_folder.read_description(out)
    record = saved["history"].get("convert", {})
    if "train" in saved["history"] or not job.items() <= record.items():
        raise UserError(f"{out} already holds another model. Choose a new --out, or delete that one.")
    return Converted(out, record["format"], saved["model"]["backbone"], saved["dim"])
