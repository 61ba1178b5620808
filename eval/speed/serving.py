"""A query over HTTP beside describing its photo, and eight clients beside `extract`.

python -m eval.speed.serving [--rows 100000] [--model MODEL] [--folder DIR]

The model and the indexed store take a few minutes to make, and are kept in `--folder`.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from eval.harness import DATA, record, side_by_side
from eval.inputs.running_service import RunningService, serving, write_indexed_store
from landmark_retrieval import Describer, init, load
from landmark_retrieval.config.recipes import LABEL_FREE

CLIENTS = 8


def one_at_a_time(service: RunningService, describer: Describer, photos: list[bytes]) -> dict[str, float]:
    """The median over the photos of each one's median milliseconds. The two take turns on each photo."""

    def ask(photo: bytes) -> None:
        assert service.ask("/search", photo) == 200

    times = [
        side_by_side({"describe": lambda p=photo: describer.describe([p]), "http": lambda p=photo: ask(p)})
        for photo in photos
    ]
    return {key: 1000 * statistics.median(each[key] for each in times) for key in times[0]}


def many_at_once(service: RunningService, describer: Describer, paths: list[Path]) -> dict[str, float]:
    """Photos a second. `extract` is stood in for by its describing loop, which it cannot outrun."""
    requests = [("/search", path.read_bytes()) for path in paths]

    def ask() -> None:
        assert set(service.ask_all(requests, CLIENTS)) == {200}

    seconds = side_by_side({"extract": lambda: describer.describe(paths), "http": ask})
    return {name: len(paths) / each for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--photos", type=Path, default=DATA / "oxford/jpg", help="JPEGs of 1,024 px")
    parser.add_argument("--count", type=int, default=64, help="photos that the clients share")
    parser.add_argument("--model", type=Path, help="unless given, the default recipe's, made from the photos")
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    paths = sorted(given.photos.glob("*.jpg"))[: given.count]
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.folder or Path(temporary)
        if not (store := folder / "store").exists():
            model = given.model or init(given.photos, out=folder / "model", config=LABEL_FREE).model
            write_indexed_store(store, model, given.photos, given.rows)
        describer = Describer(load(store))
        with serving(store) as service:
            one_at_a_time(service, describer, [paths[0].read_bytes()])  # to warm both
            alone = one_at_a_time(service, describer, [path.read_bytes() for path in paths[: given.count // 4]])
            together = many_at_once(service, describer, paths)
    about = {"backbone": describer.model.config.backbone, "precision": describer.precision, "dim": describer.model.dim}
    record("serving", {"rows": given.rows, **about, "ms_alone": alone, "photos_a_second": together})


if __name__ == "__main__":
    main()
