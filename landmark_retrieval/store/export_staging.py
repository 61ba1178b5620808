"""An export's files appear together or not at all, so a failure leaves the earlier export as it was."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from landmark_retrieval import outputs
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PARTIAL


@contextmanager
def staged(out: Path, signed: Path) -> Iterator[Path]:
    """Yield a temporary folder to write an export in. Its files then move beside `out`, under the same names.

    `signed` is `out`, or a file beside it. It must be written with `outputs.BLANK_SIGNATURE` near one of its ends.
    """
    outputs.require_our_export([signed, out], signed)
    folder = out.with_name(f".{out.name}.{os.getpid()}{PARTIAL}")
    try:
        _remove_leftovers(out)
        folder.mkdir(parents=True)
        yield folder
        new = [*sorted(path for path in folder.iterdir() if path.name != signed.name), folder / signed.name]
        outputs.require_our_export([out.with_name(path.name) for path in new], signed, folder)
        outputs.sign_export(new[-1], new[:-1])
        for path in new:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        for path in new:
            outputs.old_receipt(path.replace(out.with_name(path.name))).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error}. Free some space, or choose another --out.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_leftovers(out: Path) -> None:
    """What a killed export to the same place had written may be what keeps the disk full."""
    for path in out.parent.glob(f".*{PARTIAL}"):
        if re.fullmatch(rf"\.{re.escape(out.name)}\.\d+", path.stem):
            (shutil.rmtree if path.is_dir() else os.remove)(path)
