import subprocess
import sys

import pytest

from eval.inputs.training_jobs import free_port

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]

# Exit handlers run last to first, so this one follows ours.
CLEAN_EXIT = """
import atexit, pathlib
atexit.register(lambda: print(*(task.read_text() for task in pathlib.Path("/proc/self/task").glob("*/comm"))))
from landmark_retrieval import distributed
with distributed.failing_together():
    distributed.barrier()
    import timm
    distributed.barrier()
"""

# No launcher ends these processes, as none does on another node. Process 0 fails, 1 waits in a collective,
# and 2 waits as for a GPU. Destroying the group hangs, as it may under NCCL.
FAILURE = """
import os, signal, sys, time
import torch.distributed as dist
from landmark_retrieval import UserError, distributed

distributed._GRACE_SECONDS = 1
dist.destroy_process_group = lambda: time.sleep(600)
children = []
for rank in range(3):
    if not (child := os.fork()):
        os.environ |= {"RANK": str(rank), "WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": sys.argv[2]}
        signal.alarm(60)
        try:
            with distributed.failing_together():
                distributed.barrier()
                if rank == 0:
                    time.sleep(0.2)
                    exec(sys.argv[1])
                distributed.barrier() if rank == 1 else time.sleep(600)
        except UserError as error:
            sys.exit(str(error))
    children.append(child)
print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
"""

HOSTS_GROUP = """
import atexit, os, sys
import torch.distributed as dist
from landmark_retrieval import distributed

atexit.register(lambda: print(dist.is_initialized(), dist.get_pg_count(), dist.destroy_process_group()))
os.environ["TORCHELASTIC_RUN_ID"] = "test"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
with distributed.failing_together():
    print(distributed.gather(7))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are read from /proc")
def test_no_gloo_thread_is_left_to_abort_the_exit(tmp_path):
    (tmp_path / "program.py").write_text(CLEAN_EXIT)
    threads = subprocess.check_output([*TORCHRUN, "--nproc-per-node=2", tmp_path / "program.py"], text=True)
    assert "python" in threads and "gloo" not in threads


@pytest.mark.skipif(sys.platform != "linux", reason="the processes are forked")
@pytest.mark.parametrize(
    ("fault", "cause", "status"),
    [("raise UserError('no disk')", "no disk", 1), ("1 / 0", "ZeroDivision", 1), ("os.kill(os.getpid(), 9)", "", -9)],
)
def test_one_failed_process_ends_all_although_they_wait_and_destroying_hangs(fault, cause, status):
    job = subprocess.run([sys.executable, "-c", FAILURE, fault, str(free_port())], capture_output=True, text=True)
    assert job.stdout.split() == [str(status), "1", "1"], job.stderr
    assert cause in job.stderr and "stopping process 2" in job.stderr


def test_a_group_that_the_host_made_is_used_and_left_alone():
    assert subprocess.check_output([sys.executable, "-c", HOSTS_GROUP], text=True) == "[7]\nTrue 1 None\n"
