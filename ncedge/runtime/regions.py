"""Connected regions of an anomaly map."""

import math

import cv2
import numpy as np

from ncedge.runtime.result import AnomalyMap, Region

_NEAR_PEAK = 0.9


def find_regions(anomaly: AnomalyMap, limit: float = 1.0) -> list[Region]:
    """The regions above the limit, highest first.

    Branches that peak in different places can reject a part with no cell above the limit, so the
    top of the highest peak is always a region.
    """
    values = anomaly.values
    above = values > min(limit, _NEAR_PEAK * values.max())
    _, labels, stats, _ = cv2.connectedComponentsWithStats(above.view(np.uint8), connectivity=8)
    regions = []
    for label, (x, y, width, height, area) in enumerate(stats[1:].tolist(), start=1):
        window = np.s_[y : y + height, x : x + width]
        peak = float(values[window][labels[window] == label].max())
        regions.append(region_in_source(anomaly, (x, y, width, height), area, peak))
    return sorted(regions, key=lambda region: -region.peak)


def region_in_source(anomaly: AnomalyMap, box: tuple[float, ...], area: float, peak: float) -> Region:
    """A region from a box and an area in the map's pixels, rounded outwards."""
    left, top, width, height = anomaly.viewport
    rows, columns = anomaly.values.shape
    x0, y0 = max(0, math.floor(box[0] * width / columns)), max(0, math.floor(box[1] * height / rows))
    x1 = min(width, math.ceil((box[0] + box[2]) * width / columns))
    y1 = min(height, math.ceil((box[1] + box[3]) * height / rows))
    area = max(1, round(area * width * height / (rows * columns)))
    return Region((left + x0, top + y0, x1 - x0, y1 - y0), area, peak)
