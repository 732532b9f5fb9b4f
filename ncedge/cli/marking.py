"""The `mark` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def mark(
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Files or folders of images to draw on.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.yaml", help="The settings file to write, or to open again.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="The page's port on this machine; 0 takes a free one.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
) -> None:
    """Draw the region, ignored areas, smallest defect and parts to count, in a browser."""
    import threading
    import webbrowser

    from ncedge.datasets.folders import find_images
    from ncedge.studio.marking.routes import marking_server

    with marking_server(find_images(images), output, port) as server, suppress(KeyboardInterrupt):
        print(f"Draw at {server.url} and press Save. Ctrl+C ends this.", flush=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()


COMMANDS = (mark,)
