"""The one guard on where a command writes: it replaces its own earlier output, and never anything else."""

import filecmp
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from landmark_retrieval.errors import UserError

_SIGNED_WITHIN = 1024
_SIGNER = b"landmark-retrieval export "
_SIGNATURE = re.compile(re.escape(_SIGNER) + rb"([0-9a-f ]{54})")
BLANK_SIGNATURE = _SIGNER + b" " * 54
"""What an export's writer puts near the start or the end of its file. There is room for three checksums."""


def require_our_folder(folder: Path, marker: str, kind: str, leftovers: str = ".*") -> None:
    """Refuse an output folder unless it is new, empty, or ours by the file `marker` in it.

    Hidden files do not count, nor do those that a killed run may leave, which match `leftovers`.
    """
    if not (nearest := next(path for path in (folder, *folder.absolute().parents) if path.exists())).is_dir():
        raise UserError(f"{nearest} is a file, so {folder} cannot be a {kind}. Choose a new folder for --out.")
    if not folder.exists() or (folder / marker).is_file():
        return
    if any(not (entry.match(".*") or entry.match(leftovers)) for entry in folder.iterdir()):
        raise UserError(f"{folder} exists and is not a {kind}. Choose a new or empty folder for --out.")


def require_our_file(path: Path, signature: str, kind: str, option: str) -> None:
    """Refuse an output file unless it is new, or ours by the `signature` near its start. Call it before long work."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if signature.encode() in file.read(_SIGNED_WITHIN):
                return
    raise UserError(f"{path} exists and is not a {kind} of ours. Choose another {option}.")


def sign_export(signed: Path, others: Sequence[Path]) -> None:
    """Fill in the blank signature of `signed`: its own checksum, then those of its export's other files."""
    checksums = b" ".join(map(_checksum, [signed, *others]))
    with signed.open("r+b") as file:
        place, blank = _find_signature(file)
        assert blank.isspace() and len(checksums) <= len(blank)
        file.seek(place)
        file.write(checksums)


def require_our_export(paths: Iterable[Path], signed: Path, new_folder: Path | None = None) -> None:
    """Refuse each of `paths` unless it is new, or unchanged since the export that left its signature in `signed`.

    A file that equals its replacement in `new_folder` may go too, since nothing is lost.
    """
    for path in filter(os.path.lexists, paths):
        if not path.is_file() or not (
            _has_old_receipt(path)
            or _is_signed(path, signed)
            or (new_folder is not None and filecmp.cmp(path, new_folder / path.name, shallow=False))
        ):
            raise UserError(
                f"{path} exists, and is not an unchanged export of ours. Choose another --out, or delete it."
            )


def require_undamaged(path: Path) -> None:
    """Refuse an export of ours that no longer fits the checksum in its signature. Other files pass."""
    with path.open("rb") as file:
        checksums = _find_signature(file)[1].split()
    if checksums and _checksum(path) not in checksums:
        raise UserError(f"{path} is damaged, or was edited after we exported it. Export it again, or save it anew.")


def old_receipt(path: Path) -> Path:
    """Where releases up to 0.2.0, which signed no export, noted its length and time."""
    return path.with_name(f".{path.name}.landmark-retrieval")


def _has_old_receipt(path: Path) -> bool:
    receipt, status = old_receipt(path), path.stat()
    return receipt.is_file() and f"[{status.st_size}, {status.st_mtime_ns}]".encode() in receipt.read_bytes()


def _is_signed(path: Path, signed: Path) -> bool:
    checksums = []
    for signer in filter(Path.is_file, {path, signed}):
        with signer.open("rb") as file:
            checksums += _find_signature(file)[1].split()
    return bool(checksums) and _checksum(path) in checksums


def _find_signature(file: IO[bytes]) -> tuple[int, bytes]:
    """Where the checksums in a file's signature start, and their text, which is empty if it has none."""
    for start in 0, max(0, file.seek(0, os.SEEK_END) - _SIGNED_WITHIN):
        file.seek(start)
        if match := _SIGNATURE.search(file.read(_SIGNED_WITHIN)):
            return start + match.start(1), match[1]
    return 0, b""


def _checksum(path: Path) -> bytes:
    """Of all of a file but the checksums in its signature."""
    from xxhash import xxh3_64

    digest = xxh3_64()
    with path.open("rb") as file:
        place, checksums = _find_signature(file)
        file.seek(0)
        while (left := place - file.tell()) > 0 and (chunk := file.read(min(left, 1 << 20))):
            digest.update(chunk)
        file.seek(place + len(checksums))
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest().encode()
