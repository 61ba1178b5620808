"""Oxford and Paris (Philbin et al., 2007 and 2008), and their Revisited labels (Radenović et al., 2018)."""

from functools import partial

from landmark_retrieval.benchmarks import oxford_paris_files as files
from landmark_retrieval.benchmarks.ground_truth import Protocol, PublishedCounts
from landmark_retrieval.benchmarks.metrics import precision_at
from landmark_retrieval.benchmarks.oxford_paris_labels import OXFORD, PARIS, City, read_classic, read_revisited
from landmark_retrieval.data.downloads.data_set import DataSet


def _classic(
    name: str, title: str, city: City, download: DataSet, whole: PublishedCounts, figures: list[float]
) -> Protocol:
    rows = "NetVLAD baseline", "both pools, 336 px", "both pools, 224 + 336 + 504 px"
    published = {f"Vaccaro et al. 2020: {row}": figure for row, figure in zip(rows, figures, strict=True)}
    reader, revisited, cirtorch = partial(read_classic, city), f"gnd_r{name}.pkl", f"gnd_{name}.pkl"
    return Protocol(
        name, title, reader, whole, published, download, list_file=revisited, tool_file=cirtorch, famous=True
    )


def _revisited(name: str, title: str, download: DataSet, whole: PublishedCounts) -> Protocol:
    return Protocol(
        name=name,
        title=title,
        reader=read_revisited,
        whole=whole,
        download=download,
        list_file=f"gnd_{name}.pkl",
        extras={f"mP@{k}": partial(precision_at, k=k) for k in (1, 5, 10)},
        settings=("easy", "medium", "hard"),
        headline="medium",
        famous=True,
    )


PROTOCOLS = (
    _classic(
        "oxford5k",
        "Oxford",
        OXFORD,
        files.OXFORD5K,
        PublishedCounts(55, 5063, "e30399f3c9f7ab3f", "99cd7ca7cce3affa"),
        [71.6, 83.0, 83.8],
    ),
    _classic(
        "paris6k",
        "Paris",
        PARIS,
        files.PARIS6K,
        PublishedCounts(55, 6392, "1362c2a7a13592e5", "e4c43c95a0bea351"),
        [79.7, 88.4, 89.3],
    ),
    _revisited(
        "roxford5k", "ROxford", files.ROXFORD5K, PublishedCounts(70, 4993, "c6478d289c02f1cf", "8d50f79a27d84402")
    ),
    _revisited("rparis6k", "RParis", files.RPARIS6K, PublishedCounts(70, 6322, "d6adcab24ea7ee3b", "415cb0ed62a2c4f1")),
)
