"""A model's identity: a hash of all that decides its descriptors. It can be read from a folder without torch."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from landmark_retrieval.files import MODEL_MANIFEST, STORE_MANIFEST, STORE_MODEL, PathLike


def model_folder_of(source: PathLike) -> Path:
    """A model folder itself, or the one that a store carries."""
    return Path(source, STORE_MODEL) if Path(source, STORE_MANIFEST).exists() else Path(source)


def weights_file(folder: Path, checksum: str) -> Path:
    """Named by content, so that writing `model.json` is the one step that replaces a model."""
    return folder / f"weights-{checksum[:12]}.safetensors"


def fingerprint(description: Mapping[str, Any]) -> str:
    """From the content of a `model.json`. Stores hold it, so settings that older models lack count only when set."""
    architecture = {name: value for name, value in description["model"].items() if value != {}}
    deciding = [description["sha256"], architecture, description["image"]]
    if (versions := [description.get(name, 1) for name in ("preprocessing", "layout")]) != [1, 1]:
        deciding.append(versions)
    if views := description.get("views"):
        deciding.append(views)
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def predates_turn_check(folder: Path) -> bool:
    """Whether the model saved in `folder` was made by a release that turned photos without checking the result."""
    return json.loads((folder / MODEL_MANIFEST).read_bytes()).get("preprocessing", 1) == 1


def read_fingerprint(folder: Path) -> str:
    """That of the model saved in `folder`; empty if it cannot be read."""
    try:
        return fingerprint(json.loads((folder / MODEL_MANIFEST).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return ""
