"""`export`: a store or a model, in another tool's format."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rich.console import Group

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, load, path_of
from landmark_retrieval.ranking.matches import printable

if TYPE_CHECKING:
    import numpy as np

    from landmark_retrieval.ranking.pair_list import PairSummary
    from landmark_retrieval.store.reader import Store

_Named = tuple[list[str], "np.ndarray"]
_PAIRS_EACH = 20
_APPLIES_TO = {
    "queries": ("pairs", "revisitop"),
    **dict.fromkeys(("top", "sequence", "keep_all", "scores", "exact", "keep_names"), ("pairs",)),
    "gnd": ("revisitop",),
}


@dataclass(frozen=True)
class Exported:
    """The files written, the export first; and for pairs, what the list holds."""

    files: list[Path]
    pairs: "PairSummary | None" = None

    @property
    def root(self) -> Path | None:
        """The folder that the pairs' names start from."""
        return self.pairs.root if self.pairs else None

    def as_json(self) -> dict[str, Any]:
        known = self.pairs.as_json().items() if self.pairs else ()
        return {"files": [str(path) for path in self.files]} | {key: value for key, value in known if value is not None}

    def __rich__(self) -> Group:
        lines = []
        if pairs := self.pairs:
            lines.append(f"Pairs: {pairs.pairs:,}. Left out as hopeless: {pairs.left_out:,}.")
            if pairs.groups:
                lines.append(
                    f"Separate groups: {len(pairs.groups):,}. Photos in the largest: {some(pairs.groups[:5])}."
                )
            if pairs.unmatched:
                lines.append(f"Matched nothing: {some(pairs.unmatched)}.")
        where = f" The names start from this image folder: {self.root}" if self.root else ""
        return Group(*map(printable, [*lines, f"Wrote {some(self.files)}.{where}"]))


def export(
    source: ModelSource,
    *,
    format: Literal["npy", "hloc", "pairs", "revisitop", "faiss", "onnx"],
    out: PathLike,
    queries: StoreSource | None = None,
    top: int | None = None,
    sequence: int | None = None,
    keep_all: bool = False,
    scores: bool = False,
    exact: bool = False,
    keep_names: bool = False,
    gnd: PathLike | None = None,
    device: str = "auto",
) -> Exported:
    """Write a store or a model in another tool's format.

    Args:
        source: A store; for onnx, a model or a store.
        format: What to write. npy, faiss and revisitop also write the names, in a text file beside --out.
        out: The file to write.
        queries: For pairs and revisitop: a store of queries, made with the same model.
        top: For pairs: the most neighbours that a photo chooses (default: 20). Hopeless ones are left out.
        sequence: For pairs from video: also pair each photo with this many that follow it in its folder.
        keep_all: For pairs: keep the hopeless ones too.
        scores: For pairs: end each line with the pair's cosine. hloc cannot read such a list.
        exact: For pairs: compare with every descriptor, even if the store has an index.
        keep_names: For pairs: write each store's own names, even if the two start from different folders.
        gnd: For revisitop: gnd_roxford5k.pkl or gnd_rparis6k.pkl, which gives the order and the queries' boxes.
        device: Where a large exact search, or the model for --gnd, runs: auto, cpu, cuda, cuda:N or mps.
    """
    from landmark_retrieval.store.export_staging import staged
    from landmark_retrieval.store.reader import open_store

    switches = {"keep_all": keep_all, "scores": scores, "exact": exact, "keep_names": keep_names}
    given = {name: value or None for name, value in switches.items()}
    _check_options(format, queries=queries, top=top, sequence=sequence, gnd=gnd, **given)
    out, summary, queries = Path(out), None, None if queries is None else path_of(queries)
    # A list of pairs has no room for a signature.
    signed = out.parent / f"{out.name}.json" if format == "pairs" else out
    with staged(out, signed) as folder:
        path = folder / out.name
        if format == "onnx":
            _write_onnx(path, source)
        elif format == "pairs":
            from landmark_retrieval.ranking.pair_list import PairOptions, write_pairs

            store = open_store(path_of(source))
            asked = _open_queries(queries, store) if queries else None
            options = PairOptions(top or _PAIRS_EACH, sequence, device=device, **switches)
            summary = write_pairs(path, folder / signed.name, store, asked, options)
        elif format == "revisitop":
            _write_revisitop(path, open_store(path_of(source)), queries, gnd, device)
        else:
            _write_descriptors(path, open_store(path_of(source)), format)
        others = sorted((file.name for file in folder.iterdir() if file != path), key=len)  # .txt, .queries.txt
    return Exported([out, *map(out.with_name, others)], summary)


def _check_options(format: str, **options: Any) -> None:
    if format not in ("npy", "hloc", "pairs", "revisitop", "faiss", "onnx"):
        raise UserError(f"There is no format {format!r}. See `export --help`.")
    for option, value in options.items():
        if value is not None and format not in _APPLIES_TO[option]:
            raise UserError(f"--{option} has no effect with --format {format}. Leave it out.")
    for option in "top", "sequence":
        if options[option] is not None and options[option] < 1:
            raise UserError(f"--{option} must be 1 or more, not {options[option]}.")
    if options["sequence"] and options["queries"]:
        raise UserError("--sequence pairs the photos of one store. Leave out --queries.")
    if format == "revisitop" and (options["queries"] is None) == (options["gnd"] is None):
        raise UserError("revisitop's file holds queries too. Give either --gnd, for a benchmark, or --queries.")


def _write_descriptors(path: Path, store: "Store", format: str) -> None:
    from landmark_retrieval.store.export_formats import write_faiss, write_names, write_npy

    if format == "hloc":
        from landmark_retrieval.store.hloc_export import write_hloc

        write_hloc(path, store)
    else:
        write_names(_beside(path, ".txt"), store.names)
        (write_npy if format == "npy" else write_faiss)(path, store)


def _write_revisitop(path: Path, store: "Store", queries: PathLike | None, gnd: PathLike | None, device: str) -> None:
    from landmark_retrieval.store.export_formats import write_names, write_revisitop

    if queries is not None:
        database, asked = _whole(store), _whole(_open_queries(queries, store))
    else:
        assert gnd is not None
        database, asked = _revisited(store, Path(gnd), device)
    write_names(_beside(path, ".txt"), database[0])
    write_names(_beside(path, ".queries.txt"), asked[0])
    write_revisitop(path, database[1], asked[1])


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name.removesuffix(".npy") + suffix)


def _write_onnx(path: Path, source: ModelSource) -> None:
    from landmark_retrieval.models.backbones.foreign import FOREIGN
    from landmark_retrieval.models.onnx_export import write_onnx

    if (model := load(source)).config.backbone == FOREIGN:
        raise UserError(
            "--format onnx is not for a network of your own, since we cannot tell which sizes it takes. "
            "Give lr.load(…).backbone.network to torch.onnx.export."
        )
    # Off the main thread, where Ctrl-C cannot strike inside torch's tracer and abort the process.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_onnx, model, path).result()


def _open_queries(path: PathLike, database: "Store") -> "Store":
    from landmark_retrieval.ranking.photo_identity import require_one_model
    from landmark_retrieval.store.reader import open_store

    require_one_model(queries := open_store(path), database)
    return queries


def _whole(store: "Store") -> _Named:
    return store.names, store.rows(slice(None))


def _revisited(store: "Store", gnd: Path, device: str) -> list[_Named]:
    """The database and the queries' boxes, in the order that revisitop assumes."""
    from landmark_retrieval.benchmarks.locating import positions, stem
    from landmark_retrieval.benchmarks.protocols import PROTOCOLS
    from landmark_retrieval.data.photos.reading import Photo

    if not gnd.is_file() or gnd.name not in ("gnd_roxford5k.pkl", "gnd_rparis6k.pkl"):
        raise UserError(f"--gnd takes the file gnd_roxford5k.pkl or gnd_rparis6k.pkl; {gnd} is neither.")
    benchmark = PROTOCOLS[gnd.stem.removeprefix("gnd_")].read(gnd.parent, ())
    row = positions(store.names, stem, benchmark.photos(), f"The store {store.path}")
    if missing := sorted(benchmark.photos() - row.keys()):
        raise UserError(f"The store {store.path} lacks photos of {gnd.name}: {some(missing)}. Extract all of them.")
    database = [row[name] for name in benchmark.database]
    names = [store.names[row[query.photo]] for query in benchmark.queries]
    boxes = [Photo(store.root / name, query.box, True) for name, query in zip(names, benchmark.queries, strict=True)]
    return [
        ([store.names[index] for index in database], store.rows(database)),
        (names, load(store.path, device).describe(boxes)),
    ]
