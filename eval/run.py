"""Run benchmarks by name, or all that this machine can, then rewrite the tables in docs/.

`--gpu` runs the GPU check instead: see docs/gpu.md. It needs no network and no installation of this project.
Without a GPU it rehearses at tiny sizes, and records nothing.
"""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":
    sys.path[0] = str(ROOT)  # as a script, it would see its own folder and not the checkout

from eval import harness  # noqa: E402


class Part(NamedTuple):
    """The words after `python -m`, the modules and folders that they need, and a time limit in seconds."""

    command: str
    needs: tuple[str | Path, ...] = ()
    limit: float = math.inf
    environment: dict[str, str] | None = None


WITHOUT_VNNI = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
DATA = (harness.DATA,)
PEERS = (ROOT.parent / "peers",)  # other projects' repositories: see docs/published-models.md
RELEASE = (ROOT.parent / "release",)  # a checkout of 0.2.0
ON_CPU = {
    "pipeline": Part("eval.speed.pipeline", DATA),
    "pipeline_avx2": Part("eval.speed.pipeline", DATA, environment=WITHOUT_VNNI),
    "runtimes": Part("eval.speed.runtimes", (*DATA, "onnxruntime", "openvino", "nncf")),
    "runtimes_avx2": Part("eval.speed.runtimes", (*DATA, "openvino", "nncf"), environment=WITHOUT_VNNI),
    "default_speed": Part("eval.speed.default_speed ../release", (*DATA, *RELEASE)),
    "default_speed_avx2": Part("eval.speed.default_speed ../release", (*DATA, *RELEASE), environment=WITHOUT_VNNI),
    "peers": Part("eval.speed.peers ../peers", PEERS),
    "peers_avx2": Part("eval.speed.peers ../peers", PEERS, environment=WITHOUT_VNNI),
    "training_round": Part("eval.speed.training_round"),
    "backends": Part("eval.accuracy.backends", DATA),
    "gpu_feeding": Part("eval.speed.gpu_feeding"),
    "startup": Part("eval.speed.startup", DATA),
    "commands": Part("eval.speed.every_command"),
    "mining": Part("eval.speed.miner"),
    "whitening": Part("eval.speed.whitening_fit"),
    "whitening_memory": Part("eval.speed.whitening_fit --count 65000 --alone"),
    **{name: Part(f"eval.speed.{name}") for name in ("training_scale", "scoring", "store_scale", "search_speed")},
    **{name: Part(f"eval.speed.{name}") for name in ("place_scale", "position_scale", "confidence_cost")},
    **{name: Part(f"eval.speed.{name}") for name in ("live_updates", "serving_memory")},
    "serving": Part("eval.speed.serving", DATA),
    "place_recall": Part("eval.accuracy.place_recall ../peers", (*DATA, *PEERS, "loguru")),
    "live_safety": Part("eval.reliability.live_safety"),
    "kernel_resources": Part("eval.speed.kernel_resources"),
    **{name: Part(f"eval.reliability.{name}") for name in ("training_kills", "training_processes", "store_safety")},
}


DESCRIBING = "torch", "triton", "timm", "msgspec", "rich", "yaml", "safetensors", "sklearn", "xxhash", "filelock"
SHELL = *DESCRIBING, "docstring_parser"
TRAINING = *SHELL, "pytorch_metric_learning", "tensorboard", "matplotlib", "jinja2"
GPU_TESTS = "tests/inference/test_accelerated.py tests/ranking/test_gpu_search.py tests/kernels"
# The most important come first.
ON_GPU = {
    "cold": Part("eval.speed.gpu_extraction cold", SHELL, 240),
    "default": Part("eval.speed.gpu_extraction default", DESCRIBING, 240),
    "paper": Part("eval.speed.gpu_extraction paper", DESCRIBING, 240),
    "query": Part("eval.speed.gpu_query", DESCRIBING, 150),
    "resume": Part("eval.reliability.gpu_training resume", (*TRAINING, "albumentations"), 240),
    "nccl": Part("eval.reliability.gpu_training nccl", TRAINING, 180),
    "float16": Part("eval.reliability.gpu_precision", DESCRIBING, 120),
    "activation": Part("eval.speed.gpu_activation", DESCRIBING, 90),
    "head": Part("eval.speed.fused_head", DESCRIBING, 150),
    "training_round": Part("eval.speed.training_round --gpu", TRAINING, 480),
    "peers": Part("eval.speed.peers ../peers", (*DESCRIBING, *PEERS, "pycolmap", "cv2", "h5py", "scipy"), 300),
    "tests": Part(f"pytest -q {GPU_TESTS} -k 'not test_compilation'", (*TRAINING, "pytest", "hypothesis"), 480),
    "head_sizes": Part("eval.speed.fused_head --other-sizes", DESCRIBING, 480),
}


def run(part: Part, environment: dict[str, str], seconds: float = math.inf, options: tuple[str, ...] = ()) -> str:
    """Run a part for at most `seconds` or its own limit, and say how that ended."""
    missing = [str(need) for need in part.needs if not (need.exists() if isinstance(need, Path) else find_spec(need))]
    if missing:
        return f"skipped: it needs {', '.join(missing)}"
    if seconds <= 0:
        return "not reached"
    print(f"python -m {part.command}", *options, flush=True)
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]))
    # A pinned OpenBLAS kernel would slow the NumPy and scikit-learn baselines.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    variables = inherited | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | environment | (part.environment or {})
    command, limit = [sys.executable, "-m", *shlex.split(part.command), *options], min(seconds, part.limit)
    process = subprocess.Popen(command, cwd=ROOT, env=variables, process_group=0)
    try:
        return "failed" if process.wait(None if limit == math.inf else limit) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # first, so that torchrun ends its own workers
                time.sleep(1)
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def check_gpu(names: list[str], minutes: float, precision_options: tuple[str, ...]) -> dict[str, str]:
    """Each part's outcome. Parts write their own results as they get them."""
    deadline, outcomes = time.monotonic() + 60 * minutes, {}
    import torch

    with tempfile.TemporaryDirectory() as discarded:
        if not (is_real := torch.cuda.is_available()):
            print("There is no GPU: rehearsing at tiny sizes. The figures mean nothing, and are not kept.")
            harness.RESULTS = Path(discarded)
        environment = {"EVAL_RESULTS": str(harness.RESULTS.resolve())} | ({} if is_real else {"TRITON_INTERPRET": "1"})
        for name in names:
            began, options = time.monotonic(), precision_options if name == "float16" else ()
            if name == "float16" and is_real and "--weights" not in options:
                outcomes[name] = "skipped: it needs --weights"
            else:
                outcomes[name] = run(ON_GPU[name], environment, deadline - began, options)
            if outcomes[name] != "not reached":
                entry = {"outcome": outcomes[name], "seconds": round(time.monotonic() - began)}
                harness.update("gpu", "outcomes", (harness.read("gpu.outcomes") or {}) | {name: entry})
        print_tables([*names, "outcomes"])
    return outcomes


def print_tables(parts: list[str]) -> None:
    from eval.tables import markdown

    for part in parts:
        if harness.read(f"gpu.{part}"):
            print(f"\n{part}\n{markdown(f'gpu_{part}')}", flush=True)


def main() -> None:
    epilog = f"Benchmarks: {', '.join(ON_CPU)}. With --gpu: {', '.join(ON_GPU)}."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only these, in this order")
    parser.add_argument("--gpu", action="store_true", help="the GPU check")
    parser.add_argument("--minutes", type=float, default=9, help="the GPU check stops after this long (default: 9)")
    parser.add_argument("--weights", type=Path, action="append", default=[], help="real weights, for the float16 part")
    parser.add_argument("--photos", type=Path, help="a folder of real photos, for the float16 part")
    given = parser.parse_args()
    parts = ON_GPU if given.gpu else ON_CPU
    if unknown := [name for name in given.names if name not in parts]:
        parser.error(f"there is no {unknown[0]}. Choose from: {', '.join(parts)}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running part is ended too
    if given.gpu:
        options = ("--weights", *(str(path.resolve()) for path in given.weights)) if given.weights else ()
        options += ("--photos", str(given.photos.resolve())) if given.photos else ()
        outcomes = check_gpu(given.names or list(parts), given.minutes, options)
    else:
        outcomes = {name: run(parts[name], {"CUDA_VISIBLE_DEVICES": ""}) for name in given.names or parts}
    if not given.gpu or harness.read("gpu"):  # a rehearsal leaves nothing to read
        outcomes["tables"] = run(Part("eval.tables", ("matplotlib",)), {})
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    if left := [name for name, outcome in outcomes.items() if not outcome.startswith(("passed", "skipped"))]:
        again = " ".join(["python eval/run.py", *["--gpu"] * given.gpu, *(name for name in left if name in parts)])
        sys.exit(f"Not passed: {', '.join(left)}." + (f" To run them again: {again}" if set(left) & set(parts) else ""))


if __name__ == "__main__":
    main()
