"""The retained status on a real mosquitto says online for as long as the station runs."""

import socket
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace

import pytest
from paho.mqtt import subscribe

from ncedge.station.faults import Faults
from ncedge.station.mqtt import MqttOutput
from tests.peers import broker, eventually, free_port


def output(port):
    """MQTT needs no more of a station than this."""
    station = SimpleNamespace(faults=Faults(), listeners=[], products=SimpleNamespace(drift={}))
    return MqttOutput(station, f"mqtt://127.0.0.1:{port}/line")


def is_retained_online(port, sender):
    status = subscribe.simple("line/status", hostname="127.0.0.1", port=port).payload.decode()
    return '"online": true, "faults": {}' in status and sender._id in status


@pytest.fixture
def port():
    with broker(port := free_port()):
        yield port


def test_a_second_station_is_a_fault_and_its_end_leaves_the_first_online(port):
    with closing(output(port)) as first:
        eventually(lambda: is_retained_online(port, first))
        with closing(output(port)):
            eventually(lambda: "another station publishes" in first._station.faults.by_kind().get("broker", ""))
        eventually(lambda: is_retained_online(port, first))
    eventually(lambda: subscribe.simple("line/status", hostname="127.0.0.1", port=port).payload == b'{"online": false}')


@contextmanager
def router(port):
    """Passes connections on to a port. Yields its own port, and each connection's near and far end."""
    pairs = []

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(4096):
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while near := stack.enter_context(listener.accept()[0]):
                pairs.append(pair := (near, stack.enter_context(socket.create_connection(("127.0.0.1", port)))))
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], pairs
        listener.shutdown(socket.SHUT_RDWR)


def test_the_will_of_a_half_open_connection_does_not_stand(port):
    with router(port) as (routed, pairs), closing(output(routed)) as station:
        eventually(lambda: is_retained_online(port, station))
        near, far = pairs[0]
        near.shutdown(socket.SHUT_RDWR)  # the station knows that the connection is lost, and the broker does not
        eventually(lambda: len(pairs) == 2 and station._client.is_connected() and is_retained_online(port, station))
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)
        assert all(eventually(lambda: is_retained_online(port, station)) for _ in range(3))
