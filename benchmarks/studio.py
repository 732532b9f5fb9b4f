"""How long the studio's page takes to answer with many images in a project.

python -m benchmarks.studio FOLDER [--images N]

The images in FOLDER are linked into a project again and again. It needs Chromium.
"""

import argparse
import itertools
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from ncedge.datasets.folders import find_images
from ncedge.studio.app import studio_server

_LOADED = "tile => tile.querySelector('img').naturalWidth > 0"


def use(page, url):
    meter = page.context.new_cdp_session(page)
    meter.send("Performance.enable", {"timeDomain": "threadTicks"})

    def clocks():
        metrics = {each["name"]: each["value"] for each in meter.send("Performance.getMetrics")["metrics"]}
        return time.perf_counter(), metrics["TaskDuration"]

    @contextmanager
    def timed(action):
        before = clocks()
        yield
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        seconds, busy = (now - then for now, then in zip(clocks(), before, strict=True))
        print(f"| {action} | {1000 * seconds:.0f} | {1000 * busy:.0f} |")

    def press(selector):
        page.evaluate("selector => document.querySelector(selector).click()", selector)

    def wait_for(selector, condition):
        page.wait_for_function(f"at => (it => it && ({condition})(it))(document.querySelector(at))", arg=selector)

    print("| Action | ms | The page's own CPU ms |\n|---|---|---|")
    with timed("Open, up to the first picture"):
        page.goto(url)
        wait_for("#gallery .tile", _LOADED)
    with timed("Scroll to the last picture"):
        page.evaluate("document.querySelector('#gallery .tile:last-child').scrollIntoView()")
        wait_for("#gallery .tile:last-child", _LOADED)
    with timed("Choose one"):
        press("#gallery .tile:last-child .face")
    with timed("Choose all"):
        press("#select-all")
    for step in ("train", "images"):
        with timed(f"Go to {step.title()}"):
            press(f"#steps a[href='#{step}']")
            wait_for(f"#{step}-step", "step => !step.hidden")
    with timed("Move a fifth to the test"):
        press("#share-out")
        wait_for("#share", "tip => tip.hidden")


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--images", type=int, default=2000)
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as project, sync_playwright() as driver:
        (good := Path(project, "train/good")).mkdir(parents=True)
        for number, path in zip(range(args.images), itertools.cycle(find_images([args.folder]))):
            (good / f"{number}{path.suffix}").symlink_to(path.resolve())
        with studio_server(Path(project), 0) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(300_000)
            use(page, server.url)
            server.shutdown()


if __name__ == "__main__":
    main()
