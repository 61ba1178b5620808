"""Finding the copies of a published file that the user has fetched, whatever a browser or Kaggle called them."""

import re
from pathlib import Path, PurePosixPath

from landmark_retrieval.data.downloads import archives
from landmark_retrieval.data.downloads.archives import BadFileError
from landmark_retrieval.data.downloads.data_set import Source

_REPEAT = re.compile(r" ?\([0-9]+\)|-[0-9]+(?=\.)|\.[0-9]+$")  # how browsers and wget number a second download
_TAR = re.compile(r"(\.(tar|tgz|gz))+$")


def find_copies(source: Source, folder: Path) -> list[Path]:
    """The files in `folder` that are `source`, then the zips that hold it. A broken zip counts, to be reported."""
    name = _usual_name(source.name)
    files = {path: _usual_name(path.name) for path in sorted(folder.glob("*")) if path.is_file()}
    zips = {f"{stem}.zip" for stem in source.zips}
    copies = [path for path, usual in files.items() if usual == name]
    for path, usual in files.items():
        if is_zip(path) and (usual in zips or _usual_name(usual.removesuffix(".zip")) == name):
            try:
                if places_in_zip(source, path):
                    copies.append(path)
            except BadFileError:
                copies.append(path)
    return copies


def is_zip(path: Path) -> bool:
    return _usual_name(path.name).endswith(".zip")


def places_in_zip(source: Source, archive: Path) -> dict[str, str]:
    """The zip's members that make up `source`, in whichever of its folders, and the path to unpack each to."""
    files = {member: PurePosixPath(member).name for member in archives.list_zip(archive)}
    if source.loose is None:
        name = PurePosixPath(source.name).name
        return {member: name for member, file in files.items() if _usual_name(file) == _usual_name(name)}
    pattern, template = source.loose
    return {member: match.expand(template) for member, file in files.items() if (match := re.fullmatch(pattern, file))}


def _usual_name(name: str) -> str:
    return _TAR.sub(".tar", _REPEAT.sub("", name.rpartition("/")[2].lower()))
