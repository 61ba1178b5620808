"""Reading users' text, and writing so that a kill at any moment leaves the old file or the new one."""

import json
import os
import platform
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from landmark_retrieval.errors import UserError

PathLike = str | Path
PARTIAL = ".partial"
# The file that marks each kind of folder, and the sub-folder in which a store carries its model.
MODEL_MANIFEST, RUN_MANIFEST, STORE_MANIFEST, STORE_MODEL = "model.json", "run.json", "store.json", "model"
_ASIDE = re.compile(rf"\.(?P<target>.+)\.(?P<process>\d{{1,9}})(@(?P<host>[0-9a-f]{{8}}))?{re.escape(PARTIAL)}")


class NewerFormat(UserError):
    """A later release wrote the file. It is not damaged, and must not be repaired."""


def cache_folder() -> Path:
    """Where we keep what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "landmark-retrieval"


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are not blank, stripped."""
    return [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`; once it is written, flush it to disk and rename it into place.

    It is removed on any error. What a killed writer left in the folder is removed first, to make room.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    host = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
    _remove_abandoned(path, host)
    aside = path.with_name(f".{path.name}.{os.getpid()}@{host}{PARTIAL}")
    try:
        yield aside
        with aside.open("r+b") as file:
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _remove_abandoned(path: Path, host: str) -> None:
    """Another machine's processes cannot be seen, so of its files only an earlier try at `path` itself goes."""
    with suppress(PermissionError):  # a folder may be writable and not readable
        for name in os.listdir(path.parent):  # noqa: PTH208
            aside = _ASIDE.fullmatch(name)
            if aside and (aside["host"] == host or aside["target"] == path.name) and _has_ended(int(aside["process"])):
                with suppress(OSError):
                    path.with_name(name).unlink()


def _has_ended(process: int) -> bool:
    if os.name == "nt":  # signal 0 would interrupt it; but Windows does not delete a file that is being written
        return process != os.getpid()
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@contextmanager
def locked(folder: Path, refusal: str, wait_seconds: float = 0) -> Iterator[None]:
    """Be the folder's one writer, or raise `refusal`. The system holds the lock, so a kill leaves none behind."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=wait_seconds, poll_interval=0.01)
    except Timeout as error:
        raise UserError(refusal) from error
    with held:
        yield


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically. File names that were not UTF-8 keep their bytes."""
    with written_aside(path) as aside:
        aside.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def write_manifest(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write the JSON file that says what a folder of ours is, and in which version of its format."""
    manifest = {"format": f"landmark-retrieval {kind}", "version": version, **content}
    write_text(path, json.dumps(manifest, indent=2) + "\n")


def read_manifest(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_manifest` wrote, in any version up to `version`."""
    if not path.is_file():
        raise UserError(f"{path.parent} is not a {kind}: it has no {path.name}.")
    try:
        manifest = json.loads(path.read_bytes())
        ours, newer = manifest["format"] == f"landmark-retrieval {kind}", manifest["version"] > version
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not a {kind} of ours ({type(error).__name__}: {error}).") from error
    if not ours:
        raise UserError(f"{path} is not a {kind}: its format is {manifest['format']!r}.")
    if newer:
        raise NewerFormat(
            f"{path} has {kind} format {manifest['version']}, newer than this release's {version}. "
            "Upgrade landmark-retrieval."
        )
    return manifest
