"""What the pages, pictures and tables share in showing results to people."""

from pathlib import Path

# Each page has these beside its own.
SCRIPTS, STYLES = (Path(__file__).with_name(name) for name in ("scripts", "styles"))
