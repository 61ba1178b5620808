"""A compressed index on disk: `index/REVISION.faiss`, and its settings and checksum in `index/REVISION.json`.

The files are named after the store's revision, so an index of other contents is never even opened.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PARTIAL, NewerFormat, read_manifest, write_manifest, written_aside
from landmark_retrieval.store.export_formats import save_faiss
from landmark_retrieval.store.reader import Store

_FOLDER, _KIND, _VERSION = "index", "search index", 2
_PAGE = 4096


class IndexSettings(msgspec.Struct, frozen=True):
    """A query reads `probes` lists, and scores its best `candidates` exactly.

    `recall` is the share of the true ten nearest that this found, for a sample of the store's own photos.
    """

    probes: Annotated[int, msgspec.Meta(ge=1)]
    candidates: Annotated[int, msgspec.Meta(ge=64)]
    recall: float


def index_file(store: Store) -> Path:
    return store.path / _FOLDER / f"{store.manifest.revision}.faiss"


def has_index(store: Store) -> bool:
    """Whether exactly these contents were indexed."""
    return index_file(store).with_suffix(".json").exists()


def was_indexed(store: Store) -> bool:
    """Whether these or any earlier contents were."""
    return any((store.path / _FOLDER).glob("*.json"))


def write_index_files(store: Store, lists: Any, settings: IndexSettings) -> None:
    """Keep a faiss index in its store, in place of earlier ones."""
    path = index_file(store)
    with written_aside(path) as aside:
        save_faiss(aside, lists)
        content = {**msgspec.structs.asdict(settings), "checksum": _checksum(aside, store, settings)}
        path.with_suffix(".json").unlink(missing_ok=True)  # a kill must not leave the old checksum with the new lists
    write_manifest(path.with_suffix(".json"), _KIND, _VERSION, content)
    # Revisions sort by age, and a later one may have been indexed meanwhile.
    for pattern in ("*.json", "*.faiss", f".*{PARTIAL}"):
        for other in list(path.parent.glob(pattern)):
            if other.name.lstrip(".") < path.stem or other.name.startswith(f".{path.stem}"):
                other.unlink(missing_ok=True)


def checked_settings(store: Store) -> IndexSettings:
    """The settings of the store's index, once both of its files have proved sound."""
    path = index_file(store)
    with _refusing_damage(path):
        content = read_manifest(path.with_suffix(".json"), _KIND, _VERSION)
        settings = msgspec.convert(content, IndexSettings)
        if content["version"] == 1 and "checksum" not in content:
            _check_version_1(store)
        elif content.get("checksum") != _checksum(path, store, settings):
            raise ValueError("it does not match its checksum")
    return settings


def read_lists(store: Store) -> Any:
    """The faiss index. Call `checked_settings` first: faiss trusts the lengths that it reads."""
    import faiss

    with _refusing_damage(path := index_file(store)), path.open("rb") as file:
        return faiss.read_index(faiss.PyCallbackIOReader(file.read))  # type: ignore[attr-defined]


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except NewerFormat as error:
        raise NewerFormat(f"{error} Or run `index` again, or pass --exact.") from error
    except (UserError, OSError, RuntimeError, ValueError, MemoryError) as error:
        raise UserError(f"The index {path} is damaged. Run `index` again, or pass --exact.") from error


def _checksum(path: Path, store: Store, settings: IndexSettings) -> str:
    """Of the store's revision, the settings and the file."""
    header = f"{store.manifest.revision} {settings.probes} {settings.candidates} {settings.recall!r}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: xxh3_64(header.encode())).hexdigest()


def _check_version_1(store: Store) -> None:
    """Without a checksum: every row must be listed once, around centroids of unit length."""
    import faiss

    lists = read_lists(store)
    inverted: Any = faiss.extract_index_ivf(lists)
    if (lists.ntotal, lists.d, inverted.quantizer.ntotal) != (len(store), store.manifest.dim, inverted.nlist):
        raise ValueError("it does not fit the store")
    sizes = {number: inverted.invlists.list_size(number) for number in range(inverted.nlist)}
    rows = [faiss.rev_swig_ptr(inverted.invlists.get_ids(number), size) for number, size in sizes.items() if size]
    if not np.array_equal(np.sort(np.concatenate(rows)), np.arange(len(store))):
        raise ValueError("it does not list every photo once")
    centroids = inverted.quantizer.reconstruct_n().astype(np.float64)
    if not np.allclose(np.linalg.norm(centroids, axis=1), 1, atol=0.01):
        raise ValueError("its centroids are overwritten")
    # Sparse descriptors can leave a page blank too, so one is only a reason to encode the store again and compare.
    if _has_blank_page(index_file(store)):
        stored = faiss.serialize_index(lists)
        lists.reset()
        for block in store.blocks():
            lists.add(block)
        if not np.array_equal(stored, faiss.serialize_index(lists)):
            raise ValueError("a page of it is blank")


def _has_blank_page(path: Path) -> bool:
    content = np.memmap(path, np.uint8, "r")
    pages = content[: len(content) // _PAGE * _PAGE].view(np.uint64).reshape(-1, _PAGE // 8)
    return not pages[pages[:, 0] == 0].any(axis=1).all()
