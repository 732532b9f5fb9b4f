"""All that the page shows of a project, worked out afresh from its folder."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ncedge.studio.plan import Plan, plan_for
from ncedge.studio.project import BUNDLE, MODEL, REPORT, SETTINGS, SHEET, Project, Questioned, Tested, Trained, Version
from ncedge.studio.shelves import FOLDERS, Shelved, digest_of

_NAMED = 3  # new images that a command shows one by one


def overview(project: Project) -> dict[str, Any]:
    images = {shelf: project.shelves.images(shelf) for shelf in FOLDERS}
    plan, versions, questioned = plan_for(project, images), project.versions(), project.note(Questioned) or Questioned()
    model, bundle = project.manifest(MODEL), project.manifest(BUNDLE)
    trained, tested = project.note(Trained), project.note(Tested)
    own = trained and trained.model == model.get("checksum")  # or else a command has made or changed it
    exported = bool(bundle) and bundle.get("model") == model.get("checksum")
    tested_now = (bundle.get("checksum"), digest_of(images["test-good"], images["test-bad"]))
    approved_now = (bundle.get("checksum"), digest_of(images["master-good"], images["master-bad"]))
    limits = sorted({product["limit_factor"] for product in _products(bundle)})
    asked, sheet = set(questioned.paths), project.folder / SHEET
    first = shlex.quote(str(project.folder / (versions[-1].folder if versions else BUNDLE)))
    return {
        "name": project.folder.name,
        "shelves": {shelf: {"count": len(each), "digest": digest_of(each)} for shelf, each in images.items()},
        "fewest": project.fewest_images(),
        "marked": (project.folder / SETTINGS).exists(),
        "model": (model or None)
        and {
            "images": sum(product["images"] for product in _products(model)),
            "findings": trained.findings if trained and own else ["This model was not trained in the studio."],
            "outdated": bool(own and plan),
            "anew": plan.anew,
        },
        "questioned": [vars(each) for each in images["good"] if each.path in asked],
        "sheet": sheet.stat().st_mtime if sheet.exists() else None,
        "bundle": {"checksum": bundle["checksum"], "limits": limits} if exported else None,
        "tested": tested.model_dump() if exported and tested and (tested.bundle, tested.images) == tested_now else None,
        "approved": exported and any((each.draft, each.masters) == approved_now for each in versions[-1:]),
        "versions": [version.model_dump() for version in versions],
        "enter": shlex.join(["cd", str(project.folder)]),
        "serve": f"NCEDGE_ENGINEER_TOKEN=SECRET ncedge serve {first} --source CAMERA",
        "commands": _commands(project, images, plan, versions, limits),
    }


def _products(manifest: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [product for family in manifest.get("families", ()) for product in family["products"]]


def _commands(
    project: Project, images: Mapping[str, Sequence[Shelved]], plan: Plan, versions: list[Version], limits: list[float]
) -> dict[str, list[str]]:
    """What does each step's work in a terminal, in the project's folder."""
    good, confirmed, defects, tests = (FOLDERS[shelf] for shelf in ("good", "confirmed", "defects", "test-bad"))
    config = f" --config {SETTINGS}" * (project.folder / SETTINGS).exists()
    taught = f" --defects {defects}" * bool(images["defects"])
    confirm = [f"ncedge update {MODEL} {confirmed} --keep-suspects"]
    learn = [f"ncedge train {good} -o {MODEL}{config}{taught} --force", *confirm * bool(images["confirmed"])]
    if plan and not plan.anew:
        new = [each.path for each in plan.good] if len(plan.good) <= _NAMED else [good]
        update = [shlex.join(["ncedge", "update", MODEL, *new]) + taught * bool(plan.defects)]
        learn = update * bool(plan.good or plan.defects) + confirm * bool(plan.confirmed)
    last = shlex.quote(versions[-1].folder) if versions else BUNDLE
    masters = [f" --{each} {FOLDERS[f'master-{each}']}" for each in ("good", "bad") if images[f"master-{each}"]]
    return {
        "images": [f"ncedge capture CAMERA -o {good} --ask"],
        "mark": [f"ncedge mark {good} -o {SETTINGS}"],
        "train": [*learn, f"ncedge export {MODEL} -o {BUNDLE} --force"],
        "review": confirm,
        "defects": [f"ncedge update {MODEL} --defects {defects}"],
        "test": [
            f"ncedge calibrate {BUNDLE} --limit {max(limits, default=1):g}",
            f"ncedge eval {BUNDLE} {tests} --report {REPORT}" + f" --previous {last}" * bool(versions),
        ],
        "approve": [f"ncedge approve {BUNDLE} --by NAME{''.join(masters)}"],
        "station": [f"ncedge send STATION {last} --by NAME", "ncedge send STATION --rollback --by NAME"],
    }
