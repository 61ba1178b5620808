"""Which photo each row of a file of descriptors belongs to: by its name or, without names, by its place.

Tools list classic Oxford and Paris in two orders, and the wrong one scores as chance does. A query is cropped from one
of the photos, so the right order is the one that puts its own photo among its nearest. The labels never choose an
order. They only serve to refuse one.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from landmark_retrieval.benchmarks.completeness import has_all_photos, on_disk
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Order
from landmark_retrieval.benchmarks.locating import positions, posix
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation.descriptor_files import DescriptorFile
from landmark_retrieval.evaluation.order_evidence import weigh


class Layout(NamedTuple):
    """The row of each photo in `database`, and of each query in `queries`, which may be the same file."""

    database: DescriptorFile
    photo_rows: dict[str, int]
    queries: DescriptorFile
    query_rows: dict[str, int]
    order: str | None = None  # where it was not read from names


def lay_out(benchmark: Benchmark, database: DescriptorFile, queries: DescriptorFile | None, subset: bool) -> Layout:
    """Match the rows of the `database`, and of any `queries` apart from it, to the benchmark."""
    nameless = [file for file in (database, queries) if file and file.names is None]
    orders = _orders(benchmark, database, subset) if nameless else []
    database, queries = _oriented(database, queries, orders)
    if not nameless:
        return _layout(benchmark, database, queries)
    layouts: list[Layout] = []
    for order in _fitting(benchmark, database, queries, orders):
        named = queries and replace(queries, names=queries.names or order.queries)
        layout = _layout(benchmark, replace(database, names=database.names or order.photos), named)
        if all((layout.photo_rows, layout.query_rows) != (other.photo_rows, other.query_rows) for other in layouts):
            layouts.append(layout._replace(order=order.source))
    return _chosen(benchmark, layouts, nameless)


def _layout(benchmark: Benchmark, database: DescriptorFile, queries: DescriptorFile | None) -> Layout:
    photos, names = benchmark.photos(), [query.name for query in benchmark.queries]
    photo_rows = _named_rows(database, benchmark, photos)
    if queries is None:
        return Layout(database, photo_rows, database, whole_photo_rows(photo_rows, benchmark))
    # A file of queries may know each by its own name or by its photo's.
    rows = _named_rows(queries, benchmark, photos.union(names))
    query_rows = whole_photo_rows(rows, benchmark) | {name: rows[name] for name in names if name in rows}
    return Layout(database, photo_rows, queries, query_rows)


def whole_photo_rows(rows: Mapping[str, int], benchmark: Benchmark) -> dict[str, int]:
    """Each query's row, where that is its whole photo's."""
    return {query.name: rows[query.photo] for query in benchmark.queries if query.photo in rows}


def _named_rows(file: DescriptorFile, benchmark: Benchmark, wanted: set[str]) -> dict[str, int]:
    assert file.names is not None
    if file.store and benchmark.root:
        # A store's names start from its own root, which may lie above or below the benchmark's.
        root, own_root = benchmark.root.resolve(), file.store.root

        def by_path(name: str) -> str:
            return posix(os.path.relpath(own_root / name, root))

        if own_root != root and (rows := positions(file.names, by_path, wanted, file.path)):
            return rows
    return positions(file.names, benchmark.protocol.key, wanted, file.path)


def _orders(benchmark: Benchmark, database: DescriptorFile, subset: bool) -> list[Order]:
    """Every order that a file may be in: of all the photos and queries or, for a `subset`, of those on disk."""
    own = Order(benchmark.order, benchmark.database, [query.name for query in benchmark.queries])
    orders = [benchmark.tool_order, own] if benchmark.labels_from_tool else [own, benchmark.tool_order]
    whole = [order for order in orders if order]
    is_known = database.names is not None or benchmark.listed or has_all_photos(benchmark)
    if not subset or (is_known and not benchmark.files):
        if not is_known:
            raise UserError(
                f"{database.path} has no names, so it needs the list of {benchmark.name}: put "
                f"{benchmark.protocol.list_file} beside the labels, or pass --subset for the photos on disk."
            )
        return whole
    asked = {query.name for query in on_disk(benchmark, database.path, subset).queries}
    return [
        Order(order.source, photos, queries)
        for order in whole
        for photos in [order.photos] * is_known + [[name for name in order.photos if name in benchmark.files]]
        for queries in (order.queries, [name for name in order.queries if name in asked])
    ]


def _oriented(
    database: DescriptorFile, queries: DescriptorFile | None, orders: list[Order]
) -> tuple[DescriptorFile, DescriptorFile | None]:
    """A square matrix is taken to lie as the other one does."""
    photo_counts, query_counts = {len(order.photos) for order in orders}, {len(order.queries) for order in orders}
    if queries is None:
        return database.oriented(photo_counts), None
    if database.rows.shape[0] == database.rows.shape[1]:
        queries = queries.oriented(query_counts, len(database.rows))
        return database.oriented(photo_counts, by_columns=queries.by_columns), queries
    database = database.oriented(photo_counts)
    return database, queries.oriented(query_counts, database.rows.shape[1], database.by_columns)


def _fitting(
    benchmark: Benchmark, database: DescriptorFile, queries: DescriptorFile | None, orders: list[Order]
) -> list[Order]:
    for file, what in (database, "photos"), (queries, "queries"):
        if file and file.names is None:
            counts = [len(getattr(order, what)) for order in orders]
            if not (orders := [order for order, count in zip(orders, counts, strict=True) if count == len(file.rows)]):
                raise UserError(
                    f"{file.path} has {len(file.rows):,} descriptors (of {file.rows.shape[1]:,} values) for the "
                    f"{' or '.join(f'{count:,}' for count in sorted(set(counts)))} {what} of {benchmark.name}. "
                    "Without names it needs one for each, in order."
                )
    return orders


def _chosen(benchmark: Benchmark, layouts: list[Layout], nameless: list[DescriptorFile]) -> Layout:
    path, lists = nameless[0].path, " and ".join(str(file.names_file) for file in nameless)
    remedy = f"Name the descriptors in {lists}, one a line."
    found = [
        weigh(benchmark, each.database.rows, each.photo_rows, each.queries.rows, each.query_rows) for each in layouts
    ]
    shown = [layout for layout, evidence in zip(layouts, found, strict=True) if evidence.finds_own_photos]
    if len(shown) == 1:
        return shown[0]
    chosen = 0
    if len(layouts) > 1 and not benchmark.labels_from_tool:
        # cirtorch keeps a descriptor in each column. A file with one in each row may be anyone's.
        orders, tool = [layout.order for layout in layouts], benchmark.tool_order
        if not (tool and tool.source in orders and layouts[0].database.by_columns):
            raise UserError(
                f"{path} has no names, and nothing shows whether its order is that of {orders[0]} or of {orders[-1]}. "
                + remedy
            )
        chosen = orders.index(tool.source)
    if found[chosen].is_chance and (found[chosen].has_matches or any(evidence.is_good for evidence in found)):
        if benchmark.protocol.tool_file and not benchmark.tool_order:
            remedy += f" Or, if {benchmark.protocol.tool_file} gives their order, put that beside the labels."
        raise UserError(
            f"{path} has no names, and is not in the order of {layouts[chosen].order}: its descriptors tell "
            f"photos apart, yet in that order they find the right ones no better than chance. {remedy}"
        )
    return layouts[chosen]
