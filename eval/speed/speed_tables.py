"""The tables of docs/performance.md. Each function yields a header, then rows, from one result."""


def pipeline(result):
    rates = result["photos_per_second"]
    yield f"{result['photos']:,} photos", "Workers", "Photos/s", "Ours is"
    yield (
        f"**ours, {result['precision']}** (mean cosine to plain: {result['mean_cosine']:.3f})",
        "",
        f"**{rates['ours']:.1f}**",
        "",
    )
    for name, workers in result["workers"].items():
        yield name, workers, f"{rates[name]:.1f}", f"{rates['ours'] / rates[name]:.1f}×"


def head(result):
    yield f"Batch, px, K ({result['dtype']})", "Pass", "Fused, µs", "× eager", "× compiled", "Memory, of eager's"
    for cell in result["cells"]:
        for work in "forward", "forward_and_backward":
            where = f"{cell['photos']}, {cell['pixels']}, {cell['clusters']}", work.replace("_", " ")
            if "skipped" in cell[work]:
                yield *where, cell[work]["skipped"], "", "", ""
                continue
            time, memory = cell[work]["microseconds"], cell[work]["peak_megabytes"]
            ratios = (f"{time[name] / time['fused']:.1f}" for name in ("eager", "compiled"))
            yield *where, time["fused"], *ratios, f"{memory['fused'] / memory['eager']:.0%}"


def training_round(result):
    yield "Frozen stages", "Pool, steps", "Contender", "Seconds", "× plain"
    for frozen in 0, 4:
        run = result[f"frozen_{frozen}"]
        for name, seconds in run["seconds"].items():
            ratio = f"{run['seconds']['plain'] / seconds:.1f}"
            yield frozen, f"{run['pool']}, {run['steps']}", name.replace("_", ", "), f"{seconds:.1f}", ratio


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


def dinov2(result):
    rates = result["photos_per_second"]
    yield f"{result['photos']} photos", "Photos/s", "Ours is"
    for name, rate in rates.items():
        yield name, f"{rate:.1f}", "" if name.startswith("ours") else f"{next(iter(rates.values())) / rate:.1f}×"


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
    yield f"{result['photos']} photos at {result['size']} px", "Each step's loss", "mAP", "Whole rankings as PyTorch's"
    for name, losses in result["losses"].items():
        same = f"{result['same_rankings']} of {result['photos']}" if name == "triton" else ""
        yield name, ", ".join(f"{loss:.6f}" for loss in losses), f"{result['map'][name]:.4f}", same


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


_MAKERS = head, training_round, mining, training_scale, whitening, startup, store_scale, search_speed, scoring
_MAKERS += commands, dinov2, backends, training_kills, training_processes, store_safety
_SHARED = {"pipeline_cpu": pipeline, "pipeline_avx2": pipeline, "pipeline_gpu": pipeline}
_SHARED |= {"training_round_gpu": training_round, "whitening_memory": whitening}
TABLES = {name: (name, make) for name, make in ({make.__name__: make for make in _MAKERS} | _SHARED).items()}
