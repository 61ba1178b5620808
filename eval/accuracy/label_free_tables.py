"""The tables and the picture of docs/recipes.md."""

from pathlib import Path

from eval.harness import read

COLUMNS = {
    "ROxford-775, Medium": ("roxford5k", "medium"),
    "ROxford-775, Hard": ("roxford5k", "hard"),
    "London-686, Recall@1": ("places", "all"),
    "Holidays-402": ("holidays", "all"),
}
LABELS = {
    "balanced": "`balanced`, the default",
    "token-224": "… its class token alone",
    "balanced+local": "`balanced` with `--rerank local`",
    "token-224+local": "… its class token with the same",
    "fast": "`fast`",
    "token-448": "DINOv2-S's class token at 448 px",
    "best": "`best`",
}
PAIRS = {
    "balanced": "`balanced` over its class token",
    "balanced+local": "… both with `--rerank local`",
    "fast": "`fast` over the class token at 448 px",
    "best": "`best` over `balanced`",
}
BACKBONES = {"balanced": "DINOv2-B, 224 px", "dinov2": "DINOv2-S, 448 px"}


def scores(result):
    yield "", *COLUMNS
    for key, label in LABELS.items():
        yield label, *(f"{result['rows'][key][name]['scores'][setting][0]:.1f}" for name, setting in COLUMNS.values())


def gains(result):
    yield "Gain", *COLUMNS
    for key, label in PAIRS.items():
        cells = (result["rows"][key][name]["gains"][setting] for name, setting in COLUMNS.values())
        yield label, *(f"{gain:+.1f} ({low:+.1f} to {high:+.1f})" for gain, (low, high) in cells)


def precision(result):
    yield "`balanced` in int8", "float32", "int8", "Mean cosine", "Lowest"
    exact, rounded = result["rows"]["balanced-float32"], result["rows"]["balanced"]
    for label, (name, setting) in COLUMNS.items():
        figures = (f"{row[name]['scores'][setting][0]:.2f}" for row in (exact, rounded))
        yield label, *figures, f"{exact[name]['mean_cosine']:.4f}", f"{exact[name]['lowest_cosine']:.3f}"


def details(result):
    yield f"{result['details']} details", "Found first, %", "In the first ten, %", "With a box", "Its median overlap"
    for name, row in result["rows"].items():
        box = (row["boxes"], f"{row['overlap']:.2f}") if row["boxes"] else ("", "")
        yield f"`--rerank {name}`", *(f"{each:.0f}" for each in row["recall"].values()), *box


def rates(result):
    """By recipe, and then by contender: photos a second, and the cosine to float32."""
    found = {}
    for row in result["rows"]:
        recipe, name = row["name"].split(": ")
        found.setdefault(recipe, {})[name] = result["photos"] / row["seconds"], row["cosine"]
    return found


def runtimes(result):
    yield "Recipe", "Run by", "Photos/s", "Cosine to float32", "Ours is"
    for recipe, contenders in rates(result).items():
        (name, (ours, _)), *others = contenders.items()
        yield f"`{recipe}`", name, f"**{ours:.1f}**", "", ""
        yield from (
            ("", name, f"{rate:.1f}", f"{cosine:.3f}", f"{ours / rate:.2f}×") for name, (rate, cosine) in others
        )


def default_speed(result):
    yield "`extract`", "Photos/s", "The first 100 photos, making the model too, s"
    yield from ((name, f"{side['rate']:.1f}", f"{side['first']:.1f}") for name, side in result["sides"].items())


def plot(path: Path) -> None:
    """A class token's accuracy is that from our own code, and its speed the best of any other runtime's."""
    from matplotlib.figure import Figure

    rows, speeds = read("label_free")["rows"], rates(read("runtimes"))
    ours = {name: (name, next(iter(speeds[name].values()))[0]) for name in ("best", "balanced", "fast")}
    tokens = {}
    for key, recipe in ("token-224", "balanced"), ("token-448", "dinov2"):
        rate, name = max((rate, name) for name, (rate, cosine) in speeds[recipe].items() if cosine)
        tokens[f"Class token of {BACKBONES[recipe]}, on {name}"] = key, rate
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    for axes, (title, (name, setting)) in zip(figure.subplots(1, 3), list(COLUMNS.items())[1:], strict=True):
        points = {
            label: (rate, rows[key][name]["scores"][setting][0]) for label, (key, rate) in (ours | tokens).items()
        }
        axes.plot(*zip(*(points[each] for each in ours), strict=True), "o-", color="#0969da", label="Our recipes")
        for label, marker in zip(tokens, "s^", strict=True):
            axes.plot(*points[label], marker, color="#6e7781", label=label)
        for label in ours:
            axes.annotate(label, points[label], xytext=(0, 9), textcoords="offset points", ha="center")
        axes.set(title=title if "Recall" in title else f"{title}, mAP", xlabel="Photos a second, on 2 cores")
        axes.margins(0.18)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)
    figure.savefig(path, dpi=100)


TABLES = {f"label_free_{make.__name__}": ("label_free", make) for make in (scores, gains, precision)}
TABLES |= {"details": ("details", details)}
TABLES |= {
    make.__name__ + isa: (make.__name__ + isa, make) for make in (runtimes, default_speed) for isa in ("", "_avx2")
}
