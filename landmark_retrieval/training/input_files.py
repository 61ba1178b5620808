"""Hashes of the files that a run reads. Their content decides its result, as its settings do."""

import hashlib
import inspect
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from landmark_retrieval import parts
from landmark_retrieval.config import Config
from landmark_retrieval.models.provenance import UNREADABLE, content_hash, content_hashes


def stamp(path: Path) -> int:
    """Changes whenever a file is written, even if its size and date are kept. Copying changes it too."""
    try:
        status = path.stat()
    except OSError:
        return 0
    return zlib.crc32(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())


def stamps_hash(photos: Sequence[Path]) -> str:
    """While this stays the same, the photos need not be read again."""
    return _combined(map(stamp, photos))


def photo_files(photos: Sequence[Path]) -> dict[str, str]:
    return {"the content of the photos": _combined(content_hashes(photos))}


def model_files(config: Config) -> dict[str, str]:
    """A hash of each file that a new model is made from: the backbone's weights, and the code of outside parts."""
    files = _sources({"model.backbone": config.model.backbone, "model.head": config.model.head})
    if config.init.weights not in ("pretrained", "random"):
        files["the file of init.weights"] = config.init.weights
    return _hashed(files)


def loss_files(config: Config) -> dict[str, str]:
    """The same for an outside loss or miner."""
    return _hashed(_sources({"loss.name": config.loss.name, "mining.name": config.mining.name or ""}))


def changed_inputs(recorded: Mapping[str, str | None], inputs: Mapping[str, str | None]) -> list[str]:
    """What to tell the user of each input that is not as recorded. One without a record cannot have changed."""
    return [f"{name} has changed" for name, value in inputs.items() if recorded.get(name, value) != value]


def _combined(numbers: Iterable[int]) -> str:
    return hashlib.sha256(str(list(numbers)).encode()).hexdigest()[:16]


def _sources(names: dict[str, str]) -> dict[str, str]:
    outside = {setting: parts.import_part(name) for setting, name in names.items() if parts.is_import_path(name)}
    return {
        f"the code of {setting}": getattr(inspect.getmodule(part), "__file__", "") for setting, part in outside.items()
    }


def _hashed(files: dict[str, str]) -> dict[str, str]:
    """A file that is gone is left out: a run that has started from it no longer needs it."""
    hashes = {name: content_hash(file) for name, file in files.items()}
    return {name: f"{value:016x}" for name, value in hashes.items() if value != UNREADABLE}
