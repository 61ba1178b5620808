"""Our recipes beside ONNX Runtime, OpenVINO and timm: from 1,024 × 768 JPEGs to descriptors on disk, past start-up.

With DINOv2 the others give only the class token. Models and converted graphs are kept in the work folder.
ONNX Runtime cannot be held to AVX2, so it is left out under ONEDNN_MAX_CPU_ISA.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from eval.accuracy.trained_models import parser
from eval.harness import DATA, record
from eval.speed import runtime_baselines
from eval.speed.contenders import Contender, race
from eval.speed.pipeline_baselines import PlainPhotos, PlainVGG
from landmark_retrieval import Describer, Model, Runtime, init, load, recipe
from landmark_retrieval.inference.host import set_own_threads
from landmark_retrieval.inference.precisions import cpu_has_bfloat16
from landmark_retrieval.store.catalogue import stamp
from landmark_retrieval.store.writer import describe_to_shards
from landmark_retrieval.threads import cores

RECIPES = "fast", "balanced", "best", "dinov2", "paper", "vgg16-best"
WITH_BASELINES = "balanced", "dinov2", "paper"
LIMIT = os.environ.get("ONEDNN_MAX_CPU_ISA", "").lower()
RUNTIMES = {"OpenVINO": runtime_baselines.on_openvino} | (
    {} if LIMIT else {"ONNX Runtime": runtime_baselines.on_onnx_runtime}
)


def link_photos(folder: Path, count: int) -> list[Path]:
    """Oxford's photos of the commonest shape."""
    folder.mkdir()
    originals = (path for path in sorted((DATA / "oxford/jpg").iterdir())[::3] if Image.open(path).size == (1024, 768))
    for _, path in zip(range(count), originals, strict=False):
        (folder / path.name).symlink_to(path)
    return sorted(folder.iterdir())


def ours(model: Model, paths: list[Path], out: Path) -> Contender:
    """What `extract` does once its store is open: it also takes each file's checksum, and keeps a journal."""
    describer, stamps = Describer(model, Runtime("cpu")), np.array([stamp(str(path)) for path in paths])
    describer.describe(paths[:4])
    run = partial(describe_to_shards, out, describer, paths[0].parent, [path.name for path in paths], stamps, False)
    return Contender(f"ours, {describer.precision}", describer.precision, True, run)


def reader(model: Model):
    photos, mean, std = PlainPhotos(model.image, model.backbone.stride), model.backbone.mean, model.backbone.std
    scale, shift = (1 / (255 * std)).numpy(), (mean / std).numpy()
    return lambda path: np.ascontiguousarray(photos[path].numpy().transpose(2, 0, 1))[None] * scale - shift


def in_torch(network, precision):
    def run(pixels):
        with torch.no_grad():
            return network(torch.from_numpy(pixels).to(dtype)).float().numpy()

    network = network.to(dtype := getattr(torch, precision))
    return run


def baselines(model: Model, paths: list[Path], graph: Path, pool: ThreadPoolExecutor, out: Path):
    """Each contender, and the mean cosine of its descriptors to torch's in float32."""

    def extract(network):
        np.save(out, np.concatenate(list(pool.map(lambda path: network(read(path)), paths))))

    read, is_transformer = reader(model), model.backbone.has_token
    samples = [read(path) for path in paths[-8:]]
    if is_transformer:
        plain = timm.create_model(model.config.backbone, pretrained=True, img_size=samples[0].shape[2:]).eval()
    else:
        plain = PlainVGG(model)
    if not graph.exists():
        runtime_baselines.export(plain, samples[0], graph)
    checked = [read(path) for path in paths[:4]]
    exact = torch.from_numpy(np.concatenate([*map(in_torch(plain, "float32"), checked)]))
    networks = [(name, *each) for name, on in RUNTIMES.items() for each in on(graph, samples, is_transformer)]
    if is_transformer:
        networks.append(
            ("timm", precision := "bfloat16" if cpu_has_bfloat16() else "float32", in_torch(plain, precision))
        )
    for name, precision, network in networks:
        cosine = torch.cosine_similarity(torch.from_numpy(np.concatenate(list(pool.map(network, checked)))), exact)
        yield Contender(f"{name}, {precision}", precision, False, partial(extract, network)), cosine.mean().item()


def main():
    options = parser(__doc__)
    options.add_argument("--count", type=int, default=24)
    options.add_argument("--repeats", type=int, default=3)
    given, contenders, cosines = options.parse_args(), [], {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores(), None, set_own_threads, (1,)) as pool:
        paths = link_photos(Path(scratch, "photos"), given.count)
        for name in RECIPES:
            if not (folder := given.work / f"speed-{name}").exists():
                init(DATA / "landmarks", out=folder, config=recipe(name, {"init.photos": 48}))
            entries = [(ours(model := load(folder), paths, Path(scratch)), None)]
            if name in WITH_BASELINES:
                entries += baselines(model, paths, given.work / f"speed-{name}.onnx", pool, Path(scratch, "theirs.npy"))
            for contender, cosine in entries:
                contenders.append(contender._replace(name=f"{name}: {contender.name}"))
                cosines[contenders[-1].name] = cosine
        rows = [row | {"cosine": cosines[row["name"]]} for row in race(contenders, given.repeats)]
    record("_".join(filter(None, ["runtimes", LIMIT])), {"photos": len(paths), "rows": rows})


if __name__ == "__main__":
    main()
