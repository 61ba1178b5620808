"""Training data: photos with a class each, from a folder per class, a CSV file or a GLDv2 root."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from unicodedata import normalize

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.data import gldv2_training
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.data.packed_names import PackedNames, pack
from landmark_retrieval.data.photo_tables import PATH_COLUMN, path_speller
from landmark_retrieval.data.photos.listing import list_photos, readable
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines

# A class, the names of its photos on disk, and how many more are listed but absent.
_Class = tuple[str, list[str], int]

PHOTO_COLUMN = (*PATH_COLUMN, *gldv2_training.ID_COLUMN)
LABEL_COLUMN = ("label", "class", "landmark", *gldv2_training.LABEL_COLUMN)
_SPLITS = {
    *("train", "training", "val", "valid", "validation", "test", "testing"),
    *("index", "gallery", "database", "query", "queries"),
}


class LabelledSet:
    """Photos sorted by class, then by name.

    Attributes:
        root: The folder that the photos' names are relative to.
        classes: The classes' names, sorted. Each has a photo or more.
        labels: `(photos,)` indices into `classes`.
        fingerprint: A hash of the names and their classes, which moving `root` leaves unchanged.
        excluded: The classes left out, as Oxford or Paris landmarks or by the user's list.
        overlap_removed: Whether a category file or a list of the user's was there to say which to leave out.
    """

    def __init__(self, root: Path, packed: Mapping[str, bytes], excluded: Iterable[str], overlap_removed: bool) -> None:
        """`packed` maps each class to its photos' names, sorted, each ended by a zero byte."""
        self.root = root
        self.classes = tuple(sorted(packed))
        self.excluded = tuple(sorted(excluded))
        self.overlap_removed = overlap_removed
        sizes = [packed[name].count(0) for name in self.classes]
        self.labels = np.repeat(np.arange(len(sizes)), sizes)
        self._firsts = np.cumsum([0, *sizes])
        self._indices = np.arange(len(self.labels))
        self._names = PackedNames(b"".join(packed[name] for name in self.classes))
        self.labels.flags.writeable = self._indices.flags.writeable = False
        digest = hashlib.sha256(ascii((self.classes, sizes)).encode())
        digest.update(self._names.packed)
        self.fingerprint = digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.labels)

    def path(self, photo: int) -> Path:
        """Where a photo lies."""
        return self.root / self._names[photo]

    def members(self, label: int) -> np.ndarray:
        """The indices of a class's photos, as a read-only view."""
        return self._indices[self._firsts[label] : self._firsts[label + 1]]


def read_labelled(data: Path, *, clean: bool = True, exclude: Path | None = None) -> LabelledSet:
    """Read training data. Listed photos that are not on disk are left out, with a remark.

    Args:
        data: A folder per class, a CSV file of path or id and label, or a GLDv2 root.
        clean: For GLDv2, whether to take the clean list or the full one.
        exclude: A text file of classes to leave out, one a line.
    """
    unwanted = _read_classes(exclude) if exclude else set()
    data = Path(as_on_disk(data))
    root, classes, overlap = _open(data, clean)
    packed, listed, absent = {}, set(), 0
    leave_out = unwanted | {name for name, overlaps in overlap.items() if overlaps}
    for name, photos, missing in classes:
        listed.add(name)
        absent += missing
        if photos and name not in leave_out:
            packed[name] = pack(sorted(set(photos)))
    if unknown := sorted(unwanted - listed):
        raise UserError(
            f"{exclude} names classes that {data} does not have: {some(map(repr, unknown))}. "
            f"Give one class a line, spelt as in {some(map(repr, sorted(listed)), 3)}."
        )
    if absent:
        progress.say(f"Leaving out {absent:,} listed photos that are not on disk.")
    if len(packed) < 2:
        raise UserError(f"Training needs photos of two classes or more, and {data} gives {len(packed)}.")
    overlap_removed = bool(unwanted) or listed <= overlap.keys()
    if not overlap_removed and gldv2_training.is_root(data):
        progress.say(f"Oxford and Paris landmarks may stay in: {data} has no complete {gldv2_training.CATEGORIES}.")
    return LabelledSet(root.absolute(), packed, leave_out & listed, overlap_removed)


def _read_classes(path: Path) -> set[str]:
    if not (names := read_lines(path)):
        raise UserError(f"{path} is empty. List the classes to leave out, one a line.")
    return {normalize("NFC", name) for name in names}


def _open(data: Path, clean: bool) -> tuple[Path, Iterable[_Class], dict[str, bool]]:
    """The photos' root, the classes, and what is known of each class's overlap with the benchmarks."""
    if not data.exists():
        raise UserError(f"{data} does not exist. Give a folder per class, a CSV file or a GLDv2 root.")
    if not data.is_dir():
        return data.parent, _table_classes(data), {}
    if gldv2_training.is_root(data):
        return (
            gldv2_training.photo_folder(data),
            gldv2_training.read_classes(data, clean),
            gldv2_training.read_overlap(data),
        )
    return data, _folder_classes(data), {}


def photo_labels(data: Path) -> tuple[Path, dict[str, str]]:
    """The photos' root, and each one's label, which is empty for a photo in no class's folder or with a blank cell."""
    if data.is_dir():
        return data, folder_labels(list_photos(data), data)
    folder, locate_id = os.fspath(data.parent), gldv2_training.id_locator(data)
    labels = table_labels(data, may_be_blank=True)
    return data.parent, {_locate(folder, name, locate_id) or name: labels[name] for name in readable(labels)}


def _locate(folder: str, name: str, locate_id: Callable[[str], str | None]) -> str | None:
    return name if os.path.isfile(os.path.join(folder, name)) else locate_id(name)  # noqa: PTH113, PTH118


def folder_labels(names: Iterable[str], root: Path) -> dict[str, str]:
    """Each photo's top folder below `root`, or nothing for a photo that lies in none."""
    labels = {name: normalize("NFC", name.partition("/")[0]) if "/" in name else "" for name in names}
    examples = {label: name for name, label in labels.items() if label}
    if not examples:
        raise UserError(f"{root} has no photos in sub-folders. Give each class a folder of its own.")
    # In these two cases the top folders would pass for classes, and the run would learn nonsense.
    if all(map(gldv2_training.is_photo_name, examples.values())):
        raise UserError(f"{root} holds GLDv2 photos but no list. Give the folder with train.csv or metadata/.")
    if {label.casefold() for label in examples} <= _SPLITS:
        raise UserError(f"The folders in {root} ({some(examples)}) are splits, not classes. Give one of them.")
    return labels


def _folder_classes(root: Path) -> Iterator[_Class]:
    classes = defaultdict(list)
    for name, label in folder_labels(list_photos(root), root).items():
        classes[label].append(name)
    if loose := classes.pop("", []):
        progress.say(f"Leaving out photos that are in no class's folder: {some(loose)}.")
    return ((name, photos, 0) for name, photos in classes.items())


def table_labels(table: Path, *, may_be_blank: bool = False) -> dict[str, str]:
    """The label of each path or id. Two spellings of one label would make its photos each other's negatives."""
    labels: dict[str, str] = {}
    spellings: dict[str, str] = {}
    spelt, optional = path_speller(table), [LABEL_COLUMN] if may_be_blank else []
    for line, (path, label) in read_table(table, [PHOTO_COLUMN, LABEL_COLUMN], may_be_blank=optional):
        label = normalize("NFC", label)
        usual = spellings.setdefault(" ".join(normalize("NFKC", label).casefold().split()), label)
        if usual != label:
            raise UserError(f"{table}, line {line}: the labels {label!r} and {usual!r} look alike. Use one.")
        name = spelt(path)
        if labels.setdefault(name, usual) != usual:
            raise UserError(
                f"{table}, line {line}: {path!r} is labelled {label!r} here and {labels[name]!r} above. Keep one label."
            )
    return labels


def _table_classes(table: Path) -> Iterator[_Class]:
    classes, absent = defaultdict(list), defaultdict(list)
    folder, labels, locate_id = os.fspath(table.parent), table_labels(table), gldv2_training.id_locator(table)
    for name in readable(labels):
        label = labels[name]
        if found := _locate(folder, name, locate_id):
            classes[label].append(found)
        else:
            absent[label].append(name)
    if missing := [repr(name) for names in absent.values() for name in names]:
        if not classes:
            raise UserError(
                f"None of the photos in {table} exists: {some(missing, 3)}. "
                f"Paths are relative to {table.parent.absolute()}. The photo of an id is looked for there and in "
                "train/, as ID.jpg or in GLDv2's layout."
            )
        progress.say(f"{table} lists photos that do not exist: {some(missing)}.")
    return ((label, classes[label], len(absent[label])) for label in classes.keys() | absent.keys())
