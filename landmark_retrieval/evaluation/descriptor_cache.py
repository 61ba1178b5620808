"""Describing with our model, and keeping the descriptors so that the next evaluation takes seconds.

Whole photos are kept in stores, and boxes and turned photos in a file each. What is damaged is described again.
"""

import io
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_digest

from landmark_retrieval import distributed
from landmark_retrieval.benchmarks.ground_truth import digest
from landmark_retrieval.data.photos.reading import BadPhoto, Photo
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import cache_folder, written_aside
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.store.catalogue import stamp
from landmark_retrieval.store.catalogue_files import read_catalogue
from landmark_retrieval.store.manifest import DATA, Manifest
from landmark_retrieval.store.reader import open_store
from landmark_retrieval.store.shards import Rows
from landmark_retrieval.store.writer import update_store

_CHECKSUM_BYTES = 8


class _View(NamedTuple):
    descriptor: np.ndarray
    turns: int


class DescriptorCache:
    """A describer, and the folder in which its descriptors are kept. Every torchrun process uses it alike."""

    def __init__(self, describer: Describer, cache: Path | None) -> None:
        self.describer = describer
        self.fingerprint = describer.model.fingerprint()
        settings = self.fingerprint, describer.precision, describer.device.type, describer.runtime.backend
        self.folder = (cache or cache_folder()) / f"evaluate-{digest([ascii(settings)])}"

    def whole(self, root: Path, names: Sequence[str], as_stored: bool) -> tuple[Rows, dict[str, int], dict[str, str]]:
        """Descriptors of whole photos below `root`, each readable photo's row, and why the rest have none."""
        path = self._store_path(root, as_stored)
        distributed.on_first(lambda: self._discard_if_unusable(path))
        earlier = []
        with suppress(UserError):  # there is no store yet, or its catalogue is damaged
            earlier = read_catalogue(path, Manifest.recover(path)).names  # another benchmark still wants these
        update = update_store(path, root, [*earlier, *names], self.describer, as_stored=as_stored, prune=True)
        store = open_store(path)
        distributed.barrier()
        row = {name: index for index, name in enumerate(store.names)}
        skipped = {name: update.skipped[name] for name in names if name in update.skipped}
        return store.descriptors, {name: row[name] for name in names if name not in skipped}, skipped

    def whole_turns(self, root: Path, names: Sequence[str], as_stored: bool) -> dict[str, int]:
        """After `whole`: those of `names` that the model turned, and by how many quarter turns clockwise."""
        store, asked = open_store(self._store_path(root, as_stored)), set(names)
        distributed.barrier()
        turned = {store.names[row]: int(store.turns[row]) for row in np.flatnonzero(store.turns)}
        return {name: turns for name, turns in turned.items() if name in asked}

    def views(self, photos: Mapping[str, Photo]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """The descriptors of a few boxes or turned photos, and why each of the rest could not be read."""
        views, skipped = self._views(photos)
        return {name: view.descriptor for name, view in views.items()}, skipped

    def view_turns(self, photos: Mapping[str, Photo]) -> dict[str, int]:
        """Those of the `views` that the model turned, and by how many quarter turns clockwise."""
        return {name: view.turns for name, view in self._views(photos)[0].items() if view.turns}

    def _store_path(self, root: Path, as_stored: bool) -> Path:
        return self.folder / f"store-{digest([ascii((str(root.resolve()), as_stored))])}"

    def _discard_if_unusable(self, store: Path) -> None:
        """An update repairs all but the loss of both manifests. Format 1 does not say which photos were turned."""
        if not (store / DATA).is_dir():
            return
        with suppress(UserError):
            manifest = Manifest.recover(store)
            is_format_1 = manifest.catalogue is not None and manifest.catalogue_checksum is None
            if not is_format_1 or self.describer.model.upright is None:
                return
        shutil.rmtree(store)

    def _views(self, photos: Mapping[str, Photo]) -> tuple[dict[str, _View], dict[str, str]]:
        paths = {name: self._view_path(photos[name]) for name in distributed.share(list(photos))}
        views = {name: view for name, path in paths.items() if (view := _read_view(path))}
        todo, skipped = [name for name in paths if name not in views], {}
        for name, output in zip(todo, self.describer.stream([photos[name] for name in todo]), strict=True):
            if isinstance(output, BadPhoto):
                skipped[name] = output.reason
            else:
                views[name] = _View(output.value.numpy(), output.turns)
                _write_view(paths[name], views[name])
        for other_views, other_skipped in distributed.gather((views, skipped)):
            views, skipped = views | other_views, skipped | other_skipped
        return views, skipped

    def _view_path(self, photo: Photo) -> Path:
        path, version = os.path.realpath(str(photo.source)), None
        with suppress(OSError):  # describing will say what is wrong with it
            version = stamp(path)
        enlarged = self.describer.model.backbone.enlarges_boxes
        key = ascii((path, version, photo.box, photo.turns, photo.as_stored, enlarged))
        return self.folder / "views" / f"{digest([key])}.npy"


def _write_view(path: Path, view: _View) -> None:
    """A `.npy` file, followed by a byte for the turns and by a checksum."""
    np.save(buffer := io.BytesIO(), view.descriptor)
    content = buffer.getvalue() + bytes([view.turns])
    with written_aside(path) as aside:
        aside.write_bytes(content + _view_checksum(path, content))


def _read_view(path: Path) -> _View | None:
    """None if it is not kept yet, or is damaged."""
    with suppress(OSError):
        written = path.read_bytes()
        content, checksum = written[:-_CHECKSUM_BYTES], written[-_CHECKSUM_BYTES:]
        if checksum == _view_checksum(path, content):
            return _View(np.load(io.BytesIO(content)), content[-1])
    return None


def _view_checksum(path: Path, content: bytes) -> bytes:
    """The file's name counts, so that one view cannot pass for another."""
    return xxh3_64_digest(path.name.encode() + content)
