"""Basler's cameras and Basler's emulator, through pypylon. It refuses other makes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pypylon import genicam, pylon

from ncedge.errors import NcedgeError
from ncedge.sources.genicam.link import Buffer, Link, Listing
from ncedge.sources.settings import GENICAM

_NO_NUMBER = 2**64 - 1


@contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except genicam.GenericException as error:
        raise NcedgeError(re.split(r" : \w+Exception thrown", str(error))[0]) from None


class PylonLink(Link):
    @staticmethod
    @_plainly()
    def cameras() -> dict[Listing, object]:
        wanted = pylon.DeviceInfo()
        if os.environ.get("PYLON_CAMEMU"):
            wanted.SetDeviceClass("BaslerCamEmu")
        return {
            Listing(GENICAM + c.GetSerialNumber(), c.GetVendorName(), c.GetModelName(), c.GetDeviceClass()): c
            for c in pylon.TlFactory.GetInstance().EnumerateDevices([wanted])
        }

    @_plainly()
    def __init__(self, handle: object) -> None:
        self.camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateDevice(handle))
        try:
            self.camera.Open()
        except BaseException:
            self.close()
            raise

    def _node(self, feature: str) -> Any:
        return self.camera.GetNodeMap().GetNode(feature)

    @_plainly()
    def get(self, feature: str) -> str | None:
        return node.ToString(False, True) if (node := self._node(feature)).IsReadable() else None  # not from the cache

    @_plainly()
    def can_set(self, feature: str) -> bool:
        return self._node(feature).IsWritable()

    @_plainly()
    def set(self, feature: str, value: str) -> None:
        self._node(feature).FromString(value)

    @_plainly()
    def execute(self, command: str) -> None:
        self._node(command).Execute()

    @_plainly()
    def start(self) -> None:
        self.camera.StartGrabbing(pylon.GrabStrategy_OneByOne)

    @_plainly()
    def stop(self) -> None:
        self.camera.StopGrabbing()

    @_plainly()
    def fire(self, patience_s: float) -> None:
        if self.camera.CanWaitForFrameTriggerReady():
            self.camera.WaitForFrameTriggerReady(round(1000 * patience_s), pylon.TimeoutHandling_ThrowException)
        self.camera.ExecuteSoftwareTrigger()

    @_plainly()
    def receive(self, timeout_s: float) -> Buffer | None:
        if self.camera.IsCameraDeviceRemoved():
            raise NcedgeError("the connection is lost")
        result = self.camera.RetrieveResult(round(1000 * timeout_s), pylon.TimeoutHandling_Return)
        if not result.IsValid():
            return None
        with result:
            number = None if result.BlockID == _NO_NUMBER else result.BlockID
            return Buffer(result.Array if result.GrabSucceeded() else None, number, result.TimeStamp)

    def close(self) -> None:
        self.camera.DestroyDevice()
