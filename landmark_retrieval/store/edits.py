"""Adding and removing a few photos without going through the rest. `extract` as a whole is in writer.py."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike
from landmark_retrieval.store.catalogue import UNNUMBERED, Catalogue
from landmark_retrieval.store.changes import Changes, compare
from landmark_retrieval.store.commit import commit_changes
from landmark_retrieval.store.journal import read_journals
from landmark_retrieval.store.manifest import DATA
from landmark_retrieval.store.opening import as_writer, require_same_model
from landmark_retrieval.store.photo_names import held_names, names_from_root
from landmark_retrieval.store.reader import Store
from landmark_retrieval.store.writer import Update, describe_to_shards, newly_turned, none_readable

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer

_WAIT_SECONDS = 60


def add_photos(
    earlier: Store,
    folder: Path,
    photos: Sequence[str],
    describer: "Describer | Callable[[], Describer]",
    root: Path,
) -> Update:
    """Describe those of `photos` that are new or changed, and commit them. Every torchrun process calls this.

    Args:
        earlier: The store at any revision. Only what has changed since is read.
        photos: Their names below `folder`, as `find_photos` gives them.
        describer: As for `update_store`.
        root: Where the store's photos are.
    """
    if not root.is_dir():  # under names from a root that has moved, known photos would be added a second time
        raise UserError(f"The photos of the store {earlier.path} are not in {root}. Say where they are with --root.")
    names, data = names_from_root(folder, photos, root), earlier.path / DATA
    if not callable(describer):
        require_same_model(earlier.path, earlier.manifest, describer.model.fingerprint())
    store: Store  # these three are set in the first process only
    unfinished: list[str]
    changes: Changes
    with ExitStack() as stack:

        def choose_photos() -> tuple[list[str], np.ndarray]:
            nonlocal store, unfinished, changes
            store = stack.enter_context(_latest(earlier))
            left = list(read_journals(data, store.manifest.shards))
            unfinished = [shard for each in left for shard in each.shards]
            changes = compare(_held(store, names).updated(*left), root, names)
            return changes.names, changes.stamps

        todo, stamps = distributed.on_first(choose_photos)
        unreadable = describe_to_shards(data, describer, root, todo, stamps, earlier.as_stored)

        def commit_photos() -> Update:
            skipped = dict(sorted((changes.skipped | unreadable).items()))
            if len(skipped) == len(names):
                raise none_readable(root, skipped)
            described = changes.kept.updated(*read_journals(data, [*store.manifest.shards, *unfinished]))
            added = described.take(np.flatnonzero(described.records["serial"] == UNNUMBERED))
            if added.names:
                commit_changes(store, added, [], unfinished)
            unchanged = sum(name not in skipped for name in changes.kept.names)
            turned = newly_turned(added, store.manifest.shards)
            return Update(len(todo) - len(unreadable), unchanged, 0, skipped, turned=turned)

        return distributed.on_first(commit_photos)


def remove_photos(earlier: Store, photos: PathLike | Sequence[PathLike], root: Path | None = None) -> list[str]:
    """Commit the store without `photos`, and return their names. Each is a photo or a folder, by name or by path."""
    given = [photos] if isinstance(photos, str | Path) else photos
    with _latest(earlier) as store:
        found = {os.fspath(photo): held_names(store, photo, root or store.root) for photo in given}
        if unknown := [photo for photo, names in found.items() if not names]:
            raise UserError(
                f"The store {store.path} has no {some(map(repr, unknown))}, so nothing was removed. "
                f"Give names as `search` prints them, such as {store.name(0)!r}."
            )
        removed = sorted(set().union(*found.values()))
        if len(removed) == len(store):
            raise UserError(f"That would leave no photo in the store {store.path}. Add another first, or delete it.")
        if removed:
            left = read_journals(store.path / DATA, store.manifest.shards)
            commit_changes(store, Catalogue(), removed, [shard for each in left for shard in each.shards])
        return removed


@contextmanager
def _latest(earlier: Store) -> Iterator[Store]:
    with as_writer(earlier.path, _WAIT_SECONDS):
        yield earlier.latest()


def _held(store: Store, names: list[str]) -> Catalogue:
    """Those of the sorted `names` that the store has."""
    positions = {name: at for name in names if (at := store.position(name)) is not None}
    return Catalogue(list(positions), store.records(np.fromiter(positions.values(), np.int64)), store.amended.shards)
