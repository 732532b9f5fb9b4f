"""A station's settings, from its YAML file or from the options of `ncedge serve`."""

import os
import re
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from ncedge.errors import UsageError
from ncedge.formats.bundle import BundleManifest
from ncedge.formats.record import ONLY_VIEW
from ncedge.formats.storage import Schema, read_manifest
from ncedge.formats.validation import as_option, checked
from ncedge.formats.yaml_files import read_yaml
from ncedge.sources.opening import is_device
from ncedge.sources.settings import STREAM, CameraSettings


class Address(NamedTuple):
    host: str
    port: int


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _address(given: object) -> Address:
    host, _, port = str(given).rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError("expected PORT or HOST:PORT")
    return Address(host or "127.0.0.1", int(port))


def _controller(port: int) -> BeforeValidator:
    def address(given: object) -> Address:
        if not (found := re.fullmatch(r"(?!\d+$)([\w.-]+)(?::(\d+))?", str(given))):
            raise ValueError("expected the PLC's address, like 192.168.0.10")
        return _address(f"{found[1]}:{found[2] or port}")

    return BeforeValidator(address)


def _network(given: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(given), strict=False)
    except ValueError:
        raise ValueError("expected an address like 192.168.0.10, or a network like 192.168.0.0/24") from None


def _listed(given: object) -> object:
    """One may stand for a list of one."""
    return [given] if isinstance(given, str) else given


def _anchored(path: Path, info: ValidationInfo) -> Path:
    """A file's relative paths start at its own folder."""
    return (info.context or Path()) / path.expanduser()


def _camera(given: object, info: ValidationInfo) -> object:
    """A camera may be written as its source alone."""
    camera = given if isinstance(given, dict) else {"source": given}
    if isinstance(certificate := camera.get("certificate"), str):
        camera = camera | {"certificate": _anchored(Path(certificate), info)}
    if info.context and isinstance(source := camera.get("source"), str) and source and not is_device(source):
        return camera | {"source": str(_anchored(Path(source), info))}
    return camera


def _folder_name(name: str) -> str:
    if not name or name.startswith(".") or "/" in name or not name.isprintable():
        raise ValueError("a name must also do as a folder's name")
    return name


def _view_name(name: str) -> str:
    if not name.replace("-", "").replace("_", "").isalnum() or name == "overlay":
        raise ValueError("a camera's name is made of letters, digits, - and _, and is not `overlay`")
    return name


Place = Annotated[Path, AfterValidator(_anchored)]
Listening = Annotated[Address, BeforeValidator(_address)]
Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(_network)]
Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class OpcUaSettings(Schema):
    address: Listening
    user: str | None = None
    password: str | None = Field(default_factory=lambda: os.environ.get("NCEDGE_OPCUA_PASSWORD"))
    trusted: list[Place] = Field(default_factory=list)  # the certificates of the only clients that may connect
    certificate: Place | None = None  # the station's own; it makes one if none is given
    key: Place | None = None
    encrypted: bool = True

    @model_validator(mode="after")
    def _is_guarded(self) -> "OpcUaSettings":
        if self.user and not self.password:
            raise ValueError("a user needs a password, here or in NCEDGE_OPCUA_PASSWORD")
        if not self.user and "password" in self.model_fields_set:
            raise ValueError("a password needs a user")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("give both certificate and key, or neither")
        if self.trusted and not self.encrypted:
            raise ValueError("clients' certificates can be checked only on encrypted connections")
        if not (is_loopback(self.address.host) or self.user or self.trusted):
            raise ValueError(f"serving on {self.address.host} needs a user or trusted certificates")
        return self


class EthernetIpSettings(Schema):
    address: Annotated[Address, _controller(44818)]
    tag: str = Field("ncedge", pattern=r"^[A-Za-z_][\w:.]*$")
    slot: int = Field(0, ge=0, le=255)
    micro800: bool = False
    cycle: float = Field(0.01, gt=0, le=0.25)  # seconds between looks at the request


class S7Settings(Schema):
    address: Annotated[Address, _controller(102)]
    db: int = Field(ge=1, le=65535)
    rack: int = Field(0, ge=0, le=7)
    slot: int = Field(1, ge=0, le=31)
    cycle: float = Field(0.01, gt=0, le=0.25)


Signal = Literal["trigger", "ready", "busy", "pass", "reject"]


class GpioSettings(Schema):
    chip: Place = Path("/dev/gpiochip0")
    lines: dict[Signal, str]  # each one's name or number on the chip
    active_low: Annotated[list[Signal], BeforeValidator(_listed)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_guarded(self) -> "GpioSettings":
        if "ready" not in self.lines or self.lines.keys().isdisjoint(("pass", "reject")):
            raise ValueError("lines needs ready, and pass or reject; without ready, nothing shows a dead station")
        if len(set(self.lines.values())) < len(self.lines):
            raise ValueError("two signals have the same line")
        return self


class BeltSettings(Schema):
    in_view: Positive  # seconds after its trigger in which a frame shows this part and no other
    eject_after: Positive | None = None  # seconds
    eject_triggers: int | None = Field(None, ge=1, le=10_000)
    pulse: Positive = 0.1  # seconds
    moves: Literal["left", "right", "up", "down"] | None = None  # in the image; the pieces then trigger

    @model_validator(mode="after")
    def _fits_together(self) -> "BeltSettings":
        if self.eject_after and self.eject_triggers:
            raise ValueError("give eject_after or eject_triggers, not both")
        if self.moves and not self.eject_after:
            raise ValueError("with no sensor, the ejector must go by time; give eject_after")
        if self.eject_after and self.eject_after <= self.in_view:
            raise ValueError("eject_after must be longer than in_view")
        return self


class Settings(Schema):
    """docs/station-file.md explains each."""

    cameras: dict[Annotated[str, AfterValidator(_view_name)], Annotated[CameraSettings, BeforeValidator(_camera)]] = (
        Field(default_factory=lambda: {ONLY_VIEW: CameraSettings()}, min_length=1)
    )
    products: dict[Annotated[str, AfterValidator(_folder_name)], dict[str, Place]] = Field(default_factory=dict)
    accepts: dict[str, Names] = Field(default_factory=dict)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    token: str | None = None
    engineer_token: str | None = Field(default_factory=lambda: os.environ.get("NCEDGE_ENGINEER_TOKEN"))
    tls: bool | None = None
    certificate: Place | None = None
    key: Place | None = None
    max_upload: Amount = 64
    queue: int = Field(16, ge=1)
    modbus: Listening | None = None
    modbus_allow: Annotated[list[Network], BeforeValidator(_listed)] = Field(default_factory=list)
    opcua: OpcUaSettings | None = None
    ethernet_ip: EthernetIpSettings | None = None
    s7: S7Settings | None = None
    gpio: GpioSettings | None = None
    belt: BeltSettings | None = None
    mqtt: str | None = None
    timeout: Amount = 2
    hold: Amount = 5
    stall: float = Field(3, ge=0.1)
    hang: Positive = 10
    data: Place = Field(Path("ncedge-station"), validate_default=True)
    quota: Amount = 1000
    pass_quota: Amount | None = None
    record_quota: Positive | None = None
    picture_days: Positive | None = Field(None, le=100_000)
    record_days: Positive | None = Field(None, le=100_000)
    backend: Literal["auto", "tensorrt", "cuda", "openvino", "cpu"] = "auto"
    precision: Literal["auto", "fp32"] = "auto"
    review: float | None = Field(None, gt=0, le=1)
    min_region: int | None = Field(None, ge=0)

    @property
    def uses_tls(self) -> bool:
        """By default, wherever the token would cross a network."""
        return bool(self.certificate or not is_loopback(self.host)) if self.tls is None else self.tls

    @property
    def has_plc(self) -> bool:
        return bool(self.modbus or self.opcua or self.ethernet_ip or self.s7 or self.triggers_itself)

    @property
    def triggers_itself(self) -> bool:
        """From its own input, or by watching the belt. A PLC then only reads."""
        return bool((self.gpio and "trigger" in self.gpio.lines) or (self.belt and self.belt.moves))

    @property
    def triggered(self) -> bool:
        """Whether cameras wait for a trigger. Otherwise each frame is a part."""
        return not self.belt.moves if self.belt else self.has_plc or len(self.cameras) > 1

    @model_validator(mode="after")
    def _is_guarded(self) -> "Settings":
        if bool(self.certificate) != bool(self.key):
            raise ValueError("give both certificate and key, or neither")
        if self.certificate and not self.uses_tls:
            raise ValueError("a certificate is of no use without TLS")
        if self.modbus and not (self.modbus_allow or is_loopback(self.modbus.host)):
            raise ValueError(f"Modbus on {self.modbus.host} needs the PLC's address in modbus_allow or --modbus-allow")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> "Settings":
        if strangers := set(self.accepts) - set(self.products):
            raise ValueError(f"accepts.{min(strangers)} is none of the products ({', '.join(self.products)})")
        for product, bundles in self.products.items():
            if set(bundles) != set(self.cameras):
                needed, given = ", ".join(self.cameras), ", ".join(bundles) or "none"
                raise ValueError(f"products.{product} needs one bundle for each camera ({needed}), but names {given}")
        sources = [camera.source for camera in self.cameras.values() if camera.source]
        if len(set(sources)) < len(sources):
            raise ValueError("two cameras have the same source")
        for name, camera in self.cameras.items():
            if camera.delay and camera.delay >= self.timeout:
                raise ValueError(f"cameras.{name}.delay must be shorter than the timeout, {self.timeout:g} s")
        return self

    @model_validator(mode="after")
    def _has_one_trigger(self) -> "Settings":
        if sum(map(bool, (self.modbus or self.opcua, self.ethernet_ip, self.s7))) > 1:
            raise ValueError("a station has one PLC, so ethernet_ip and s7 go with no other protocol")
        if self.gpio and not (self.has_plc if self.belt else self.triggers_itself):
            raise ValueError("gpio.lines needs a trigger; only on a belt may a PLC or belt.moves give it")
        if not (belt := self.belt):
            return self
        if self.gpio and not (belt.eject_after or belt.eject_triggers):
            raise ValueError("wires on a belt need belt.eject_after or belt.eject_triggers")
        if belt.moves and self.gpio and "trigger" in self.gpio.lines:
            raise ValueError("give gpio.lines.trigger or belt.moves, not both")
        if belt.moves and [bool(camera.source) for camera in self.cameras.values()] != [True]:
            raise ValueError("belt.moves needs exactly one camera, with a source")
        for name, camera in self.cameras.items():
            if camera.source and not is_device(camera.source):
                raise ValueError(
                    f"cameras.{name}: a file does not say when it was exposed, so on a belt it could be another "
                    "part's; use a camera, or upload each image with its trigger or serial number"
                )
            if STREAM.fullmatch(camera.source or "") and not 0 < camera.delay < belt.in_view:
                raise ValueError(f"cameras.{name} needs a delay from `ncedge delay` that is shorter than belt.in_view")
        return self


def is_station_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def from_file(path: Path, **options: Any) -> Settings:
    """`options` take the place of the file's keys."""
    written = {key: value for key, value in read_yaml(path).items() if value is not None}
    return _validated(written | options, path)


def from_bundles(bundles: Sequence[Path], source: str | None = None, delay: float = 0, **options: Any) -> Settings:
    """The short form: one camera at most. A product is named after its bundle's folder, unless it shares a bundle."""
    given = {"cameras": {ONLY_VIEW: {"source": source or None, "delay": delay}}, **options}
    _validated(given, None)  # before the bundles, which take time
    products, accepts = {}, {}
    for path in bundles:
        learned = [product.name for product in read_manifest(path, BundleManifest).products]
        for each in learned:
            if (name := each if len(learned) > 1 else path.resolve().name) in products:
                raise UsageError(f"two products are named {name}; rename a bundle's folder, or use a station file")
            products[name], accepts[name] = {ONLY_VIEW: path}, [each]
    return _validated(given | {"products": products, "accepts": accepts}, None)


def _validated(settings: dict[str, Any], file: Path | None) -> Settings:
    if file:
        return checked(Settings, settings, file, context=file.parent)
    return checked(Settings, settings, place=as_option)
