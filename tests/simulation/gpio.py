"""A simulation of a GPIO chip, in place of the part of gpiod that talks to Linux. It is not real hardware.

The chip is a folder. As on the worst real ones, an output keeps its level when its owner dies.
"""

import errno
import fcntl
import json
import os
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import gpiod
from gpiod import _ext

LINES = {"trigger": "PA.00", "ready": "1", "busy": "2", "pass": "PA.03", "reject": "4"}
_NAMES, _EVENT = [f"PA.{offset:02}" for offset in range(8)], struct.Struct("?q")


class Chip:
    def __init__(self, path):
        self.path, self._folder = path, Path(path)
        self._folder.stat()

    def get_info(self):
        return gpiod.ChipInfo("gpiochip0", "a simulation", len(_NAMES))

    def line_offset_from_id(self, name):
        if name not in _NAMES:
            raise OSError(errno.ENOENT, "No such file or directory")
        return _NAMES.index(name)

    def get_line_name(self, offset):
        return _NAMES[offset]

    def get_line_info(self, _offset, _watch):
        try:
            _own(self._folder).close()
        except BlockingIOError:
            return SimpleNamespace(used=True, consumer="ncedge")
        return SimpleNamespace(used=False, consumer="")

    def request_lines(self, config, _consumer, _buffer_size):
        return Request(self._folder, config)

    def close(self):
        pass


class LineConfig(dict):
    def add_line_settings(self, offsets, settings):
        self.update(dict.fromkeys(offsets, settings))


class Request:
    chip_name = "gpiochip0"

    def __init__(self, folder, config):
        self._folder, self._config, self._owner, self.offsets = folder, config, _own(folder), list(config)
        self.fd, self._events, self._levels = os.open(folder / "edges", os.O_RDWR), 0, {}
        (folder / "owner").write_text(str(os.getpid()))
        outputs = [offset for offset, settings in config.items() if settings.direction == _ext.DIRECTION_OUTPUT]
        self.set_values({offset: gpiod.line.Value(config[offset].output_value) for offset in outputs})

    def set_values(self, values):
        assert all(self._config[offset].direction == _ext.DIRECTION_OUTPUT for offset in values)
        self._levels |= {offset: bool(value) != self._config[offset].active_low for offset, value in values.items()}
        with (self._folder / "levels").open("a") as history:
            history.write(json.dumps([time.monotonic(), self._levels]) + "\n")

    def read_edge_events(self, _most):
        assert self._config[0].edge_detection == _ext.EDGE_BOTH
        (high, when), self._events = _EVENT.unpack(os.read(self.fd, _EVENT.size)), self._events + 1
        kind = _ext.EDGE_EVENT_TYPE_RISING if high != self._config[0].active_low else _ext.EDGE_EVENT_TYPE_FALLING
        return [gpiod.EdgeEvent(kind, when, 0, self._events, self._events)]

    def release(self):
        os.close(self.fd)
        self._owner.close()


def _own(folder):
    file = (folder / "lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        raise
    return file


def install(setattr=setattr):
    for name, stand_in in {"Chip": Chip, "LineConfig": LineConfig, "LineSettings": SimpleNamespace}.items():
        setattr(_ext, name, stand_in)


class Header:
    """The far end of the wires. Processes with its `environment` find the simulation."""

    def __init__(self, folder):
        self._folder, self._high = folder / "gpiochip0", False
        self._folder.mkdir()
        os.mkfifo(self._folder / "edges")
        (self._folder / "levels").touch()
        (self._folder / "sitecustomize.py").write_text("from tests.simulation.gpio import install\ninstall()")
        self.settings = {"chip": str(self._folder), "lines": LINES}
        self.environment = {"PYTHONPATH": os.pathsep.join(map(str, (self._folder, Path(__file__).parents[2])))}

    def set_trigger(self, high):
        """An edge is lost if nobody holds the lines."""
        if high != self._high:
            self._high, edges = high, os.open(self._folder / "edges", os.O_RDWR)
            os.write(edges, _EVENT.pack(high, time.monotonic_ns()))
            os.close(edges)

    def history(self):
        """Each change of the outputs: its time, and those that are high."""
        changes = map(json.loads, (self._folder / "levels").read_text().split("\n")[:-1])
        offsets = {name: which.removeprefix("PA.0") for name, which in LINES.items()}
        return [(when, {name for name in LINES if levels.get(offsets[name])}) for when, levels in changes]

    def high(self):
        return history[-1][1] if (history := self.history()) else set()

    @property
    def owner(self):
        return int((self._folder / "owner").read_text())
