"""What every CSV file of photos has: a column of paths, as any system writes them."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path

from landmark_retrieval.data.photos.spelling import Spellings

PATH_COLUMN = (
    *("path", "file", "filename", "file_name", "filepath", "file_path", "image_path", "image", "photo"),
    "sourcefile",  # ExifTool's
)


def path_speller(table: Path) -> Callable[[str], str]:
    """A function from a path in `table` to that path as the disk spells it."""
    folder, disk = os.fspath(table.parent), Spellings()
    return lambda path: disk.as_on_disk(posixpath.normpath(path.replace("\\", "/")), folder)
