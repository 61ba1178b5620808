"""The manifest, `store.json`: which files make up a store. Replacing it is the one step that changes a store."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import STORE_MANIFEST, NewerFormat, read_manifest, write_manifest

DATA = "data"
SPARE_MANIFEST = "store.spare.json"
_VERSION = 3


class DamagedStore(UserError):
    """A file of a store is missing, or is not as it was written."""


def damaged(store: Path, reason: object, remedy: str = "Run its `extract` command again to repair it") -> DamagedStore:
    return DamagedStore(f"The store {store} is damaged: {reason}. {remedy}.")


@dataclass(frozen=True)
class Manifest:
    """The content of `store.json`."""

    dim: int
    root: str
    as_stored: bool
    model: str | None = None  # its fingerprint, once the model is written
    revision: str | None = None  # renewed whenever a name or a descriptor changes
    catalogue: str | None = None  # None until the first run has finished
    catalogue_checksum: str | None = None  # None in format 1
    shards: tuple[str, ...] = ()
    amendment: str | None = None  # the changes since the catalogue was written, if there are any
    amendment_checksum: str | None = None
    lineage: str | None = None  # the revision from which serial numbers count; None until one follows format 2's
    next_serial: int | None = None

    def write(self, store: Path) -> None:
        content = asdict(self)
        for name in STORE_MANIFEST, SPARE_MANIFEST:
            write_manifest(store / name, "store", _VERSION, {**content, "checksum": _checksum(content)})

    def is_written(self, store: Path) -> bool:
        """Whether both copies in `store` are whole, and say the same as this."""
        with suppress(UserError):
            return self == self.read(store) == self.read(store, SPARE_MANIFEST)
        return False

    @classmethod
    def read(cls, store: Path, name: str = STORE_MANIFEST) -> "Manifest":
        content = read_manifest(store / name, "store", _VERSION)
        try:
            manifest = msgspec.convert(content, cls)
            if manifest.dim < 1:
                raise ValueError(f"dim cannot be {manifest.dim}")
        except ValueError as error:
            raise damaged(store, f"in {name}, {error}", "Restore it, or extract to a new folder") from error
        if content.get("checksum") != _checksum(content) and (content["version"] > 1 or "checksum" in content):
            raise damaged(store, f"{name} fails its checksum", "Restore it, or extract to a new folder")
        return manifest

    @classmethod
    def recover(cls, store: Path) -> "Manifest":
        """As `read`, but from the spare copy if the manifest is lost or damaged."""
        try:
            return cls.read(store)
        except NewerFormat:
            raise
        except UserError:
            with suppress(UserError):
                return cls.read(store, SPARE_MANIFEST)
            raise


def _checksum(content: dict[str, Any]) -> str:
    """`root` is left out: it decides no descriptor, and may be corrected by hand."""
    deciding = {key: value for key, value in content.items() if key not in ("format", "version", "root", "checksum")}
    return xxh3_64_hexdigest(json.dumps(deciding, sort_keys=True).encode())
