"""Where the benchmarks and Google Landmarks v2 are published."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from landmark_retrieval.errors import UserError

Name = Literal["gldv2", "oxford5k", "paris6k", "holidays", "roxford5k", "rparis6k"]
Split = Literal["train", "retrieval"]


@dataclass(frozen=True)
class Source:
    """One published file. `name` is its path below `base`, and below the folder that it is fetched to."""

    base: str
    name: str
    md5: str | None = None  # the name of its checksum file, if there is one

    @property
    def url(self) -> str:
        return f"{self.base.rstrip('/')}/{self.name}"

    @property
    def is_archive(self) -> bool:
        return self.name.endswith((".tar", ".tgz", ".tar.gz"))


_GLDV2 = "https://s3.amazonaws.com/google-landmark"
_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/oxbuildings"
_PARIS = "https://www.robots.ox.ac.uk/~vgg/data/parisbuildings"
_HOLIDAYS = "ftp://ftp.inrialpes.fr/pub/lear/douze/data"
_REVISITED = "https://cmp.felk.cvut.cz/revisitop/data/datasets"

_OXFORD_PHOTOS = [Source(_OXFORD, "oxbuild_images-v1.tgz")]
_PARIS_PHOTOS = [Source(_PARIS, "paris_1-v1.tgz"), Source(_PARIS, "paris_2-v1.tgz")]

BENCHMARKS = {
    "oxford5k": [*_OXFORD_PHOTOS, Source(_OXFORD, "gt_files_170407.tgz")],
    "paris6k": [*_PARIS_PHOTOS, Source(_PARIS, "paris_120310.tgz")],
    "holidays": [Source(_HOLIDAYS, "jpg1.tar.gz"), Source(_HOLIDAYS, "jpg2.tar.gz")],
    "roxford5k": [*_OXFORD_PHOTOS, Source(f"{_REVISITED}/roxford5k", "gnd_roxford5k.pkl")],
    "rparis6k": [*_PARIS_PHOTOS, Source(f"{_REVISITED}/rparis6k", "gnd_rparis6k.pkl")],
}

CLEAN_LIST = "metadata/train_clean.csv"
_LISTS = {
    "train": [CLEAN_LIST, "metadata/train_label_to_category.csv"],
    "retrieval": ["metadata/index.csv", "metadata/test.csv", "ground_truth/retrieval_solution_v2.1.csv"],
}
_SHARDS = {"train": {"train": 500}, "retrieval": {"index": 100, "test": 20}}


def gldv2_lists(split: Split, clean: bool) -> list[Source]:
    """The CSV files of a split. The full training list is left out when only clean photos are kept."""
    full = ["metadata/train.csv"] if split == "train" and not clean else []
    return [Source(_GLDV2, name) for name in _LISTS[split] + full]


def gldv2_shards(split: Split, shards: str | None) -> list[Source]:
    """The archives of a split: all, or those that `shards` numbers, as in `0-9,42`."""
    counts = _SHARDS[split]
    most = max(counts.values())
    numbers = range(most) if shards is None else _numbers(shards, most)
    return [
        Source(_GLDV2, f"{folder}/images_{n:03}.tar", f"md5sum/{folder}/md5.images_{n:03}.txt")
        for folder, count in counts.items()
        for n in numbers
        if n < count
    ]


def mirrored(sources: list[Source], mirror: str | None) -> list[Source]:
    """The same files, from `mirror` if there is one."""
    if mirror is None:
        return sources
    if not mirror.startswith(("http://", "https://", "ftp://", "file://")):
        raise UserError(f"--mirror {mirror!r} must start with http://, https://, ftp:// or file://.")
    return [replace(source, base=mirror) for source in sources]


def _numbers(ranges: str, count: int) -> list[int]:
    numbers: set[int] = set()
    for part in ranges.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < count:
            raise UserError(f"--shards {ranges!r} must be numbers or ranges within 0-{count - 1}, like 0-9,42.")
        numbers.update(range(first, last + 1))
    return sorted(numbers)
