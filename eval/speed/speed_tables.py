"""The tables of docs/performance.md. Each function yields a header, then rows, from one result."""


def ratios(rows):
    """Each row, with how many times as fast it is as the best baseline, and as the best one in its own precision."""

    def against(row, baselines):
        return (
            f"{min(each['seconds'] for each in baselines) / row['seconds']:.2f}×" if row["ours"] and baselines else ""
        )

    baselines = [row for row in rows if not row["ours"]]
    for row in rows:
        alike = [each for each in baselines if each["precision"] == row["precision"]]
        yield row, against(row, baselines), against(row, alike)


RATIOS = "Against the best baseline", "Against the best in its precision"


def pipeline(result):
    yield f"{result['photos']:,} photos", "Photos/s", *RATIOS
    for row, *times in ratios(result["rows"]):
        yield row["name"], f"{result['photos'] / row['seconds']:,.1f}", *times


def training_round(result):
    yield "What learns", "Pool, steps", "Contender", "Seconds", *RATIOS, "Gradient's error"
    for name, case in result["cases"].items():
        for row, *times in ratios(case["rows"]):
            error = case["gradient_errors"].get(f"{'ours' if row['ours'] else 'plain'}, {row['precision']}")
            sizes = f"{case['pool']:,}, {case['steps']}"
            yield name, sizes, row["name"], f"{row['seconds']:.1f}", *times, "" if error is None else f"{error:.1%}"


def mining(result):
    yield f"A pool of {result['pool']:,}", "Loop, ms", "Ours, ms", "Ratio"
    for key, name in {
        "choice": "Choosing triplets",
        "with_products": "The same with the similarities' products",
    }.items():
        seconds = result[key]["seconds"]
        yield name, f"{1000 * seconds['loop']:,.0f}", f"{1000 * seconds['ours']:,.0f}", f"{result[key]['speedup']:.1f}×"


def training_scale(result):
    yield "Photos", "Classes", "The list, s", "The list, MB", "A round, s", "MB after each round"
    for run in result["full"], result["tenth"]:
        costs = f"{run['list_seconds']:.1f}", f"{run['list_peak_mb']:.0f}", f"{run['round_seconds']:.1f}"
        yield f"{run['photos']:,}", f"{run['classes']:,}", *costs, ", ".join(map(str, run["mb_by_round"]))


def whitening(result):
    size = f"{result['count']:,} × {result['length']:,} to {result['dim']:,}"
    yield size, "Seconds", "Peak GB" if result["alone"] else "Explained variance"
    for name, seconds in result["seconds"].items():
        last = f"{result['peak_gb']:.1f}" if result["alone"] else f"{result['explained_variance'][name]:.4f}"
        yield name, f"{seconds:.0f}", last


def startup(result):
    yield f"Command ({result['photos']} photos)", "Seconds"
    yield from ((f"`{name}`", f"{seconds:.2f}") for name, seconds in result["seconds"].items())


def commands(result):
    runs, columns = result["runs"], ("shell, s", "Python, s", "peak MB")
    yield "Command", *(f"{int(count):,} photos: {column}" for count in runs for column in columns)
    for label in next(iter(runs.values())):
        cells = "{shell_seconds:.1f}", "{python_seconds:.2f}", "{peak_megabytes:,.0f}"
        yield f"`{label}`", *(cell.format(**run[label]) for run in runs.values() for cell in cells)


def store_scale(result):
    yield "Photos", "First run, s", "Peak MB", "Store, MB", "Rerun, s"
    for name in "few", "many":
        run = result[name]
        sizes = f"{run['peak_megabytes']:.0f}", f"{run['store_megabytes']:.0f}"
        yield f"{run['described']:,}", f"{run['seconds']:.0f}", *sizes, f"{result[f'{name}_again']['seconds']:.1f}"


def search_speed(result):
    yield f"{result['rows']:,} × {result['dim']}", "One query, ms", "Each of 200, ms", "Recall@10"
    names = {
        "faiss_flat": "faiss's flat index, in memory",
        "exact": f"exact (the store opens in {result['open_seconds']:.2f} s)",
        "compressed": f"compressed ({result['index_megabytes']:.0f} MB, built in {result['index_seconds']:.0f} s)",
    }
    for key, name in names.items():
        times = (f"{result[column][key]:.2f}" for column in ("ms_a_query_alone", "ms_a_query_in_200"))
        yield name, *times, f"{result['recall_at_10'][key]:.3f}" if key in result["recall_at_10"] else ""


def scoring(result):
    yield f"{result['queries']} queries, {result['distractors']:,} × {result['dim']}", "Seconds", "Peak GB", "Ours is"
    for name, run in result["contenders"].items():
        ratio = "" if name == "ours" else f"{result['speedup'][name]:.1f}×"
        yield name.replace("_", " "), f"{run['seconds']:.1f}", f"{run['peak_gb']:.1f}", ratio


def backends(result):
    yield "Recipe", "Backend", "Kernel calls", "Each step's loss", "mAP", "Lowest cosine to PyTorch's, and in float16"
    for name, case in _cases(result):
        for backend, run in case["runs"].items():
            where = f"`{name}`, {case['photos']} photos at {case['size']} px", backend, run["kernel_calls"]
            cosine = "{lowest_cosine:.6f}, {lowest_cosine_in_float16:.4f}".format(**case) if backend == "triton" else ""
            yield *where, ", ".join(f"{loss:.6f}" for loss in run["losses"]), f"{run['map']:.4f}", cosine


def _cases(result):
    return ((name.replace("_", " "), case) for name, case in result.items() if isinstance(case, dict))


def training_kills(result):
    yield "Training run", "SIGKILLs", "During a save", "Same weights, bit for bit"
    for name, run in _cases(result):
        yield name, run["kills"], run["during_a_save"], "yes" if run["same_weights"] else "NO"


def training_processes(result):
    yield "Against one process", "Processes", "Weights' difference, over how far training moved them"
    yield from ((name, case["processes"], f"{case['weight_difference']:.0e}") for name, case in _cases(result))


def store_safety(result):
    yield "`extract`", "Trials", "Ended whole, or as a clean run"
    for name, case in _cases(result):
        trials = case.get("trials") or case["reads"]
        yield name, trials, case["same_as_clean"] if "trials" in case else trials - case["not_whole"]


_MAKERS = training_round, mining, training_scale, whitening, startup, store_scale, search_speed, scoring
_MAKERS += commands, backends, training_kills, training_processes, store_safety
_SHARED = {"pipeline_cpu": pipeline, "pipeline_avx2": pipeline, "whitening_memory": whitening}
TABLES = {name: (name, make) for name, make in ({make.__name__: make for make in _MAKERS} | _SHARED).items()}
