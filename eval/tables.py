"""Rewrite the plot and tables in docs/ from results/. A table stands between `<!-- name -->` and `<!-- end -->`."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

from eval.accuracy import accuracy_tables
from eval.harness import RESULTS
from eval.speed import speed_tables

DOCS = Path(__file__).parents[1] / "docs"
TABLES = speed_tables.TABLES | accuracy_tables.TABLES


def read(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def markdown(name):
    """A table is made from one result file, by a function that yields its header and then its rows."""
    source, make = TABLES[name]
    if (result := read(source)) is None:
        return "Not yet measured."
    header, *rows = make(result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([*lines, "", f"`{result['command']}` on {result['hardware']}."])


def plot_pipelines():
    titles = {"pipeline_gpu": "GPU", "pipeline_cpu": "CPU", "pipeline_avx2": "CPU limited to AVX2"}
    speeds = {title: result["photos_per_second"] for name, title in titles.items() if (result := read(name))}
    figure = Figure(figsize=(7, 1.7 * len(speeds)), layout="constrained")
    for axes, (title, rates) in zip(figure.subplots(len(speeds), squeeze=False).flat, speeds.items(), strict=True):
        colours = ["#0969da" if name == "ours" else "#9aa4af" for name in rates]
        axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt="%.1f", padding=3)
        axes.set(title=f"{title}: photos a second", xticks=[], xlim=(0, 1.1 * max(rates.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "pipeline.png", dpi=100)


def main():
    for page in DOCS / "performance.md", DOCS / "accuracy.md":
        pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
        page.write_text(pattern.sub(lambda at: f"<!-- {at[1]} -->\n{markdown(at[1])}\n<!-- end -->", page.read_text()))
    plot_pipelines()


if __name__ == "__main__":
    main()
