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
    command = " ".join(["python -m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]])
    text = json.dumps({"command": command, "hardware": hardware(), **result}, indent=1)
    print(text)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n")
