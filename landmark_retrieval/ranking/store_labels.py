"""The labels of a store's photos, from their folders or from a CSV file. The photos themselves need not be there."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from landmark_retrieval import progress
from landmark_retrieval.data.labelled import folder_labels, table_labels
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.store.reader import Store


def store_labels(store: Store, table: Path | None, root: Path) -> list[str | None]:
    """One for each row, or None for a photo that has none. `root` is where the photos are now."""
    if table is None:
        try:
            labels = list(folder_labels(store.names, store.root).values())
        except UserError as error:
            raise UserError(f"{error} Or list the store's labels with --labels.") from error
    else:
        labels = _listed_labels(store, table, root)
    if unlabelled := [name for name, label in zip(store.names, labels, strict=True) if not label]:
        progress.say(f"These photos have no label, and count as no landmark: {some(unlabelled)}.")
    return [label or None for label in labels]


def _listed_labels(store: Store, table: Path, root: Path) -> list[str]:
    listed = {normalize("NFC", key): label for key, label in table_labels(table, may_be_blank=True).items()}
    # Of the ways to name a photo, the one that fits most of the list counts: another may fit some by accident.
    best, most = [], 0
    for keys in _namings(list(store.names), table, root):
        keys = [normalize("NFC", key) for key in keys]
        if (count := len(listed.keys() & set(keys))) > most:
            best, most = keys, count
    if not any(labels := [listed.get(key, "") for key in best]):
        raise UserError(
            f"{table} labels none of the store's photos: it lists {some(listed, 2) or 'nothing'}, and the store has "
            f"{some(store.names[:2])}. Give each photo's name in the store, its path from the CSV file, or its id."
        )
    if most < sum(key in listed for key in best):
        shared = [key for key, count in Counter(best).items() if count > 1 and key in listed]
        raise UserError(f"In {table}, {some(shared)} could be several of the store's photos. List whole paths.")
    return labels


def _namings(names: list[str], table: Path, root: Path) -> Iterator[list[str]]:
    """By the path from the table's folder, the name in the store, the absolute path, the file's name, and its id."""
    top = Path(os.path.relpath(root.resolve(), table.resolve().parent)).as_posix()
    yield [posixpath.normpath(f"{top}/{name}") for name in names]
    yield names
    for absolute in {root.absolute().as_posix(), root.resolve().as_posix()}:
        yield [posixpath.join(absolute, name) for name in names]
    yield (files := [posixpath.basename(name) for name in names])
    yield [posixpath.splitext(file)[0] for file in files]
