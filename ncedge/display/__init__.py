"""What the pages, pictures and tables share in showing results to people."""

from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")  # each page has these beside its own
