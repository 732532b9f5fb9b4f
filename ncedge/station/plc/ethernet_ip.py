"""An array of INT in an Allen-Bradley controller."""

from collections.abc import Sequence
from typing import Any

from pylogix import PLC

from ncedge.errors import NcedgeError
from ncedge.station.plc.registers import SIZE
from ncedge.station.settings import EthernetIpSettings

_TIMEOUT_S = 2.0
_INT = 0xC3  # CIP's code for the type


class Tag:
    """A `Memory`."""

    byte_order = "<"

    def __init__(self, settings: EthernetIpSettings) -> None:
        self._name, (host, port) = settings.tag, settings.address
        self._plc = PLC(host, settings.slot, _TIMEOUT_S, settings.micro800, port)
        try:
            self.read(range(SIZE - 2, SIZE))
            if self._plc.KnownTags[self._name][0] != _INT:
                raise NcedgeError(f"the tag {self._name} has another type; make it INT[{SIZE}]")
        except BaseException:
            self.close()
            raise

    def read(self, block: range) -> list[int]:
        return [value % 65536 for value in self._checked(self._plc.Read(f"{self._name}[{block.start}]", len(block)))]

    def write(self, first: int, words: Sequence[int]) -> None:
        self._checked(self._plc.Write(f"{self._name}[{first}]", [(word + 32768) % 65536 - 32768 for word in words]))

    def _checked(self, response: Any) -> list[int]:
        if response.Status == "Success":
            return response.Value
        status = response.Status.removeprefix("Unknown error ")
        if not self._plc.conn.SocketConnected:
            raise NcedgeError(f"the controller does not answer ({status}); check the cable, `address` and `slot`")
        raise NcedgeError(
            f"the controller refuses the tag {self._name} ({status}); "
            f"it must be a controller tag of type INT[{SIZE}], with the external access Read/Write"
        )

    def close(self) -> None:
        self._plc.Close()
