"""In place of `hloc.extract_features.main`, for global descriptors."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from landmark_retrieval.config import Runtime
from landmark_retrieval.config.checks import require
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike
from landmark_retrieval.hloc.feature_file import Inventory, add_descriptors, read_inventory
from landmark_retrieval.hloc.image_lists import ImageList, names_below, names_in_list
from landmark_retrieval.models.model_sources import as_model, resolve
from landmark_retrieval.store.export_formats import require_names

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model import Model

_GLOBS = "*.jpg", "*.png", "*.jpeg", "*.JPG", "*.PNG"
_NETVLADS = {"VGG16-NetVLAD-Pitts30K": "netvlad-pitts30k", "VGG16-NetVLAD-TokyoTM": "netvlad-tokyotm"}
_FIXED = {"grayscale": False, "resize_force": False, "interpolation": "cv2_area"}
_NO_LIMIT = 16_384
_PHOTOS_A_WRITE = 64  # the file is open only briefly, since a kill while it is open may damage it


def extract_global_features(
    conf: Mapping[str, Any],
    image_dir: PathLike,
    export_dir: PathLike | None = None,
    as_half: bool = True,
    image_list: ImageList | None = None,
    feature_path: PathLike | None = None,
    overwrite: bool = False,
    *,
    runtime: Runtime = Runtime(),
) -> Path:
    """Add the photos' global descriptors to hloc's HDF5 file, and return its path.

    Args:
        conf: One of hloc's `confs`. Its model's name is netvlad, or anything that `extract` takes as a model.
        image_dir: The folder that names are relative to.
        export_dir: Where the file goes, under the name in `conf["output"]`.
        as_half: Write float16.
        image_list: Only these photos: names, or a text file of them.
        feature_path: The file, in place of `export_dir`.
        overwrite: Describe again the photos that the file has already.
    """
    require(isinstance(conf, Mapping) and "name" in conf.get("model", ()), "conf must be like hloc's confs['netvlad'].")
    if feature_path is None:
        require(export_dir is not None and "output" in conf, "Give feature_path, or export_dir and conf['output'].")
        feature_path = Path(str(export_dir), f"{conf['output']}.h5")
    path, root, preprocessing = Path(feature_path), Path(image_dir), conf.get("preprocessing", {})
    names = _photos(root, image_list, preprocessing.get("globs", _GLOBS))
    before = read_inventory(path) if path.exists() else Inventory([])
    kept = set(before.names).difference(names if overwrite else ())
    if not (todo := [name for name in names if name not in kept]):
        return path

    from landmark_retrieval.inference.describer import Describer

    model = _model(conf["model"], preprocessing)
    fingerprint = model.fingerprint()
    if kept and not before.goes_with(Inventory(todo, model.dim, fingerprint)):
        raise UserError(
            f"{path} holds descriptors of another model or size. Choose another file, or overwrite them all."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    _describe(Describer(model, runtime), root, todo, path, np.float16 if as_half else np.float32, fingerprint)
    return path


def _photos(root: Path, image_list: ImageList | None, patterns: Any) -> list[str]:
    names = names_below(root, patterns) if image_list is None else names_in_list(image_list)
    require(names or image_list is not None, f"There are no photos in {root}.")
    if missing := [name for name in names if not (root / name).is_file()]:
        raise UserError(f"These photos are not in {root}: {some(missing)}.")
    require_names(names, lambda name: name.encode(errors="ignore").decode() == name, "that are not UTF-8")
    return names


def _model(settings: Mapping[str, Any], preprocessing: Mapping[str, Any]) -> "Model":
    source, limit = settings["name"], preprocessing.get("resize_max")
    is_netvlad = source == "netvlad"
    if is_netvlad:
        name = settings.get("model_name", "VGG16-NetVLAD-Pitts30K")
        require(name in _NETVLADS, f"NetVLAD's model_name must be one of {some(_NETVLADS)}, not {name!r}.")
        source, limit = _NETVLADS[name], limit or _NO_LIMIT
    if isinstance(found := resolve(source), Path) and not found.is_dir():
        raise UserError(
            f"There is no model called {source}. Of hloc's own, only netvlad is here: keep hloc's extract_features "
            "for local features, and wrap any other network with landmark_retrieval.wrap."
        )
    unknown = sorted(settings.keys() - {"name", "whiten"} - ({"model_name"} if is_netvlad else set()))
    unknown += [key for key, usual in _FIXED.items() if preprocessing.get(key, usual) != usual]
    require(
        not unknown, f"This conf's {some(unknown)} cannot be followed here. Leave that out, or use hloc's own step."
    )
    model = as_model(found)
    if limit:
        sizes = [limit] if model.image.resize == "shrink" else [min(size, limit) for size in model.image.sizes]
        model.image = replace(model.image, sizes=tuple(sizes))
    if not settings.get("whiten", True):
        model.whitening = None
    return model


def _describe(describer: "Describer", root: Path, names: list[str], path: Path, dtype: type, fingerprint: str) -> None:
    """Photos are read as hloc reads them, without their EXIF orientation. One that is bad does not stop the rest."""
    from landmark_retrieval.data.photos.reading import BadPhoto, Photo

    outputs = describer.stream([Photo(root / name, as_stored=True) for name in names])
    waiting: dict[str, tuple[np.ndarray, tuple[int, int]]] = {}
    unreadable = []
    for name, output in zip(names, outputs, strict=True):
        if isinstance(output, BadPhoto):
            unreadable.append(f"{name} ({output.reason})")
        else:
            waiting[name] = output.value.numpy().astype(dtype), output.size
        if waiting and (len(waiting) == _PHOTOS_A_WRITE or name == names[-1]):
            add_descriptors(path, waiting, fingerprint)
            waiting = {}
    if unreadable:
        raise UserError(
            f"Cannot read {some(unreadable)}. Replace or remove them, and call again: the rest are in {path}."
        )
