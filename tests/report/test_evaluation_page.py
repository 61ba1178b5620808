import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import evaluate
from landmark_retrieval.evaluation.results import rounded

ODD = '<img src=x onerror=document.title=1> "l\'été" & co'
COLOURS = {
    "keble_000000": (200, 40, 40),
    "keble_000001": (40, 200, 40),
    ODD: (40, 40, 200),
    "oxford_000001": (200, 200, 40),
}
# Run in the browser after the page: what each figure says, its box, and the colour of the picture that it uses.
PROBE = """<script>
const canvas = document.createElement("canvas").getContext("2d");
function look(figure) {
  const photo = document.querySelector(figure.querySelector("use").getAttribute("href"));
  const box = figure.querySelector("rect")?.getBBox();
  canvas.drawImage(photo, 0, 0, 8, 8);
  return {
    verdict: figure.className,
    name: figure.querySelector("figcaption span").textContent,
    colour: [...canvas.getImageData(4, 4, 1, 1).data].slice(0, 3),
    drawn: figure.querySelector("use").getBBox().width > 0,
    box: box && [box.x, box.y, box.width, box.height],
  };
}
addEventListener("load", () => {
  document.documentElement.style.width = "360px";
  document.querySelectorAll("article").forEach(row => row.style.contentVisibility = "visible");
  document.body.dataset.seen = JSON.stringify({
    rows: [...document.querySelectorAll("article")].map(row => [...row.querySelectorAll("figure")].map(look)),
    headings: [...document.querySelectorAll("article h3")].map(heading => heading.textContent),
    captions: [...document.querySelectorAll("figcaption b")].map(caption => caption.textContent),
    marks: [...document.querySelectorAll(".map")].map(map => [...map.querySelectorAll("a")].map(link => ({
      heading: document.querySelector(link.getAttribute("href") + " h3").textContent,
      symbol: link.querySelector("use").getAttribute("href"),
      x: link.querySelector("use").x.baseVal.value,
      y: link.querySelector("use").y.baseVal.value,
    }))),
    images: [...document.images].map(image => image.naturalWidth > 0),
    fetched: performance.getEntriesByType("resource").length,
    width: document.body.scrollWidth,
  });
});
</script>"""


def open_in_chromium(page):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # it does not start as root otherwise
    page.write_bytes(page.read_bytes() + PROBE.encode())
    command = [chromium, *flags.split(), f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    document = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120).stdout
    return json.loads(html.unescape(re.search('data-seen="(.*?)"', document)[1]))


def test_the_report_shows_the_right_photos_worst_first_and_keeps_names_as_text(tmp_path):
    for name, colour in COLOURS.items():
        Image.new("RGB", (200, 100), colour).save(tmp_path / f"{name}.jpg")
    rankings = {"best_1": ["keble_000001", ODD, "oxford_000001"], f"{ODD}_1": ["oxford_000001", ODD, "keble_000001"]}
    (tmp_path / "lists").mkdir()
    for query, ranked in rankings.items():
        labels = {"query": "oxc1_keble_000000 20 10 120 60", "good": "keble_000001", "ok": "", "junk": ODD}
        for kind, text in labels.items():
            (tmp_path / f"{query}_{kind}.txt").write_text(text, encoding="utf-8")
        (tmp_path / f"lists/{query}.txt").write_text("\n".join(ranked), encoding="utf-8")
    evaluate("oxford5k", tmp_path, rankings=tmp_path / "lists", subset=True, report=tmp_path / "report.html")

    seen = open_in_chromium(tmp_path / "report.html")

    assert seen["headings"] == [f"{ODD}_1 AP 25, 1 to find", "best_1 AP 100, 1 to find"]
    worst, best = seen["rows"]
    assert [figure["name"] for figure in worst] == ["keble_000000", *rankings[f"{ODD}_1"]]
    assert [figure["verdict"] for figure in worst] == ["query", "wrong", "ignored", "right"]
    assert [figure["verdict"] for figure in best] == ["query", "right", "ignored", "wrong"]
    for figure in worst + best:
        assert figure["drawn"]
        assert figure["colour"] == pytest.approx(COLOURS[figure["name"]], abs=6)
    assert worst[0]["box"] == [10, 30, 50, 25]  # the photo fills a square of 100 from y = 25 to 75
    assert (seen["images"], seen["fetched"]) == ([True], 0)
    assert seen["width"] <= 360


def test_the_map_of_places_has_north_up_and_leads_to_the_positives_that_were_missed(tmp_path):
    """A street in Fiji that runs north-east across the antimeridian, and one query in Oslo."""
    street = [(round(-16.8 + step / 1000, 3), round((359.9945 + step / 1000) % 360 - 180, 4)) for step in range(12)]
    database = {f"{step}.jpg": at for step, at in enumerate(street)}
    queries = {"hit.jpg": street[0], "near.jpg": street[4], f"{ODD}.jpg": street[11], "oslo.jpg": (59.9, 10.7)}
    for part, photos in ("database", database), ("queries", queries):
        with (tmp_path / f"{part}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "lat", "lon"), *((name, *at) for name, at in photos.items())])
        for shade, name in enumerate(photos):
            Image.new("RGB", (40, 30), (20 * shade, 100 * (part == "queries"), 0)).save(tmp_path / name)
    np.save(tmp_path / "database_descriptors.npy", np.c_[np.ones(12), np.arange(12)])
    np.save(tmp_path / "queries_descriptors.npy", [[1, 0]] * 4)
    evaluate("places", tmp_path, descriptors=tmp_path / "database_descriptors.npy", report=tmp_path / "report.html")

    seen = open_in_chromium(tmp_path / "report.html")

    overview, (miss, hit, near), (oslo,) = seen["marks"]
    assert (len(overview), oslo["heading"]) == (4, "oslo.jpg none within 25 m")
    assert [(mark["symbol"], mark["heading"]) for mark in (hit, near, miss)] == [
        ("#hit", "hit.jpg 1 within 25 m, the first at rank 1"),
        ("#near", "near.jpg 1 within 25 m, the first at rank 5"),
        ("#miss", f"{ODD}.jpg 1 within 25 m, the first at rank 12"),
    ]
    east, north = miss["x"] - hit["x"], hit["y"] - miss["y"]
    assert east > 0
    assert east / north == pytest.approx(np.cos(np.radians(16.8)), abs=0.01)
    missed = seen["rows"][0][-1]
    assert (missed["verdict"], missed["name"]) == ("missed", "11.jpg")
    assert missed["colour"] == pytest.approx((220, 0, 0), abs=6)
    assert seen["captions"][:2] == ["query", "1. wrong\n1.7 km"]
    assert (seen["fetched"], seen["width"] <= 360) == (0, True)


def test_figures_keep_only_the_digits_that_their_interval_supports():
    assert [rounded(79.834, (79.8 - margin, 79.8 + margin)) for margin in (9, 1, 0.1)] == ["80", "79.8", "79.83"]
