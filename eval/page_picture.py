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
BUILDINGS, VIEWS, QUERY = 16, 4, "building_11/view_3.jpg"


def write_photos(folder: Path) -> None:
    for number in range(BUILDINGS):
        building = draw_building(rng := np.random.default_rng(number))
        (own := folder / f"building_{number:02}").mkdir(parents=True, exist_ok=True)
        for view in range(VIEWS):
            photograph(building, rng, 512).crop((0, 48, 512, 432)).save(own / f"view_{view}.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the photos and their store here")
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().folder or Path(temporary)
        write_photos(folder / "photos")
        extract(folder / "photos", out=folder / "store")
        with serving(folder / "store") as service, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 850})
            page.goto(f"http://{service.address}/")
            page.get_by_label(f"Search from {QUERY}").click()
            expect(page.locator("#likely img").first).to_be_visible(timeout=60_000)
            for image in page.locator("#results img").all()[:7]:
                expect(image).to_have_js_property("complete", True)
            page.mouse.move(0, 0)
            page.screenshot(path=PICTURE, animations="disabled")


if __name__ == "__main__":
    main()
