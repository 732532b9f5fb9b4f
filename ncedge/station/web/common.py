"""What the routes share."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from fastapi import HTTPException
from fastapi.responses import Response

from ncedge.formats.record import RecordedPart
from ncedge.formats.record_search import find_part
from ncedge.station.station import Station


def as_json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since a file's name need not be valid text."""
    return Response(json.dumps(content), status, headers, "application/json")


def known(what: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise HTTPException(404, f"there is no such {what}; choose from {', '.join(names)}")
    return name


def recorded(station: Station, number: int) -> RecordedPart:
    if not (part := find_part(station.archive.folder, number)):
        raise HTTPException(404, "the record holds no such number")
    return part
