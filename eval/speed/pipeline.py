"""JPEG files to stored descriptors, beside the plain pipeline at its best worker count."""

import argparse
import itertools
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from eval.harness import record, side_by_side
from eval.speed.pipeline_baselines import PlainModel, plain_loader, seeded_model, write_jpegs
from landmark_retrieval import Describer, load, open_store
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store
from landmark_retrieval.threads import cores

LAST = {"layout": torch.channels_last}
CPU_BASELINES = {
    "plain + channels_last, batch 1": {"batch_size": 1, **LAST},
    "plain, batch 8": {"batch_size": 8},
    "plain, batch 1": {"batch_size": 1},
}
GPU_BASELINES = {
    "plain + autocast + channels_last, batch 64": {"batch_size": 64, "autocast": True, **LAST},
    "plain, batch 64": {"batch_size": 64},
}


@torch.inference_mode()
def plain(model, paths, out, batch_size, workers, autocast=False, layout=torch.contiguous_format):
    device, rows = model.weight.device, []
    model.to(memory_format=layout)
    for images in plain_loader(paths, batch_size, workers):
        with torch.autocast(device.type, enabled=autocast):
            rows.append(model(images.to(device, non_blocking=True, memory_format=layout)).float().cpu())
    np.save(out, torch.cat(rows).numpy())


def best_workers(run, paths, gpu):
    """The worker count at which `run` is fastest on `paths`."""
    counts = sorted({cores() // 2, cores()} if gpu else {0, 1, cores()})
    run(paths, workers=counts[-1])  # warm up
    seconds = side_by_side({count: partial(run, paths, workers=count) for count in counts}, repeats=1)
    return min(seconds, key=seconds.get)


def measure(model, root, count, repeats, scratch):
    gpu = torch.cuda.is_available()
    names = list_photos(root)
    names = names[:: max(1, len(names) // count)][:count]
    paths = [root / name for name in names]
    baseline = partial(plain, PlainModel(model).to("cuda" if gpu else "cpu").eval(), out=scratch / "plain.npy")
    describer, stores = Describer(model), (scratch / f"store{n}" for n in itertools.count())
    describer.describe(paths[: 128 if gpu else 4])
    contenders, workers = {"ours": lambda: update_store(next(stores), root, names, describer)}, {}
    for name, settings in (GPU_BASELINES if gpu else CPU_BASELINES).items():
        workers[name] = best_workers(partial(baseline, **settings), paths[: 2048 if gpu else 16], gpu)
        contenders[name] = partial(baseline, paths, workers=workers[name], **settings)
    seconds = side_by_side(contenders, repeats)
    cosines = (np.asarray(open_store(scratch / "store0").descriptors) * np.load(scratch / "plain.npy")).sum(axis=1)
    assert cosines.mean() > 0.98, f"the two sides disagree: mean cosine {cosines.mean()}"
    return {
        "photos": len(paths),
        "precision": describer.precision,
        "workers": workers,
        "photos_per_second": {name: len(paths) / value for name, value in seconds.items()},
        "mean_cosine": float(cosines.mean()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of 1,024-px JPEGs (default: generated ones)")
    parser.add_argument("--model", help="a VGG16 model without whitening (default: seeded random weights)")
    parser.add_argument("--count", type=int, default=8192 if torch.cuda.is_available() else 128)
    parser.add_argument("--repeats", type=int, default=3 if torch.cuda.is_available() else 1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.photos is None:
            write_jpegs(scratch / "photos", -(-arguments.count // 4), 4)
        root = arguments.photos or scratch / "photos"
        model = load(arguments.model) if arguments.model else seeded_model(root / list_photos(root)[0])
        result = measure(model, root, arguments.count, arguments.repeats, scratch)
    device = "gpu" if torch.cuda.is_available() else os.environ.get("ONEDNN_MAX_CPU_ISA", "cpu").lower()
    record(f"pipeline_{device}", result)


if __name__ == "__main__":
    main()
