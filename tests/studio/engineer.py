"""Someone who works in the studio's page."""

import re

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

LONG_MS, JOB_MS = 90_000, 900_000  # for the page and for a job, on a loaded machine


class Engineer:
    def __init__(self, page, url):
        self.page, self.crashes = page, []
        page.set_default_timeout(LONG_MS)
        page.on("pageerror", lambda error: self.crashes.append(error))
        page.goto(url)

    def sees(self, text, where="main"):
        shown = self.page.locator(where).filter(visible=True)
        expect(shown).to_contain_text(text, use_inner_text=True, timeout=LONG_MS)

    def goes_to(self, step):
        self.page.locator(f"#steps a[href='#{step}']").click()
        expect(self.page.locator(f"#{step}-step")).to_be_visible(timeout=LONG_MS)

    def presses(self, name):
        self.page.get_by_role("button", name=re.compile(f"^{name}")).click()

    def adds(self, shelf, files):
        """`files` is a list, or a folder."""
        self.page.get_by_role("tab", name=shelf).click()
        with self.page.expect_file_chooser() as chooser:
            self.presses("Add images" if isinstance(files, list) else "Add a folder")
        chooser.value.set_files(files)
        self.sees("Added", "#upload-state")

    def runs(self, name):
        """Presses a button that starts a job, and waits for its end. Returns what went wrong."""
        with self.page.expect_response("**/job*") as started:
            self.presses(name)
        assert started.value.ok, started.value.text()
        return self.waits_for_the_job()

    def waits_for_the_job(self):
        with self.page.expect_response(
            lambda answer: "/state" in answer.url and not answer.json()["job"]["running"], timeout=JOB_MS
        ) as end:
            pass
        expect(self.page.locator("#job")).to_be_hidden(timeout=LONG_MS)
        return end.value.json()["job"].get("problem")

    def drags(self, photo, start, end):
        """Between two places that are given as shares of the picture."""
        expect(photo).to_have_attribute("href", re.compile("blob:"), timeout=LONG_MS)
        box, mouse = photo.bounding_box(), self.page.mouse
        for (x, y), then in ((start, mouse.down), (end, mouse.up)):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)
            then()
