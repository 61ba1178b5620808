"""Describing with our model, and keeping the descriptors so that the next evaluation takes seconds."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.benchmarks.ground_truth import digest
from landmark_retrieval.data.photos.reading import BadPhoto, Photo
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import written_aside
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.store.catalogue import stamp
from landmark_retrieval.store.reader import open_store
from landmark_retrieval.store.shards import Rows
from landmark_retrieval.store.writer import update_store


class DescriptorCache:
    """A describer, and the folder in which its descriptors are kept. Every torchrun process uses it alike."""

    def __init__(self, describer: Describer, cache: Path | None) -> None:
        self.describer = describer
        self.fingerprint = describer.model.fingerprint()
        settings = self.fingerprint, describer.precision, describer.device.type, describer.runtime.backend
        self.folder = (cache or _default_cache()) / f"evaluate-{digest([ascii(settings)])}"

    def whole(self, root: Path, names: Sequence[str], as_stored: bool) -> tuple[Rows, dict[str, int], dict[str, str]]:
        """Descriptors of whole photos below `root`, each readable photo's row, and why the rest have none."""
        path = self._store_path(root, as_stored)
        earlier = []
        with suppress(UserError):  # there is no store yet
            earlier = open_store(path).names  # another benchmark in the same folder still wants these
        update = update_store(path, root, [*earlier, *names], self.describer, as_stored=as_stored, prune=True)
        store = open_store(path)
        distributed.barrier()
        row = {name: index for index, name in enumerate(store.names)}
        skipped = {name: update.skipped[name] for name in names if name in update.skipped}
        return store.descriptors, {name: row[name] for name in names if name not in skipped}, skipped

    def whole_turns(self, root: Path, names: Sequence[str], as_stored: bool) -> dict[str, int]:
        """After `whole`: those of `names` that the model turned, and by how many quarter turns clockwise."""
        store, asked = open_store(self._store_path(root, as_stored)), set(names)
        turned = {store.names[row]: int(store.turns[row]) for row in np.flatnonzero(store.turns)}
        return {name: turns for name, turns in turned.items() if name in asked}

    def view_turns(self, photos: Mapping[str, Photo]) -> dict[str, int]:
        """Those of the `views` that the model turned, and by how many quarter turns clockwise."""
        outputs = zip(photos, self.describer.stream(list(photos.values())), strict=True)
        return {name: output.turns for name, output in outputs if not isinstance(output, BadPhoto) and output.turns}

    def views(self, photos: Mapping[str, Photo]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """The descriptors of a few boxes or turned photos, and why each of the rest could not be read."""
        names, rows, skipped = list(photos), {}, {}
        paths = {name: self._view_path(photos[name]) for name in names}
        mine = distributed.share(names)
        for name in mine:
            with suppress(OSError, ValueError, EOFError):  # not kept yet, or damaged: describe it again
                rows[name] = np.load(paths[name])
        todo = [name for name in mine if name not in rows]
        for name, output in zip(todo, self.describer.stream([photos[name] for name in todo]), strict=True):
            if isinstance(output, BadPhoto):
                skipped[name] = output.reason
                continue
            rows[name] = output.value.numpy()
            with written_aside(paths[name]) as aside, aside.open("wb") as file:
                np.save(file, rows[name])
        for other_rows, other_skipped in distributed.gather((rows, skipped)):
            rows, skipped = rows | other_rows, skipped | other_skipped
        return rows, skipped

    def _store_path(self, root: Path, as_stored: bool) -> Path:
        return self.folder / f"store-{digest([ascii((str(root.resolve()), as_stored))])}"

    def _view_path(self, photo: Photo) -> Path:
        path, version = os.path.realpath(str(photo.source)), None
        with suppress(OSError):  # describing will say what is wrong with it
            version = stamp(path)
        enlarged = self.describer.model.backbone.enlarges_boxes
        key = ascii((path, version, photo.box, photo.turns, photo.as_stored, enlarged))
        return self.folder / "views" / f"{digest([key])}.npy"


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "landmark-retrieval"
