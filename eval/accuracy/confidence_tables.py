"""The tables of docs/confidence.md, recognition.md and export.md. Each function yields a header, then rows."""


def _share(part, whole):
    return f"{100 * part / whole:.1f}%" if whole else "none"


def _sure(counts):
    return f"{_share(counts['sure_and_right'], counts['sure'])} / {_share(counts['sure_and_right'], counts['right'])}"


def confidence_reliability(result):
    models = result["models"]
    yield "Store", *(f"`{name}`: {column}" for name in models for column in ("right", "mean confidence", "at 0.9"))
    for case in models["default"]:
        cells = [
            (_share(counts["right"], counts["queries"]), f"{counts['mean_confidence']:.2f}", _sure(counts))
            for counts in (cases[case] for cases in models.values())
        ]
        yield case, *(cell for each in cells for cell in each)


def confidence_other_models(result):
    yield "Model left out of the fit", "Landmarks, at 0.9", "Streets, at 0.9"
    for model, sets in result["left_out"].items():
        yield model, _sure(sets["landmarks"]), _sure(sets["streets"])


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
    "confidence_reliability": ("confidence", confidence_reliability),
    "confidence_other_models": ("confidence_fit", confidence_other_models),
    "confidence_cost": ("confidence_cost", confidence_cost),
    "recognition_gap": ("confidence", recognition_gap),
    "clean_pairs": ("clean_pairs", clean_pairs),
}
