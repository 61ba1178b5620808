"""The tables of docs/live-store.md. Each function yields a header, then rows, from one result."""

_CHANGES = {
    "add": "`live.add`, ten photos",
    "add_that_folds": "… when it folds the catalogue, once in 4,096 changes",
    "remove": "`live.remove`, ten photos",
    "extract_add": "`lr.extract(add=True)`, ten photos: it opens the store and loads the model",
    "query": "A query by descriptor",
    "next_query": "… the first after another writer's commit",
    "next_query_after_folding": "… the first after a commit that folded the catalogue",
}
_KINDS = {
    "unchanged": "As indexed",
    "alike": "A tenth replaced, by rows like the rest",
    "unlike": "A tenth replaced, by rows of another distribution",
}


def live_changes(result):
    yield f"An indexed store of {result['rows']:,} × {result['dim']}", "Median, ms", "Longest, ms"
    for key, name in _CHANGES.items():
        yield name, *(f"{1000 * result['seconds'][key][which]:,.1f}" for which in ("median", "longest"))


def live_recall(result):
    yield "Recall@10, and ms a query", "Queries like the first rows", "Queries like the new rows", "Upkeep, s"
    for key, name in _KINDS.items():
        case = result["recall_at_10"][key]
        cells = ("{recall:.3f}, {ms_a_query:.1f}".format(**case[of]) if of in case else "" for of in ("old", "new"))
        yield name, *cells, f"{case['upkeep_seconds']:.1f}" if "upkeep_seconds" in case else ""


def live_safety(result):
    yield f"An indexed store of {result['rows']:,}", "Count"
    counts = (key for key in result if key not in ("command", "hardware", "rows"))
    yield from ((key.replace("_", " "), f"{result[key]:,}") for key in counts)


TABLES = {
    "live_changes": ("live_updates", live_changes),
    "live_recall": ("live_updates", live_recall),
    "live_safety": ("live_safety", live_safety),
}
