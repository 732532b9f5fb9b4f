"""A data block in a Siemens controller."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from snap7.client import Client
from snap7.error import S7ConnectionError, S7Error, S7TimeoutError

from ncedge.errors import NcedgeError
from ncedge.station.plc.registers import SIZE
from ncedge.station.settings import S7Settings


class DataBlock:
    """A `Memory`."""

    byte_order = ">"

    def __init__(self, settings: S7Settings) -> None:
        self._number, self._client = settings.db, Client()
        try:
            with self._explaining():
                self._client.connect(settings.address.host, settings.rack, settings.slot, settings.address.port)
            self.read(range(SIZE - 1, SIZE))
        except BaseException:
            self.close()
            raise

    def read(self, block: range) -> list[int]:
        with self._explaining():
            data = self._client.db_read(self._number, 2 * block.start, 2 * len(block))
            return list(struct.unpack(f">{len(block)}H", data))

    def write(self, first: int, words: Sequence[int]) -> None:
        with self._explaining():
            self._client.db_write(self._number, 2 * first, bytearray(struct.pack(f">{len(words)}H", *words)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (S7ConnectionError, S7TimeoutError, OSError) as error:
            raise NcedgeError(
                f"the controller does not answer ({error}); check the cable, `address`, `rack` and `slot`"
            ) from None
        except (S7Error, struct.error) as error:
            raise NcedgeError(
                f"the controller refuses DB{self._number} ({error}); it must have {2 * SIZE} bytes and no optimized "
                "block access, and the CPU must permit PUT/GET"
            ) from None

    def close(self) -> None:
        self._client.disconnect()
