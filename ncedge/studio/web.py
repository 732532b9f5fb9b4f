"""Serving a page and its routes, with nothing but the standard library."""

import base64
import json
import secrets
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel

from ncedge.display import SCRIPTS, STYLES
from ncedge.errors import NcedgeError, UsageError, describe
from ncedge.formats.validation import checked
from ncedge.imaging.decoding import MAX_FILE_BYTES
from ncedge.studio.words import in_plain_words

S = TypeVar("S", bound=BaseModel)

OWN_NAMES = ("127.0.0.1", "localhost")
_TYPES = {".html": "text/html; charset=utf-8", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Request:
    query: Mapping[str, str]
    body: bytes

    def read(self, schema: type[S]) -> S:
        return checked(schema, json.loads(self.body))


@dataclass(frozen=True)
class Answer:
    body: bytes
    media_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)
    status: int = 200


Routes = dict[str, Callable[[Request], Any]]  # by method and path; what is no `Answer` is sent as JSON


def page_routes(folder: Path) -> Routes:
    """A page's files, and those that all pages share."""

    def sender(path: Path) -> Callable[[Request], Answer]:
        return lambda _: Answer(path.read_bytes(), _TYPES[path.suffix])

    files = (*SCRIPTS.iterdir(), *STYLES.iterdir(), *folder.iterdir())
    return {f"GET /{path.name.removesuffix('index.html')}": sender(path) for path in files}


class PageServer(ThreadingHTTPServer):
    """With a token, the browser asks for it as a password. Without one, only this machine is served."""

    request_queue_size = 64  # a gallery asks for many pictures at once

    def __init__(self, routes: Routes, port: int, host: str = OWN_NAMES[0], token: str = "") -> None:
        if host not in OWN_NAMES and not token:
            raise UsageError(f"serving on {host} needs a token; set NCEDGE_STUDIO_TOKEN or --token")
        self.routes, self.token = routes, token
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise NcedgeError(f"cannot listen on port {port}: {describe(error)}") from None
        self.url = f"http://{host}:{self.server_port}/"

    def encrypt(self, tls: ssl.SSLContext) -> None:
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = self.url.replace("http", "https", 1)


def _refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Answer:
    return Answer(json.dumps({"detail": detail}).encode(), headers=headers or {}, status=status)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer

    def handle(self) -> None:
        with suppress(OSError):  # the browser has moved on, or does not trust the certificate yet
            super().handle()

    def do_GET(self) -> None:
        answer = self._turn_away() or self._answer()
        self.send_response(answer.status)
        content = {"Content-Type": answer.media_type, "Content-Length": str(len(answer.body))}
        for name, value in {**_HEADERS, **content, **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_POST = do_PATCH = do_GET

    def _turn_away(self) -> Answer | None:
        """Another web page that the user has open must not read the images or change anything."""
        host, origin, token = self.headers.get("Host", ""), self.headers.get("Origin"), self.server.token
        if (origin and urlsplit(origin).netloc != host) or not (token or host.partition(":")[0] in OWN_NAMES):
            return _refusal(403, "only this machine's own page is served")
        if token and not secrets.compare_digest(self._password(), token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="ncedge studio", charset="UTF-8"'}
            return _refusal(401, "give the token as the password", challenge)
        return None

    def _password(self) -> bytes:
        try:
            return base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).partition(b":")[2]
        except ValueError:
            return b""

    def _answer(self) -> Answer:
        address = urlsplit(self.path)
        if not (route := self.server.routes.get(f"{self.command} {address.path}")):
            return _refusal(404, "there is no such page")
        try:
            if (length := int(self.headers.get("Content-Length", 0))) not in range(MAX_FILE_BYTES + 1):
                return _refusal(413, "the file is larger than 1 GiB")
            if len(body := self.rfile.read(length)) < length:
                return _refusal(400, "only a part of the file arrived")
            answer = route(Request(dict(parse_qsl(address.query, errors="surrogateescape")), body))
        except Exception as error:
            return _refusal(400, in_plain_words(error))
        return answer if isinstance(answer, Answer) else Answer(json.dumps(answer).encode())

    def log_message(self, *_: Any) -> None:
        pass
