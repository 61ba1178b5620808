"""The tables of docs/serve.md. Each function yields a header, then rows, from one result."""


def serving(result):
    title = "{rows:,} × {dim:,}, indexed; {backbone} in {precision}".format(**result)
    yield title, "Over HTTP", "Without the service", "Ratio"
    for name, key, baseline, label in [
        ("One client, ms a query", "ms_alone", "describe", "to describe the photo"),
        ("Eight clients, photos a second", "photos_a_second", "extract", "by `extract`"),
    ]:
        ours, theirs = result[key]["http"], result[key][baseline]
        yield name, f"{ours:.1f}", f"{theirs:.1f} {label}", f"{ours / theirs:.2f}"


def serving_memory(result):
    readings = result["megabytes_after"]
    yield "After requests", *(f"{int(count):,}" for count in readings)
    yield "Resident MB", *(f"{megabytes:,.0f}" for megabytes in readings.values())


TABLES = {"serving": ("serving", serving), "serving_memory": ("serving_memory", serving_memory)}
