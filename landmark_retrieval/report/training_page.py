"""The page that ends a training run: its curves, and some of its triplets."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from landmark_retrieval.report.page import chart, thumbnail, write_page
from landmark_retrieval.training.event_log import Event
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.validation import MEASURES

_CHARTS = {
    "Loss, mean of each round": ["loss"],
    **{f"Validation {title}": [name] for name, title in MEASURES.items()},
    "Share of classes or places by their triplet": ["hard", "semi_hard", "rejected"],
    "Cluster usage": ["cluster_usage"],
    "Photos per second": ["photos_per_second"],
}


def write_report(
    path: Path,
    events: list[Event],
    history: dict[str, Any],
    pools: Pools,
    examples: dict[str, list[list[int]]],
) -> None:
    """`history` is the model's record of the run, and `examples` holds triplets of photos' numbers by kind."""
    shown = {title: names for title, names in _CHARTS.items() if any(names[0] in event for event in events)}
    triplets = [
        (kind.replace("_", "-"), [(thumbnail(pools.data.path(p)), pools.caption(p, triplet[0])) for p in triplet])
        for kind, some in examples.items()
        for triplet in some
    ]
    write_page(
        path,
        "training.html",
        history=history,
        summary=pools.summary(),
        skipped=sum(event.get("losses", []).count(None) for event in events),
        charts={title: _curves(title, names, events) for title, names in shown.items()},
        triplets=triplets,
    )


def _curves(title: str, names: list[str], events: list[Event]) -> str:
    figure = Figure(figsize=(4.4, 2.7))
    axes = figure.subplots()
    for name in names:
        points = {event["step"]: event[name] for event in events if event.get(name) is not None}
        marker = "." if len(points) < 50 else ""
        axes.plot(list(points), list(points.values()), marker=marker, label=name.replace("_", "-"))
    axes.set(title=title, xlabel="step")
    axes.spines[["top", "right"]].set_visible(False)
    if names[0] not in MEASURES:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    else:
        axes.set_ylim(top=min(100.5, axes.get_ylim()[1]))
    if len(names) > 1:
        axes.legend(frameon=False, fontsize="small")
    return chart(figure)
