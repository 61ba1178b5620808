"""docs/reliability.png: how often best results of each confidence are right."""

from matplotlib.figure import Figure

from eval.tables import DOCS

COLOURS = {"Holidays-402": "#0969da", "landmarks": "#1a7f37", "London-686": "#bc4c00"}


def plot(models: dict) -> None:
    figure = Figure(figsize=(8.4, 4.3), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, (model, cases) in zip(panels, models.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="#9aa4af", linestyle="--", linewidth=1)
        for case, colour in COLOURS.items():
            confidence, right, counts = zip(*cases[case]["diagram"], strict=True)
            axes.plot(confidence, right, color=colour, label=case)
            axes.scatter(confidence, right, [8 + 400 * count / sum(counts) for count in counts], colour, alpha=0.7)
        axes.set(title=model, xlabel="Confidence of the best result", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Share that is right")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(DOCS / "reliability.png", dpi=100)
