"""Where Google Landmarks v2 is published: its training set and its two benchmarks."""

import re
from typing import Literal

from landmark_retrieval.data.downloads.data_set import DataSet, Source
from landmark_retrieval.errors import UserError

Split = Literal["train", "retrieval", "recognition"]

_GLDV2 = ("https://s3.amazonaws.com/google-landmark",)
CLEAN_LIST = "metadata/train_clean.csv"
_LISTS = {
    "train": [CLEAN_LIST, "metadata/train_label_to_category.csv"],
    "retrieval": ["metadata/index.csv", "metadata/test.csv", "ground_truth/retrieval_solution_v2.1.csv"],
    "recognition": ["metadata/test.csv", "ground_truth/recognition_solution_v2.1.csv"],
}
_SHARDS = {"train": {"train": 500}, "retrieval": {"index": 100, "test": 20}, "recognition": {"test": 20}}


def lists(split: Split, clean: bool) -> DataSet:
    """The CSV files of a split. The full training list is left out when only clean photos are kept."""
    full = ["metadata/train.csv"] if split == "train" and not clean else []
    return DataSet(tuple(Source(name, _GLDV2) for name in _LISTS[split] + full))


def archives(split: Split, shards: str | None) -> DataSet:
    """The archives of a split: all, or those that `shards` numbers, as in `0-9,42`."""
    counts = _SHARDS[split]
    most = max(counts.values())
    numbers = range(most) if shards is None else _numbers(shards, most)
    tars = (
        Source(f"{folder}/images_{n:03}.tar", _GLDV2, md5=f"md5sum/{folder}/md5.images_{n:03}.txt")
        for folder, count in counts.items()
        for n in numbers
        if n < count
    )
    return DataSet(tuple(tars))


def _numbers(ranges: str, count: int) -> list[int]:
    numbers: set[int] = set()
    for part in ranges.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < count:
            raise UserError(f"--shards {ranges!r} must be numbers or ranges within 0-{count - 1}, like 0-9,42.")
        numbers.update(range(first, last + 1))
    return sorted(numbers)
