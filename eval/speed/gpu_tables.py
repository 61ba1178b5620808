"""The tables of docs/gpu.md. Each function yields a header, then rows, from one result."""

from eval.speed.speed_tables import RATIOS, pipeline, ratios, training_round


def outcomes(result):
    yield "Part", "Outcome", "Seconds"
    yield from ((f"`{part}`", each["outcome"], each["seconds"]) for part, each in result.items())


def feeding(result):
    yield "The shapes of", "Photos", "Mean batch", "Host waits", "Attention plans"
    for name, run in result.items():
        if isinstance(run, dict):
            yield name, run["photos"], f"{run['mean_batch']:.1f}", run["host_waits"], run["attention_plans"]


def cold(result):
    yield f"A new process, {result['photos']:,} photos", "Seconds", RATIOS[0]
    yield "ours, making the model too", f"{result['first_seconds']:.1f}", ""
    yield from ((row["name"], f"{row['seconds']:.1f}", times) for row, times, _ in ratios(result["rows"]))


def query(result):
    yield f"A JPEG against {result['photos']:,} photos", "Milliseconds", RATIOS[0]
    for row, times, _ in ratios(result["rows"]):
        yield row["name"], f"{1000 * row['seconds'] / result['queries']:.1f}", times


def training(result):
    yield "Run", "Steps", "Weights' difference from a run left alone", "Between two runs left alone"
    yield result["run"], result["steps"], f"{result['difference']:.1e}", f"{result['rounding']:.1e}"


def half_precision(result):
    yield "Backbone", "Precision", "Photos", "Mean cosine to float32", "Lowest"
    for row in result["rows"]:
        yield row["backbone"], row["precision"], row["photos"], f"{row['mean']:.5f}", f"{row['lowest']:.5f}"


def activation(result):
    yield " × ".join(map(str, result["shape"])), "Pool", "Fused, µs", "× eager", "× compiled"
    for cell in result["cells"]:
        yield cell["dtype"], cell["pool"], *_against_both(cell["microseconds"])


def head(result):
    yield f"Batch, px, K ({result['dtype']})", "Pass", "Fused, µs", "× eager", "× compiled", "Memory, of eager's"
    for cell in result["cells"]:
        for work in "forward", "forward_and_backward":
            where = f"{cell['photos']}, {cell['pixels']}, {cell['clusters']}", work.replace("_", " ")
            if "skipped" in cell[work]:
                yield *where, cell[work]["skipped"], "", "", ""
                continue
            memory = cell[work]["peak_megabytes"]
            share = f"{memory['fused'] / memory['eager']:.0%}" if memory["eager"] else ""
            yield *where, *_against_both(cell[work]["microseconds"]), share


def _against_both(time):
    return f"{time['fused']:,.1f}", *(f"{time[name] / time['fused']:.1f}" for name in ("eager", "compiled"))


_PARTS = {"cold": cold, "default": pipeline, "paper": pipeline, "query": query, "resume": training, "nccl": training}
_PARTS |= {"float16": half_precision, "activation": activation, "head": head, "head_sizes": head}
_PARTS |= {"training_round": training_round, "outcomes": outcomes}
TABLES = {f"gpu_{part}": (f"gpu.{part}", make) for part, make in _PARTS.items()}
TABLES["gpu_feeding"] = "gpu_feeding", feeding
