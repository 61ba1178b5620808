import subprocess
import sys

import pytest

# Exit handlers run last to first, so this one follows ours.
PROGRAM = """
import atexit, pathlib
atexit.register(lambda: print(*(task.read_text() for task in pathlib.Path("/proc/self/task").glob("*/comm"))))
from landmark_retrieval import distributed
distributed.barrier()
import timm
distributed.barrier()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are read from /proc")
def test_no_gloo_thread_is_left_to_abort_the_exit(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    threads = subprocess.check_output([*command, "--nproc-per-node=2", tmp_path / "program.py"], text=True)
    assert "python" in threads and "gloo" not in threads
