"""A PLC's writes to the trigger, and which of them use up the serial number."""

import asyncio
import math
import time
from collections import deque

from ncedge.station.station import Station


class Triggers:
    """A serial number belongs to one trigger. If it stayed, the next part would be recorded under it too."""

    def __init__(self, station: Station) -> None:
        self._station, self._used = station, ""
        self._written = deque([-math.inf] * 2, maxlen=2)  # when the last two writes came

    def write(self, value: int, serial: str, product: str | None, serial_in_request: bool) -> bool:
        """Returns whether the serial number must be cleared. A PLC may repeat its whole request in every cycle."""
        # The last write may have been long on its way. But it was sent after the one before it had been answered.
        since = self._written[0]
        self._station.plc_heard = now = time.monotonic()
        self._written.append(now)
        if not self._station.settings.triggers_itself and self._station.trigger(value, serial, product, since):
            self._used = serial or self._used
            return True
        return serial_in_request and serial == self._used

    async def recorded(self) -> None:
        """Await this before the write is acknowledged, so that its part has a row whatever happens next."""
        if (noted := self._station.noted) and not noted.done():
            await asyncio.shield(asyncio.wrap_future(noted))
