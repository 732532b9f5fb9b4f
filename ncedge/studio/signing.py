"""The studio's steps Test and Approve."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import ncedge
from ncedge.errors import NcedgeError
from ncedge.formats.storage import write_whole
from ncedge.studio.project import APPROVED, BUNDLE, MODEL, REPORT, Project, Tested, Version
from ncedge.studio.shelves import FOLDERS, digest_of
from ncedge.studio.training import Announce, export

_FIGURES = ("good", "defective", "false_rejects", "escapes", "errors")


def test(project: Project, announce: Announce, limit: float | None = None) -> None:
    """Write the report, with a new limit if one is given. The last approved version is tested for comparison."""
    folder, (good, bad) = project.folder, map(project.shelves.images, ("test-good", "test-bad"))
    if not project.checksum(MODEL) or not good:
        raise NcedgeError("a test needs a trained model, and good parts to test with")
    export(project, announce)
    if limit:
        ncedge.calibrate(folder / BUNDLE, limit=limit)
    announce("Testing")
    checksum, previous = project.checksum(BUNDLE), [folder / version.folder for version in project.versions()]
    found = ncedge.evaluate(
        folder / BUNDLE, folder / FOLDERS["test-bad"], report=folder / REPORT, previous=next(reversed(previous), None)
    )
    figures = {name: getattr(found, name) for name in _FIGURES} | {"learned": len(found.learned)}
    project.keep(Tested(bundle=checksum, images=digest_of(good, bad), figures=figures))


def approve(project: Project, announce: Announce, by: str) -> None:
    """Approve a copy of the tested bundle. The version appears whole, with its report, or not at all."""
    folder, tested = project.folder, project.note(Tested)
    if not tested or tested.bundle != project.checksum(BUNDLE):
        raise NcedgeError("this model has not been tested at its limit. Run the test first.")
    announce("Checking the master parts")
    masters = [project.shelves.images(shelf) for shelf in ("master-good", "master-bad")]
    good, bad = ([folder / each.path for each in images] for images in masters)
    (home := folder / APPROVED).mkdir(exist_ok=True)
    number = 1 + max((int(each.name) for each in home.iterdir() if each.name.isdecimal()), default=0)
    with TemporaryDirectory(dir=home, prefix=".") as scratch:
        copy = shutil.copytree(folder / BUNDLE, (draft := Path(scratch, "version")) / project.name)
        approval = ncedge.approve(copy, by, good=good, bad=bad)
        shutil.copyfile(folder / REPORT, draft / REPORT)
        version = Version(
            number=number,
            folder=f"{APPROVED}/{number}/{project.name}",
            checksum=Project(draft).checksum(project.name),
            draft=tested.bundle,
            masters=digest_of(*masters),
            figures=tested.figures,
            **approval.model_dump(include={"by", "time", "limits"}),
        )
        write_whole(draft / "version.json", json.dumps(version.model_dump(), indent=1).encode())
        draft.rename(home / str(number))
