"""Rewrite the plot and tables in docs/ from results/. A table stands between `<!-- name -->` and `<!-- end -->`."""

import re
from importlib import import_module
from pathlib import Path

from eval.accuracy import label_free_tables
from eval.harness import read

DOCS = Path(__file__).parents[1] / "docs"
TABLES = {
    name: table
    for path in sorted(Path(__file__).parent.glob("*/*_tables.py"))
    for name, table in import_module(f"eval.{path.parent.name}.{path.stem}").TABLES.items()
}


def markdown(name):
    """A table is made from one result, by a function that yields its header and then its rows."""
    source, make = TABLES[name]
    if (result := read(source)) is None:
        return "Not yet measured."
    header, *rows = make(result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    if "command" in result:
        lines += ["", f"`{result['command']}` on {result['hardware']}."]
    if result.get("fell_back_to_pytorch"):
        lines.append("The kernels could not be used there: PyTorch stood in for them.")
    return "\n".join(lines)


def plot_pipelines():
    from matplotlib.figure import Figure

    titles = {"gpu.paper": "GPU", "pipeline_cpu": "CPU", "pipeline_avx2": "CPU limited to AVX2"}
    results = {title: result for name, title in titles.items() if (result := read(name))}
    if not results:
        return
    heights = [len(result["rows"]) + 2 for result in results.values()]
    figure = Figure(figsize=(9, 0.28 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights).flat
    for axes, (title, result) in zip(panels, results.items(), strict=True):
        rates = {row["name"]: result["photos"] / row["seconds"] for row in result["rows"]}
        colours = ["#0969da" if row["ours"] else "#9aa4af" for row in result["rows"]]
        axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt="%.1f", padding=3)
        axes.set(title=f"{title}: photos a second", xticks=[], xlim=(0, 1.1 * max(rates.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "pipeline.png", dpi=100)


def main():
    pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    for page in DOCS.glob("*.md"):
        page.write_text(pattern.sub(lambda at: f"<!-- {at[1]} -->\n{markdown(at[1])}\n<!-- end -->", page.read_text()))
    plot_pipelines()
    label_free_tables.plot(DOCS / "recipes.png")


if __name__ == "__main__":
    main()
