"""A PLC's side of each protocol, with the same methods. Only the wires are a simulation of ours."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from ncedge.station.plc.registers import DETAILS, PRODUCT, REGISTERS, SIZE, STATE, VERDICTS
from tests import peers
from tests.peers import eventually, free_port, request_words

_NAMES = {code: name for name, code in VERDICTS.items()}


class Cable:
    """Passes TCP connections on to a port, until it is pulled."""

    def __init__(self, stack, to):
        self._listener, self._to, self._ends, self._pulled = socket.create_server(("127.0.0.1", 0)), to, [], False
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()
        stack.callback(self.pull)
        stack.enter_context(self._listener)
        stack.callback(self._listener.shutdown, socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.socket()
                if self._pulled or far.connect_ex(("127.0.0.1", self._to)):
                    near.close(), far.close()
                    continue
                self._ends += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._pulled:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def pull(self):
        self._pulled = True
        while self._ends:
            with suppress(OSError), self._ends.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def plug_in(self):
        self._pulled = False


class Registers:
    """A PLC's program, as docs/plc.md asks for it. `read` gives None if the station cannot be reached."""

    has_numbers, trigger = True, 0

    def ask(self, trigger, serial="", product=0):
        self.trigger = trigger
        self.write(request_words(trigger, serial, product))

    def state(self):
        return (words := self.read(STATE)) and dict(zip(REGISTERS, words, strict=True))

    def is_ready(self):
        return bool((state := self.state()) and state["product"] and not state["fault"] & ~0b1100)

    def is_busy(self):
        return bool((state := self.state()) and state["busy"] and state["trigger"] == self.trigger)

    def verdict(self):
        state = self.state()
        return _NAMES[state["verdict"]] if state and state["answered"] == self.trigger else None

    def disconnect(self):
        self.cable.pull()

    def reconnect(self):
        self.cable.plug_in()


class Modbus(Registers):
    """mbpoll."""

    def __init__(self, stack, *_):
        self.keys = {"modbus": (port := free_port())}
        self.cable = Cable(stack, port)
        self._plc = peers.Plc(self.cable.port)

    def write(self, words):
        self._plc.write(*words, register=PRODUCT)

    def read(self, block):
        with suppress(subprocess.CalledProcessError):
            return self._plc.words(block)


class OpcUa(Registers):
    """asyncua's client."""

    def __init__(self, stack, *_):
        self._sync, self._client = pytest.importorskip("asyncua.sync"), None
        self.keys = {"opcua": {"address": (port := free_port()), "encrypted": False}}
        self.cable, self._loop = Cable(stack, port), stack.enter_context(self._sync.ThreadLoop())
        stack.callback(self._leave)

    def _node(self, name):
        if not self._client:
            self._client = self._sync.Client(f"opc.tcp://127.0.0.1:{self.cable.port}", 10, self._loop)
            self._client.connect()
        return self._client.get_node(f"ns=2;s={name}")

    def _leave(self):
        with suppress(Exception):
            self._client.disconnect()
        self._client = None

    def ask(self, trigger, serial="", product=0):
        self.trigger, ua = trigger, self._sync.ua
        try:
            nodes = [self._node(name) for name in ("NextSerial", "NextProduct", "Trigger")]
            values = [serial, ["", "plate", "lid"][product], ua.Variant(trigger, ua.VariantType.UInt16)]
            self._client.write_values(nodes, values)
        except (OSError, ua.UaError):
            self._leave()

    def read(self, block):
        try:
            return self._node("Details" if block == DETAILS else "State").read_value()
        except (OSError, self._sync.ua.UaError):
            self._leave()


class EthernetIp(Registers):
    """cpppo's simulator of a Logix controller."""

    def __init__(self, stack, *_, tags=(f"ncedge=INT[{SIZE}]",)):
        pytest.importorskip("cpppo")
        host, port = "127.0.0.1", free_port()
        command = [sys.executable, "-m", "cpppo.server.enip", "--no-udp", "--no-config", "-a", f"{host}:{port}", *tags]
        stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        eventually(lambda: socket.create_connection((host, port)), 60).close()
        self.cable = Cable(stack, port)
        self.keys = {"ethernet_ip": {"address": f"{host}:{self.cable.port}", "cycle": 0.1}}
        self._program = pytest.importorskip("pylogix").PLC(host, timeout=30, port=port)
        stack.callback(self._program.Close)

    def write(self, words):
        product, *serial, trigger = words
        data = struct.pack("<H", product) + struct.pack(">32H", *serial) + struct.pack("<H", trigger)
        assert self._program.Write(f"ncedge[{PRODUCT}]", struct.unpack("<34h", data)).Status == "Success"

    def read(self, block):
        return [word % 65536 for word in self._program.Read(f"ncedge[{block.start}]", len(block)).Value]


class S7(Registers):
    """python-snap7's server."""

    def __init__(self, stack, *_, size=2 * SIZE):
        snap7, port = pytest.importorskip("snap7"), free_port()
        self.memory, server = bytearray(size), snap7.server.Server(log=False)
        server.register_area(snap7.type.SrvArea.DB, 7, self.memory)
        server.start_to("127.0.0.1", port)
        stack.callback(server.stop)
        self.cable = Cable(stack, port)
        self.keys = {"s7": {"address": f"127.0.0.1:{self.cable.port}", "db": 7, "cycle": 0.05}}

    def write(self, words):
        struct.pack_into(f">{len(words)}H", self.memory, 2 * PRODUCT, *words)

    def read(self, block):
        return list(struct.unpack_from(f">{len(block)}H", self.memory, 2 * block.start))


class Wires:
    """To lose the connection is to lose the process that holds the lines."""

    has_numbers = False

    def __init__(self, _stack, folder, monkeypatch):
        pytest.importorskip("gpiod")
        from tests.simulation import gpio

        self.header = gpio.Header(folder)
        self.keys = {"gpio": self.header.settings}
        gpio.install(monkeypatch.setattr)
        monkeypatch.setenv("PYTHONPATH", self.header.environment["PYTHONPATH"])

    def ask(self, trigger, serial="", product=0):
        self.header.set_trigger(False)
        if self.is_ready():
            eventually(lambda: not self.header.high() - {"ready"})
        self.header.set_trigger(bool(trigger))

    def is_ready(self):
        return "ready" in self.header.high()

    def is_busy(self):
        return "busy" in self.header.high()

    def verdict(self):
        return min(self.header.high() & {"pass", "reject"}, default=None)

    def disconnect(self):
        os.kill(owner := self.header.owner, signal.SIGKILL)
        eventually(lambda: (self.header._folder / "owner").read_text() not in ("", str(owner)) and self.is_ready())

    def reconnect(self):
        pass
