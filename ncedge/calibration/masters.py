"""Master parts: a few known good and bad images that a bundle carries, and must judge rightly."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from ncedge.errors import NcedgeError, name_some
from ncedge.formats.storage import Draft
from ncedge.imaging.decoding import read_bytes
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline

Quality = Literal["good", "bad"]
Masters = Mapping[Quality, Sequence[Path]]

# `review` does for both: it stops a bad part, and a good one that gets it is under the limit.
RIGHT_VERDICTS: dict[Quality, tuple[str, ...]] = {"good": ("pass", "review"), "bad": ("reject", "review")}
_ROLES: dict[Quality, str] = {"good": "masters-good", "bad": "masters-bad"}


class Misjudged(NcedgeError):
    def __init__(self, folder: Path, findings: Mapping[Path, str]) -> None:
        super().__init__(
            f"the bundle {folder.resolve().name} misjudges its master parts: {name_some(list(findings.values()))}"
        )
        self.paths = list(findings)


def stored_masters(bundle: Bundle) -> dict[Quality, list[Path]]:
    parts = bundle.manifest.parts
    return {quality: sorted(bundle.path(role).iterdir()) if role in parts else [] for quality, role in _ROLES.items()}


def check_masters(pipeline: Pipeline, masters: Masters) -> None:
    """Raise `Misjudged` unless each gets a right verdict. An error is never one."""
    findings = {}
    for quality, paths in masters.items():
        for path in paths:
            result = pipeline.inspect(path).result
            if result.verdict not in RIGHT_VERDICTS[quality]:
                findings[path] = f"the {quality} part {path.name} gets the verdict {result.verdict} ({result.reason})"
    if findings:
        raise Misjudged(pipeline.bundle.folder, findings)


def write_masters(draft: Draft, masters: Masters) -> None:
    """They take the place of the draft's own of that quality."""
    for quality, paths in masters.items():
        draft.parts.pop(_ROLES[quality], None)
        if paths:
            with draft.part(_ROLES[quality]) as folder:
                folder.mkdir()
                for index, path in enumerate(paths, 1):  # two may have the same name
                    name = re.sub(r"[^\w.-]", "_", path.name)[-60:]
                    (folder / f"{index:02}-{name}").write_bytes(read_bytes(path))


def carry_masters(former: Bundle | None, draft: Draft) -> None:
    """Keep the masters of the bundle that a draft is about to replace."""
    parts = former.manifest.parts if former else {}
    draft.parts.update({role: parts[role] for role in _ROLES.values() if role in parts})
