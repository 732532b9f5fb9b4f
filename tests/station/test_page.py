"""The operator's page, in Chromium, on a station in a process of its own."""

import csv
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from urllib.parse import urlencode

import cv2
import numpy as np
import pytest

from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import decode_image
from tests import conftest
from tests.drawn import draw_cloth
from tests.peers import HOSTILE, free_port

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow

TOKEN = "ключ-鍵"
BEARER = f"Bearer {TOKEN}".encode().decode("latin-1")
SINCE = "#since=2020-01-01T00:00Z"  # so that midnight changes no count
PANEL, PHONE, SIDEWAYS = ({"width": w, "height": h} for w, h in ((1024, 600), (360, 740), (740, 360)))
# Makes the station wait with each frame, and with each picture, while a file of that name is in its data folder.
SLOW_ON_DEMAND = """
import pathlib, time
from ncedge.station import entries, products
def slowed(work, name):
    def slow(*arguments):
        while pathlib.Path({!r}, name).exists():
            time.sleep(0.02)
        return work(*arguments)
    return slow
products.Products.inspect = slowed(products.Products.inspect, "judging")
entries.Shot.picture = slowed(entries.Shot.picture, "drawing")
"""
# A simulation of a model that names defects and finds pieces: a reject's defect is named as its source is.
NAMES_AND_PIECES = """
from dataclasses import replace
from ncedge.runtime.result import Piece
from ncedge.station.products import Products
def inspect(self, product, view, frame, inspect=Products.inspect):
    shot = inspect(self, product, view, frame)
    if (result := shot.inspection.result).verdict == "reject" and result.source != "nameless":
        piece = Piece(x=100, y=100, angle=0, scale=1, verdict="pass", score=0.5, reason="within the limit")
        pieces = piece, replace(piece, x=220, y=170, verdict="reject", score=1.5, reason=result.source)
        result = replace(result, defect=result.source, pieces=pieces)
    return replace(shot, inspection=replace(shot.inspection, result=result))
Products.inspect = inspect
"""
# Notes each state of the banner, with the picture that showed beside it.
WATCH_BANNER = """() => {
  window.seen = new Set();
  const note = () => seen.add(`${verdict.textContent} ${document.querySelector("#views img")?.src}`);
  new MutationObserver(note).observe(document.querySelector("main"), { subtree: true, childList: true });
}"""


@pytest.fixture
def serve(serve, monkeypatch):
    """A station that restarts does so on the same port."""
    port = free_port()
    monkeypatch.setattr(conftest, "free_port", lambda: port)
    return serve


@pytest.fixture
def page(browser):
    """A touch panel. It must fetch nothing from elsewhere, and run no name as a script."""
    panel, hosts, crashes = browser.new_page(viewport=PANEL, has_touch=True, timezone_id="Asia/Tokyo"), set(), []
    panel.on("request", lambda request: hosts.add(request.url.removeprefix("blob:").split(":")[1]))
    panel.on("pageerror", lambda error: crashes.append(error))
    yield panel
    assert hosts == {"//127.0.0.1"} and not crashes and panel.evaluate("window.owned") is None
    for context in browser.contexts:
        context.close()


def visit(page, station):
    page.goto(f"http://127.0.0.1:{station.port}/{SINCE}")
    return page


def upload(station, image, **query):
    return station.ask(f"/v1/inspect?{urlencode(query)}", image.read_bytes(), authorization=BEARER)


def stop(station):
    station.process.kill()
    station.process.wait()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).tap()


def row(page, number):
    return page.locator("#parts li", has_text=f"#{number} ")


def filed(station):
    return [path.relative_to(station.data).parts[:-1] for path in sorted(station.data.glob("[fd]*/*/**/0*.png"))]


def search(page, serial):
    page.get_by_label("Serial number").fill(serial)
    press(page, "Show")
    return page.locator("#results li")


def download(page, button):
    with page.expect_download() as download:
        press(page, button)
    assert download.value.suggested_filename.endswith("-UTC.csv")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def close(page, dialog):
    page.locator(f"#{dialog}").get_by_role("button", name="Close").tap()


def test_marks_and_counts_outlast_a_reload_and_a_restart(serve, page, good_image, bad_image, tmp_path):
    station = serve("--token", TOKEN)
    upload(station, good_image)
    upload(station, bad_image, serial=HOSTILE, source=HOSTILE)
    upload(station, images_in(draw_cloth(tmp_path / "cloth", 1))[0])
    visit(page, station).get_by_label("Token").fill("пароль")
    press(page, "Connect")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    expect(page.locator("#verdict")).to_have_text("LOCKED")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Connect")

    row(page, 3).tap()
    expect(page.locator("#viewer-details")).to_contain_text("unknown product")
    for button, state, folders in (("Good part", "Marked: Good part", [("false-rejects", "bundle")]), ("Undo", "", [])):
        press(page, button)
        expect(page.locator("#mark-state")).to_have_text(state)
        assert filed(station) == folders
    press(page, "Close")
    row(page, 2).tap()
    expect(page.locator("#viewer")).to_contain_text(HOSTILE)
    assert page.locator("#viewer img").first.bounding_box()["height"] > 360

    def lose_the_answer(route):
        assert station.mark(2, "good", authorization=BEARER)[1]["mark"] == "good"
        route.abort()

    page.route("**/mark?*", lose_the_answer, times=1)
    press(page, "Good part")
    expect(page.locator("#mark-state")).to_have_text("Marked: Good part")
    assert [path.read_bytes() for path in images_in(station.data / "false-rejects/bundle")] == [bad_image.read_bytes()]

    stop(station)
    expect(page.locator("#verdict")).to_have_text("OFFLINE")
    station = serve("--token", TOKEN)
    expect(page.locator("#verdict")).to_have_text("WAITING")
    page.reload()
    expect(page.locator("#counts b")).to_have_text(["3", "33.3%", "2", "0", "0"])
    expect(page.locator("#since")).to_contain_text("Since")
    expect(page.locator("#trend rect")).to_have_count(3)
    expect(row(page, 2)).to_contain_text("Good part")
    row(page, 2).tap()
    press(page, "Real defect")
    expect(page.locator("#mark-state")).to_have_text("Marked: Real defect")
    assert filed(station) == [("defects", "bundle")]
    press(page, "Close")

    press(page, "Search")
    rows = download(page, "Download all")
    assert [(each["verdict"], each["mark"]) for each in rows] == [("pass", ""), ("reject", "defect"), ("reject", "")]
    press(page, "Close")
    row(page, 2).tap()
    press(page, "Undo")
    expect(page.locator("#mark-state")).to_be_empty()
    assert not filed(station) and station.ask("/v1/parts/2", authorization=BEARER)[1]["mark"] is None


def test_the_list_holds_still_and_can_be_paged(serve, page, good_image, bad_image, tmp_path):
    station = serve()
    (broken := tmp_path / "broken.png").write_text("no image")
    upload(station, good_image, serial="A-1")
    upload(station, bad_image, serial="A-2")
    for _ in range(20):
        upload(station, broken)
    upload(station, bad_image)
    second = visit(page.context.browser.new_page(), station)
    row(visit(page, station), 23).hover()
    place = row(page, 23).bounding_box()
    upload(station, bad_image)
    expect(page.locator("#history .newest")).to_have_text("Show new")
    expect(second.locator("#parts li").first).to_contain_text("#24 REJECT")
    page.mouse.click(place["x"] + 100, place["y"] + 30)
    expect(page.locator("#viewer-title")).to_contain_text("#23 REJECT")
    press(page, "Good part")
    expect(row(second, 23)).to_contain_text("Good part")
    assert [path.stem for path in images_in(station.data / "false-rejects")] == ["0000000023"]
    press(page, "Close")

    press(page, "Show new")
    expect(page.locator("#parts li").first).to_contain_text("#24 REJECT")
    press(page, "Older")
    expect(page.locator("#parts li")).to_contain_text(["#4 ERROR", "#3 ERROR", "#2 REJECT · A-2"])
    assert "bundle" in row(page, 2).text_content() and page.locator("#history").get_by_label("Older").is_disabled()
    upload(station, bad_image)
    press(page, "Show new")
    expect(page.locator("#parts li").first).to_contain_text("#25 REJECT")


@pytest.fixture
def line(serve, page, good_image, bad_image):
    """A station that has passed one part and rejected the next, with its page open."""
    station = serve("--hold", 600)
    upload(station, good_image, serial="LOT7-0041")
    upload(station, bad_image, serial="LOT7-0042")
    expect(visit(page, station).locator("#views img")).to_have_count(2)
    return station


def test_a_search_finds_part_of_a_serial_number_and_hides_no_reject(line, page, bad_image):
    page.evaluate("() => { performance.now = () => 0 }")  # a list that was touched would now hold still for ever
    press(page, "Search")
    for wanted, found in (("t7-004", ["#2 REJECT", "#1 PASS"]), ("#2", ["#2 REJECT"]), ("41", ["#1 PASS"])):
        expect(search(page, wanted)).to_have_text(list(map(re.compile, found)))
    upload(line, bad_image)
    expect(row(page, 3)).to_be_visible()
    dialog = page.locator("#search").bounding_box()
    assert dialog["x"] + dialog["width"] <= row(page, 3).bounding_box()["x"]

    (match,) = download(page, "Download matches")
    in_tokyo = datetime.fromisoformat(match["time"]) + timedelta(hours=9)
    assert match["serial"] == "LOT7-0041" and match["time"].endswith("+00:00")
    expect(page.locator("#results li")).to_contain_text(re.compile(rf"{in_tokyo:%-I:%M:%S}\s{in_tokyo:%p} GMT\+9"))
    expect(page.locator("#search")).to_contain_text("are in Asia/Tokyo. A download gives them in UTC")
    press(page, "Close")
    press(page, "Record")
    assert [each["number"] for each in download(page, "Download all")] == ["1", "2", "3"]


def test_an_escape_is_filed_and_its_mark_shows_on_every_screen(line, page, browser, good_image):
    second = visit(browser.new_page(has_touch=True), line)
    for screen in (page, second):
        press(screen, "Search")
        expect(results := search(screen, "0041")).to_have_count(1)
        results.tap()
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 512)
    assert page.get_by_role("button", name="Good part").is_hidden()
    press(page, "Escape: it is defective")
    expect(second.locator("#mark-state")).to_have_text("Marked: Escape")
    assert [path.read_bytes() for path in images_in(line.data / "defects/bundle")] == [good_image.read_bytes()]
    close(page, "viewer")
    page.get_by_label("Verdict").select_option("Escapes")
    expect(search(page, "")).to_have_text([re.compile("#1 PASS · Escape")])
    page.locator("#results li").tap()
    press(second, "Undo")
    expect(page.locator("#mark-state")).to_be_empty()
    assert not filed(line)


def test_a_defect_is_plain_to_see_and_can_be_enlarged_on_any_screen(line, page):
    def assert_all_in_reach(within):
        for control in page.locator(f"{within} :is(button, input, select):visible").all():
            expect(control).to_be_in_viewport(ratio=0.99)
            assert control.bounding_box()["height"] >= 44

    expect(page.locator("#caption")).to_contain_text(re.compile("(% of|far above) the limit"))
    blue, green, red = decode_image(page.locator("#views img").first.screenshot()).transpose(2, 0, 1)[:3]
    frame = ((red > 200) & (green < 50) & (blue < 50)).astype(np.uint8)
    assert cv2.erode(frame, np.ones((3, 40), np.uint8)).any()  # a line that is 3 pixels of the panel thick
    for size in (PANEL, PHONE, SIDEWAYS):
        page.set_viewport_size(size)
        assert page.evaluate("({ width: document.body.scrollWidth, height: document.body.scrollHeight })") == size
        assert page.locator("#counts").evaluate("counts => counts.scrollWidth <= counts.clientWidth")
        assert_all_in_reach("body > :not(dialog)")
        assert min(page.locator("#views .close-up img").bounding_box()[side] for side in size) > 130

        page.locator("#views").tap()
        assert_all_in_reach("#viewer")
        whole = (picture := page.locator("#viewer img").first).bounding_box()
        assert min(whole["width"], whole["height"]) > 200
        page.touchscreen.tap(x := whole["x"] + whole["width"] / 2, y := whole["y"] + whole["height"] / 2)
        expect(page.locator("#viewer .zoomed")).to_have_count(1)
        large = picture.bounding_box()
        assert large["width"] == pytest.approx(3 * whole["width"], rel=0.05)
        assert (large["x"] + large["width"] / 2, large["y"] + large["height"] / 2) == pytest.approx((x, y), abs=20)
        press(page, "Close")
        press(page, "Search")
        for name in ("Close", "Show", "Download all"):
            expect(page.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=0.99)
        press(page, "Close")


def test_the_banner_follows_the_newest_part_and_shows_in_every_view(
    serve_file, page, bundle, good_image, bad_image, tmp_path
):
    (camera := tmp_path / "camera").mkdir()
    keys = {"cameras": {"top": str(camera)}, "products": {"plate": {"top": str(bundle)}}, "hold": 600, "hang": 600}
    station, verdict = serve_file(SLOW_ON_DEMAND.format(str(tmp_path)), stall=2, **keys), page.locator("#verdict")
    expect(visit(page, station).locator("#verdict")).to_have_text("WAITING")
    (camera / "1.png").write_bytes(good_image.read_bytes()[:2000])
    shutil.copy(bad_image, camera / "2.png")
    expect(page.locator("#parts li", has_text="ERROR")).to_have_count(1)
    expect(verdict).to_have_text("REJECT")
    expect(page.locator("#caption")).to_contain_text("2.png")

    shutil.copy(good_image, camera / "3.png")
    expect(verdict).to_have_text("PASS")
    for slow in ("judging", "drawing"):
        (tmp_path / slow).touch()
    shutil.copy(bad_image, camera / "4.png")
    for _ in range(4):  # long after the file was read
        page.wait_for_event("response", lambda response: "/screen/now" in response.url)
    expect(verdict).to_have_text("INSPECTING")
    (tmp_path / "judging").unlink()
    expect(verdict).to_have_text("REJECT")
    expect(page.locator("#views")).to_have_text("Drawing…")
    (tmp_path / "drawing").unlink()
    expect(page.locator("#views img")).to_have_count(2)

    camera.rename(tmp_path / "away")
    for word in ("FAULT", "OFFLINE"):
        for opener in ("#views", "#find", "#figures", "#change"):
            page.locator(opener).tap()
            expect(strip := page.locator("dialog[open] .now")).to_contain_text(f"On the line now: {word}")
            expect(strip).to_be_in_viewport(ratio=0.99)
            page.keyboard.press("Escape")
        stop(station)


def test_a_pass_never_outlasts_its_part_or_a_fault(serve, page, own_bundle, good_image, bad_image, tmp_path):
    (camera := tmp_path / "camera").mkdir()
    other = shutil.copytree(own_bundle, tmp_path / "<b>lids")
    options = (other, "--source", camera, "--hold", 600, "--stall", 600)
    station, verdict = serve(*options), page.locator("#verdict")
    visit(page, station).evaluate(WATCH_BANNER)

    def judge(image=good_image, word="PASS"):
        upload(station, image)
        expect(verdict).to_have_text(word)
        return page.locator("#views img").first.get_attribute("src")

    bad_picture, good_picture = judge(bad_image, "REJECT"), judge()
    assert station.ask("/v1/inspect", b"a form", content_type="multipart/form-data")[0] == 415
    expect(verdict).to_have_text("REFUSED")

    judge()
    camera.rename(tmp_path / "away")
    expect(verdict).to_have_text("FAULT")
    (tmp_path / "away").rename(camera)
    expect(verdict).to_have_text("WAITING")

    judge()
    press(page, "Change product")
    page.get_by_label("<b>lids").focus()
    page.keyboard.press("ArrowDown")
    page.get_by_label("<b>lids").tap()
    assert station.status()["bundle"] == "bundle"
    (station.data / "selected.txt").unlink(missing_ok=True)
    (station.data / "selected.txt").mkdir()
    press(page, "Change to <b>lids")
    expect(page.locator("#changeover")).to_contain_text("The change failed")
    (station.data / "selected.txt").rmdir()
    judge()
    press(page, "Change to <b>lids")
    expect(page.locator("#product")).to_have_text("<b>lids")
    expect(verdict).to_have_text("WAITING")
    expect(page.locator("#count-parts")).to_have_text("0")

    judge()
    (camera / "1.png").write_bytes(good_image.read_bytes()[:2000])
    expect(verdict).to_have_text("INSPECTING")
    verdicts = {state for state in page.evaluate("[...seen]") if state.startswith(("PASS", "REJECT"))}
    verdicts -= {"PASS undefined", "REJECT undefined"}  # on a busy machine, a verdict comes before its picture
    assert verdicts == {f"PASS {good_picture}", f"REJECT {bad_picture}"} and good_picture != bad_picture

    stop(station)
    shutil.copy(bad_image, camera / "2.png")
    station = serve(other, "--source", camera, "--hold", 0)
    expect(page.locator("#parts")).to_contain_text("while the station was down")
    upload(station, good_image)
    expect(page.locator("#count-parts")).to_have_text("2")
    assert verdict.text_content() == "WAITING"
    page.locator("#figures").tap()
    expect(page.locator("#products td")).to_have_text(
        ["bundle", "5", "80.0%", "1", "0", "0", "<b>lids", "2", "100.0%", "0", "0", "0"]
    )


def test_a_part_shows_every_view_and_only_the_rejected_one_is_filed(
    serve_file, page, bundle, good_image, bad_image, tmp_path
):
    folders = {view: tmp_path / view for view in ("top", "side")}
    for folder in folders.values():
        folder.mkdir()
    cameras, views = {view: str(folder) for view, folder in folders.items()}, dict.fromkeys(folders, str(bundle))
    station = serve_file(cameras=cameras, products={"plate": views}, timeout=60, hold=600)
    visit(page, station)
    with ThreadPoolExecutor() as pool:
        pool.submit(station.ask, "/v1/trigger?serial=SN-1", b"")
        expect(page.locator("#verdict")).to_have_text("INSPECTING")
        shutil.copy(good_image, folders["top"])
        shutil.copy(bad_image, folders["side"])
    expect(page.locator("#verdict")).to_have_text("REJECT")
    expect(page.locator("#views figcaption")).to_contain_text(["top · pass", "side · reject"])
    expect(page.locator("#views img")).to_have_count(3)  # with the close-up
    row(page, 1).tap()
    expect(page.locator("#viewer img")).to_have_count(3)
    with page.expect_response("**/plain.jpg?view=side") as plain:
        page.get_by_label("Heatmap").tap()
    assert plain.value.ok
    press(page, "Real defect")
    expect(page.locator("#mark-state")).to_have_text("Marked: Real defect")
    assert filed(station) == [("defects", "plate", "side")]
    press(page, "Undo")
    press(page, "Close")

    with ThreadPoolExecutor() as pool:
        pool.submit(station.ask, "/v1/trigger?serial=SN-2", b"")
        expect(page.locator("#verdict")).to_have_text("INSPECTING")
        for folder in folders.values():
            shutil.copy(good_image, folder / "next.png")
    expect(page.locator("#verdict")).to_have_text("PASS")
    page.locator("#views").tap()
    press(page, "Escape: it is defective")
    expect(page.locator("#mark-state")).to_contain_text("Not saved: choose the view")
    page.get_by_label("The camera that shows").select_option("top")
    press(page, "Escape: it is defective")
    expect(page.locator("#mark-state")).to_have_text("Marked: Escape")
    assert filed(station) == [("defects", "plate", "top")]
    expect(page.locator("#viewer .pointing svg")).to_have_count(2)
    page.locator("#viewer svg").last.tap()
    expect(page.locator("#mark-state")).to_have_text("Marked: Escape (1 place)")
    expect(page.get_by_label("The camera that shows")).to_have_value("side")
    assert filed(station) == [("defects", "plate", "side")]


def test_a_slow_picture_in_the_list_is_asked_for_once(serve, page, bad_image):
    station, held = serve(), []
    upload(station, bad_image)
    page.route("**/overlay.jpg?*", lambda route: held.append(route))
    expect(row(visit(page, station), 1)).to_be_visible()
    for _ in range(3):
        page.wait_for_event("response", lambda response: "/v1/parts?" in response.url)
    for route in held:
        route.continue_()
    expect(row(page, 1).locator("img")).to_have_js_property("naturalWidth", 512)
    assert len(held) == 1


def on_screen(page, x, y):
    """Where a point of the open picture shows, given as shares of its width and height."""
    box = (picture := page.locator("#viewer img").first).bounding_box()
    width, height = picture.evaluate(
        "picture => picture.decode().then(() => [picture.naturalWidth, picture.naturalHeight])"
    )
    scale = min(box["width"] / width, box["height"] / height)
    return (
        box["x"] + box["width"] / 2 + (x - 0.5) * scale * width,
        box["y"] + box["height"] / 2 + (y - 0.5) * scale * height,
    )


def drag(page, start, end):
    """With a finger, which a browser would by default take for scrolling."""
    session = page.context.new_cdp_session(page)
    for kind, points in (("Start", [start]), ("Move", [np.mean([start, end], 0)]), ("Move", [end]), ("End", [])):
        touches = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})


def test_places_are_filed_in_the_pixels_of_the_image_on_any_screen(serve, page, bad_image, tmp_path):
    cv2.imwrite(
        str(large := tmp_path / "large.png"), pixels := cv2.resize(cv2.imread(str(bad_image)), None, fx=3, fy=3)
    )
    station, state, size = serve(), page.locator("#mark-state"), pixels.shape[1::-1]
    upload(station, large)

    def assert_filed(folder, label, *places):
        (notes,) = station.data.glob("[fd]*/**/*.json")
        shapes = json.loads(notes.read_text())["shapes"]
        assert notes.parent == station.data / folder and {shape["label"] for shape in shapes} == {label}
        for shape, points in zip(shapes, places, strict=True):
            assert np.divide(shape["points"], size) == pytest.approx(np.array(points), abs=0.01)

    row(visit(page, station), 1).tap()
    for screen in (PHONE, SIDEWAYS, PANEL):
        page.set_viewport_size(screen)
        press(page, "Real defect")
        expect(page.locator("#hint")).to_contain_text("Tap the defect")
        page.touchscreen.tap(*on_screen(page, 0.2, 0.3))
        drag(page, on_screen(page, 0.8, 0.9), on_screen(page, 0.5, 0.6))
        expect(state).to_have_text("Marked: Real defect (2 places)")
        assert_filed("defects/bundle", "defect", [(0.2, 0.3)], [(0.5, 0.6), (0.8, 0.9)])
        press(page, "Undo")
        expect(state).to_be_empty()

    page.touchscreen.tap(*on_screen(page, 0.5, 0.5))  # enlarges it
    press(page, "Real defect")
    expect(page.locator("#viewer .pointing .zoomed")).to_be_visible()
    drag(page, on_screen(page, 0.55, 0.55), on_screen(page, 0.45, 0.45))
    page.get_by_label("The defect's name").select_option(label="New name…")
    page.get_by_label("A new name").fill("good")
    page.keyboard.press("Enter")
    expect(state).to_contain_text("Not saved: “good” cannot name a defect")
    page.get_by_label("The defect's name").select_option(label="New name…")
    page.get_by_label("A new name").fill("<i>Grat/2")
    press(page, "Close")
    expect(row(page, 1)).to_contain_text("Real defect (<i>Grat/2, 1 place)")
    assert_filed("defects/bundle/_i_Grat_2", "<i>Grat/2", [(0.45, 0.45), (0.55, 0.55)])

    page.reload()
    row(page, 1).tap()
    expect(page.locator("#viewer .places rect")).to_have_count(1)
    expect(page.get_by_label("The defect's name")).to_have_value("<i>Grat/2")
    press(page, "Good part")
    expect(state).to_have_text("Marked: Good part")  # and the defect's place is not taken for a harmless one
    press(page, "Harmless place")
    for x in (-0.1, 0.3, 0.6, 0.31):  # beside the image, two places, and the first of them again
        page.touchscreen.tap(*on_screen(page, x, 0.5))
        expect(state).to_contain_text("Marked")
    expect(state).to_have_text("Marked: Good part (1 harmless place)")
    assert_filed("false-rejects/bundle", "harmless", [(0.6, 0.5)])


def test_names_and_pieces_show_and_an_operators_name_overrules_the_models(
    serve_file, page, bundle, good_image, bad_image
):
    station, kinds = (
        serve_file(NAMES_AND_PIECES, products={"plate": {"camera": str(bundle)}}),
        page.locator("#frequent"),
    )
    upload(station, good_image)
    for name in ("nameless", "nameless", "nameless", "dent", HOSTILE, HOSTILE):
        upload(station, bad_image, source=name)
    expect(visit(page, station).locator("#caption")).to_contain_text(f"reject · {HOSTILE} · 1 of 2 pieces pass")
    expect(kinds).to_have_text(f"2 × {HOSTILE} · 1 × dent · 3 × no name")
    for number, opinion in ((1, "Dent"), (6, "DENT")):
        body = json.dumps({"mark": "defect", "defect": opinion})
        station.ask(f"/v1/parts/{number}/mark", body, "PUT", content_type="application/json")
    station.mark(2, "good")
    station.mark(7, "defect")
    page.locator("#figures").tap()
    expect(page.locator("#defects li")).to_have_text(["dent3", f"{HOSTILE}1", "no name2"])
    close(page, "totals")

    row(page, 5).tap()
    expect(page.locator("#viewer-title")).to_contain_text("#5 REJECT · dent")
    expect(page.locator("#viewer-details .reject")).to_have_text("Piece 2 reject · 150% of the limit · dent")
    label = page.locator("#viewer text.reject", has_text="2").bounding_box()
    centre = label["x"] + label["width"] / 2, label["y"] + label["height"] / 2
    assert centre == pytest.approx(
        on_screen(page, *np.divide((220, 170), cv2.imread(str(bad_image)).shape[1::-1])), abs=3
    )
    expect(page.locator("#mark-name option")).to_have_text(["No name", re.compile("dent", re.I), "New name…"])
    close(page, "viewer")

    press(page, "Search")
    page.locator("#search").get_by_label("Defect").fill("dent")
    expect(search(page, "")).to_contain_text(["#6 REJECT", "#5 REJECT · dent", "#1 PASS · Escape (Dent)"])
    pieces = "1 of 2 pass; piece 2 reject"
    assert [(each["defect"], each["marked_defect"], each["pieces"]) for each in download(page, "Download matches")] == [
        ("", "Dent", ""),
        ("dent", "", pieces),
        (HOSTILE, "DENT", pieces),
    ]


def test_an_operator_runs_the_masters_under_their_name(line, page, good_image, bad_image):
    press(page, "Shift")
    page.get_by_label("Your name").fill("Zoë 100%41")
    for image, outcome, word in ((good_image, "Judged wrongly", "FAULT"), (bad_image, "Judged rightly", "REJECT")):
        press(page, "Bad master next")
        expect(page.locator("#alarms")).to_contain_text("The next part must be a bad master")
        upload(line, image)
        expect(page.locator("#bad-check")).to_contain_text(re.compile(f"{outcome}.*Zoë 100%41"))
        expect(page.locator("#verdict")).to_have_text(word)
    press(page, "Good master next")
    press(page, "No master next")
    expect(page.locator("#good-check")).to_have_text("Never run")
    close(page, "shift")
    row(page, 4).tap()
    expect(page.locator("#viewer-title")).to_contain_text("#4 REJECT · Master")
    expect(page.get_by_role("button", name="Real defect", exact=True)).to_be_disabled()
    expect(page.locator("#count-parts")).to_have_text("2")
