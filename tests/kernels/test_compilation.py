"""What only the compiler can tell, for chips that need not be present. The interpreter checks none of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
# The most that one block may ask for, by compute capability.
SHARED_KILOBYTES = {75: 64, 80: 163, 86: 99, 90: 227, 100: 227}
NEWEST_INSTRUCTION = {80: "mma.sync", 86: "mma.sync", 90: "wgmma.mma_async", 100: "tcgen05.mma"}
WITH_PRODUCTS = {"assign_kernel", "aggregate_kernel", "assign_backward_kernel", "window_gradients_kernel"}


@pytest.mark.parametrize("capability", SHARED_KILOBYTES)
def test_every_kernel_compiles_once_fits_the_chip_and_uses_its_tensor_cores(capability, tmp_path):
    command = [sys.executable, "-m", "eval.speed.kernel_resources", "--chips", str(capability)]
    subprocess.run(command, check=True, cwd=ROOT, env={**os.environ, "EVAL_RESULTS": str(tmp_path)})
    result = json.loads((tmp_path / "kernel_resources.json").read_text())

    assert result["recompiled_for_other_sizes"] == 0
    assert len({row["kernel"] for row in result["kernels"]}) == 9
    for row in result["kernels"]:
        assert row["shared_bytes"] <= 1024 * SHARED_KILOBYTES[capability], row
        assert row["atomics"] == 0, row
        if capability in (80, 90):
            assert row["spills"] == 0, row
        if capability == 75 or row["precision"] == "float32" or row["kernel"] not in WITH_PRODUCTS:
            assert row["tensor_cores"] is None, row
        elif row["photos"] == 1 or row["clusters"] > 64:
            assert row["tensor_cores"] is not None, row  # Some of these tiles are too small for the newest.
        else:
            assert row["tensor_cores"] == NEWEST_INSTRUCTION[capability], row
