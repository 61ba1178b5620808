"""A compressed index on disk: a faiss file for each segment, and `index/LINEAGE.json`, which lists them.

The listing is named after the store's lineage, so an index of other contents is never even opened.
"""

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PARTIAL, NewerFormat, read_manifest, write_manifest, written_aside
from landmark_retrieval.ranking.index_segment import Segment
from landmark_retrieval.store.export_formats import save_faiss
from landmark_retrieval.store.reader import Store
from landmark_retrieval.store.shards import new_name

_KIND, _VERSION = "search index", 3
_PAGE = 4096


class SegmentFile(msgspec.Struct, frozen=True):
    """`NAME.faiss` held the store's `photos` with serial numbers below `end`, and from the previous segment's end.

    `probes`, `candidates` and `recall` are its `Segment`'s. Version 1 has no `checksum`.
    """

    name: str
    end: int
    photos: int
    probes: Annotated[int, msgspec.Meta(ge=1)]
    candidates: Annotated[int, msgspec.Meta(ge=64)]
    recall: float
    checksum: str | None = None


def index_folder(store: Store) -> Path:
    return store.path / "index"


def listing_path(store: Store) -> Path:
    return index_folder(store) / f"{store.lineage}.json"


def segment_path(store: Store, name: str) -> Path:
    return index_folder(store) / f"{name}.faiss"


def was_indexed(store: Store) -> bool:
    """Whether these or any other contents were."""
    return any(index_folder(store).glob("*.json"))


def write_segment(store: Store, segment: Segment) -> SegmentFile:
    """Write one that reaches to the store's last photo. It counts once a listing names it."""
    settings = segment.probes, segment.candidates, segment.recall
    file = SegmentFile(new_name(""), store.next_serial, segment.lists.ntotal, *settings)
    with written_aside(segment_path(store, file.name)) as aside:
        save_faiss(aside, segment.lists)
        with aside.open("rb") as content:
            return msgspec.structs.replace(file, checksum=_checksum(content, file))


def write_listing(store: Store, files: list[SegmentFile]) -> None:
    """Make these segments the index, whose lock the caller holds, and delete all others."""
    content = {"segments": msgspec.to_builtins(files), "checksum": _listing_checksum(store, files)}
    write_manifest(listing_path(store), _KIND, _VERSION, content)
    needed = {listing_path(store), *(segment_path(store, file.name) for file in files)}
    for pattern in ("*.json", "*.faiss", f".*{PARTIAL}"):
        for other in set(index_folder(store).glob(pattern)) - needed:
            with suppress(PermissionError):  # Windows, while a reader has it
                other.unlink()


def read_listing(store: Store) -> list[SegmentFile]:
    """The segments of the index of the store's lineage; none if it has none."""
    if not (path := listing_path(store)).exists():
        return []
    with _refusing_damage(path):
        content = read_manifest(path, _KIND, _VERSION)
        if content["version"] < 3:
            return _only_segment(store, content)
        files = msgspec.convert(content.get("segments"), list[SegmentFile])
        if content.get("checksum") != _listing_checksum(store, files):
            raise ValueError("it does not match its checksum")
        return files


def read_segments(store: Store, known: Mapping[SegmentFile, Segment]) -> dict[SegmentFile, Segment]:
    """The segments that hold for this revision. One that was built from a later revision may lack its photos."""
    files = read_listing(store)
    try:
        return {file: known.get(file) or _read_segment(store, file) for file in files if file.end <= store.next_serial}
    except UserError:
        if read_listing(store) == files:
            raise
    return read_segments(store, known)  # a writer replaced the files just after we read the listing


def check_segment(store: Store, file: SegmentFile) -> None:
    with _checked(store, file):
        pass


def _read_segment(store: Store, file: SegmentFile) -> Segment:
    with _checked(store, file) as content:
        return Segment(_read_lists(content), file.probes, file.candidates, file.recall)


@contextmanager
def _checked(store: Store, file: SegmentFile) -> Iterator[IO[bytes]]:
    """The segment's file, once it has proved sound: faiss trusts the lengths that it reads."""
    with _refusing_damage(path := segment_path(store, file.name)), path.open("rb") as content:
        if file.checksum is None:
            _check_version_1(store, _read_lists(content), path)
        elif file.checksum != _checksum(content, file):
            raise ValueError("it does not match its checksum")
        content.seek(0)
        yield content


def _read_lists(content: IO[bytes]) -> Any:
    import faiss

    return faiss.read_index(faiss.PyCallbackIOReader(content.read))  # type: ignore[attr-defined]


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except NewerFormat as error:
        raise NewerFormat(f"{error} Or run `index` again, or pass --exact.") from error
    except (UserError, OSError, RuntimeError, ValueError, MemoryError, struct.error) as error:
        raise UserError(f"The index {path} is damaged. Run `index` again, or pass --exact.") from error


def _checksum(content: Any, file: SegmentFile) -> str:
    header = f"{file.name} {file.probes} {file.candidates} {file.recall!r}"
    return hashlib.file_digest(content, lambda: xxh3_64(header.encode())).hexdigest()


def _listing_checksum(store: Store, files: list[SegmentFile]) -> str:
    return xxh3_64_hexdigest(json.dumps([store.lineage, msgspec.to_builtins(files)], sort_keys=True).encode())


def _only_segment(store: Store, content: dict[str, Any]) -> list[SegmentFile]:
    """Versions 1 and 2 have one, of the lineage's first revision. Version 1 can only be checked against that."""
    if content["version"] == 2 and content.get("checksum") is None:
        raise ValueError("it has no checksum")
    if content.get("checksum") is None and store.manifest.revision != store.lineage:
        return []
    with segment_path(store, str(store.lineage)).open("rb") as lists:
        (count,) = struct.unpack("<8xq", lists.read(16))  # faiss begins with its kind, dimension and number of rows
    if not 0 < count <= store.next_serial:
        raise ValueError("it does not fit the store")
    return [msgspec.convert(content | {"name": store.lineage, "end": count, "photos": count}, SegmentFile)]


def _check_version_1(store: Store, lists: Any, path: Path) -> None:
    """Without a checksum: every row must be listed once, around centroids of unit length."""
    import faiss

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
    if _has_blank_page(path):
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
