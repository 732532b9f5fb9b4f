"""Connected regions of an anomaly map."""

import cv2
import numpy as np

from ncedge.formats.products import RegionFilter
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.runtime.result import Region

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
    for label, (x, y, width, height, _) in enumerate(stats[1:].tolist(), start=1):
        window = np.s_[y : y + height, x : x + width]
        inside = labels[window] == label
        peak = float(values[window][inside].max())
        regions.append(Region(anomaly.box_in_source(x, y, width, height), anomaly.area_in_source(x, y, inside), peak))
    return sorted(regions, key=lambda region: -region.peak)


def filter_regions(values: np.ndarray, config: RegionFilter) -> np.ndarray:
    """Top-k connected-region filtering of an (H, W) float32 map (NC-TFAD, Eq. 27).

    Seeds are ranked by their peak, and those that tie with the k-th stay too.
    """
    high, low = (values > np.float32(share) * values.max() for share in (config.high, config.low))
    count, seeds = cv2.connectedComponents(high.view(np.uint8), connectivity=8)
    peaks = np.zeros(count, np.float32)
    np.maximum.at(peaks, seeds[high], values[high])
    strong = high & (peaks[seeds] >= np.sort(peaks)[-config.keep :][0])
    _, supports = cv2.connectedComponents(low.view(np.uint8), connectivity=8)
    return np.where(np.isin(supports, supports[strong]), values, np.float32(config.attenuation) * values)


def final_map(outputs: dict[str, np.ndarray], config: RegionFilter | None) -> np.ndarray:
    """One frame's map, filtered here if the graph's fixed number of steps was not enough."""
    if config is None:
        return outputs["map"]
    return outputs["filtered_map"] if outputs["filter_settled"] == 1 else filter_regions(outputs["map"], config)
