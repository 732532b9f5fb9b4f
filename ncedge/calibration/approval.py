"""Who has approved a bundle. The approval travels in the bundle, and lapses when anything changes a verdict."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ncedge.calibration.masters import Quality, check_masters, stored_masters, write_masters
from ncedge.errors import UsageError, plain_errors
from ncedge.formats.bundle import BundleManifest, training_notes, write_training_notes
from ncedge.formats.record import timestamp
from ncedge.formats.storage import Schema, drafting, json_digest, lock
from ncedge.runtime.bundle import Bundle
from ncedge.runtime.pipeline import Pipeline

MOST_MASTERS = 50  # of each quality; a station judges them all whenever it loads the bundle
_ROLE = "approval"


class Approval(Schema):
    by: str
    time: str
    limits: dict[str, float]  # by product, as multiples of the trained ones
    of: str  # a digest of what was approved


def approve(
    folder: Path, by: str, good: Sequence[Path] | None = None, bad: Sequence[Path] | None = None, backend: str = "auto"
) -> Approval:
    """Store an approval and the master parts, if the bundle judges those rightly. With None, it keeps its own."""
    if not by.strip():
        raise UsageError("an approval needs the name of the person who gives it")
    asked: dict[Quality, Sequence[Path] | None] = {"good": good, "bad": bad}
    given = {quality: paths for quality, paths in asked.items() if paths is not None}
    if any(len(paths) > MOST_MASTERS for paths in given.values()):
        raise UsageError(f"a bundle takes at most {MOST_MASTERS} good and {MOST_MASTERS} bad master parts")
    Bundle.open(folder)
    with plain_errors(), lock(folder):
        with closing(Pipeline(folder, backend)) as pipeline:
            check_masters(pipeline, {**stored_masters(pipeline.bundle), **given})
        manifest = pipeline.bundle.manifest
        with drafting(folder) as draft:
            draft.parts = dict(manifest.parts)
            write_training_notes(draft, training_notes(folder, manifest))
            write_masters(draft, given)
            approval = Approval(
                by=by.strip(),
                time=timestamp(),
                limits={product.name: product.limit_factor for product in manifest.products},
                of=_digest(manifest.model_copy(update={"parts": draft.parts})),
            )
            with draft.part(_ROLE, ".json") as path:
                path.write_text(approval.model_dump_json(indent=1), "utf-8")
            draft.commit(manifest.model_copy(update={"parts": draft.parts}))
    return approval


def approval_of(bundle: Bundle) -> Approval | None:
    if _ROLE not in bundle.manifest.parts:
        return None
    approval = Approval.model_validate_json(bundle.path(_ROLE).read_bytes())
    return approval if approval.of == _digest(bundle.manifest) else None


def _digest(manifest: BundleManifest) -> str:
    """The limits are in the part `state`."""
    parts = {role: part.sha256 for role, part in manifest.parts.items() if role != _ROLE}
    return json_digest([parts, manifest.review, manifest.min_region])
