"""The sign-off report, in a browser, and the comparison with a previous bundle."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.stats import binomtest

from ncedge import evaluate
from ncedge.calibration.stored_limits import set_limit
from ncedge.datasets.layouts import Sample
from ncedge.evaluation.accuracy import Evaluation, measure
from ncedge.evaluation.report import SignOff
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.storage import drafting, read_manifest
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
    assert all(fact in facts for fact in (manifest.model[:12], manifest.checksum[:12], str(data), "cpu (int8)"))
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
    page.mouse.click(mask["x"] + mask["width"] / 2, mask["y"] + mask["height"] / 2)
    assert page.locator("#large image").first.bounding_box()["width"] == pytest.approx(3 * photo["width"], rel=0.02)
    expect(page.locator("#large .mask")).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="Close").click()

    page.get_by_role("button", name="Reset").click()
    expect(page).to_have_url(re.compile("html#$"))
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


def report_on(pipeline, image, path, *changes):
    """The address of a report on copies of a good image, whose findings each have one of these changes."""
    sign_off, waiting = SignOff(pipeline), iter(changes)
    samples = [Sample(shutil.copy(image, path / f"{index}.png"), None) for index in range(len(changes))]
    evaluation = measure(
        pipeline, samples, lambda seen: sign_off.watch(replace(seen, findings=replace(seen.findings, **next(waiting))))
    )
    sign_off.write(path / "report.html", evaluation)
    return (path / "report.html").as_uri()


@pytest.mark.slow
def test_the_names_of_rejects_are_counted_by_label(pipeline, bad_image, good_image, page, tmp_path):
    named = [("dent", "dent"), ("dent", "dent"), ("dent", KIND), (KIND, None), (None, "dent")]
    sign_off, inspection = SignOff(pipeline), pipeline.inspect(bad_image)
    outcomes = [(Sample(bad_image, label), replace(inspection.result, defect=name)) for label, name in named]
    outcomes.append((Sample(good_image, "dent"), pipeline.inspect(good_image).result))  # an escape has no name
    for _ in outcomes:
        sign_off.watch(inspection)
    sign_off.write(tmp_path / "report.html", Evaluation(outcomes, measure(pipeline, []).pixel_metrics))
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator("#confusion tr").evaluate_all("all => all.map(r => [...r.cells].map(c => c.innerText))")
    assert rows == [
        ["Parts", KIND, "dent", "no name"],
        ["dent", "1", "2", "0"],
        [KIND, "0", "0", "1"],
        ["good", "0", "1", "0"],
    ]
    assert page.locator("#confusion .wrong").count() == 2


@pytest.mark.slow
def test_a_reject_whose_map_stays_under_the_limit_shows_a_warm_spot_in_a_frame(pipeline, good_image, page, tmp_path):
    findings = pipeline.inspect(good_image).findings
    limit, values = round(findings.score / 1.105, 3), np.zeros_like(findings.anomaly.values)
    values[20:60, 20:60] = 0.7 * limit
    anomaly = replace(findings.anomaly, values=values)
    page.goto(f"{report_on(pipeline, good_image, tmp_path, {'anomaly': anomaly, 'unfiltered': anomaly})}#{limit}")
    page.locator("#false-rejects .card", has_text="111% of the limit").click()

    def warm_pixels():
        blue, _, red = decode_image(page.locator("#large").screenshot()).astype(int).transpose(2, 0, 1)[:3]
        return (red > blue + 90).sum()

    framed = warm_pixels()
    page.locator("#large .frame").evaluate_all("frames => frames.forEach(frame => frame.remove())")
    heated = warm_pixels()
    page.get_by_label("Heatmap").uncheck()
    assert framed - 300 > heated > warm_pixels() + 1000


@pytest.mark.slow
def test_changes_for_the_worse_come_first_with_a_review_band(ncedge, bundle, own_bundle, plate, page, tmp_path):
    banded = shutil.copytree(own_bundle, tmp_path / "banded")
    assert ncedge("calibrate", banded, "--review", 0.001)[0] == ncedge("calibrate", own_bundle, "--limit", 0.3)[0] == 0
    evaluate(banded, plate, report=tmp_path / "report.html", previous=own_bundle, backend="cpu")
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#100")
    assert page.locator("#changed .card b").all_inner_texts() == ["Caught → Review"] * 6 + ["False reject → Review"] * 4


def say_of_product(bundle, **fields):
    """Changes what the manifest says, and no score."""
    manifest = read_manifest(bundle, BundleManifest)
    (family,) = manifest.families
    family = family.model_copy(update={"products": (family.products[0].model_copy(update=fields),)})
    with drafting(bundle) as draft:
        draft.parts = dict(manifest.parts)
        draft.commit(manifest.model_copy(update={"families": (family,)}))


@pytest.mark.slow
def test_the_limit_in_the_address_is_in_units_of_the_trained_one(ncedge, own_bundle, plate, page, tmp_path):
    report = tmp_path / "report.html"
    evaluate(own_bundle, plate, report=report, backend="cpu")
    page.goto(f"{report.as_uri()}#0.700")
    promised, command = shown(page), page.text_content("#command")
    assert command.endswith(" --limit 0.700") and ncedge(*shlex.split(command)[1:])[0] == 0
    say_of_product(own_bundle, limit_origin=HOSTILE)
    figures = evaluate(own_bundle, plate, report=report, backend="cpu")
    page.reload()
    assert shown(page) == promised == measured(figures) and page.text_content("#command") == command
    assert page.locator("#moved").is_hidden() and HOSTILE in page.text_content("#facts")
    page.goto(report.as_uri())
    assert page.input_value("#limit") == "0.700" and shown(page) == promised
    page.get_by_label("Limit", exact=True).fill("1")
    assert page.locator("#moved").is_visible() and shown(page) != promised


@pytest.mark.slow
def test_products_start_at_their_own_limits_and_move_to_one_factor(pipeline, good_image, page, tmp_path, monkeypatch):
    (plate,) = pipeline.bundle.manifest.products
    lid = plate.model_copy(update={"name": "lid", "limit_factor": 8})
    monkeypatch.setattr(BundleManifest, "products", (plate, lid))
    page.goto(report_on(pipeline, good_image, tmp_path, {"product": plate}, {"product": lid}))
    assert "lid: 8.000 times the trained limit" in page.text_content("#facts")
    assert (page.input_value("#limit"), shown(page)) == ("", {"good": (2, 0, 0)})
    for factor, false_rejects in (("1", 1), ("8", 0)):
        page.get_by_label("Limit", exact=True).fill(factor)
        assert shown(page) == {"good": (2, false_rejects, 0)}
        expect(page.locator("#moved")).to_contain_text("for every product")
        expect(page.locator("#moved")).to_be_visible()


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
