"""A score reads the same in the table, on a picture and in a page."""

import numpy as np
import pytest

from ncedge.display import SCRIPTS
from ncedge.display.scores import score_in_words
from ncedge.imaging.overlays import with_banner

WORDS = {
    None: "",
    0.07: "7% of the limit",
    0.996: "100% of the limit",
    1: "100% of the limit",
    1.000001: "101% of the limit",
    3: "300% of the limit",
    274: "far above the limit",
}


def test_a_score_is_bounded_and_above_100_percent_only_above_the_limit():
    assert {score: score_in_words(score) for score in WORDS} == WORDS


@pytest.mark.slow
def test_a_page_says_the_same(page):
    scores = [None, 274, *np.linspace(0, 3.1, 621).tolist()]
    page.add_script_tag(content=f"{(SCRIPTS / 'scores.js').read_text()}; window.say = scoreInWords", type="module")
    page.wait_for_function("window.say !== undefined")
    assert page.evaluate("scores => scores.map(say)", scores) == list(map(score_in_words, scores))


def test_a_banner_is_bounded_too():
    near, far, further = (with_banner(np.zeros((9, 400, 3), np.uint8), "reject", score, "") for score in (2, 9, 274))
    assert (far == further).all() and (near != far).any()


def test_the_table_of_run_is_in_words(ncedge, bundle, inspector, good_image, bad_image):
    rows = ncedge("run", bundle, good_image, bad_image, "--backend", "cpu")[1].splitlines()[1:]
    for row, image in zip(rows, (good_image, bad_image), strict=True):
        result = inspector.inspect(image)
        assert " ".join(row.split()).startswith(f"{result.verdict} {score_in_words(result.score)} ")
