"""What training has to do to bring the model up to the project's images and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ncedge.studio.project import MODEL, Project, Trained
from ncedge.studio.shelves import Shelved, digest_of

LEARNED_SHELVES = ("good", "confirmed", "defects")


@dataclass(frozen=True)
class Plan:
    anew: bool
    good: Sequence[Shelved]  # still to be learned
    confirmed: Sequence[Shelved]
    defects: Sequence[Shelved]  # all of them, if any has changed

    def __bool__(self) -> bool:
        return bool(self.anew or self.good or self.confirmed or self.defects)


def key(shelf: str, image: Shelved) -> str:
    return f"{shelf} {image.stamp}"


def marked_key(image: Shelved) -> str:
    return f"{image.stamp} {image.places}"


def plan_for(project: Project, images: Mapping[str, Sequence[Shelved]], anew: bool = False) -> Plan:
    """An update can only add. Other settings, or a learned image or harmless place that is gone, need a new model."""
    trained, present = project.note(Trained), {key(shelf, each) for shelf in LEARNED_SHELVES for each in images[shelf]}
    if (
        anew
        or not trained
        or (trained.model, trained.settings) != (project.checksum(MODEL), project.settings_digest())
        or any(learned and name not in present for name, learned in trained.seen.items())
        or not set(trained.harmless) <= {*map(marked_key, images["defects"])}
    ):
        return Plan(True, images["good"], images["confirmed"], images["defects"])
    good, confirmed = (
        [each for each in images[shelf] if key(shelf, each) not in trained.seen] for shelf in ("good", "confirmed")
    )
    return Plan(False, good, confirmed, images["defects"] if digest_of(images["defects"]) != trained.defects else [])
