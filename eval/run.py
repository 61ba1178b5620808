"""Run every speed and safety benchmark that this machine can, then rewrite the tables in docs/.

`--gpu` runs the GPU's tests and benchmarks alone. It needs no network, no installation of this project, and only
torch, torchvision, triton, timm and pytest; what needs more is skipped by name.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch

from eval.harness import DATA

ROOT = Path(__file__).parents[1]
WITHOUT_VNNI = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
GPU_TESTS = "tests/kernels tests/model/test_accelerated.py --ignore=tests/kernels/test_compilation.py"


def run(command, needs=(), environment=None):
    """Whether the command passed or was skipped."""
    if missing := [str(need) for need in needs if not (need.exists() if isinstance(need, Path) else find_spec(need))]:
        print(f"Skipped {command}: it needs {', '.join(missing)}.", flush=True)
        return True
    print(f"python {command}", flush=True)
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]))
    # A pinned OpenBLAS kernel would slow the NumPy and scikit-learn baselines.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    variables = inherited | {"PYTHONPATH": path} | (environment or {})
    return subprocess.run([sys.executable, *command.split()], cwd=ROOT, env=variables).returncode == 0


def on_gpu():
    """Without a GPU this is a rehearsal at tiny sizes, whose results are thrown away."""
    with tempfile.TemporaryDirectory() as discarded:
        real = torch.cuda.is_available()
        environment = {} if real else {"EVAL_RESULTS": discarded}
        yield run(f"-m pytest -q {GPU_TESTS}")
        yield run("eval/head.py")
        yield run("eval/pipeline.py" + ("" if real else " --count 4 --repeats 1"), (), environment)
        tiny = "" if real else " --classes 4 --size 64"
        yield run(f"eval/training_round.py{tiny}", ["pytorch_metric_learning"], environment)


def on_cpu():
    photos, hidden = f"--photos {os.path.relpath(DATA / 'oxford/jpg', ROOT)}", {"CUDA_VISIBLE_DEVICES": ""}
    yield run(f"eval/pipeline.py {photos}", [DATA], hidden)
    yield run(f"eval/pipeline.py {photos} --count 48", [DATA], hidden | WITHOUT_VNNI)
    yield run("eval/dinov2.py", [DATA], hidden)
    yield run("eval/commands.py", (), hidden)
    yield run("eval/backends.py", [DATA])
    yield run("eval/startup.py", [DATA], hidden)
    yield run("eval/whitening.py --count 65000 --alone", (), hidden)
    for script in "training_round mining whitening training_scale scoring store_scale search_speed".split():  # noqa: SIM905
        yield run(f"eval/{script}.py", (), hidden)
    for script in ("kernel_resources", "training_kills", "training_processes", "store_safety"):
        yield run(f"eval/{script}.py", (), hidden)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="only the GPU's part")
    only_gpu = parser.parse_args().gpu
    passed = [*(on_gpu() if only_gpu or torch.cuda.is_available() else ()), *(() if only_gpu else on_cpu())]
    passed.append(run("eval/tables.py", ["matplotlib"]))
    sys.exit(0 if all(passed) else f"{passed.count(False)} of these failed.")


if __name__ == "__main__":
    main()
