"""Our Recall@N beside that of gmberton/VPR-methods-evaluation, on the descriptors that its own `main` makes and saves.

Only its choice of network is replaced, by timm's ResNet-18: its own would be fetched from other hosts.
"""

import argparse
import csv
import importlib
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import timm
import torch
import utm

from eval.accuracy.authors_code import imported
from eval.harness import DATA, record
from landmark_retrieval import evaluate

LONDON, ZONE = DATA / "london" / "test", (30, "U")
# The radius, and the step through the database. The last two leave queries with no photo near them.
CASES = {"25 m": (25, 1), "10 m": (10, 1), "25 m, a quarter of the database": (25, 4)}


class Network(torch.nn.Module):
    """Describes each photo once, however many cases have it."""

    def __init__(self) -> None:
        super().__init__()
        self.resnet, self.seen = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0), {}

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if (key := hash(pixels.numpy().tobytes())) not in self.seen:
            self.seen[key] = torch.nn.functional.normalize(self.resnet(pixels))
        return self.seen[key]


def lay_out(folder: Path, step: int) -> None:
    """The photos under `@easting@northing@` names and, in `degrees/`, as CSV files of latitude and longitude."""
    (folder / "degrees").mkdir()
    for part, every in ("database", step), ("queries", 1):
        (folder / part).mkdir()
        rows = []
        for photo in list(csv.DictReader((LONDON / f"{part}.csv").read_text().splitlines()))[::every]:
            link = folder / part / "@{easting}@{northing}@{}@{}@@@{}@.jpg".format(*ZONE, len(rows), **photo)
            link.symlink_to(LONDON / photo["path"])
            rows.append(
                "{},{},{}".format(link, *utm.to_latlon(float(photo["easting"]), float(photo["northing"]), *ZONE))
            )
        (folder / "degrees" / f"{part}.csv").write_text("\n".join(["path,latitude,longitude", *sorted(rows)]))


def their_recall(folder: Path, radius: int, network: Network) -> list[float]:
    options = f"--database_folder database --queries_folder queries --positive_dist_threshold {radius} --device cpu"
    options += " --method cosplace --backbone ResNet18 --descriptors_dimension 512 --image_size 168 224"
    options += " --batch_size 1 --num_workers 0 --recall_values 1 5 10 --save_descriptors"
    sys.modules["vpr_models"] = SimpleNamespace(get_model=lambda *_: network)
    with chdir(folder), patch.object(sys, "argv", ["main.py", *options.split()]):
        main = importlib.import_module("main")
        main.main(main.parser.parse_arguments())
    return [float(figure) for figure in re.findall(r"R@\d+: ([\d.]+)", next(folder.rglob("info.log")).read_text())]


def compared(radius: int, step: int, network: Network) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary:
        lay_out(folder := Path(temporary), step)
        theirs, saved = their_recall(folder, radius, network), next(folder.rglob("database_descriptors.npy"))
        names, degrees = (
            evaluate("places", at, descriptors=saved, radius=radius) for at in (folder, folder / "degrees")
        )
    return {
        "no_positive": sum(not score.positives for score in names.results[0].per_query),
        "theirs": theirs,
        "ours": list(names.recall.values()),
        "ours_from_degrees": list(degrees.recall.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder that holds a clone of VPR-methods-evaluation")
    network = Network()
    with imported(parser.parse_args().peers.resolve() / "VPR-methods-evaluation"):
        cases = {name: compared(*case, network) for name, case in CASES.items()}
    record("place_recall", {"cases": cases})


if __name__ == "__main__":
    main()
