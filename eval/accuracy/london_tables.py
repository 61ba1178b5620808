"""The tables of docs/training-results.md that are measured on London."""

from statistics import fmean

VARIANTS = {
    "both": "The paper: both pools, both kinds",
    "no-pooling": "No pooling",
    "hard": "Hard triplets alone",
    "semi-hard": "Semi-hard triplets alone",
}


def _gain(difference, interval):
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(difference, *interval)


def _difference(row):
    return _gain(row["difference"], row["paired_interval"]) if "difference" in row else ""


def recipe(result):
    yield f"`{result['recipe']}`", "Recall@1", "@5", "@10", "Gain", "Held-out Recall@1", "CPU minutes"
    frozen, rest = (result["seconds"][part]["cpu"] / 60 for part in ("frozen_stages", "the_rest"))
    for label, row in result["rows"].items():
        first, fifth, tenth = row["recall"].values()
        cells = "**{:.1f}** ({:.1f} to {:.1f})".format(first, *row["interval"]), f"{fifth:.1f}", f"{tenth:.1f}"
        gain, cost = _gain(result["gain"], result["paired_interval"]), f"{frozen:.1f} + {rest:.1f}"
        yield label, *cells, gain * (label == "trained"), f"{row['held_out']:.1f}", cost * (label == "trained")


def claims(result):
    yield "", "Recall@1", "By seed", "The paper's lead", "Recall@5", "The paper's lead"
    for row in result["rows"]:
        first, fifth = row["1"], row["5"]
        seeds = ", ".join(f"{each:.1f}" for each in first["by_seed"])
        means = f"**{fmean(first['by_seed']):.1f}**", f"{fmean(fifth['by_seed']):.1f}"
        yield VARIANTS[row["variant"]], means[0], seeds, _difference(first), means[1], _difference(fifth)


def whitening(result):
    yield "Fitted on", "Rule", "Values", "London-686, Recall@1", "Gain", "landmarks, mAP"
    for row in result["rows"]:
        fitted = f"{row['photos']:,} of {row['source']}" if "source" in row else "No whitening"
        rule = {None: "", False: "general", True: "for positions"}[row.get("of_places")]
        recall = f"{row['recall']:.1f}" if "recall" in row else ""
        yield fitted, rule, f"{row['dim']:,}", recall, _difference(row), f"{row['landmarks']:.1f}"


def scale(result):
    yield "Positions", "Set-up, CPU seconds", "Its peak memory, MB", "Drawing a pool of 512 places, ms"
    for row in result["rows"]:
        yield f"{row['photos']:,}", f"{row['seconds']:.1f}", round(row["peak_mb"]), round(1000 * row["draw_seconds"])


TABLES = {name: (name, recipe) for name in ("london_places", "london_places_vgg16")}
TABLES |= {"paper_claims": ("paper_claims", claims), "whitening_rule": ("whitening_rule", whitening)}
TABLES |= {"position_scale": ("position_scale", scale)}
