"""Results and status over MQTT. A dead broker is a fault to show, and nothing waits for it."""

import json
import secrets
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from ncedge.errors import UsageError
from ncedge.formats.record import timestamp
from ncedge.station.entries import Entry
from ncedge.station.station import Station

_KEEPALIVE_S = 5
_OFFLINE = json.dumps({"online": False})


class MqttOutput:
    def __init__(self, station: Station, url: str) -> None:
        """`url` is mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC], or mqtts:// for TLS."""
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        self._station, self._topic = station, parts.path.strip("/") or "ncedge"
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.fragment or "+" in self._topic:
            raise UsageError("--mqtt takes mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]")
        self._drift: dict[str, str] = {}
        # With the same id, a new connection ends a half-open one at once, and not by its will some seconds later.
        self._id, self._publishing = f"ncedge{secrets.token_hex(8)}", threading.Lock()
        self._client = Client(CallbackAPIVersion.VERSION2, self._id)
        if parts.username:
            self._client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
        if parts.scheme == "mqtts":
            self._client.tls_set()
        self._client.will_set(f"{self._topic}/status", _OFFLINE, qos=1, retain=True)
        self._client.reconnect_delay_set(1, 5)
        self._client.on_connect, self._client.on_message = self._connected, self._heard_status
        self._client.on_disconnect = lambda *_: station.faults.set("broker", f"not connected to {parts.hostname}")
        station.faults.set("broker", f"not yet connected to {parts.hostname}")
        station.listeners.append(self._publish_result)
        station.faults.listeners.append(self._publish_status)
        self._client.connect_async(
            parts.hostname, parts.port or (8883 if parts.scheme == "mqtts" else 1883), _KEEPALIVE_S
        )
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
