"""The one guard on where a command writes: it replaces its own earlier output, and never anything else."""

from pathlib import Path

from landmark_retrieval.errors import UserError

_SIGNED_WITHIN = 1024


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
