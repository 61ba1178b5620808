"""Where the benchmarks and Google Landmarks v2 are published."""

import re
from typing import Literal

from landmark_retrieval.data.downloads.catalogue import DataSet, Edition, Source
from landmark_retrieval.errors import UserError

Name = Literal["gldv2", "oxford5k", "paris6k", "holidays", "roxford5k", "rparis6k"]
Split = Literal["train", "retrieval"]

# Oxford and Paris

_OXFORD = (
    "https://thor.robots.ox.ac.uk/datasets/oxford-buildings",
    "https://thor.robots.ox.ac.uk/oxbuildings",
    "https://www.robots.ox.ac.uk/~vgg/data/oxbuildings",
)
_PARIS = (
    "https://thor.robots.ox.ac.uk/datasets/paris-buildings",
    "https://thor.robots.ox.ac.uk/parisbuildings",
    "https://www.robots.ox.ac.uk/~vgg/data/parisbuildings",
)
# Kaggle's client names a zip after its data set. A browser saves each as archive.zip.
_KAGGLE = "oxbuildings", "roxfordparis", "archive"
_OXFORD_TAGS = (
    "all_souls|ashmolean|balliol|bodleian|christ_church|cornmarket|hertford|jesus|keble|magdalen|new|oriel|"
    "oxford|pitt_rivers|radcliffe_camera|trinity|worcester"
)


def _photos(city: str, addresses: tuple[str, ...], stems: list[str], loose: tuple[str, str]) -> tuple[Edition, ...]:
    def archives(suffix: str) -> tuple[Source, ...]:
        return tuple(Source(stem + suffix, addresses, zips=_KAGGLE) for stem in stems)

    zipped = Source(f"{city}-photos", zips=_KAGGLE, loose=loose)
    return (
        Edition("original", "the original photos", archives(".tgz")),
        Edition("kaggle", "Kaggle's copy of the photos, probably the original ones", (zipped,)),
        Edition("blurred", "the photos with blurred faces (-v1)", archives("-v1.tgz")),
    )


def _revisited_labels(name: str) -> Source:
    # Its authors' own script uses plain HTTP.
    addresses = tuple(f"{scheme}://cmp.felk.cvut.cz/revisitop/data/datasets/{name}" for scheme in ("https", "http"))
    return Source(f"gnd_{name}.pkl", addresses, zips=_KAGGLE)


_OXFORD_PHOTOS = _photos("oxford", _OXFORD, ["oxbuild_images"], (rf"(?:{_OXFORD_TAGS})_[0-9]{{6}}\.jpg", r"\g<0>"))
_PARIS_PHOTOS = _photos("paris", _PARIS, ["paris_1", "paris_2"], (r"paris_([a-z]+)_[0-9]{6}\.jpg", r"paris/\1/\g<0>"))

OXFORD5K = DataSet((Source("gt_files_170407.tgz", _OXFORD, zips=_KAGGLE),), _OXFORD_PHOTOS)
PARIS6K = DataSet((Source("paris_120310.tgz", _PARIS, zips=_KAGGLE),), _PARIS_PHOTOS)
ROXFORD5K = DataSet((_revisited_labels("roxford5k"),), _OXFORD_PHOTOS)
RPARIS6K = DataSet((_revisited_labels("rparis6k"),), _PARIS_PHOTOS)

# Holidays

_INRIA = "ftp://ftp.inrialpes.fr/pub/lear/douze/data", "http://pascal.inrialpes.fr/data/holidays"

HOLIDAYS = DataSet((Source("jpg1.tar.gz", _INRIA), Source("jpg2.tar.gz", _INRIA)))

BENCHMARKS = {
    "oxford5k": OXFORD5K,
    "paris6k": PARIS6K,
    "holidays": HOLIDAYS,
    "roxford5k": ROXFORD5K,
    "rparis6k": RPARIS6K,
}

# Google Landmarks v2

_GLDV2 = ("https://s3.amazonaws.com/google-landmark",)
CLEAN_LIST = "metadata/train_clean.csv"
_LISTS = {
    "train": [CLEAN_LIST, "metadata/train_label_to_category.csv"],
    "retrieval": ["metadata/index.csv", "metadata/test.csv", "ground_truth/retrieval_solution_v2.1.csv"],
}
_SHARDS = {"train": {"train": 500}, "retrieval": {"index": 100, "test": 20}}


def gldv2_lists(split: Split, clean: bool) -> DataSet:
    """The CSV files of a split. The full training list is left out when only clean photos are kept."""
    full = ["metadata/train.csv"] if split == "train" and not clean else []
    return DataSet(tuple(Source(name, _GLDV2) for name in _LISTS[split] + full))


def gldv2_shards(split: Split, shards: str | None) -> DataSet:
    """The archives of a split: all, or those that `shards` numbers, as in `0-9,42`."""
    counts = _SHARDS[split]
    most = max(counts.values())
    numbers = range(most) if shards is None else _numbers(shards, most)
    archives = (
        Source(f"{folder}/images_{n:03}.tar", _GLDV2, md5=f"md5sum/{folder}/md5.images_{n:03}.txt")
        for folder, count in counts.items()
        for n in numbers
        if n < count
    )
    return DataSet(tuple(archives))


def _numbers(ranges: str, count: int) -> list[int]:
    numbers: set[int] = set()
    for part in ranges.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < count:
            raise UserError(f"--shards {ranges!r} must be numbers or ranges within 0-{count - 1}, like 0-9,42.")
        numbers.update(range(first, last + 1))
    return sorted(numbers)
