"""The tables of docs/places.md."""


def place_recall(result):
    yield "Recall@1 / 5 / 10", "Queries with no right photo", "VPR-methods-evaluation", "Ours", "Ours, from degrees"
    for name, case in result["cases"].items():
        recalls = (case[scorer] for scorer in ("theirs", "ours", "ours_from_degrees"))
        yield name, case["no_positive"], *(" / ".join(f"{figure:.1f}" for figure in recall) for recall in recalls)


def place_scale(result):
    yield "Photos", "Queries", "Seconds", "Peak memory"
    yield (
        f"{result['photos']:,}",
        f"{result['queries']:,}",
        f"{result['seconds']:.0f}",
        f"{result['megabytes']:,.0f} MB",
    )


TABLES = {table.__name__: (table.__name__, table) for table in (place_recall, place_scale)}
