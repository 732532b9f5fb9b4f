"""Results and status over MQTT. A dead broker is a fault to show, and nothing waits for it."""

import json
import secrets
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.record import timestamp
from ncedge.station.entries import Entry
from ncedge.station.station import Station

_KEEPALIVE_S = 5
_OFFLINE = json.dumps({"online": False})


def _client_for(url: str, name: str) -> tuple[Client, str, int, str]:
    """With the host, port and topic. `url` is mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC], or mqtts:// for TLS."""
    parts = urlsplit(url if "://" in url else f"mqtt://{url}")
    topic, client = parts.path.strip("/") or "ncedge", Client(CallbackAPIVersion.VERSION2, name)
    if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.fragment or "+" in topic:
        raise UsageError("--mqtt takes mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]")
    if parts.username:
        client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
    if parts.scheme == "mqtts":
        client.tls_set()
    return client, parts.hostname, parts.port or (8883 if parts.scheme == "mqtts" else 1883), topic


def check_broker(url: str) -> str:
    """That it lets the station in. Nothing is published."""
    client, host, port, topic = _client_for(url, f"ncedge{secrets.token_hex(8)}")
    answers, deadline = [], time.monotonic() + _KEEPALIVE_S
    client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
    try:
        client.connect(host, port)
    except OSError as error:
        raise NcedgeError(f"{host}:{port} does not answer ({describe(error)}); check its address") from None
    while not answers and time.monotonic() < deadline and not client.loop(0.1):
        pass
    client.disconnect()
    if not answers:
        raise NcedgeError(f"{host}:{port} does not answer as a broker; check the port, and mqtt:// or mqtts://")
    if answers[0].is_failure:
        raise NcedgeError(f"{host}:{port} refuses ({answers[0]}); check the user and the password")
    return f"{host}:{port}, topic {topic}"


class MqttOutput:
    def __init__(self, station: Station, url: str) -> None:
        self._station = station
        self._drift: dict[str, str] = {}
        # With the same id, a new connection ends a half-open one at once, and not by its will some seconds later.
        self._id, self._publishing = f"ncedge{secrets.token_hex(8)}", threading.Lock()
        self._client, host, port, self._topic = _client_for(url, self._id)
        self._client.will_set(f"{self._topic}/status", _OFFLINE, qos=1, retain=True)
        self._client.reconnect_delay_set(1, 5)
        self._client.on_connect, self._client.on_message = self._connected, self._heard_status
        self._client.on_disconnect = lambda *_: station.faults.set("broker", f"not connected to {host}")
        station.faults.set("broker", f"not yet connected to {host}")
        station.listeners.append(self._publish_result)
        station.faults.listeners.append(self._publish_status)
        self._client.connect_async(host, port, _KEEPALIVE_S)
        self._client.loop_start()

    def _connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._client.subscribe(f"{self._topic}/status")  # first, or a station that starts just after could go unheard
        self._station.faults.set("broker", f"the broker refuses: {reason}" if reason.is_failure else None)

    def _heard_status(self, _client: Any, _data: Any, message: MQTTMessage) -> None:
        """The will of an earlier process, or of another station, must not stand while this one runs."""
        sender = None
        with suppress(ValueError, TypeError, KeyError):
            sender = json.loads(message.payload)["client"]
        if message.retain or sender == self._id:
            return
        shared = f"another station publishes to the topic {self._topic}; give each its own" if sender else None
        self._station.faults.set("broker", shared, "topic")
        if not sender:
            self._publish_status()

    def _publish_result(self, entry: Entry) -> None:
        # Neither retained nor queued for later. A broker that stalls still delivers late, which `time` shows.
        self._client.publish(f"{self._topic}/result", json.dumps(entry.part.to_dict()), qos=0)
        if self._drift != self._station.products.drift:
            self._publish_status()

    def _publish_status(self) -> None:
        with self._publishing:
            self._drift, faults = self._station.products.drift, self._station.faults.by_kind()
            status = {"online": True, "faults": faults, "drift": self._drift, "time": timestamp(), "client": self._id}
            self._client.publish(f"{self._topic}/status", json.dumps(status), qos=0, retain=True)

    def close(self) -> None:
        self._client.on_disconnect = self._client.on_message = None
        with self._publishing:  # so that no status follows this one
            self._client.publish(f"{self._topic}/status", _OFFLINE, qos=0, retain=True)
            self._client.disconnect()
        self._client.loop_stop()
