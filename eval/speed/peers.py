"""hloc's and cirtorch's own extraction against `extract`, on the same cores and 1,024-px JPEGs, at one scale.

Each contender has a process to itself, and extracts a few photos and then many. The difference gives its rate, and
what is left of the first run is its start: loading the model, and in our case copying it into the store.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

import landmark_retrieval as lr
from eval.accuracy import authors_code as code
from eval.accuracy.stand_in_weights import StandIns
from eval.harness import record, record_gpu, watch
from eval.speed.seeded_inputs import write_labelled
from landmark_retrieval.threads import cores

PEERS = {
    "hloc": ("Hierarchical-Localization", "hloc.extract_features", code.hloc, code.run_hloc),
    "cirtorch": (
        "cnnimageretrieval-pytorch",
        "cirtorch",
        partial(code.cirtorch, backbone="resnet50", pooling="gem", layer=True),
        code.run_cirtorch,
    ),
}
_OURS_MORE = 4  # we are given this many times the photos, so that both runs are long beside the noise of the start


def contend(who: str, peer: str, repositories: Path, work: Path, count: int) -> None:
    """In the contender's process. Imports are not timed."""
    repository, module, _, run = PEERS[peer]

    def ours(photos: list[Path]) -> None:
        lr.extract(photos, out=work / f"store{len(photos)}", model=work / "model", root=photos[0].parent)

    photos, seconds = sorted((work.parent / "photos").glob("*.jpg")), []
    with code.imported(repositories / repository):
        import_module("landmark_retrieval.models.model_folder" if who == "ours" else module)
        for some in photos[: cores()], photos[: cores() + count]:
            start = time.perf_counter()
            ours(some) if who == "ours" else run(work / "checkpoint", some)
            seconds.append(time.perf_counter() - start)
    rate = count / (seconds[1] - seconds[0])
    result = {"photos": count, "photos_per_second": rate, "start_seconds": max(0, seconds[0] - cores() / rate)}
    if torch.cuda.is_available():
        result["peak_gpu_megabytes"] = torch.cuda.max_memory_allocated() / 1e6
    (work / f"{who}.json").write_text(json.dumps(result))


def measure(peer: str, repositories: Path, work: Path, count: int) -> dict:
    repository, _, build, _ = PEERS[peer]
    work.mkdir()
    # A ResNet with random weights fails the trial for int8. A GPU has no use for that, and may have no network.
    weights = StandIns([], pretrained=not torch.cuda.is_available())
    with code.imported(repositories / repository, weights):
        build(weights, work / "checkpoint")
    del weights
    model = lr.convert(work / "checkpoint", out=work / "model").model
    results = {"precision": lr.Describer(lr.load(model)).precision}
    for who, photos in ("theirs", count), ("ours", count * _OURS_MORE):
        options = [repositories, "--count", photos, "--contender", who, peer, work]
        process = subprocess.Popen([sys.executable, "-m", __spec__.name, *map(str, options)], stdout=subprocess.DEVNULL)
        peak = watch(process)[1]
        if process.returncode:
            raise SystemExit(f"{peer}, {who}, failed.")
        result = json.loads((work / f"{who}.json").read_text()) | {"peak_megabytes": peak}
        results[who] = {name: round(value, 3) for name, value in result.items()}
    return results


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, help="the folder that holds the authors' repositories")
    parser.add_argument("--count", type=int, default=512 if on_gpu else 3 * cores(), help="photos for each peer")
    parser.add_argument("--contender", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        who, peer, work = arguments.contender
        return contend(who, peer, arguments.repositories, Path(work), arguments.count)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "photos").mkdir()  # one folder, as the peers' pipelines are given
        drawn = write_labelled(scratch / "drawn", -(-(cores() + arguments.count * _OURS_MORE) // 4), tiny=False)
        for index, path in enumerate(sorted(drawn.rglob("*.jpg"))):
            path.rename(scratch / "photos" / f"{index:05}.jpg")
        results = {peer: measure(peer, arguments.repositories, scratch / peer, arguments.count) for peer in PEERS}
    if on_gpu:
        return record_gpu("peers", {"peers": results})
    return record("peers_avx2" if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2" else "peers", {"peers": results})


if __name__ == "__main__":
    main()
