"""The training set of Google Landmarks v2, laid out as Google ships it or as Kaggle does.

Ids are 16 hex digits. They are held as 64-bit integers, since millions of strings take gigabytes.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from landmark_retrieval.data.benchmark_overlap import is_benchmark_landmark
from landmark_retrieval.data.csv_files import column_names, read_table
from landmark_retrieval.errors import UserError

CLEAN, FULL, CATEGORIES = "train_clean.csv", "train.csv", "train_label_to_category.csv"
# The names that a list's columns go by, in Google's files and in users' own.
ID_COLUMN = ("image_id", "imageid", "img_id", "photo_id", "id")
LABEL_COLUMN = ("landmark_id", "landmarkid", "landmark", "label", "class", "class_id")
_IDS_COLUMN = ("image_id", "images", "image_ids", "ids", *ID_COLUMN, "image", "filename", "file_name")

_ID = re.compile("[0-9a-f]{16}")
_FILE = re.compile(r"[0-9a-f]{16}\.jpg")
_LEAVES = "[0-9a-f]/[0-9a-f]/[0-9a-f]"


def photo_name(photo: str) -> str:
    """Where the photo with this id lies below its split's folder."""
    return f"{photo[0]}/{photo[1]}/{photo[2]}/{photo}.jpg"


def is_photo_name(name: str) -> bool:
    """Whether a relative name ends as `photo_name` makes them."""
    file = name.rpartition("/")[2]
    return bool(_FILE.fullmatch(file)) and name.endswith(photo_name(file[:16]))


def is_root(folder: Path) -> bool:
    """Whether a folder has a training list and GLDv2's layout. A folder per class may hold a train.csv."""
    has_list = _metadata(folder, CLEAN) or _metadata(folder, FULL)
    return bool(has_list) and any(any(folder.glob(name)) for name in ("metadata", "train", _LEAVES))


def photo_folder(root: Path) -> Path:
    """Google's shards have no top folder, so they are often unpacked in the root itself."""
    return root / "train" if (root / "train").is_dir() else root


def id_locator(table: Path) -> Callable[[str], str | None]:
    """A function from an id in a user's own list to its photo's name, relative to the list's folder, or None."""
    folder = os.fspath(table.parent)
    tops = ["", "../"] if table.absolute().parent.name in ("metadata", "train") else [""]
    splits = dict.fromkeys([f"{table.stem}/", "train/", "", "index/", "test/", "images/"])
    places = [top + split for top in tops for split in splits if Path(folder, top + split).is_dir()]

    def locate(photo: str) -> str | None:
        photo = photo.removesuffix(".jpg")
        files = [photo_name(photo), f"{photo}.jpg"] if _ID.fullmatch(photo) else [f"{photo}.jpg"]
        names = (place + file for place in places for file in files)
        return next((name for name in names if os.path.isfile(os.path.join(folder, name))), None)  # noqa: PTH113, PTH118

    return locate


def read_classes(root: Path, clean: bool) -> Iterator[tuple[str, list[str], int]]:
    """Each listed class, the names of its photos on disk, and how many more the list has."""
    classes = _read_ids(_training_list(root, clean))
    present = _ids_on_disk(photo_folder(root))
    for landmark, packed in classes.items():
        listed = _unpacked(packed)
        names = [photo_name(f"{photo:016x}") for photo in listed[_among(listed, present)].tolist()]
        yield landmark, names, len(listed) - len(names)


def read_overlap(root: Path) -> dict[str, bool]:
    """For each class in the category file, if there is one: is it an Oxford or Paris landmark?"""
    table = _metadata(root, CATEGORIES)
    rows = read_table(table, [LABEL_COLUMN, "category"]) if table else ()
    return {_whole(landmark): is_benchmark_landmark(category) for _, (landmark, category) in rows}


def listed_in(table: Path) -> Callable[[str], bool]:
    """A test of whether a file's name is that of a photo on a training list."""
    listed = np.sort(_unpacked(b"".join(_read_ids(table).values())))

    def is_listed(name: str) -> bool:
        return is_photo_name(name) and bool(_among(np.uint64(int(name[-20:-4], 16)), listed))

    return is_listed


def _metadata(root: Path, name: str) -> Path | None:
    return next((path for folder in ("metadata", ".", "train") if (path := root / folder / name).is_file()), None)


def _training_list(root: Path, clean: bool) -> Path:
    if table := _metadata(root, CLEAN if clean else FULL):
        return table
    # Kaggle's train.csv is the clean list; Google's, which alone has addresses, is the full one.
    table = _metadata(root, FULL)
    if table and "url" not in column_names(table, [_IDS_COLUMN, LABEL_COLUMN]):
        return table
    wanted, other = (CLEAN, "false") if clean else (FULL, "true")
    raise UserError(
        f"{root} has no {wanted}. Put it in {root / 'metadata'}, "
        f"or set `clean` to {other} to train on the list that is there."
    )


def _read_ids(table: Path) -> dict[str, bytearray]:
    """Each class's ids, 8 bytes apiece, from a list with a row per class or a row per photo."""
    classes: dict[str, bytearray] = defaultdict(bytearray)
    for line, (landmark, field) in read_table(table, [LABEL_COLUMN, _IDS_COLUMN]):
        for photo in field.replace(".jpg", "").split():
            if not _ID.fullmatch(photo):
                raise UserError(
                    f"{table}, line {line}: {photo[:40]!r} is not an id of 16 hex digits. "
                    "Spreadsheets turn some ids into numbers: use the file as it was published."
                )
            classes[_whole(landmark)] += bytes.fromhex(photo)
    if not classes:
        raise UserError(f"{table} lists no photos. Replace it with the file as it was published.")
    return classes


def _whole(landmark: str) -> str:
    """A list that went through pandas may have 7.0 for 7, and must still match the category file."""
    return landmark.removesuffix(".0")


def _ids_on_disk(folder: Path) -> np.ndarray:
    """The sorted ids of the photos below `folder`: 4,096 listings instead of a `stat` per photo."""
    packed = bytearray()
    for leaf in folder.glob(_LEAVES):
        try:
            files = os.listdir(leaf)  # noqa: PTH208
        except OSError as error:
            raise UserError(f"Cannot list the folder {leaf}: {error.strerror}.") from error
        packed += bytes.fromhex("".join(file[:16] for file in files if _FILE.fullmatch(file)))
    if not packed:
        raise UserError(
            f"{folder} has no photos laid out as {photo_name('0123456789abcdef')}. "
            "Unpack the training shards there, or run `download gldv2`."
        )
    return np.sort(_unpacked(packed))


def _unpacked(packed: bytes | bytearray) -> np.ndarray:
    return np.frombuffer(packed, ">u8").astype(np.uint64)


def _among(ids: np.ndarray | np.uint64, sorted_ids: np.ndarray) -> np.ndarray:
    """`np.isin`, without its sort of `sorted_ids` at every call."""
    return sorted_ids.take(sorted_ids.searchsorted(ids), mode="clip") == ids
