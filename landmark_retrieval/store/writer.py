"""A photo's way into a store, for `extract` and for `evaluate`'s cache. `update_store` reads in that order.

This is the one file that joins a describer to a store. It imports torch only if there is something to describe.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike
from landmark_retrieval.store.catalogue import Catalogue, checksum, stamp
from landmark_retrieval.store.changes import Changes, absent, compare
from landmark_retrieval.store.commit import commit
from landmark_retrieval.store.damage import check_rows
from landmark_retrieval.store.drop_guard import refuse_suspect_drop, refuse_suspect_rebuild
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.manifest import DATA
from landmark_retrieval.store.opening import GivenModel, OpenedStore, open_for_update
from landmark_retrieval.store.photo_names import added_from_elsewhere
from landmark_retrieval.threads import cores, threaded_map

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer


@dataclass(frozen=True)
class Update:
    """How many photos were described, left as they were and dropped, and why each skipped one was.

    Attributes:
        repaired: How many of the described photos were in the store already, but damaged.
        turned: The described photos that the model set upright, and by how many quarter turns clockwise.
    """

    described: int
    unchanged: int
    dropped: int
    skipped: dict[str, str]
    repaired: int = 0
    turned: dict[str, int] = field(default_factory=dict)


def update_store(
    path: PathLike,
    root: PathLike,
    names: Iterable[str],
    describer: "Describer | Callable[[], Describer]",
    *,
    as_stored: bool = False,
    prune: bool = False,
) -> Update:
    """Make the store at `path` hold the photos `names` below `root`. Every torchrun process calls this.

    Args:
        describer: It must have the store's model, if there is one. Or a function that loads the store's own
            model, which is called only if there is something to describe.
        as_stored: Ignore EXIF orientations and colour profiles.
        prune: Go on even if much of the store would be dropped.
    """
    path, root = Path(path), Path(root).resolve()
    store: OpenedStore  # these two are set in the first process only
    changes: Changes
    with ExitStack() as stack:
        # 1. The first process compares the photos with the catalogue, and the descriptors with their checksums.
        def choose_photos() -> tuple[list[str], np.ndarray]:
            nonlocal store, changes
            if not (listed := list(dict.fromkeys(sorted(names)))):
                raise UserError(f"There are no photos in {root}.")
            model = None if callable(describer) else _given_model(describer)
            store = stack.enter_context(open_for_update(path, root, model, as_stored))
            if not prune and (others := added_from_elsewhere(store, root)):
                listed = sorted({*listed, *others})
            changes = compare(store.described, root, listed)
            if not prune:
                # Under another root, a known name with new content is probably another photo.
                replaced = changes.names if root == Path(store.manifest.root) else []
                dropped = absent(store.catalogue.names, changes.kept.names, changes.renamed, replaced)
                refuse_suspect_drop(store, root, dropped, changes.renamed)
                if store.lost_catalogue:
                    refuse_suspect_rebuild(store, root, len(listed))
            changes = changes.redescribing(~check_rows(changes.kept, path / DATA, store.manifest.dim))
            return changes.names, changes.stamps

        todo, stamps = distributed.on_first(choose_photos)

        # 2. Each process describes its share, and appends the descriptors to a new shard.
        unreadable = describe_to_shards(path / DATA, describer, root, todo, stamps, as_stored)

        # 3. The first process adds the new shards' photos to those that were kept, and commits the catalogue.
        def commit_photos() -> Update:
            new = read_journals(path / DATA, [*store.manifest.shards, *store.described.shards])
            catalogue, skipped = changes.kept.updated(*new), dict(sorted((changes.skipped | unreadable).items()))
            if all(name in skipped for name in catalogue.names):
                raise none_readable(root, skipped)
            dropped = absent(store.catalogue.names, catalogue.names, changes.renamed)
            if not prune:
                refuse_suspect_drop(store, root, dropped, changes.renamed)
            commit(store, catalogue, root)
            described = len(todo) - len(unreadable)
            unchanged = sum(name not in skipped for name in changes.kept.names)
            repaired = described if store.lost_catalogue else len(set(changes.damaged) - unreadable.keys())
            turned = newly_turned(catalogue, store.manifest.shards)
            return Update(described, unchanged, len(dropped), skipped, repaired, turned)

        return distributed.on_first(commit_photos)


def describe_to_shards(
    folder: Path,
    describer: "Describer | Callable[[], Describer]",
    root: Path,
    names: list[str],
    stamps: np.ndarray,
    as_stored: bool,
) -> dict[str, str]:
    """Each process writes a shard and its journal. All learn why each unreadable photo has no descriptor."""
    unreadable: dict[str, str] = {}
    if share := distributed.share(range(len(names))):
        mine = slice(share[0], share[-1] + 1)
        loaded = describer() if callable(describer) else describer
        write_shard(folder, _describe(loaded, root, names[mine], stamps[mine], as_stored, unreadable))
    return {name: reason for each in distributed.gather(unreadable) for name, reason in each.items()}


def none_readable(root: Path, skipped: dict[str, str]) -> UserError:
    reasons = some((f"{name} ({reason})" for name, reason in skipped.items()), 3)
    return UserError(f"None of the photos in {root} could be read: {reasons}.")


def _given_model(describer: "Describer") -> GivenModel:
    from landmark_retrieval.models.model_folder import write

    model = describer.model
    return GivenModel(model.dim, model.fingerprint, lambda folder: write(model, folder))


def _describe(
    describer: "Describer",
    root: Path,
    names: list[str],
    stamps: np.ndarray,
    as_stored: bool,
    unreadable: dict[str, str],
) -> Iterator[tuple[Entry, np.ndarray]]:
    """Each readable photo's entry and descriptor. The others go into `unreadable`, with the reason."""
    from landmark_retrieval.data.photos.reading import BadPhoto, Photo

    class Photos(Sequence[Photo]):
        """Made on demand: ten million of them would take gigabytes."""

        def __len__(self) -> int:
            return len(names)

        def __getitem__(self, index: Any) -> Any:
            return Photo(f"{root}/{names[index]}", as_stored=as_stored)

    def with_checksum(item: tuple[int, Any]) -> tuple[int, Any, int]:
        index, output = item
        with suppress(OSError):
            crc = checksum(f"{root}/{names[index]}")
            if stamp(f"{root}/{names[index]}") == tuple(stamps[index]):
                return index, output, crc
        return index, output, -1  # it changed while it was read, so the next run must describe it again

    outputs = enumerate(describer.stream(Photos()))
    for index, output, crc in threaded_map(with_checksum, outputs, cores(), ahead=cores()):
        if isinstance(output, BadPhoto):
            unreadable[names[index]] = output.reason
        else:
            entry = Entry(names[index], output.size, stamps[index].tolist(), crc, describer.precision, output.turns)
            yield entry, output.value.numpy()


def newly_turned(catalogue: Catalogue, committed: Sequence[str]) -> dict[str, int]:
    """The turned photos outside the `committed` shards. Those of a killed run count, since it reported nothing."""
    is_new = np.array([name not in committed for name in catalogue.shards], bool)[catalogue.records["shard"]]
    turns = catalogue.records["turns"]
    return {catalogue.names[at]: int(turns[at]) for at in np.flatnonzero(is_new & (turns != 0))}
