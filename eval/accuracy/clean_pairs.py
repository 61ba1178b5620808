"""The default list of pairs against `--keep_all`, on folders of Phototourism landmarks and unrelated photos.

Each folder gets its own `extract`, as a user's would, and COLMAP verifies every pair of the longer list.
The rule was chosen on the five Phototourism classes that are not here.
"""

from pathlib import Path

import numpy as np

from eval.accuracy import trained_models
from eval.accuracy.colmap_verification import Pair, verified
from eval.harness import DATA, record
from landmark_retrieval import export, extract, open_store
from landmark_retrieval.ranking.pair_groups import groups

# Each folder's landmarks, how many photos of each, and how many unrelated photos.
FOLDERS = [
    (("florence_cathedral_side", "sacre_coeur"), 30, 20),
    (("milan_cathedral", "sagrada_familia"), 30, 20),
    (("piazza_san_marco", "st_peters_square"), 30, 20),
    (("florence_cathedral_side", "piazza_san_marco", "sacre_coeur", "sagrada_familia"), 10, 20),
    (("st_peters_square",), 30, 0),
    (("piazza_san_marco",), 8, 0),
]


def listed(store: Path, **options) -> list[Pair]:
    out = export(store, format="pairs", out=store.with_name("pairs.txt"), **options).files[0]
    return [tuple(line.split()) for line in out.read_text().splitlines()]


def figures(pairs: list[Pair], true: set[Pair], strangers: set[str], names: list[str]) -> dict[str, int]:
    """`groups` are those that the verified pairs join, and count photos that are alone."""
    ends = np.array([[names.index(name) for name in pair] for pair in pairs if pair in true])
    return {
        "pairs": len(pairs),
        "unrelated": sum(bool(strangers.intersection(pair)) for pair in pairs),
        "verified": len(ends),
        "groups": len(set(groups(*ends.T, len(names)))),
    }


def main() -> None:
    work, rng, rows = trained_models.parser(__doc__).parse_args().work, np.random.default_rng(0), []
    for number, (classes, each, count) in enumerate(FOLDERS):
        own = [path for name in classes for path in sorted(DATA.glob(f"landmarks/{name}/*"))[:each]]
        others = list(rng.choice(sorted(DATA.glob("holidays/jpg/*00.jpg")), count, replace=False))
        store = extract(own + others, out=work / f"pairs/folder-{number}", root=DATA).store
        everything, strangers = listed(store, keep_all=True), {path.relative_to(DATA).as_posix() for path in others}
        about = set(verified(everything, DATA, work)), strangers, open_store(store).names
        row = {"landmarks": classes, "each": each, "strangers": count}
        rows.append(row | {"all": figures(everything, *about), "default": figures(listed(store), *about)})
    record("clean_pairs", {"folders": rows})


if __name__ == "__main__":
    main()
