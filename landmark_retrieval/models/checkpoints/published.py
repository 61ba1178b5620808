"""Published models by name: fetched from their authors once, converted and cached. Importing this needs no torch."""

import hashlib
import shutil
from pathlib import Path
from threading import Event
from typing import NamedTuple

from landmark_retrieval import progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, cache_folder


class Published(NamedTuple):
    """A checkpoint's address, the project whose licence applies, and the start of its SHA-256 if that is known."""

    url: str
    project: str
    sha256: str = ""


def _hloc(dataset: str) -> Published:
    url = f"https://cvg-data.inf.ethz.ch/hloc/netvlad/{dataset}_struct.mat"
    return Published(url, "https://github.com/Relja/netvlad")


def _cirtorch(file: str) -> Published:
    """By torch.hub's convention, a file's name ends with the start of its hash."""
    folder = "gl18" if file.startswith("gl18") else "retrieval-SfM-120k"
    url = f"http://cmp.felk.cvut.cz/cnnimageretrieval/data/networks/{folder}/{file}.pth"
    return Published(url, "https://github.com/filipradenovic/cnnimageretrieval-pytorch", file.rpartition("-")[2])


def _patch_netvlad(file: str) -> Published:
    url = f"https://huggingface.co/TobiasRobotics/Patch-NetVLAD/resolve/main/{file}.pth.tar?download=true"
    return Published(url, "https://github.com/QVPR/Patch-NetVLAD")


def _places(project: str, **dims: range) -> dict[str, Published]:
    """For each backbone, the lengths of its descriptors as powers of two."""
    home = f"https://github.com/gmberton/{project}"
    return {
        f"{project}-{backbone}-{2**power}".lower(): Published(
            f"{home}/releases/download/v1.0/{backbone}_{2**power}_{project.lower()}.pth", home
        )
        for backbone, powers in dims.items()
        for power in powers
    }


PUBLISHED = {
    "netvlad-pitts30k": _hloc("Pitts30K"),
    "netvlad-tokyotm": _hloc("TokyoTM"),
    **{
        f"patchnetvlad-{dataset}-{dim}": _patch_netvlad(f"{dataset}_WPCA{dim}")
        for dataset in ("mapillary", "pitts")
        for dim in (128, 512, 4096)
    },
    "gl18-resnet50-gem": _cirtorch("gl18-tl-resnet50-gem-w-83fdc30"),
    "gl18-resnet101-gem": _cirtorch("gl18-tl-resnet101-gem-w-a4d43db"),
    "gl18-resnet152-gem": _cirtorch("gl18-tl-resnet152-gem-w-21278d5"),
    "sfm120k-vgg16-gem": _cirtorch("retrievalSfM120k-vgg16-gem-b4dcdc6"),
    "sfm120k-resnet101-gem": _cirtorch("retrievalSfM120k-resnet101-gem-b80fb85"),
    "sfm120k-resnet50-gem-w": _cirtorch("rSfM120k-tl-resnet50-gem-w-97bf910"),
    "sfm120k-resnet101-gem-w": _cirtorch("rSfM120k-tl-resnet101-gem-w-a155e54"),
    "sfm120k-resnet152-gem-w": _cirtorch("rSfM120k-tl-resnet152-gem-w-f39cada"),
    **_places("CosPlace", VGG16=range(6, 10), ResNet18=range(5, 10)),
    **_places("CosPlace", ResNet50=range(5, 12), ResNet101=range(5, 12), ResNet152=range(5, 12)),
    **_places("EigenPlaces", VGG16=range(9, 10), ResNet18=range(8, 10), ResNet50=range(7, 12), ResNet101=range(7, 12)),
}


def published_model(name: str) -> Path:
    """The model folder for a name in `PUBLISHED`. Of several processes, one makes it while the others wait."""
    if name not in PUBLISHED:
        raise UserError(f"There is no published model called {name}. The names are: {', '.join(PUBLISHED)}.")
    cache = cache_folder() / "published"
    folder = cache / name
    if not (folder / MODEL_MANIFEST).exists():
        from filelock import FileLock

        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{name}.lock"):
            if not (folder / MODEL_MANIFEST).exists():
                _make(name, folder)
    return folder


def _make(name: str, folder: Path) -> None:
    from landmark_retrieval.data.downloads.archives import BadFileError
    from landmark_retrieval.models.checkpoints.conversion import convert_checkpoint
    from landmark_retrieval.models.model_folder import write

    source, work = PUBLISHED[name], folder / ".download"
    checkpoint = work / "checkpoint"
    remedy = f"Fetch it by hand, and run `convert FILE --out {folder}`."
    if not checkpoint.exists():
        try:
            _fetch(name, source, work).replace(checkpoint)
        except BadFileError as error:
            raise UserError(f"{source.url} {error}. {remedy}") from error
    with checkpoint.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    try:
        if not sha256.startswith(source.sha256):
            raise UserError(f"Its SHA-256 starts with {sha256[:8]}, not {source.sha256}.")
        model = convert_checkpoint(checkpoint)
    except UserError as error:
        shutil.rmtree(work)
        raise UserError(f"{source.url} did not give the checkpoint of {name}. {error} {remedy}") from error
    model.history["convert"] |= {"name": name, "url": source.url, "project": source.project, "sha256": sha256}
    write(model, folder)
    shutil.rmtree(work)


def _fetch(name: str, source: Published, work: Path) -> Path:
    from landmark_retrieval.data.downloads.transfer import Transfer

    shown = 0

    def show(share: float) -> None:
        nonlocal shown
        advance(int(100 * share) - shown)
        shown = int(100 * share)

    progress.say(f"Fetching {source.url}. Its authors' licence applies: see {source.project}.")
    with progress.bar(name, 100) as advance:
        return Transfer(source.url, work, bool(source.sha256), (), Event(), show).run()
