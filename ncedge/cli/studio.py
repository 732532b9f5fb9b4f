"""The commands that open a page in the browser."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from ncedge.studio.web import PageServer

Port = Annotated[int, Option(min=0, max=65535, help="The page's port; 0 takes a free one.")]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the page's address.")]


def studio(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="The project, which is made if it is new.")] = Path(),
    host: Annotated[str, Option(help="Any other address needs a token, and is served over HTTPS.")] = "127.0.0.1",
    port: Port = 0,
    token: Annotated[str, Option(envvar="NCEDGE_STUDIO_TOKEN", help="The password that the browser asks for.")] = "",
    no_browser: NoBrowser = False,
) -> None:
    """Go from the first image to a running station, in a browser."""
    from ncedge.studio.app import studio_server

    with studio_server(folder, port, host, token) as server:
        _serve(server, f"The studio is at {server.url}", no_browser)


def mark(
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Files or folders of images to draw on.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.yaml", help="The settings file to write, or to open again.")
    ],
    port: Port = 0,
    no_browser: NoBrowser = False,
) -> None:
    """Draw the region, ignored areas, smallest defect and parts to count, in a browser."""
    from ncedge.datasets.folders import find_images
    from ncedge.studio.marking.routes import marking_server

    with marking_server(find_images(images), output, port) as server:
        _serve(server, f"Draw at {server.url} and press Save.", no_browser)


def _serve(server: "PageServer", invitation: str, no_browser: bool) -> None:
    import threading
    import webbrowser

    with suppress(KeyboardInterrupt):
        print(f"{invitation} Ctrl+C ends this.", flush=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()


COMMANDS = (studio, mark)
