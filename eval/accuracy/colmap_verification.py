"""Which pairs of photos COLMAP verifies, with its default SIFT and matcher. Its database is kept between runs."""

from collections.abc import Iterable
from pathlib import Path

import pycolmap

Pair = tuple[str, str]


def verified(pairs: Iterable[Pair], images: Path, work: Path) -> dict[Pair, int]:
    """The inliers of each verified pair. Names start from `images`, and one that was matched before is not again."""
    pairs, database, listed = list(pairs), work / "colmap.db", work / "colmap_pairs.txt"
    listed.write_text("".join(f"{one} {other}\n" for one, other in pairs))
    pycolmap.logging.minloglevel = 2
    names = sorted({name for pair in pairs for name in pair})
    pycolmap.extract_features(database, images, names, extraction_options={"num_threads": 1})
    pycolmap.match_image_pairs(
        database,
        matching_options={"num_threads": 1},
        pairing_options={"match_list_path": str(listed)},
        verification_options={"ransac": {"random_seed": 0}},
    )
    with pycolmap.Database.open(database) as opened:
        number = {image.name: image.image_id for image in opened.read_all_images()}
        inliers = {pair: len(opened.read_two_view_geometry(*map(number.get, pair)).inlier_matches) for pair in pairs}
    return {pair: count for pair, count in inliers.items() if count}
