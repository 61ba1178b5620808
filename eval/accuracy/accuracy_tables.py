"""The tables of docs/accuracy.md. Each function yields a header, then rows, from one result."""

from functools import partial

NAMES = "recipes", "reranking", "compact"
SETS = "Oxford-845", "Holidays-402"


def _score(score):
    return "**{:.1f}** ({:.1f} to {:.1f})".format(score["map"], *score["interval"])


def _gain(score):
    return (
        "{:+.1f} ({:+.1f} to {:+.1f})".format(score["difference"], *score["paired_interval"])
        if "difference" in score
        else ""
    )


def scores(table, result):
    yield "", *SETS, "Paired with", "Oxford gain", "Holidays gain"
    for row in result["tables"][table]:
        yield (
            row["label"],
            *(_score(row[name]) for name in SETS),
            row["against"] or "",
            *(_gain(row[name]) for name in SETS),
        )


def precision(result):
    yield "Model", "`auto` is", "Mean cosine", "Lowest", *(f"{name}: float32, auto" for name in SETS), "Within limits"
    for row in result["rows"]:
        maps = (
            f"{exact:.2f}, {fast:.2f}" for exact, fast in zip(row["map"]["float32"], row["map"]["auto"], strict=True)
        )
        cosines = f"{row['mean_cosine']:.4f}", f"{row['lowest_cosine']:.3f}"
        yield row["model"], row["precision"], *cosines, *maps, "yes" if row["holds"] else "no"


TABLES = {name: ("accuracy", partial(scores, name)) for name in NAMES}
TABLES |= {"forgetting": ("forgetting", partial(scores, "forgetting"))}
TABLES |= {"precision": ("precision", precision), "avx2": ("precision_avx2", precision)}
TABLES |= {"resnet": ("precision_resnet", precision)}
