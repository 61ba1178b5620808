"""Converted models against their authors' own pipelines, from JPEG files of several sizes."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from scipy.spatial.distance import pdist

import landmark_retrieval as lr
from eval.accuracy import authors_code as code
from eval.accuracy.stand_in_weights import StandIns
from eval.harness import DATA, record

LIMITS = {"float32": 0.03, "auto": 0.2}
SIZES = (1024, 768), (1365, 910), (640, 480), (501, 375), (333, 500), (700, 467)
_FITTING_PHOTOS = 60
_CIRTORCH = "cnnimageretrieval-pytorch"
_COSPLACE = partial(code.places, network="cosplace_model.cosplace_network:GeoLocalizationNet")
_EIGENPLACES = partial(code.places, network="eigenplaces_model.eigenplaces_network:GeoLocalizationNet_")
CASES = {
    "hloc NetVLAD, whitened": ("Hierarchical-Localization", code.hloc),
    "pytorch-NetVlad, vladv2": ("pytorch-NetVlad", code.pytorch_netvlad),
    "Patch-NetVLAD, WPCA": ("Patch-NetVLAD", code.patch_netvlad),
    "cirtorch ResNet-50 GeM, whitening layer": (
        _CIRTORCH,
        partial(code.cirtorch, backbone="resnet50", pooling="gem", layer=True),
    ),
    "cirtorch ResNet-50 GeM, Lw, multiscale": (
        _CIRTORCH,
        partial(code.cirtorch, backbone="resnet50", pooling="gem", layer=False, multiscale=True),
    ),
    "cirtorch VGG16 MAC, Lw": (_CIRTORCH, partial(code.cirtorch, backbone="vgg16", pooling="mac", layer=False)),
    "CosPlace ResNet-18": ("CosPlace", partial(_COSPLACE, backbone="ResNet18", dim=512)),
    "CosPlace VGG16": ("CosPlace", partial(_COSPLACE, backbone="VGG16", dim=512)),
    "EigenPlaces ResNet-50": ("EigenPlaces", partial(_EIGENPLACES, backbone="ResNet50", dim=2048)),
}


def write_photos(sources: list[Path], folder: Path) -> list[Path]:
    """One of each size. Grain gives enlarged ones the fine detail in which filters differ. The last has EXIF."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, exif = np.random.default_rng(0), Image.Exif()
    for index, (source, size) in enumerate(zip(sources, SIZES, strict=True)):
        pixels = np.asarray(Image.open(source).convert("RGB").resize(size)) + rng.normal(0, 3, (*size[::-1], 1))
        exif[ExifTags.Base.Orientation] = 6 if size == SIZES[-1] else 1
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.jpg", quality=92, exif=exif)
    return sorted(folder.glob("*.jpg"))


def compare(name: str, repositories: Path, weights: StandIns, photos: list[Path], work: Path) -> dict:
    """The largest error among the photos, as a share of the mean distance between two photos' descriptors."""
    repository, build = CASES[name]
    file, kept, out = work / f"{name}.checkpoint", work / f"{name}.npy", work / "model"
    if not kept.exists():
        with code.imported(repositories / repository, weights):
            np.save(kept, build(weights, file)(photos))
    theirs = np.load(kept)
    shutil.rmtree(out, ignore_errors=True)
    model = lr.load(lr.convert(file, out=out, multiscale="multiscale" in name).model)
    row = {"distance": round(float(pdist(theirs).mean()), 3)}
    for precision in LIMITS:
        describer = lr.Describer(model, lr.Runtime(precision=precision))
        errors = np.linalg.norm(describer.describe(photos) - theirs, axis=1)
        row[precision] = round(float(errors.max() / row["distance"]), 5)
    print(name, row := row | {"auto_is": describer.precision}, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, help="the folder that holds the authors' repositories")
    parser.add_argument("--photos", type=Path, default=DATA / "landmarks", help="a folder of 66 or more real JPEGs")
    parser.add_argument("--keep", type=Path, help="keep the checkpoints and their descriptors here, for the next run")
    arguments = parser.parse_args()
    sources = sorted(arguments.photos.rglob("*.jpg"))
    sources = [sources[index] for index in np.random.default_rng(0).permutation(len(sources))]
    weights = StandIns(sources[len(SIZES) :][:_FITTING_PHOTOS])
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.keep or Path(temporary)).resolve()
        photos = write_photos(sources[: len(SIZES)], work / "photos")
        cases = {name: compare(name, arguments.repositories, weights, photos, work) for name in CASES}
    record("converted", {"sizes": SIZES, "limits": LIMITS, "cases": cases})
    if over := [name for name, row in cases.items() if any(not row[key] < limit for key, limit in LIMITS.items())]:
        raise SystemExit(f"Over the limit: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
