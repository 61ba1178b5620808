"""The table of benchmarks, and opening one in a folder."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from landmark_retrieval import parts
from landmark_retrieval.benchmarks import (
    custom,
    gldv2_retrieval,
    holidays,
    labelled_folder,
    locating,
    oxford_paris,
    places,
    recognition_sets,
)
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol
from landmark_retrieval.config import BenchmarkConfig
from landmark_retrieval.config.checks import require
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.errors import UserError, some

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        *oxford_paris.PROTOCOLS,
        holidays.PROTOCOL,
        gldv2_retrieval.PROTOCOL,
        labelled_folder.PROTOCOL,
        places.protocol(),
        recognition_sets.OWN,
        recognition_sets.GLDV2,
    )
}


def choose_protocols(
    names: Iterable[str], options: Mapping[str, Any] | None, default: BenchmarkConfig, **of_places: Any
) -> list[Protocol]:
    """The benchmarks that `names` lists, or else the recipe's. Those at import paths are given the `options`.

    The recipe's options belong to its benchmark, and are dropped for another. `of_places` are the command's own
    options for that benchmark.
    """
    require(isinstance(options, Mapping | None), "--benchmark_options takes a mapping, as {name: value, …}.")
    names = list(names) or filter(None, [default.name])
    chosen = {name: parts.choose(name, PROTOCOLS, "The benchmark") for name in names}
    if not chosen:
        raise UserError(f"Name a benchmark: one of {', '.join(PROTOCOLS)}, or a path like file.py:Name.")
    own = {name: {**(default.options if default.name in (name, None) else {}), **(options or {})} for name in chosen}
    if given := {option: value for option, value in of_places.items() if value is not None and value is not False}:
        require("places" in own, f"--{next(iter(given))} is for places, not {some(chosen)}. Leave it out.")
        own["places"] |= given
    if any(own.values()) and chosen.keys() <= PROTOCOLS.keys() - {"places"}:
        raise UserError(f"{some(chosen)} takes no options. Leave out --benchmark_options, or benchmark.options.")
    protocols = [_protocol(name, part, own[name]) for name, part in chosen.items()]
    if len({protocol.name for protocol in protocols}) < len(protocols):
        raise UserError(f"Two of {some(chosen)} have the same name. Rename one, or evaluate each by itself.")
    return protocols


def _protocol(name: str, part: Any, options: Mapping[str, Any]) -> Protocol:
    if name == "places":
        return parts.build(places.protocol, "benchmark.options", **options)
    return PROTOCOLS.get(name) or custom.protocol(name, part, options)


def open_benchmark(
    protocol: Protocol | str, folder: Path, photos: Path | None = None, named: Iterable[str] = ()
) -> Benchmark:
    """Read a benchmark and find its photos. `named` are photos that are known to exist, on disk or not."""
    protocol = PROTOCOLS[protocol] if isinstance(protocol, str) else protocol
    name = protocol.name
    if protocol.whole is None:
        return protocol.read(folder)
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. `download {name}` fetches the benchmark.")
    own = folder / name if (folder / name).is_dir() else folder
    paths = _list(protocol, photos or own)
    if not paths and not photos and own != folder:
        paths = _list(protocol, folder)
    on_disk = set(map(locating.stem, paths))
    benchmark = protocol.read(own, on_disk.union(map(locating.stem, named)))
    wanted = benchmark.photos()
    benchmark = replace(benchmark, files=locating.files_by_name(paths, wanted))
    if benchmark.files and (others := sorted(on_disk - wanted)):
        return benchmark.noting(f"Other photos in the folder are no part of {name}: {some(others, 3)}.")
    return benchmark


def _list(protocol: Protocol, root: Path) -> list[str]:
    roots = [root / name for name in protocol.folders if (root / name).is_dir()] or [root]
    return [f"{folder}/{name}" for folder in map(Path.resolve, roots) for name in list_photos(folder)]
