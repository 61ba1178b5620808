"""Make docs/page.png: the page of `serve`, searching generated buildings with the default model. It needs Chromium.

python -m eval.page_picture [--folder DIR]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright

from eval.inputs.running_service import serving
from landmark_retrieval import extract
from landmark_retrieval.data.synthetic_facades import draw_building, photograph

PICTURE = Path(__file__).parents[1] / "docs" / "page.png"
BUILDINGS, VIEWS, ASKED = 16, 4, 3


def write_photos(folder: Path) -> None:
    """`photos/`, and a further view of one building as `query.jpg`."""
    for number in range(BUILDINGS):
        building = draw_building(rng := np.random.default_rng(number))
        paths = [folder / f"photos/building_{number:02}/view_{view}.jpg" for view in range(VIEWS)]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path in paths + [folder / "query.jpg"] * (number == ASKED):
            photograph(building, rng, 512).crop((0, 48, 512, 432)).save(path, quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the photos and their store here")
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(folder := parser.parse_args().folder or Path(temporary))
        extract(folder / "photos", out=folder / "store")
        with serving(folder / "store") as service, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 760})
            page.goto(f"http://{service.address}/")
            page.locator("#file").set_input_files(folder / "query.jpg")
            expect(page.locator("#likely img").first).to_be_visible(timeout=60_000)
            page.wait_for_function("[...document.querySelectorAll('.card img')].every(i => i.complete || i.y > 760)")
            page.screenshot(path=PICTURE, animations="disabled")


if __name__ == "__main__":
    main()
