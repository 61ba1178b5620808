"""Bringing a store in line with its photos. torch is imported only if there is a model to run or compare."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.config import Runtime
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import STORE_MANIFEST, STORE_MODEL, PathLike, locked
from landmark_retrieval.outputs import require_our_folder
from landmark_retrieval.store import changes
from landmark_retrieval.store.catalogue import checksum, stamp
from landmark_retrieval.store.commit import commit, sweep
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.reader import DATA, Manifest, Store, model_digest
from landmark_retrieval.threads import cores, threaded_map

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model import Model


@dataclass(frozen=True)
class Update:
    """How many photos were described, left as they were and dropped, and why each skipped one was."""

    described: int
    unchanged: int
    dropped: int
    skipped: dict[str, str]


def update_store(
    path: PathLike,
    root: PathLike,
    names: Iterable[str],
    describer: "Describer | Runtime",
    *,
    as_stored: bool = False,
    prune: bool = False,
) -> Update:
    """Make the store at `path` hold the photos `names` below `root`. Every torchrun process calls this.

    Args:
        describer: It must have the store's model, if there is one. Given only a `Runtime`, the store's own
            model is loaded, should there be anything to describe.
        as_stored: Ignore EXIF orientations and colour profiles.
        prune: Go on even if much of the store would be dropped.
    """
    path, root = Path(path), Path(root).resolve()
    model = None if isinstance(describer, Runtime) else describer.model
    writer: _Writer  # in the first process only
    with ExitStack() as stack:

        def begin() -> tuple[list[str], np.ndarray]:
            nonlocal writer
            listed = list(dict.fromkeys(sorted(names)))
            if not listed:
                raise UserError(f"There are no photos in {root}.")
            require_our_folder(path, STORE_MANIFEST, "store")
            stack.enter_context(locked(path, f"Another process is writing the store {path}. Run again after it."))
            writer = _Writer(_open_or_create(path, root, model, as_stored), root, listed, prune)
            return writer.plan.names, writer.plan.stamps

        todo, stamps = distributed.on_first(begin)
        skipped: dict[str, str] = {}
        if mine := distributed.share(range(len(todo))):
            part = slice(mine[0], mine[-1] + 1)
            ready = _load(path, describer) if isinstance(describer, Runtime) else describer
            write_shard(path / DATA, _describe(ready, root, todo[part], stamps[part], as_stored, skipped))
        skipped = {name: reason for each in distributed.gather(skipped) for name, reason in each.items()}
        return distributed.on_first(lambda: writer.finish(skipped))


def has_begun(path: Path) -> bool:
    """Whether `path` is a store that holds descriptors, if only from a killed run, and so is tied to its model."""
    if not (path / STORE_MANIFEST).is_file():
        return False
    return Manifest.read(path).catalogue is not None or any(read_journals(path / DATA, []))


class _Writer:
    """The first process's part: the plan before the describing, and the commit after it."""

    def __init__(self, store: Store, root: Path, names: list[str], prune: bool) -> None:
        self.store, self.root, self.prune = store, root, prune
        known = store.catalogue.updated(*read_journals(store.path / DATA, store.catalogue.shards))
        self.earlier = known.shards
        journals = (Path(name).with_suffix(".journal").name for name in known.shards)
        sweep(store.path, {store.manifest.catalogue, *store.catalogue.shards, *known.shards, *journals})
        self.plan = changes.plan(known, root, names)
        # Under another root, a known name with new content is probably another photo.
        self._dropped(self.plan.kept.names, self.plan.names if root == store.root else [])

    def finish(self, unreadable: dict[str, str]) -> Update:
        plan, skipped = self.plan, dict(sorted((self.plan.skipped | unreadable).items()))
        catalogue = plan.kept.updated(*read_journals(self.store.path / DATA, self.earlier))
        if all(name in skipped for name in catalogue.names):
            reasons = some((f"{name} ({reason})" for name, reason in skipped.items()), 3)
            raise UserError(f"None of the photos in {self.root} could be read: {reasons}.")
        dropped = self._dropped(catalogue.names)
        commit(self.store, catalogue, self.root)
        unchanged = sum(name not in skipped for name in plan.kept.names)
        return Update(len(plan.names) - len(unreadable), unchanged, dropped, skipped)

    def _dropped(self, *remaining: list[str]) -> int:
        lost = changes.absent(self.store.names, self.plan.renamed, *remaining)
        if not self.prune:
            changes.refuse_loss(self.store, self.root, lost, self.plan.renamed)
        return len(lost)


def _open_or_create(path: Path, root: Path, model: "Model | None", as_stored: bool) -> Store:
    is_new = model is not None and not has_begun(path)
    manifest = Manifest(model.dim, str(root), as_stored) if model and is_new else Manifest.read(path)
    if manifest.as_stored != as_stored:
        how = "ignores" if manifest.as_stored else "applies"
        raise UserError(f"The store {path} {how} EXIF orientation, unlike this run. Choose a new store.")
    if model is not None:
        from landmark_retrieval.models import model_folder

        if is_new:
            manifest.write(path)
            model_folder.write(model, path / STORE_MODEL)
            manifest = replace(manifest, model=model_digest(path))
            manifest.write(path)
        elif model_folder.load(path).fingerprint() != model.fingerprint():
            raise UserError(
                f"The store {path} was made with another model or other preprocessing. Leave out --model to "
                "keep the store's own, or choose a new --out."
            )
    (path / DATA).mkdir(exist_ok=True)
    return Store(path, manifest)


def _load(path: Path, runtime: Runtime) -> "Describer":
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model_folder import load

    return Describer(load(path), runtime)


def _describe(
    describer: "Describer",
    root: Path,
    names: list[str],
    stamps: np.ndarray,
    as_stored: bool,
    skipped: dict[str, str],
) -> Iterator[tuple[Entry, np.ndarray]]:
    """Each readable photo's entry and descriptor. The others go into `skipped`."""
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
            value = checksum(f"{root}/{names[index]}")
            if stamp(f"{root}/{names[index]}") == tuple(stamps[index]):
                return index, output, value
        return index, output, -1  # it changed while it was read, so the next run must describe it again

    outputs = enumerate(describer.stream(Photos()))
    for index, output, value in threaded_map(with_checksum, outputs, cores(), ahead=cores()):
        if isinstance(output, BadPhoto):
            skipped[names[index]] = output.reason
        else:
            entry = Entry(names[index], output.size, stamps[index].tolist(), value, describer.precision)
            yield entry, output.value.numpy()
