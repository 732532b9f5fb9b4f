"""The report, in a browser."""

import shutil

from tests.peers import HOSTILE


def test_the_report_is_one_page_in_which_names_stay_text(ncedge, bundle, plate, page, tmp_path):
    root, name, requests = shutil.copytree(plate, tmp_path / "set"), HOSTILE.replace("/", ""), []
    (root / "test/stain").rename(root / "test" / name)
    assert ncedge("eval", bundle, root, "--report", tmp_path / "report.html")[0] == 0
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert name in page.text_content("table") and page.locator("script").count() == 0
    assert page.locator("svg").count() == 3 and page.locator("figure img").count() == 10
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
