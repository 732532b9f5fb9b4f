"""The operator's page, in Chromium."""

from urllib.parse import quote

import pytest

from ncedge.imaging.folders import images_in
from tests.peers import HOSTILE


@pytest.mark.slow
def test_the_operator_page(serve, page, good_image, bad_image):
    station, requests = serve("--token", "secret"), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"http://127.0.0.1:{station.port}/")
    page.fill("#token", "secret")
    page.click("text=Connect")
    for path, verdict in ((bad_image, "REJECT"), (good_image, "PASS")):
        station.ask(f"/v1/inspect?source={quote(HOSTILE)}", path.read_bytes(), authorization="Bearer secret")
        page.wait_for_selector(f"#verdict:text('{verdict}')")
    page.wait_for_selector("#frame")
    assert HOSTILE in page.text_content("#source") and page.evaluate("window.owned") is None
    assert page.text_content("#yield") == "50.0%"
    page.click("text=Good part")
    page.wait_for_selector("button:text-is('Filed')")
    assert [path.read_bytes() for path in images_in(station.data / "false-rejects/bundle")] == [bad_image.read_bytes()]
    station.process.kill()
    page.wait_for_selector("#verdict:text('OFFLINE')")
    assert all(f"127.0.0.1:{station.port}" in url for url in requests)
