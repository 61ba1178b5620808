"""One query's latency on a GPU, warm: `search` beside timm with the database kept on the device."""

import tempfile
from functools import partial
from pathlib import Path

import torch

from eval.harness import record_gpu
from eval.speed.contenders import ON_GPU, Contender, gpu_lineup, race
from eval.speed.pipeline_baselines import PlainPipeline, Settings
from eval.speed.seeded_inputs import seeded_recipe, write_mixed_shapes
from landmark_retrieval import extract, load, open_store, search

PHOTOS, QUERIES, REPEATS = (845, 24, 5) if ON_GPU else (6, 2, 1)
TOP = 5


def plain_search(plain, database, paths, query):
    with torch.inference_mode():
        with plain.autocast():
            descriptor = plain.network(plain.normalised(plain.photos[query][None]))[0]
        return [paths[row] for row in (database @ descriptor).topk(TOP).indices.tolist()]


def warmed_up(name, precision, ours, find, queries):
    """Each query is in the database, so it must find itself."""
    assert all(any(map(query.samefile, find(query))) for query in queries), f"{name} does not find the query"
    return Contender(name, precision, ours, lambda: [find(query) for query in queries])


def measure(scratch):
    lineup, photos = gpu_lineup(), write_mixed_shapes(scratch / "photos", PHOTOS, tiny=not ON_GPU)
    runtime, paths = lineup.ours[0], sorted(photos.iterdir())
    store = extract(photos, out=scratch / "store", config=seeded_recipe("balanced", not ON_GPU), runtime=runtime).store
    (precision,), model, queries = open_store(store).precisions, load(store), paths[:QUERIES]

    def our_search(query):
        return [photos / match.name for match in search(store, query, top=TOP, runtime=runtime).results[0]]

    contenders = [warmed_up(f"ours, {precision}", precision, True, our_search, queries)]
    settings = Settings(precision, lineup.batches[0], lineup.workers[0])
    database = PlainPipeline(model, settings, lineup.device).describe(paths)
    for compiler in None, lineup.compiler:
        plain = PlainPipeline(model, Settings(precision, 1, 0, compiler), lineup.device)
        contenders.append(
            warmed_up(plain.name, precision, False, partial(plain_search, plain, database, paths), queries)
        )
        record_gpu("query", {"photos": PHOTOS, "queries": QUERIES, "rows": race(contenders, REPEATS)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
