"""`export`: a store or a model, in another tool's format."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rich.text import Text

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike

if TYPE_CHECKING:
    import numpy as np

    from landmark_retrieval.store.reader import Store

_Named = tuple[list[str], "np.ndarray"]
_PAIRS_EACH = 20
_APPLIES_TO = {"queries": ("pairs", "revisitop"), "top": ("pairs",), "exact": ("pairs",), "gnd": ("revisitop",)}


@dataclass(frozen=True)
class Exported:
    """The files written: the export, then any lists of names beside it."""

    files: list[Path]

    def as_json(self) -> dict[str, Any]:
        return {"files": [str(path) for path in self.files]}

    def __rich__(self) -> Text:
        return Text(f"Wrote {some(self.files)}.")


def export(
    source: PathLike,
    *,
    format: Literal["npy", "hloc", "pairs", "revisitop", "faiss", "onnx"],
    out: PathLike,
    queries: PathLike | None = None,
    top: int | None = None,
    exact: bool = False,
    gnd: PathLike | None = None,
) -> Exported:
    """Write a store or a model in another tool's format.

    Args:
        source: A store; for onnx, a model or a store.
        format: What to write. npy, faiss and revisitop also write the names, in a text file beside --out.
        out: The file to write.
        queries: For pairs and revisitop: a store of queries, made with the same model.
        top: For pairs: how many neighbours each photo is paired with (default: 20).
        exact: For pairs: compare with every descriptor, even if the store has an index.
        gnd: For revisitop: gnd_roxford5k.pkl or gnd_rparis6k.pkl, which gives the order and the queries' boxes.
    """
    from landmark_retrieval.store import export_formats
    from landmark_retrieval.store.reader import open_store

    _check_options(format, queries=queries, top=top, exact=exact or None, gnd=gnd)
    out, files = Path(out), []
    with ExitStack() as stack:

        def claim(suffix: str = "") -> Path:
            files.append(out.parent / (out.name.removesuffix(".npy") + suffix) if suffix else out)
            return stack.enter_context(export_formats.claimed(files[-1]))

        path = claim()
        if format == "onnx":
            _write_onnx(path, source)
            return Exported(files)
        store = open_store(source)
        others = None if queries is None else _open_queries(queries, store)
        if format == "pairs":
            export_formats.write_lines(path, _pair_lines(store, others, top or _PAIRS_EACH, exact))
        elif format == "hloc":
            export_formats.write_hloc(path, store)
        elif format == "revisitop":
            database, asked = _revisited(store, Path(gnd)) if gnd else map(_whole, filter(None, (store, others)))
            export_formats.write_names(claim(".txt"), database[0])
            export_formats.write_names(claim(".queries.txt"), asked[0])
            export_formats.write_revisitop(path, database[1], asked[1])
        else:
            export_formats.write_names(claim(".txt"), store.names)
            (export_formats.write_npy if format == "npy" else export_formats.write_faiss)(path, store)
    return Exported(files)


def _check_options(format: str, **options: Any) -> None:
    if format not in ("npy", "hloc", "pairs", "revisitop", "faiss", "onnx"):
        raise UserError(f"There is no format {format!r}. See `export --help`.")
    for option, value in options.items():
        if value is not None and format not in _APPLIES_TO[option]:
            raise UserError(f"--{option} has no effect with --format {format}. Leave it out.")
    if options["top"] is not None and options["top"] < 1:
        raise UserError(f"--top must be 1 or more, not {options['top']}.")
    if format == "revisitop" and (options["queries"] is None) == (options["gnd"] is None):
        raise UserError("revisitop's file holds queries too. Give either --gnd, for a benchmark, or --queries.")


def _write_onnx(path: Path, source: PathLike) -> None:
    from landmark_retrieval.models.model_folder import load
    from landmark_retrieval.models.onnx_export import write_onnx

    # Off the main thread, where Ctrl-C cannot strike inside torch's tracer and abort the process.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_onnx, load(source), path).result()


def _open_queries(path: PathLike, database: "Store") -> "Store":
    from landmark_retrieval.store.reader import model_digest, open_store

    queries = open_store(path)
    if model_digest(queries.path) != model_digest(database.path):
        raise UserError(
            f"{path} and {database.path} were made with different models. "
            f"Extract the queries to a new store with --model {database.path}."
        )
    return queries


def _pair_lines(store: "Store", queries: "Store | None", top: int, exact: bool) -> Iterator[str]:
    from landmark_retrieval.ranking.pairs import pairs_between, pairs_within
    from landmark_retrieval.store.export_formats import require_names

    if queries is None and len(store) < 2:
        raise UserError(f"The store {store.path} has one photo, so there is nothing to pair.")
    # COLMAP would take a line that starts with # for a comment.
    names = [*store.names, *(queries.names if queries else ())]
    require_names(names, lambda name: name.split() == [name] and name[0] != "#", "with whitespace or a leading #")
    return map(" ".join, pairs_between(queries, store, top, exact) if queries else pairs_within(store, top, exact))


def _whole(store: "Store") -> _Named:
    return store.names, store.rows(slice(None))


def _revisited(store: "Store", gnd: Path) -> list[_Named]:
    """The database and the queries' boxes, in the order that revisitop assumes."""
    from landmark_retrieval.benchmarks.locating import stem
    from landmark_retrieval.benchmarks.protocols import PROTOCOLS
    from landmark_retrieval.data.photos.reading import Photo
    from landmark_retrieval.models.model_folder import load

    if not gnd.is_file() or gnd.name not in ("gnd_roxford5k.pkl", "gnd_rparis6k.pkl"):
        raise UserError(f"--gnd takes the file gnd_roxford5k.pkl or gnd_rparis6k.pkl; {gnd} is neither.")
    benchmark = PROTOCOLS[gnd.stem.removeprefix("gnd_")].read(gnd.parent, ())
    row = {stem(name): index for index, name in enumerate(store.names)}
    if missing := sorted(benchmark.photos() - row.keys()):
        raise UserError(f"The store {store.path} lacks photos of {gnd.name}: {some(missing)}. Extract all of them.")
    database = [row[name] for name in benchmark.database]
    names = [store.names[row[query.photo]] for query in benchmark.queries]
    boxes = [Photo(store.root / name, query.box, True) for name, query in zip(names, benchmark.queries, strict=True)]
    return [
        ([store.names[index] for index in database], store.rows(database)),
        (names, load(store.path, "auto").describe(boxes)),
    ]
