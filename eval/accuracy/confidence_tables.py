"""The tables of docs/confidence.md, recognition.md and export.md. Each function yields a header, then rows."""

from functools import partial


def _share(part, whole):
    return f"{100 * part / whole:.1f}%" if whole else "none"


def _sure(counts):
    return f"{_share(counts['sure_and_right'], counts['sure'])} / {_share(counts['sure_and_right'], counts['right'])}"


def confidence_reliability(result, model):
    yield "Store", "Right", "Mean confidence", "At 0.9", "The cosine's recall", "With `--rerank local`: right", "At 0.9"
    for case, counts in result["models"][model].items():
        local, cosine = counts["local"], _share(counts["best_threshold"]["cosine"], 1)
        plain = _share(counts["right"], counts["queries"]), f"{counts['mean_confidence']:.2f}", _sure(counts)
        yield case, *plain, cosine, _share(local["right"], local["queries"]), _sure(local)


def confidence_other_models(result):
    yield "Model left out of the fit", "Landmarks, at 0.9", "Mixed scenes", "Streets"
    for model, sets in result["left_out"].items():
        yield model, *(_sure(sets[kind]) for kind in ("landmarks", "scenes", "streets"))


def confidence_cost(result):
    yield "Store", "Look-up, ms", "With confidence, ms", "Added to a photo's search", "Once, ms"
    for store in result["stores"]:
        added = _share(store["with"] - store["without"], result["describing"] + store["without"])
        name = f"{store['rows']:,} × {store['dim']:,}, {store['search']}"
        yield name, f"{store['without']:.1f}", f"{store['with']:.1f}", added, f"{store['once']:.0f}"


def recognition_gap(result):
    yield (
        "Model",
        "Store",
        "GAP of `recognise`",
        "GAP of the nearest cosine",
        f"Better / worse, of {result['draws']} draws",
    )
    for model, cases in result["models"].items():
        for case, counts in cases.items():
            if gap := counts.get("gap"):
                yield (
                    f"`{model}`",
                    case,
                    f"{gap['recognise']:.1f}",
                    f"{gap['cosine']:.1f}",
                    f"{gap['won']} / {gap['lost']}",
                )


def clean_pairs(result):
    yield "Folder", "Pairs", "With an unrelated photo", "Verified pairs kept", "Verified groups split"
    for folder in result["folders"]:
        before, after = folder["all"], folder["default"]
        name = f"{', '.join(folder['landmarks'])}: {folder['each']} each, and {folder['strangers']} unrelated"
        unrelated = " → ".join(_share(each["unrelated"], each["pairs"]) for each in (before, after))
        kept = _share(after["verified"], before["verified"])
        yield name, f"{before['pairs']:,} → {after['pairs']:,}", unrelated, kept, after["groups"] - before["groups"]


TABLES = {
    "confidence_default": ("confidence", partial(confidence_reliability, model="default")),
    "confidence_vgg16": ("confidence", partial(confidence_reliability, model="vgg16-best")),
    "confidence_other_models": ("confidence_fit", confidence_other_models),
    "confidence_cost": ("confidence_cost", confidence_cost),
    "recognition_gap": ("confidence", recognition_gap),
    "clean_pairs": ("clean_pairs", clean_pairs),
}
