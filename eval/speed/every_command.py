"""Every command on few and many photos, from the shell and from Python. A tiny backbone lets our own cost show."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import landmark_retrieval
from eval.harness import record, watch

EACH = 10  # photos of a class
RECIPE = """
model: {backbone: test_resnet, pools: [1], clusters: 20}
image: {sizes: [64]}
init: {weights: random}
whitening: {dim: 0}
train: {steps: 40}
"""
# A job's label, its command and arguments, and its options. Each may read what those before it wrote.
JOBS = {
    "download": (["download", "holidays", "fetched"], {"mirror": "file://{mirror}"}),
    "init": (["init", "{photos}"], {"out": "model", "config": "{recipe}"}),
    "train, 40 steps": (["train", "{photos}"], {"out": "trained", "config": "{recipe}"}),
    "extract": (["extract", "{photos}"], {"out": "store", "model": "model"}),
    "extract again": (["extract", "{photos}"], {"out": "store"}),
    "search": (["search", "store", "{query}"], {}),
    "search --rerank local": (["search", "store", "{query}"], {"rerank": "local"}),
    "search --report": (["search", "store", "{query}"], {"report": "matches.html"}),
    **{
        f"export --format {name}": (["export", "store"], {"format": name, "out": f"export.{name}"})
        for name in ("npy", "faiss", "hloc", "pairs", "onnx")
    },
    "evaluate --model": (["evaluate", "folder", "{photos}"], {"model": "trained", "out": "a.json", "cache": "cache"}),
    "evaluate --descriptors": (["evaluate", "folder", "{photos}"], {"descriptors": "store", "out": "b.json"}),
    "evaluate --report": (["evaluate", "folder", "{photos}"], {"descriptors": "store", "report": "report.html"}),
    "compare": (["compare", "a.json", "b.json"], {}),
    "index": (["index", "store"], {}),
    "search, indexed": (["search", "store", "{query}"], {}),
}


def write_inputs(folder: Path, count: int) -> dict[str, Path]:
    """Noisy views of random patterns in a folder per class, and the same photos as two archives."""
    rng, photos, mirror = np.random.default_rng(0), folder / "photos", folder / "mirror"
    for label in range(count // EACH):
        pattern = np.asarray(Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((112, 88)))
        (photos / f"{label:05}").mkdir(parents=True)
        for view, (x, y) in enumerate(rng.integers(0, 16, (EACH, 2))):
            pixels = pattern[y : y + 72, x : x + 96] + rng.normal(0, 8, (72, 96, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(photos / f"{label:05}/{view}.jpg")
    mirror.mkdir()
    for half in (0, 1):
        with tarfile.open(mirror / f"jpg{half + 1}.tar.gz", "w:gz", compresslevel=1) as archive:
            for path in sorted(photos.iterdir())[half::2]:
                archive.add(path, f"jpg/{path.name}")
    (folder / "recipe.yaml").write_text(RECIPE)
    return {"photos": photos, "mirror": mirror, "recipe": folder / "recipe.yaml", "query": photos / "00000/0.jpg"}


def from_shell(words: list[str], options: dict[str, str]) -> dict[str, float]:
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    command = [sys.executable, "-m", "landmark_retrieval", *words, *flags]
    with tempfile.TemporaryFile() as output:
        seconds, megabytes = watch(process := subprocess.Popen(command, stdout=output, stderr=output))
        output.seek(0)
        assert process.returncode == 0, output.read().decode()
    return {"shell_seconds": seconds, "peak_megabytes": megabytes}


def from_python(words: list[str], options: dict[str, str]) -> dict[str, float]:
    start = time.perf_counter()
    getattr(landmark_retrieval, words[0])(*words[1:], **options)
    return {"python_seconds": time.perf_counter() - start}


def run_jobs(way, inputs: dict[str, Path], work: Path) -> dict[str, dict[str, float]]:
    work.mkdir()
    with chdir(work):
        found = {
            label: way([word.format(**inputs) for word in words], {k: v.format(**inputs) for k, v in options.items()})
            for label, (words, options) in JOBS.items()
        }
    shutil.rmtree(work)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[100, 20_000])
    counts, runs = parser.parse_args().photos, {}
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            inputs, work = write_inputs(Path(folder), count), Path(folder, "work")
            if count == counts[0]:
                run_jobs(from_python, inputs, work)  # for the imports
            shell, python = (run_jobs(way, inputs, work) for way in (from_shell, from_python))
            runs[count] = {label: shell[label] | python[label] for label in JOBS}
    record("commands", {"runs": runs})


if __name__ == "__main__":
    main()
