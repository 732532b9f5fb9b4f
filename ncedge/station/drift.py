"""An alarm for a line that moves away from its calibration. It changes no verdict."""

from collections import defaultdict, deque
from statistics import median

from ncedge.imaging.vitals import vitals
from ncedge.runtime.pipeline import Inspection

WINDOW = 20  # frames
_MEANING = {
    "exposure": ("the image is darker", "the image is brighter"),
    "focus": ("the image is less sharp", "the image is sharper or noisier"),
    "balance": ("the image is bluer", "the image is redder"),
    "score": ("", "passing parts score closer to the limit"),
}


class Drift:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, str], deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self.alarms: dict[str, str] = {}  # for the product that was seen last

    def observe(self, inspection: Inspection) -> None:
        if inspection.frame is None or inspection.findings is None:
            return
        result, product = inspection.result, inspection.findings.product
        measured = vitals(inspection.frame)._asdict()
        if result.verdict == "pass" and result.score is not None:
            measured["score"] = result.score
        for name, value in measured.items():
            self._windows[product.name, name].append(value)
        alarms = {}
        for name, (low, high) in product.baseline.model_dump(exclude_none=True).items():
            window = self._windows[product.name, name]
            if len(window) == WINDOW and not low <= (typical := median(window)) <= high:
                alarms[name] = f"{_MEANING[name][typical > high]} than at calibration"
        self.alarms = alarms
