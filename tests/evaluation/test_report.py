"""The sign-off report, in a browser, and the comparison with a previous bundle."""

import json
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest
from scipy.stats import binomtest

from ncedge import evaluate
from ncedge.evaluation.stored_limits import set_limit
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import read_manifest
from ncedge.imaging.decoding import decode_image, write_image
from tests.drawn import draw_cloth, paint
from tests.peers import HOSTILE

expect = pytest.importorskip("playwright.sync_api").expect

KIND = HOSTILE.replace("/", "")


@pytest.fixture
def data(plate, tmp_path):
    """The plates, with a hostile name, a true mask for the paint, an unknown product and a broken file."""
    root = shutil.copytree(plate, tmp_path / "it's a set", ignore=shutil.ignore_patterns("train"))
    (root / "test/stain").rename(root / "test" / KIND)
    write_image(
        root / "ground_truth/paint/000_mask.png", np.pad(np.full((70, 70), 255, np.uint8), ((170, 144), (220, 222)))
    )
    write_image(root / "test/paint/001.png", paint(cv2.imread(str(root / "test/good/002.png")), 100, 120, seed=1))
    draw_cloth(root / "test/good", 1)
    (root / "test/good/broken.png").write_bytes(b"")
    return root


def shown(page):
    """By kind: images, mistakes and reviews."""
    rows = page.locator("#kinds tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")
    return {name: (int(images), int(mistakes), int(reviews)) for name, images, mistakes, _, _, reviews in rows}


def measured(figures):
    reviews = [result["label"] for result in figures.results if result["verdict"] == "review"]
    counts = {name: (each["images"], each["escapes"]) for name, each in figures.defects.items()}
    counts["good"] = figures.good, figures.false_rejects
    return {name: (*each, reviews.count(name)) for name, each in counts.items()}


@pytest.mark.slow
def test_a_dragged_limit_gives_the_figures_of_eval_after_its_command(ncedge, own_bundle, data, page, tmp_path):
    bundle = own_bundle.rename(tmp_path / "line 3; it's")
    assert ncedge("calibrate", bundle, "--review", 0.9, "--min-region", 3000)[0] == 0
    original = shutil.copytree(bundle, tmp_path / "original")
    own = evaluate(bundle, data, report=tmp_path / "report.html", backend="cpu")
    page.goto((tmp_path / "report.html").as_uri())
    seen = [shown(page)]
    assert seen == [measured(own)] and page.locator("#command").is_hidden()
    for share in (0.08, 0.2, 0.55):
        page.locator("#chart .limit text").hover()
        chart = page.locator("#chart").bounding_box()
        page.mouse.down()
        page.mouse.move(chart["x"] + share * chart["width"], chart["y"] + 100, steps=3)
        page.mouse.up()
        limit = page.input_value("#limit")
        expect(page.locator("#chart .limit")).to_contain_text(limit)
        assert ncedge(*shlex.split(page.text_content("#command"))[1:])[0] == 0
        figures = evaluate(bundle, data, backend="cpu")
        seen.append(shown(page))
        assert seen[-1] == measured(figures)
        expect(page.locator("#escapes .card")).to_have_count(figures.escapes)
        expect(page.locator("#false-rejects .card")).to_have_count(figures.false_rejects)
        low, high = binomtest(figures.escapes, figures.defective).proportion_ci()
        bounds = [float(each) for each in re.findall(r"([\d.]+)%", page.text_content("#escape-total"))[1:]]
        assert bounds == pytest.approx([100 * low, 100 * high], abs=0.06)
        shutil.rmtree(bundle)
        shutil.copytree(original, bundle)
    assert len({str(each) for each in seen}) >= 3
    expect(page).to_have_url(re.compile(f"#{limit}$"))
    page.reload()
    assert (page.input_value("#limit"), shown(page)) == (limit, seen[-1])


@pytest.mark.slow
def test_every_mistake_opens_large_in_one_page_that_names_what_was_measured(bundle, own_bundle, data, page, tmp_path):
    set_limit(own_bundle, 0.3, {})
    evaluate(bundle, data, report=tmp_path / "report.html", previous=own_bundle, backend="cpu")
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto((tmp_path / "report.html").as_uri())
    manifest, facts = read_manifest(bundle, BundleManifest), page.text_content("#facts")
    assert all(fact in facts for fact in (manifest.model[:12], manifest.checksum[:12], str(data), "cpu (fp32)"))
    assert KIND in shown(page) and "broken.png" in page.text_content("#errors")
    assert "False reject → Passed" in page.text_content("#changed")

    page.get_by_label("Limit", exact=True).fill("100")
    expect(page.locator("#escapes .card")).to_have_count(7)
    assert "pass" not in page.text_content("#escapes").lower()
    assert "Caught → Escape" in page.locator("#changed .card").first.text_content()
    page.locator("#escapes .card", has_text="paint/000.png").click()
    assert page.locator("#large image").first.bounding_box()["width"] > 600
    photo, mask = (page.locator(f"#large {part}").first.bounding_box() for part in ("image", ".mask"))
    assert (mask["x"] - photo["x"]) * 512 / photo["width"] == pytest.approx(220, abs=8)
    page.get_by_role("button", name="Close").click()

    page.get_by_role("button", name="Reset").click()
    expect(page).to_have_url(re.compile("#1.000$"))
    page.locator("#false-rejects .card", has_text="0-0.png").click()
    hot = decode_image(page.locator("#large").screenshot())
    page.get_by_label("Heatmap").uncheck()
    assert cv2.absdiff(hot, decode_image(page.locator("#large").screenshot())).mean() > 5
    page.keyboard.press("Escape")

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(media="print")
    assert page.get_by_text("Approved by").is_visible() and page.pdf().startswith(b"%PDF")
    assert not complaints and page.evaluate("window.owned") is None
    assert len([url for url in requests if not url.startswith("data:")]) == 1


def test_eval_gives_every_result_and_the_verdicts_that_changed(ncedge, bundle, own_bundle, plate):
    set_limit(own_bundle, 0.3, {})
    command = ("eval", bundle, plate, "--backend", "cpu", "--previous", own_bundle)
    record = json.loads(ncedge(*command, "--json")[1])
    ran = [
        json.loads(line) for line in ncedge("run", bundle, plate / "test", "--json", "--backend", "cpu")[1].splitlines()
    ]
    assert [result | {"latency_ms": 0} for result in record["results"]] == [
        result | {"latency_ms": 0, "label": result["source"].split("/")[-2]} for result in ran
    ]
    passed = [result for result in record["results"] if result["verdict"] == "pass"]
    changed = record["previous"]["changed"]
    assert passed and (record["previous"]["false_rejects"], record["previous"]["escapes"]) == (4, 0)
    assert [(each["source"], each["previous_verdict"]) for each in changed] == [(r["source"], "reject") for r in passed]
    assert changed[0]["previous_score"] == pytest.approx(changed[0]["score"] / 0.3, rel=1e-4)
    assert re.search(rf"good +reject +pass +{plate}/test/good/", ncedge(*command)[1])


def test_a_wrong_name_fails_before_the_work(ncedge, bundle, plate, tmp_path):
    for option, value, message in (
        ("--previous", tmp_path / "old", "no such folder"),
        ("--report", tmp_path, "folder"),
    ):
        status, _, err = ncedge("eval", bundle, plate, option, value)
        assert status and message in err and "Evaluating" not in err
