"""Talking to a running station from a workstation."""

import json
import ssl
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

from ncedge.errors import NcedgeError, UsageError, check_choice, describe, plain_errors
from ncedge.formats.storage import write_whole
from ncedge.runtime.bundle import Bundle
from ncedge.station.filed import FiledMark, notes_of
from ncedge.station.settings import is_loopback
from ncedge.station.shelf import files_of

_PORT = 8000
_ANSWER_S = 20
_LOADING_S = 3600  # the station may have to build an engine


class StationClient:
    """Every failure is an `NcedgeError` that says what to mend.

    Args:
        address: Such as `192.168.0.20:8000`. With no scheme it is HTTPS, but on this machine HTTP, as a station serves.
        token: The engineer's. The operator's will do for reading.
        by: The person's name, for the audit trail.
        certificate: The station's own, if it made that itself.
    """

    def __init__(self, address: str, token: str | None = None, by: str = "", certificate: Path | None = None) -> None:
        self._address = address = address.strip()
        try:
            url = urlsplit(address if "://" in address else f"//{address}")
            self._host, self._port = url.hostname or "", url.port or (None if url.scheme else _PORT)
            if not self._host or " " in address or url.scheme not in ("", "http", "https"):
                raise ValueError
        except ValueError:
            raise UsageError(f"{address!r} is no address of a station; expected one like 192.168.0.20:8000") from None
        self._prefix, self._tls = url.path.rstrip("/"), None
        if url.scheme == "https" or not (url.scheme or is_loopback(self._host)):
            try:
                self._tls = ssl.create_default_context(cafile=certificate)
            except OSError as error:
                raise UsageError(f"{certificate} must be a certificate in PEM format: {describe(error)}") from None
        self._headers = {"X-Name": quote(by).encode()}
        if token := "".join(filter(str.isprintable, token or "")).strip():
            self._headers["Authorization"] = f"Bearer {token}".encode()

    def status(self) -> dict[str, Any]:
        return self._json("GET", "/v1/status")

    def send(self, bundle: Path, product: str | None = None, view: str | None = None) -> dict[str, Any]:
        """Make the station run a bundle, and return its entry of `status`. Name a product or view if it has several."""
        path, query = self._route(product, view)
        with plain_errors(), tempfile.TemporaryFile() as packed:
            with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
                for name, file in files_of(Bundle.open(bundle)).items():
                    archive.write(file, name)
            headers = {"Content-Type": "application/zip", "Content-Length": str(packed.tell())}
            packed.seek(0)
            return self._json("PUT", f"{path}?{query}", packed, headers, _LOADING_S)

    def roll_back(self, product: str | None = None, view: str | None = None) -> dict[str, Any]:
        """Make the station run the bundle before, and return its entry of `status`."""
        path, query = self._route(product, view)
        return self._json("POST", f"{path}/rollback?{query}", seconds=_LOADING_S)

    def _route(self, product: str | None, view: str | None) -> tuple[str, str]:
        bundles = self.status()["bundles"]
        product = _chosen("product", product, list(bundles))
        view = _chosen("view", view, list(bundles[product]["views"]))
        return f"/v1/bundles/{quote(product, safe='')}", urlencode({"view": view})

    def audit(self, limit: int = 100) -> list[dict[str, Any]]:
        """The newest entries of the audit trail, newest first."""
        return self._json("GET", f"/v1/audit?limit={limit}")

    def marks(self) -> list[FiledMark]:
        """The marks that no model has learned yet. Their paths start at the station's data folder."""
        return [FiledMark(**each | {"path": Path(each["path"])}) for each in self._json("GET", "/v1/marks")]

    def fetch_mark(self, mark: FiledMark, folder: Path) -> Path:
        """Save a mark's image in a folder, with its LabelMe file if it has one. Returns the image."""
        with plain_errors():
            for path in (notes_of(mark.path), mark.path) if mark.digest else (mark.path,):
                write_whole(folder / path.name, self._ask("GET", f"/v1/marks/files/{quote(path.as_posix())}"))
        return folder / mark.path.name

    def mark_used(self, marks: Iterable[FiledMark]) -> None:
        body = json.dumps([vars(mark) | {"path": mark.path.as_posix()} for mark in marks]).encode()
        self._ask("POST", "/v1/marks/used", body, {"Content-Type": "application/json"})

    def _json(self, *request: Any, **options: Any) -> Any:
        try:
            return json.loads(self._ask(*request, **options))
        except ValueError:
            raise NcedgeError(f"what answers at {self._address} is no ncedge station") from None

    def _ask(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None = None,
        headers: dict[str, str] | None = None,
        seconds: float = _ANSWER_S,
    ) -> bytes:
        place = self._host, self._port
        connection = (
            HTTPSConnection(*place, timeout=_ANSWER_S, context=self._tls)
            if self._tls
            else HTTPConnection(*place, timeout=_ANSWER_S)
        )
        try:
            with closing(connection):
                connection.request(method, self._prefix + path, body, {**self._headers, **(headers or {})})
                connection.sock.settimeout(seconds)
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException) as error:
            raise NcedgeError(self._why_not(error)) from None
        if response.status >= 300:
            raise NcedgeError(self._refusal(response.status, content))
        return content

    def _why_not(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self._address} is not trusted ({error.verify_message}); "
                "give the file tls/certificate.pem from the station's data folder"
            )
        if isinstance(error, ssl.SSLError):
            return f"{self._address} does not speak HTTPS; if that is meant, write http:// before its address"
        scheme = "" if self._tls or isinstance(error, ConnectionRefusedError) else ", or it needs https://"
        return f"no station answers at {self._address} ({describe(error)}); it may be stopped{scheme}"

    def _refusal(self, status: int, content: bytes) -> str:
        if status == 401:
            return f"the station at {self._address} needs its token, or does not know the one that was given"
        try:
            detail = json.loads(content)["detail"]
        except (ValueError, KeyError, TypeError):
            return f"what answers at {self._address} is no ncedge station (status {status})"
        if detail in ("Not Found", "Method Not Allowed"):
            return f"the station at {self._address} cannot do that; it may run an earlier release of ncedge"
        return str(detail)


def _chosen(what: str, given: str | None, choices: list[str]) -> str:
    if given is None and choices[1:]:
        raise UsageError(f"say which {what} is meant; the station has {', '.join(choices)}")
    check_choice(what, given := given or choices[0], choices)
    return given
