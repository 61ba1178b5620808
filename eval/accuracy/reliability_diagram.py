"""docs/reliability.png: how often best results of each confidence are right."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eval.tables import DOCS

COLOURS = {"Holidays-402": "#0969da", "landmarks": "#1a7f37", "London-686": "#bc4c00"}


def plot(models: dict) -> None:
    figure = Figure(figsize=(8.4, 8), layout="constrained")
    panels = figure.subplots(2, len(models), sharex=True, sharey=True, squeeze=False)
    for (plain, matched), (model, cases) in zip(panels.T, models.items(), strict=True):
        _draw(plain, model, cases)
        _draw(matched, f"{model}, with --rerank local", {case: counts["local"] for case, counts in cases.items()})
    figure.supxlabel("Confidence of the best result", fontsize="medium")
    figure.supylabel("Share that is right", fontsize="medium")
    panels[0, 0].legend(frameon=False, loc="upper left")
    figure.savefig(DOCS / "reliability.png", dpi=100)


def _draw(axes: Axes, title: str, cases: dict) -> None:
    axes.plot([0, 1], [0, 1], color="#9aa4af", linestyle="--", linewidth=1)
    for case, colour in COLOURS.items():
        confidence, right, counts = zip(*cases[case]["diagram"], strict=True)
        axes.plot(confidence, right, color=colour, label=case)
        axes.scatter(confidence, right, [8 + 400 * count / sum(counts) for count in counts], colour, alpha=0.7)
    axes.set(title=title, xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    axes.spines[["top", "right"]].set_visible(False)
