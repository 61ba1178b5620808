import html
import json
import os
import re
import shutil
import subprocess

import pytest
from PIL import Image

from landmark_retrieval import evaluate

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

    assert seen["headings"] == [f"{ODD}_1 AP 25.0, 1 to find", "best_1 AP 100.0, 1 to find"]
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
