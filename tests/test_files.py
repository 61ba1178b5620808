import subprocess
import sys

import pytest

from landmark_retrieval.files import write_text, written_aside

WRITER = """
import sys, pathlib
from landmark_retrieval.files import written_aside
with written_aside(pathlib.Path(sys.argv[1])) as aside:
    aside.write_text("theirs")
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("name", ["mine.txt", "other.txt"])
def test_a_partial_file_is_removed_once_its_writer_is_dead_and_not_before(tmp_path, name):
    (tmp_path / ".notes.999999999.partial").write_text("not ours")
    command = [sys.executable, "-c", WRITER, tmp_path / name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_text(tmp_path / "mine.txt", "first")
        assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["first", "not ours", "theirs"]
        writer.kill()
    write_text(tmp_path / "mine.txt", "second")
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["not ours", "second"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="No space"), written_aside(tmp_path / "a.txt") as aside:
        aside.write_text("new")
        raise OSError("No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
