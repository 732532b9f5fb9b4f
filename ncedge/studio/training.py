"""The studio's step Train."""

from collections.abc import Callable, Sequence
from pathlib import Path

import ncedge
from ncedge.calibration.limits import promise
from ncedge.errors import NcedgeError, NothingNew
from ncedge.formats.model import ModelManifest
from ncedge.formats.storage import read_manifest
from ncedge.studio.places import has_harmless
from ncedge.studio.plan import LEARNED_SHELVES, key, marked_key, plan_for
from ncedge.studio.project import BUNDLE, MODEL, SETTINGS, Project, Questioned, Trained
from ncedge.studio.shelves import FOLDERS, Shelved, digest_of
from ncedge.studio.words import without_options
from ncedge.training.report import Report

Announce = Callable[[str], None]  # tells the page which stage begins


def train(project: Project, announce: Announce, anew: bool = False) -> None:
    """Learn what the model lacks, and export it. The notes are kept up after each stage, so any can be the last."""
    images = {shelf: project.shelves.images(shelf) for shelf in LEARNED_SHELVES}
    if len(images["good"]) < (fewest := project.fewest_images()):
        raise NcedgeError(f"training needs {fewest} good parts, and there are {len(images['good'])}. Add more.")
    plan, ledger = plan_for(project, images, anew), _Ledger(project)
    announce("Loading")
    from ncedge.training.screening import LooksDefective

    announce("Learning")
    try:
        if plan.anew:
            ledger.start(plan.good, plan.defects)
        elif plan.good or plan.defects:
            ledger.add("good", plan.good, plan.defects)
        if plan.confirmed:  # last, since they move the limit, which could question images that had just passed
            ledger.add("confirmed", plan.confirmed, [])
    except NcedgeError as error:
        if not isinstance(stop := error.__context__, LooksDefective):
            raise
        ledger.question(odd := [*dict.fromkeys(spot.image.path for spot in stop.spots)])
        raise NcedgeError(
            f"training stopped, because {len(odd)} of the good images may show a defect. "
            "Say what they are under Review, and train again."
        ) from None
    export(project, announce)


def export(project: Project, announce: Announce) -> None:
    """Unless the bundle is of the model as it is now."""
    if project.manifest(BUNDLE).get("model") != project.checksum(MODEL):
        announce("Making it ready for a station")
        ncedge.Model(project.folder / MODEL).export(project.folder / BUNDLE, force=True)


class _Ledger:
    """Calls training, and notes what became of each image."""

    def __init__(self, project: Project) -> None:
        self._project, self._folder, self._settings = project, project.folder, project.settings_digest()
        former, self._questioned = project.note(Trained), project.note(Questioned) or Questioned()
        self._seen, self._defects = (dict(former.seen), former.defects) if former else ({}, "")
        self._harmless = former.harmless if former else ()

    def start(self, good: Sequence[Shelved], defects: Sequence[Shelved]) -> None:
        settings = self._folder / SETTINGS
        report = ncedge.train(
            self._paths(good),
            self._folder / MODEL,
            config=settings if settings.exists() else None,
            defects=[self._folder / FOLDERS["defects"]] if defects else [],
            force=True,
        ).report
        assert report
        self._seen, self._defects, self._harmless, self._questioned = {}, digest_of(), (), Questioned()
        if self._project.checksum(BUNDLE):  # a limit that was chosen for the old model says nothing of this one
            ncedge.calibrate(self._folder / BUNDLE, limit=1)
        self._note("good", good, defects, report)

    def add(self, shelf: str, good: Sequence[Shelved], defects: Sequence[Shelved]) -> None:
        taught = [self._folder / FOLDERS["defects"]] if defects else []
        try:
            model = ncedge.Model(self._folder / MODEL)
            report = model.update(self._paths(good), defects=taught, keep_suspects=shelf == "confirmed")
        except NothingNew:
            report = Report(strays=self._paths([*good, *defects]))
        self._note(shelf, good, defects, report)

    def question(self, paths: Sequence[Path]) -> None:
        added = [path.relative_to(self._folder).as_posix() for path in paths]
        self._questioned = Questioned(paths=(*self._questioned.paths, *added))
        self._project.keep(self._questioned)

    def _paths(self, images: Sequence[Shelved]) -> list[Path]:
        return [self._folder / each.path for each in images]

    def _note(self, shelf: str, good: Sequence[Shelved], defects: Sequence[Shelved], report: Report) -> None:
        left_out = {*report.unreadable, *report.copies, *report.strays}
        if not self._project.has_pieces():  # or else the other pieces of such an image were learned
            left_out.update(report.set_aside)
        for name, images in ((shelf, good), ("defects", defects)):
            for each in images:
                learned = self._seen.get(key(name, each)) or self._folder / each.path not in left_out
                self._seen[key(name, each)] = learned
        if defects:
            self._defects = digest_of(defects)
            self._harmless = tuple(marked_key(each) for each in defects if has_harmless(self._folder / each.path))
        self.question(report.set_aside)
        manifest = read_manifest(self._folder / MODEL, ModelManifest)
        self._project.keep(
            Trained(
                model=manifest.checksum,
                settings=self._settings,
                seen=self._seen,
                defects=self._defects,
                harmless=self._harmless,
                findings=_findings(manifest, report),
            )
        )


def _findings(manifest: ModelManifest, report: Report) -> list[str]:
    found = []
    if len(manifest.products) > 1:
        found.append(f"The good images show {len(manifest.products)} different products, and each of them passes.")
    for product in manifest.products:
        own = f"{product.name}: " * (len(manifest.products) > 1)
        found.append(own + without_options(promise(product.calibration_images, product.false_reject)))
        if taught := report.lessons.get(product.name):
            before, after = taught.escapes_before, taught.escapes_after
            outcome = f"With them learned, {after} would." if taught.used else "Learning them gains nothing yet."
            found.append(f"{own}Of {taught.defects} bad parts, {before} would pass from good images alone. {outcome}")
    if harmless := sum(report.harmless.values()):
        found.append(f"Images whose harmless places were learned: {harmless}.")
    if report.copies:
        found.append(f"Images that were left out, because one just like each was learned: {len(report.copies)}.")
    return found
