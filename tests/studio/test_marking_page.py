"""`ncedge mark` in a browser, as the engineer who sets a product up uses it."""

import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

from ncedge.datasets.masks import read_mask
from ncedge.imaging.decoding import read_image
from ncedge.settings.loading import load_config
from ncedge.studio.marking.routes import marking_server
from tests.peers import HOSTILE, IN_A_TERMINAL, free_port

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

WITHOUT_PYTORCH = f"import sys; sys.modules.update(torch=None, fastapi=None); {IN_A_TERMINAL}"


class Marker:
    """The command, and a hand that draws in its page."""

    def __init__(self, page, file):
        self.page, self.file, self.port, self.process = page, file, free_port(), None
        self.requests, self.crashes = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.crashes.append(error))

    def start(self, images):
        command = ["mark", images, "-o", self.file, "--port", self.port, "--no-browser"]
        self.process = subprocess.Popen(
            [sys.executable, "-c", WITHOUT_PYTORCH, *map(str, command)], stdout=subprocess.PIPE, text=True
        )
        self.url = re.search(r"http://127\.0\.0\.1:\d+/", self.process.stdout.readline())[0]

    def open(self, images=None):
        if images:
            self.start(images)
        self.page.goto(self.url)
        expect(self.page.locator("#caption")).to_contain_text("1 of", timeout=30_000)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(30) == 0

    def on_screen(self, x, y):
        """Where a corner of a pixel shows, judged by the picture's own place on the screen."""
        width, height = map(int, re.findall(r"\d+", self.page.text_content("#caption"))[-2:])
        photo = self.page.locator("#photo").bounding_box()
        return photo["x"] + photo["width"] * x / width, photo["y"] + photo["height"] * y / height

    def drag(self, tool, start, end):
        self.page.locator("#tools").get_by_text(tool).click()
        self.page.mouse.move(*self.on_screen(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*end), steps=2)
        self.page.mouse.up()

    def click(self, *corners):
        for corner in corners:
            self.page.mouse.click(*self.on_screen(*corner))

    def refused(self, why):
        before = self.file.exists() and self.file.read_bytes()
        self.page.get_by_role("button", name="Save").click()
        expect(self.page.get_by_role("alert")).to_contain_text(re.compile(f"Not saved: .*{why}", re.S), timeout=30_000)
        assert "Saved" not in self.page.get_by_role("status").text_content()
        assert (self.file.exists() and self.file.read_bytes()) == before

    def save(self):
        self.page.get_by_role("button", name="Save").click()
        expect(self.page.get_by_role("status")).to_contain_text("Saved", timeout=30_000)
        return load_config(file=self.file)


@pytest.fixture
def marker(page, tmp_path):
    marker = Marker(page, tmp_path / "part.yaml")
    yield marker
    marker.stop()
    assert not marker.crashes
    assert all(url.removeprefix("blob:").startswith(marker.url) for url in marker.requests)


def test_a_drawing_is_saved_for_training_and_opens_again(marker, page, plate, tmp_path):
    images = shutil.copytree(plate / "test/good", tmp_path / "images")
    (images / "002.png").write_text("no image")
    example = (images / "001.png").rename(images / f"001 {HOSTILE.replace('/', '')}.png")
    marker.file.write_text("# Agreed with quality.\nfalse_reject: 0.05\n")
    marker.open(images)
    marker.drag("Region", (480, 360), (30, 20))
    marker.drag("Ignore a box", (300, 40), (360, 70))
    marker.drag("Smallest defect", (200, 200), (240, 212))
    page.get_by_text("Ignore an outline").click()
    marker.click((100, 300), (160, 300), (100, 350), (100, 300))
    page.keyboard.press("ArrowRight")
    expect(page.locator("#caption")).to_contain_text(example.name)
    marker.drag("Count a part", (72, 62), (128, 118))
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Give each counted part a name")
    page.get_by_label("Name").fill(HOSTILE)

    config = marker.save()
    typed = load_config(file=marker.file, counts=[f"screw={example}:72,62,56,56"]).branches["count"].concepts[0]
    assert (config.roi, config.smallest_defect, config.false_reject) == ((30, 20, 450, 340), 12, 0.05)
    assert config.branches["count"].concepts == (typed.model_copy(update={"name": HOSTILE}),)
    mask = read_mask(tmp_path / config.ignore)
    assert mask[40:70, 300:360].all() and mask[:200].sum() == 30 * 60
    assert mask[310, 110] and not mask[340, 150] and mask[200:].sum() == pytest.approx(60 * 50 / 2, rel=0.1)
    page.get_by_label("Next image").click()
    expect(page.get_by_role("alert")).to_contain_text("002.png: the file is damaged or not an image")

    marker.open()
    expect(page.locator("#list li")).to_have_count(5)
    marker.drag("Move", (330, 55), (340, 75))
    marker.drag("Move", (370, 90), (380, 100))
    marker.drag("Move", (110, 310), (200, 200))
    page.keyboard.press("Delete")
    for _ in range(2):
        page.get_by_role("button", name="Undo").click()
    marker.stop()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Not saved: ncedge has stopped")
    marker.start(images)
    assert marker.save() == config and marker.file.read_text().startswith("# Agreed with quality.\n")
    moved = read_mask(tmp_path / config.ignore)
    assert moved[60:100, 310:380].all() and moved[:200].sum() == 40 * 70 and (moved[200:] == mask[200:]).all()
    assert page.evaluate("window.owned") is None


def test_a_box_lands_on_the_same_pixels_of_a_rotated_jpeg_at_any_zoom(marker, page, tmp_path):
    stored, exif = np.full((600, 900, 3), 40, np.uint8), Image.Exif()
    stored[96:128, 160:208], exif[0x0112] = (255, 0, 255), 6
    Image.fromarray(stored).save(tmp_path / "turned.jpg", exif=exif, quality=100, subsampling=0)
    ys, xs = np.nonzero(read_image(tmp_path / "turned.jpg")[..., 0] > 150)
    start, end = (int(xs.min()), int(ys.min())), (int(xs.max()) + 1, int(ys.max()) + 1)
    marker.open(tmp_path / "turned.jpg")
    for wheel in (0, -400, -400):
        page.mouse.move(*marker.on_screen(xs.mean(), ys.mean()))
        before = page.locator("#photo").bounding_box()
        page.mouse.wheel(0, wheel)
        while wheel and page.locator("#photo").bounding_box() == before:
            page.wait_for_timeout(20)
        page.screenshot(path=tmp_path / "screen.png")
        rows, columns = np.nonzero((read_image(tmp_path / "screen.png").astype(int) @ [1, -2, 1]) > 300)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert seen == pytest.approx([*marker.on_screen(*start), *marker.on_screen(*end)], abs=1.5)
        marker.drag("Region", start, end)
        assert marker.save().roi == (*start, 32, 48)
        page.get_by_role("button", name="Remove").click()
    for width, height in ((360, 740), (740, 360)):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("#stage").bounding_box()["height"] > height / 2


@pytest.fixture
def restart(good_image):
    """Starts the server in this process, always on the same port. Returns its address."""
    port = free_port()
    with ExitStack() as serving:

        def restart(file, image=good_image):
            serving.close()
            server = serving.enter_context(marking_server([image], file, port))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            serving.callback(server.shutdown)
            return server.url

        yield restart


@pytest.fixture
def open_tab(page, restart, tmp_path):
    url, markers = restart(tmp_path / "part.yaml"), []

    def open_tab():
        markers.append(marker := Marker(page.context.browser.new_page() if markers else page, tmp_path / "part.yaml"))
        marker.url = url
        marker.open()
        return marker

    yield open_tab
    assert not any(marker.crashes for marker in markers)


def test_saved_is_said_only_of_all_that_was_drawn(open_tab, tmp_path):
    marker = open_tab()
    page = marker.page
    marker.drag("Ignore a box", (300, 40), (360, 70))
    marker.save()
    for side, typed, why, right in (
        ("x", "600", "outside the images", "300"),
        ("width", "2.5", "width must be a whole number", "60"),
        ("y", "", "y must be a whole number", "40"),
    ):
        page.get_by_label(side, exact=True).fill(typed)
        expect(page.get_by_role("status")).to_contain_text("not yet in")
        marker.refused(why)
        assert page.get_by_label(side, exact=True).input_value() == typed
        page.get_by_label(side, exact=True).fill(right)
        marker.save()

    page.get_by_text("Ignore an outline").click()
    marker.click((100, 300), (160, 300), (400, 380))
    expect(page.get_by_role("status")).to_contain_text("not yet in")
    marker.refused("close the outline")
    page.keyboard.press("Control+z")
    marker.click((100, 350))
    page.locator("#tools").get_by_text("Move").click()
    mask = read_mask(tmp_path / marker.save().ignore)
    assert mask[:200].sum() == 30 * 60 and mask[200:].sum() == pytest.approx(60 * 50 / 2, rel=0.1)


def test_a_drawing_that_training_refuses_is_not_saved(open_tab, tmp_path):
    marker = open_tab()
    marker.drag("Count a part", (72, 62), (80, 70))
    marker.page.get_by_label("Name").fill("pin")
    marker.refused("pin is smaller than one patch")
    marker.page.get_by_role("button", name="Remove").click()
    marker.drag("Ignore a box", (100, 100), (300, 300))
    marker.drag("Region", (150, 150), (250, 250))
    marker.refused("cover the whole region")
    assert not list(tmp_path.iterdir())


def test_a_stale_tab_overwrites_nothing(open_tab, restart, bad_image, tmp_path):
    first, second = open_tab(), open_tab()
    first.drag("Ignore a box", (300, 40), (360, 70))
    first.page.evaluate("save.click(), save.click()")  # the second must not take the first for another tab's
    first.save()
    second.drag("Ignore a box", (10, 10), (50, 50))
    second.refused("another tab")

    first.drag("Region", (30, 20), (480, 360))
    restart(tmp_path / "lid.yaml")
    first.refused("another file")
    restart(first.file, bad_image)
    first.refused("other images")
    assert not (tmp_path / "lid.yaml").exists()
    restart(first.file)
    assert first.save().roi == (30, 20, 450, 340)


def test_a_piece_is_drawn_on_one_image_and_goes_with_nothing_that_stays_in_place(marker, page, plate, tmp_path):
    images = shutil.copytree(plate / "test/good", tmp_path / "trays: new")
    marker.open(images)
    marker.drag("One of several pieces", (10, 10), (50, 50))
    marker.drag("One of several pieces", (72, 62), (128, 120))
    marker.drag("Ignore a box", (300, 40), (360, 70))
    marker.refused("cannot go with pieces")
    page.get_by_role("button", name="Undo").click()
    piece = marker.save().piece
    assert (piece.image, piece.box) == (str(images / "000.png"), (72, 62, 56, 58))
    assert "trays: new/000.png:72,62,56,58" in marker.file.read_text()

    marker.open()
    page.get_by_label("anywhere, at any angle").check()
    page.locator("#list .piece").get_by_text("Remove").click()
    assert ((config := marker.save()).piece, config.free_pose) == (None, True)
