"""Who may use a route, and who is using it."""

import secrets
from urllib.parse import unquote_to_bytes, urlsplit

from fastapi import HTTPException, Request

from ncedge.errors import UsageError
from ncedge.formats.record_audit import Actor
from ncedge.station.settings import Settings, is_loopback

_LONGEST_NAME = 100


class Access:
    """Its methods are dependencies of routes."""

    def __init__(self, settings: Settings) -> None:
        self._token, self._engineer_token = settings.token, settings.engineer_token
        if self._token and self._token == self._engineer_token:
            raise UsageError("the engineer's token must differ from the operator's")

    async def admit(self, request: Request) -> None:
        """The operator, and the engineer too."""
        if self._token:
            if not (_presents(request, self._token) or _presents(request, self._engineer_token)):
                raise HTTPException(
                    401, "send the header `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
                )
            return
        # With no token, a web page that the operator happens to open must not reach the station.
        origin = request.headers.get("origin")
        if not is_loopback(request.url.hostname) or (origin and urlsplit(origin).netloc != request.url.netloc):
            raise HTTPException(403, "without a token, only this machine's own programs and page are served")

    async def admit_engineer(self, request: Request) -> None:
        if not self._engineer_token:
            raise HTTPException(403, "this station has no engineer's token; start it with NCEDGE_ENGINEER_TOKEN set")
        if not _presents(request, self._engineer_token):
            raise HTTPException(403, "this needs the engineer's token, and that is not the one that was given")

    async def actor(self, request: Request) -> Actor:
        """The name is the header `X-Name`, in UTF-8, which may be percent-encoded."""
        given = unquote_to_bytes(request.headers.get("x-name", "").encode("latin-1")).decode(errors="replace")
        who = "".join(filter(str.isprintable, " ".join(given.split())))[:_LONGEST_NAME] or None
        is_engineer = _presents(request, self._engineer_token)
        return Actor(who, "engineer" if is_engineer else "operator", request.client.host if request.client else None)


def _presents(request: Request, token: str | None) -> bool:
    given = request.headers.get("authorization", "").encode("latin-1")
    return bool(token) and secrets.compare_digest(given, f"Bearer {token}".encode())
