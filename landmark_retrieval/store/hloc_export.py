"""A store as the HDF5 file of global descriptors that hloc reads."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from landmark_retrieval.store.export_formats import append_signature, require_names
from landmark_retrieval.store.reader import Store


def write_hloc(path: Path, store: Store) -> None:
    """hloc takes the parent of every dataset for a photo, so there are no other datasets."""
    require_names(store.names, lambda name: name.encode(errors="ignore").decode() == name, "that are not UTF-8")
    # Off the main thread, where Ctrl-C cannot make one of HDF5's writes fail.
    with _UnfailingFile(path) as file, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(_fill, file, store).result()
        except KeyboardInterrupt as interrupt:
            file.error = interrupt
    if file.error is not None:
        raise file.error
    append_signature(path)


def _fill(file: "_UnfailingFile", store: Store) -> None:
    descriptors = (descriptor for block in store.blocks() for descriptor in block)
    timeless = h5p.create(h5p.DATASET_CREATE)
    timeless.set_obj_track_times(False)  # so that one store always gives the same file
    with h5py.File(file, "w", libver=("v108", "v108")) as photos:
        for name, descriptor, size in zip(store.names, descriptors, store.sizes, strict=True):
            if file.error is not None:
                return
            group = photos.create_group(name)
            # h5py's low-level calls: for arrays this small, `group[key] = values` takes much longer.
            for key, values in (b"global_descriptor", descriptor), (b"image_size", size.astype(np.int64)):
                kind, shape = h5t.py_create(values.dtype), h5s.create_simple(values.shape)
                h5d.create(group.id, key, kind, shape, timeless).write(h5s.ALL, h5s.ALL, values)


class _UnfailingFile(io.FileIO):
    """HDF5 cannot close a file once a write has failed, and crashes the process (h5py's issue 914).

    So the first `error` is only noted, and later writes go to memory, from where HDF5 can read them back.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and self.error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        if rest:
            self._unwritten.append((self.tell(), bytes(rest)))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, target = self.tell(), memoryview(buffer)
        count = super().readinto(target) or 0
        target[count:] = bytes(len(target) - count)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(target), offset + len(data))
            if first < last:
                target[first - start : last - start] = data[first - offset : last - offset]
        return len(target)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0
