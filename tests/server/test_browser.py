"""The page's jobs, in Chromium, against the running command."""

import base64
import io
import json
import os
import shutil
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)
GIVE = """([kind, encoded]) => {
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0))], "given.jpg"));
  const options = { dataTransfer: data, clipboardData: data, bubbles: true };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, url):
    """It must raise no error, and ask nothing of any other address."""
    faults = []
    with browser.new_page(viewport={"width": 1200, "height": 800}) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda asked: asked.url.startswith((url, "blob:", "data:")) or faults.append(asked.url))
        yield page
    assert faults == []


def open_at(page, url, **view):
    page.goto(f"{url}#{quote(json.dumps(view))}")
    expect(page.locator("#results .card" if "name" in view else "#collection .card").first).to_be_attached()


def best(page):
    return page.locator("#results .card bdi").first


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a photo").click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def box_of(request):
    return [int(side) for side in parse_qs(urlsplit(request.value.url).query)["box"][0].split(",")]


def test_browse_page_filter_click_through_and_go_back(page, url, collection):
    open_at(page, url)
    shown = page.locator("#collection bdi")
    expect(shown).to_have_count(60)
    page.get_by_label("Next page", exact=True).click()
    expect(shown).to_have_text(collection.names[60:])
    page.get_by_label("Folder or name").fill("nowhere")
    expect(page.locator("#empty")).to_be_visible()
    page.get_by_label("Folder or name").fill("class_2/")
    expect(shown).to_have_count(4)

    page.get_by_label("Search from class_2/1.jpg").click()
    found = page.request.get(f"{url}search?name=class_2/1.jpg").json()["results"][1]
    expect(best(page)).to_have_text(found["name"])
    expect(page.locator("#results b").first).to_have_text(f"{min(99, int(100 * found['confidence']))}%")
    page.locator("#results a").first.click()
    expect(page.locator("#query-name")).to_have_text(found["name"])
    page.go_back()
    expect(page.locator("#query-name")).to_have_text("class_2/1.jpg")
    page.get_by_text("All photos").click()
    expect(page.locator("#browse")).to_be_visible()
    expect(shown).to_have_count(4)


def test_the_collection_is_returned_to_where_it_was_left(page, url):
    open_at(page, url)
    (link := page.get_by_label("Search from lone/20.jpg")).click()
    expect(best(page)).to_be_visible()
    page.go_back()
    expect(link).to_be_in_viewport()


def test_drop_paste_and_choose_even_what_a_browser_cannot_show(page, url, collection):
    open_at(page, url, prefix="turned")
    for kind, name in [("drop", "class_1/0.jpg"), ("paste", "class_2/0.jpg")]:
        page.evaluate(GIVE, [kind, base64.b64encode((collection.root / name).read_bytes()).decode()])
        expect(best(page)).to_have_text(name)
        expect(page.locator("#verdict")).to_contain_text("probably show")
    Image.open(collection.root / "lone/03.jpg").save(tiff := io.BytesIO(), "TIFF")
    pillow_heif.from_pillow(Image.open(collection.root / "lone/04.jpg")).save(heic := io.BytesIO(), quality=90)
    for name, content, original in [("a.tif", tiff, "lone/03.jpg"), ("a.heic", heic, "lone/04.jpg")]:
        upload(page, name, content.getvalue())
        expect(best(page)).to_have_text(original)
        expect(page.get_by_alt_text("The query")).to_have_js_property("naturalWidth", 128)


def test_it_says_when_nothing_matches_and_when_a_file_will_not_do(page, url):
    open_at(page, url, name="lone/07.jpg")
    expect(page.locator("#verdict")).to_contain_text("Nothing matches")
    expect(page.locator("#likely .card")).to_have_count(0)
    upload(page, "notes.jpg", b"not a photo")
    expect(page.get_by_role("alert")).to_contain_text("not an image")
    expect(page.locator("#results .card")).to_have_count(0)
    upload(page, "huge.jpg", bytes(1_000_001))
    expect(page.get_by_role("alert")).to_have_text("huge.jpg is larger than the limit of 1 MB.")


def test_a_box_dragged_on_a_turned_photo_is_the_part_that_was_seen(page, url, collection):
    open_at(page, url, prefix="turned")
    upload(page, "turned.jpg", (collection.root / "turned.jpg").read_bytes())
    expect(best(page)).to_have_text("turned.jpg")
    x, y, width, height = page.locator("#query").bounding_box().values()
    page.mouse.move(x + width / 2, y + 0.5)
    page.mouse.down()
    page.mouse.move(x + width + 30, y + height + 30)
    with page.expect_request("**/search?*") as request:
        page.mouse.up()
    assert box_of(request) == pytest.approx([128, 0, 256, 96], abs=1)
    expect(best(page)).to_have_text("class_3/0.jpg")
    page.get_by_text("Clear the box").click()
    expect(best(page)).to_have_text("turned.jpg")


def test_the_keyboard_does_it_all(page, url):
    def tab_to(target):
        for _ in range(12):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab does not reach it")

    open_at(page, url, prefix="class_2/1")
    tab_to(page.get_by_label("Search from"))
    page.keyboard.press("Enter")
    expect(best(page)).to_be_visible()
    tab_to(opener := page.get_by_text("What matched").first)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()
    for _ in range(4):
        page.keyboard.press("Shift+Tab")
    expect(page.locator("#query")).to_be_focused()
    for key in "ArrowUp", "ArrowLeft", "Shift+ArrowDown":
        page.keyboard.press(key)
    with page.expect_request("**/search?*") as request:
        page.keyboard.press("Enter")
    assert box_of(request) == [26, 24, 90, 77]  # from 0.2, 0.25 to 0.7, 0.8 of 128 × 96
    page.keyboard.press("Escape")
    expect(page.locator("#box")).to_be_hidden()


def test_a_pair_shows_each_match_where_the_service_found_it(page, url):
    open_at(page, url, name="class_2/1.jpg")
    with page.expect_response("**/matches?*") as response:
        page.get_by_text("What matched").first.click()
    found = response.value.json()
    expect(page.locator("#finding")).to_contain_text(f"{len(found['points'])} points match")
    for frame, points in zip(page.locator("#pair .frame").all(), (found["query_points"], found["points"]), strict=True):
        photo, dot = (list(frame.locator(kind).last.bounding_box().values()) for kind in ("img", "circle"))
        centre = np.add(dot[:2], np.divide(dot[2:], 2))
        assert (centre - photo[:2]) / photo[2:] * (128, 96) == pytest.approx(points[-1], abs=1)


def test_names_stay_text_and_everything_fits_a_phone(page, url, collection):
    def fits():
        return page.evaluate(
            "[document.documentElement, ...document.querySelectorAll('dialog')].every(e => e.scrollWidth <= 340)"
        )

    page.set_viewport_size({"width": 340, "height": 700})
    open_at(page, url)
    expect(page.locator("#collection bdi").first).to_have_text(collection.markup)
    for image in page.locator("#collection img").all()[:2]:  # the second's name is not UTF-8
        expect(image).to_have_js_property("naturalWidth", 128)
    assert fits()
    page.locator("#collection a").first.click()
    expect(page.locator("#query-name")).to_have_text(collection.markup)
    expect(best(page)).to_be_visible()
    assert fits()
    page.get_by_text("What matched").first.click()
    expect(page.locator("#pair img")).to_have_count(2)
    assert fits()
    assert (page.title(), page.locator("img[src=x]").count()) == ("Photo search", 0)
