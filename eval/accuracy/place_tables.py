"""The table of docs/places.md."""


def place_recall(result):
    yield "Recall@1 / 5 / 10", "Queries with no right photo", "VPR-methods-evaluation", "Ours", "Ours, from degrees"
    for name, case in result["cases"].items():
        recalls = (case[scorer] for scorer in ("theirs", "ours", "ours_from_degrees"))
        yield name, case["no_positive"], *(" / ".join(f"{figure:.1f}" for figure in recall) for recall in recalls)


TABLES = {"place_recall": ("place_recall", place_recall)}
