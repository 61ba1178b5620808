"""Place recognition: a result is right if it was taken within a radius of the query.

As in gmberton/VPR-methods-evaluation, the radius itself is within, and a query with no photo near it is a miss.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from landmark_retrieval.benchmarks.copies import noting_copied_queries
from landmark_retrieval.benchmarks.geography import Geography
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Order, Protocol, Query, Truth
from landmark_retrieval.benchmarks.metrics import RECALL_AT
from landmark_retrieval.benchmarks.two_parts import files_on_disk, names_below, require_parts
from landmark_retrieval.config.checks import require
from landmark_retrieval.data.coordinates import USUAL_RADIUS, Coordinates, in_one_frame, require_finer_than
from landmark_retrieval.data.positions import read_coordinates
from landmark_retrieval.errors import UserError, some

# How far a stretch of street reaches from its middle. Beyond two radii queries share no positive, but they still
# share the buildings in view, the camera and the weather.
_RADII_IN_REACH, _LEAST_REACH = 4, {"m": 100.0, "frames": 10.0}
_FEWEST_STRETCHES = 6


def protocol(radius: float | None = None, frames: bool = False) -> Protocol:
    """With `frames`, photos in folders are placed by the numbers in their names."""
    is_distance = radius is None or (isinstance(radius, int | float) and 0 <= radius < math.inf)
    require(is_distance, f"--radius must be a number of metres or frames, 0 or more, not {radius!r}.")
    return Protocol(
        name="places",
        title="places",
        reader=partial(_read, radius, frames),
        ap=RECALL_AT["Recall@1"],
        ap_name="Recall@1",
        extras={name: metric for name, metric in RECALL_AT.items() if name != "Recall@1"},
        groups="stretches",
        scores_every_query=True,
    )


def _read(radius: float | None, frames: bool, protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    from landmark_retrieval.data.neighbourhoods import stretches, within  # which needs scipy.spatial

    listed = [_coordinates(part, frames) for part in require_parts(folder)]
    (database, unplaced), (asked, unplaced_queries) = (part.located() for part in listed)
    points, centres = in_one_frame([database, asked])
    unit = database.unit
    require(unit == "frames" or not frames, f"{database.source} has positions, not frames. Leave out --frames.")
    radius = USUAL_RADIUS[unit] if radius is None else radius
    for part in database, asked:
        require_finer_than(part, radius)
    middles = stretches(centres, max(_RADII_IN_REACH * radius, _LEAST_REACH[unit]))
    searched, queries = set(database.names), []
    for name, near, middle in zip(asked.names, within(points, centres, radius), middles, strict=True):
        truth = Truth(frozenset(database.names[row] for row in near))
        queries.append(Query(name, name, asked.names[middle], {"all": truth}, left_out=name in searched))
    if not any(query.count("all") for query in queries):
        raise UserError(
            f"No query in {asked.source} has a photo of {database.source} within {radius:g} {unit}. "
            "Check that both give their positions in the same way, or pass a larger --radius."
        )
    root, rows = folder.resolve(), {name: row for row, name in enumerate([*database.names, *asked.names])}
    benchmark = Benchmark(
        protocol,
        database.names,
        queries,
        order=f"the rows of {database.source.name}" if database.source.is_file() else "sorted names",
        tool_order=Order("all the photos, with or without a position", listed[0].names, listed[1].names),
        root=root,
        files=files_on_disk(root, rows),
        passed_over=frozenset(unplaced),
        geography=Geography(rows, np.concatenate([points, centres]), radius, unit),
    )
    for what, names in ("database photos", unplaced), ("queries", unplaced_queries):
        if names:
            note = f"Left out {len(names):,} {what} without a position, or at 0, 0: {some(names, 3)}."
            benchmark = benchmark.noting(note)
    if 1 < (count := len(set(middles))) < _FEWEST_STRETCHES:
        benchmark = benchmark.noting(f"The queries lie on only {count} stretches, too few to trust the interval.")
    return noting_copied_queries(benchmark)


def _coordinates(part: Path, frames: bool) -> Coordinates:
    found = read_coordinates(part, frames=frames)
    return replace(found, names=names_below(part, found.names))
