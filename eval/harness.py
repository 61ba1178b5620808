"""What every script here shares: side-by-side timing, and results stored with their hardware."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

RESULTS = Path(os.environ.get("EVAL_RESULTS", Path(__file__).parent / "results"))
DATA = Path(__file__).parents[2] / "shared" / "data"


def hardware() -> str:
    """The processor, its usable cores and vector instructions, and the GPU if there is one."""
    import torch

    cpu = torch.cpu.get_capabilities()
    extras = [name for name in ("avx2", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile") if cpu.get(name)]
    text = f"{cpu.get('cpu_name') or platform.machine()}, {len(os.sched_getaffinity(0))} cores ({', '.join(extras)})"
    if torch.cuda.is_available():
        text += f", {torch.cuda.get_device_name()}"
    return f"{text}; torch {torch.__version__}"


def use_interpreter() -> None:
    """Run kernels in Triton's interpreter. Importing timm has settled that already, so the script starts again."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"TRITON_INTERPRET": "1"})


def side_by_side(contenders: dict[str, Callable[[], object]], repeats: int = 3) -> dict[str, float]:
    """Median seconds of each contender. They take turns, so that drift in the machine hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def watch(process: subprocess.Popen) -> tuple[float, float]:
    """A child's seconds from now, and its peak megabytes. That is read from /proc: ru_maxrss starts from ours."""
    start, peak = time.perf_counter(), 0
    while process.poll() is None:
        with suppress(IndexError, OSError):  # it has just ended
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.02)
    return time.perf_counter() - start, peak * 1024 / 1e6


def record(name: str, result: dict[str, Any]) -> None:
    """Print a result and keep it as `results/<name>.json`, with the command and hardware that gave it."""
    result = _stamped(result)
    print(json.dumps(result, indent=1))
    _write(name, result)


def record_gpu(part: str, result: dict[str, Any]) -> None:
    """Keep what a part of the GPU check has found so far. A rehearsal's figures never reach eval/results."""
    import torch
    from landmark_kernels import dispatch

    if torch.cuda.is_available() or "EVAL_RESULTS" in os.environ:
        update("gpu", part, _stamped(result) | {"fell_back_to_pytorch": bool(dispatch._warned)})
    else:
        print(f"Rehearsed {part} without a GPU: {json.dumps(result)}")


def read(name: str) -> dict[str, Any] | None:
    """A result, if there is one. `gpu.head` is the entry `head` of the result `gpu`."""
    file, _, key = name.partition(".")
    if not (path := RESULTS / f"{file}.json").exists():
        return None
    result = json.loads(path.read_text())
    return result.get(key) if key else result


def update(name: str, key: str, value: Any) -> None:
    """Replace one entry of a result."""
    _write(name, (read(name) or {}) | {key: value})


def _stamped(result: dict[str, Any]) -> dict[str, Any]:
    command = " ".join(["python -m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]])
    return {"command": command, "hardware": hardware(), **result}


def _write(name: str, result: dict[str, Any]) -> None:
    """By a rename, since a script may be killed at its time limit."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    (aside := RESULTS / f".{name}.partial").write_text(json.dumps(result, indent=1) + "\n")
    aside.replace(RESULTS / f"{name}.json")
