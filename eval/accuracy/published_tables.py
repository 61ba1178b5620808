"""The tables of docs/published-models.md. Each function yields a header, then rows, from one result."""

_PEERS = {"hloc": "hloc's NetVLAD", "cirtorch": "cirtorch's ResNet-50 GeM"}


def converted(result):
    yield "Checkpoint", "Error in float32", "Error with `auto`", "`auto` was"
    for name, case in result["cases"].items():
        yield name, f"{case['float32']:.2%}", f"{case['auto']:.1%}", case["auto_is"]


def peers(result):
    yield "Model", "Code", "Photos/s", "Ours is", "Start, s", "Peak memory, MB"
    for peer, runs in result["peers"].items():
        for who, name in ("theirs", peer), ("ours", f"ours, {runs['precision']}"):
            run = runs[who]
            ratio = run["photos_per_second"] / runs["theirs"]["photos_per_second"]
            on_gpu = f" and {run['peak_gpu_megabytes']:,.0f} on the GPU" if "peak_gpu_megabytes" in run else ""
            speed = f"{run['photos_per_second']:.2f}", f"**{ratio:.1f}×**" if who == "ours" else ""
            yield _PEERS[peer], name, *speed, f"{run['start_seconds']:.1f}", f"{run['peak_megabytes']:,.0f}{on_gpu}"


TABLES = {
    "converted": ("converted", converted),
    "peers": ("peers", peers),
    "peers_avx2": ("peers_avx2", peers),
    "gpu_peers": ("gpu.peers", peers),
}
