import os
import re
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from PIL import ExifTags, Image

from landmark_retrieval import Runtime, extract

MARKUP = '<img src=x onerror=document.title=1> "l\'été" & 50% #1+?.jpg'
NOT_UTF8 = os.fsdecode(b"caf\xe9.jpg")


class Collection(NamedTuple):
    root: object
    store: object
    names: list[str]
    markup: str = MARKUP
    not_utf8: str = NOT_UTF8


def pattern(seed, size=(128, 96)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize(size)


@pytest.fixture(scope="session")
def collection(tmp_path_factory, photo_classes, tiny_model):
    """70 photos. `turned.jpg` is stored sideways. Upright, it is class_0/0.jpg beside class_3/0.jpg."""
    folder = tmp_path_factory.mktemp("collection")
    root = shutil.copytree(photo_classes, folder / "photos")
    (root / "lone").mkdir()
    for seed, name in enumerate(
        [MARKUP, NOT_UTF8, "e\u0301glise.jpg", *(f"lone/{at:02}.jpg" for at in range(42))], 100
    ):
        pattern(seed).save(root / name)
    halves = np.hstack([np.asarray(Image.open(root / f"class_{label}/0.jpg")) for label in (0, 3)])
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(halves)).save(root / "turned.jpg", exif=exif, quality=95)
    extract(root, model=tiny_model, out=folder / "store", runtime=Runtime("cpu", "float32"))
    return Collection(root, folder / "store", sorted(str(path.relative_to(root)) for path in root.rglob("*.jpg")))


@pytest.fixture(scope="session")
def url(collection):
    """That of the command itself, running on loopback."""
    options = "--port 0 --max_upload 1 --device cpu --backend torch --precision float32"
    command = [sys.executable, "-m", "landmark_retrieval", "serve", collection.store, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            announced = re.search(r"Serving 70 photos at (\S+)", line := process.stderr.readline())
            assert announced, line
            yield announced[1]
        finally:
            process.send_signal(signal.SIGINT)
            complaints = process.communicate(timeout=60)[1]
    assert (process.returncode, complaints) == (0, "")
