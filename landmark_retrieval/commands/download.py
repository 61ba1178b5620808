"""`download`: a benchmark, or Google Landmarks v2."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from rich.text import Text

from landmark_retrieval.data import gldv2_files
from landmark_retrieval.data.downloads.data_set import Edition
from landmark_retrieval.data.gldv2_files import Split
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike

Name = Literal["gldv2", "oxford5k", "paris6k", "holidays", "roxford5k", "rparis6k"]


@dataclass(frozen=True)
class Downloaded:
    """How many published files (archives and lists) this run brought in, and how many were there.

    `edition` says which of Oxford's or Paris's photos the folder has.
    """

    name: str
    directory: Path
    fetched: int
    unchanged: int
    edition: Edition | None = None

    def as_json(self) -> dict[str, Any]:
        counts = {"fetched": self.fetched, "unchanged": self.unchanged}
        edition = {"edition": self.edition.name} if self.edition else {}
        return {"name": self.name, "directory": str(self.directory), **counts, **edition}

    def __rich__(self) -> Text:
        line = f"{self.name} is in {self.directory}: {self.fetched} fetched, {self.unchanged} already there."
        return Text(f"{line} It has {self.edition.description}." if self.edition else line)


def download(
    name: Name,
    directory: PathLike,
    *,
    split: Split = "train",
    shards: str | None = None,
    clean: bool = True,
    workers: int = 4,
    mirror: str | None = None,
) -> Downloaded:
    """Fetch and unpack a benchmark or Google Landmarks v2. A rerun resumes where the last one stopped.

    Args:
        name: What to fetch.
        directory: The folder to unpack into. Archives and Kaggle zips put there are used. Nothing is overwritten.
        split: For gldv2: the training set, the index and test photos for retrieval, or the test photos for recognition.
        shards: For gldv2: which archives to fetch, such as 0-9,42. All by default.
        clean: For gldv2's training set: keep only the photos on the clean list, 1.6 of 4.1 million.
        workers: How many files to fetch at a time.
        mirror: An address to fetch from in place of the publisher's, with the files under the same names.
    """
    from landmark_retrieval.benchmarks.protocols import PROTOCOLS
    from landmark_retrieval.data.downloads.fetching import fetch

    _check(name, split, shards, clean, workers, mirror)
    folder = Path(directory)
    if data_set := PROTOCOLS[name].download:
        return Downloaded(name, folder, *fetch(data_set.mirrored(mirror), folder, workers))

    from landmark_retrieval.data import gldv2_training

    archives = gldv2_files.archives(split, shards).mirrored(mirror)
    # The lists come first, since the clean one says which photos to keep.
    lists = fetch(gldv2_files.lists(split, clean).mirrored(mirror), folder, workers)
    keep = gldv2_training.listed_in(folder / gldv2_files.CLEAN_LIST) if split == "train" and clean else None
    photos = fetch(archives, folder, workers, keep)
    return Downloaded(name, folder, lists.new + photos.new, lists.unchanged + photos.unchanged)


def _check(name: str, split: str, shards: str | None, clean: bool, workers: int, mirror: str | None) -> None:
    for value, choices in (name, get_args(Name)), (split, get_args(Split)):
        if value not in choices:
            raise UserError(f"Cannot download {value!r}: choose from {', '.join(choices)}.")
    if name != "gldv2" and (split != "train" or shards is not None or not clean):
        raise UserError(f"--split, --shards and --clean are for gldv2, not {name}. Leave them out.")
    if workers < 1:
        raise UserError(f"--workers must be 1 or more, not {workers}.")
    if mirror is not None and not mirror.startswith(("http://", "https://", "ftp://", "file://")):
        raise UserError(f"--mirror {mirror!r} must start with http://, https://, ftp:// or file://.")
