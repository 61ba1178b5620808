"""Kaggle's file for landmark recognition: `id,landmarks`, then `ID,LABEL CONFIDENCE`, or `ID,` for none."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from landmark_retrieval.data.csv_files import as_text
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import write_manifest
from landmark_retrieval.outputs import BLANK_SIGNATURE

# Ids may start with - or @, as Mapillary's do. Without brackets or operators, a spreadsheet has nothing to run.
_INERT = re.compile(r"[\w.@-]+")


def submission_ids(paths: Sequence[str]) -> list[str]:
    """Each file's name without its suffix; or, if two would be the same, its path from the folder that holds all."""
    ids = [Path(path).stem for path in paths]
    if len(set(ids)) < len(ids):
        absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
        top = os.path.commonpath([path.parent for path in absolute])
        ids = [path.relative_to(top).with_suffix("").as_posix() for path in absolute]
    if repeated := [each for each, count in Counter(ids).items() if count > 1]:
        raise UserError(f"A submission has one row an id, and several queries have the id {some(repeated)}. Keep one.")
    return ids


def write_submission(path: Path, about: Path, answers: Iterable[tuple[str, str | None, float]]) -> None:
    """Write each (id, label, confidence). The format has no room for our signature, which goes to `about`."""
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "landmarks"])
        for photo, label, confidence in answers:
            writer.writerow([_cell(photo), f"{_cell(label)} {confidence!r}" if label else ""])
    write_manifest(about, "submission", 1, {"signature": BLANK_SIGNATURE.decode()})


def _cell(text: str) -> str:
    return text if _INERT.fullmatch(text) else as_text(text)
