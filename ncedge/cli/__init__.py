"""The `ncedge` command. Each command imports what it needs when it runs, so that help is instant."""

import logging
import os
import sys
import warnings
from typing import Annotated

import typer

from ncedge import __version__
from ncedge.cli import approving, info, inspecting, learning, limits, measuring, record, serving, studio, teaching
from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.progress import stderr

app = typer.Typer(
    help="Find defects in camera images, having seen only good parts.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (studio, learning, teaching, inspecting, limits, measuring, approving, serving, record, info):
    for command in module.COMMANDS:
        app.command(command.__name__.rstrip("_").replace("_", "-"))(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ncedge {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class _Stderr(logging.Handler):
    """Prints above a progress bar rather than through it."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


def _set_up_output() -> None:
    log = logging.getLogger("ncedge")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):  # a file name need not be text in the terminal's encoding
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    if not os.environ.get("NCEDGE_DEBUG"):  # the libraries' advice is for developers
        warnings.simplefilter("ignore")
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("TORCH_LOGS", "-all")
        logging.getLogger().addHandler(logging.NullHandler())


def main() -> None:
    _set_up_output()
    try:
        app(prog_name="ncedge")
    except Exception as error:
        if os.environ.get("NCEDGE_DEBUG"):
            raise
        hint = "" if isinstance(error, (NcedgeError, OSError)) else " (NCEDGE_DEBUG=1 shows where)"
        stderr.print(f"error: {describe(error)}{hint}", style="red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
