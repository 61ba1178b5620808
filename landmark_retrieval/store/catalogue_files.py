"""The catalogue and its amendment on disk, as NumPy archives whose checksums are in the manifest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from xxhash import xxh3_64

from landmark_retrieval.files import written_aside
from landmark_retrieval.store.amendment import AmendedCatalogue
from landmark_retrieval.store.catalogue import RECORD, Catalogue
from landmark_retrieval.store.manifest import DATA, Manifest, damaged
from landmark_retrieval.store.shards import NO_CHECKSUM, new_name

_RECORD_OF_FORMAT_1, _RECORD_OF_FORMAT_2 = np.dtype(RECORD.descr[:6]), np.dtype(RECORD.descr[:8])


def write_catalogue(folder: Path, catalogue: Catalogue, removed: np.ndarray | None = None) -> tuple[str, str]:
    """Write a catalogue, or with `removed` an amendment. Return the new file's name and its checksum."""
    names = np.frombuffer("\0".join(catalogue.names).encode(errors="surrogateescape"), np.uint8)
    arrays: dict = {"names": names, "records": catalogue.records} | ({} if removed is None else {"removed": removed})
    with written_aside(folder / (name := new_name(".npz"))) as aside, aside.open("w+b") as file:
        np.savez(file, **arrays)
        return name, _file_checksum(file)


def read_catalogue(store: Path, manifest: Manifest) -> Catalogue:
    """The photos that the manifest stands for; none if no run has finished."""
    return read_amended(store, manifest, read_base(store, manifest)).merged


def read_base(store: Path, manifest: Manifest) -> Catalogue:
    """The catalogue as it was last written whole."""
    if manifest.catalogue is None:
        return Catalogue()
    with _arrays(store, manifest.catalogue, manifest.catalogue_checksum) as arrays:
        names, records = _parse(arrays, manifest)
        return Catalogue(names, records, list(manifest.shards[: records["shard"].max() + 1]))


def read_amended(store: Path, manifest: Manifest, base: Catalogue) -> AmendedCatalogue:
    if manifest.amendment is None:
        return AmendedCatalogue(base)
    with _arrays(store, manifest.amendment, manifest.amendment_checksum) as arrays:
        return AmendedCatalogue(base, arrays["removed"], Catalogue(*_parse(arrays, manifest), list(manifest.shards)))


@contextmanager
def _arrays(store: Path, name: str, checksum: str | None) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        file = (store / DATA / name).open("rb")
    except FileNotFoundError as error:
        raise damaged(store, f"its catalogue {DATA}/{name} is missing") from error
    with file:
        if checksum is not None and _file_checksum(file) != checksum:
            raise damaged(store, f"its catalogue {DATA}/{name} fails its checksum")
        try:
            with np.load(file) as arrays:
                yield arrays
        except MemoryError:
            raise
        except Exception as error:  # format 1 has only its zip's checks, and a damaged zip raises many kinds
            raise damaged(store, f"its catalogue {DATA}/{name} cannot be read ({error})") from error


def _parse(arrays: Mapping[str, np.ndarray], manifest: Manifest) -> tuple[list[str], np.ndarray]:
    text, records = arrays["names"].tobytes().decode(errors="surrogateescape"), arrays["records"]
    names = text.split("\0") if text else []
    if records.dtype in (_RECORD_OF_FORMAT_1, _RECORD_OF_FORMAT_2):
        records = _widened(records)
    if records.dtype != RECORD or len(records) != len(names) or (records["shard"] >= len(manifest.shards)).any():
        raise ValueError("it does not fit the manifest")
    return names, records


def _widened(old: np.ndarray) -> np.ndarray:
    """Each format added fields at the end. The indexes of those formats number photos by position, so serials do."""
    records = np.zeros(len(old), RECORD)
    records["row_checksum"], records["serial"] = NO_CHECKSUM, np.arange(len(old))
    records.view(np.uint8).reshape(len(old), -1)[:, : old.itemsize] = old.view(np.uint8).reshape(len(old), -1)
    return records


def _file_checksum(file: IO[bytes]) -> str:
    """The XXH3 hash of a whole file, which is left at its start."""
    file.seek(0)
    digest = xxh3_64()
    while chunk := file.read(1 << 18):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()
