"""The routes that show and steer a running station."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ncedge.calibration.masters import Quality
from ncedge.errors import describe
from ncedge.formats.record_audit import Actor
from ncedge.station.station import Station
from ncedge.station.web.access import Access
from ncedge.station.web.common import as_json, known
from ncedge.station.web.metrics import registry_of
from ncedge.station.web.status import Status, describe_product


def routes(station: Station, access: Access) -> APIRouter:
    router, registry, report = APIRouter(), registry_of(station), Status(station)
    products = station.products
    By = Annotated[Actor, Depends(access.actor)]

    @router.get("/v1/status")
    def status() -> Response:
        """The products, the faults, and the parts since the station started."""
        return as_json(report())

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @router.post("/v1/bundles/{name}/select")
    def select(name: str, by: By) -> dict[str, Any]:
        """Change product: inspect with this bundle from now on."""
        try:
            products.select(known("bundle", name, products.names), by)
        except OSError as error:
            raise HTTPException(507, error.strerror) from None
        return {"bundle": name}

    @router.post("/v1/bundles/{name}/reload")
    def reload(name: str, by: By) -> dict[str, Any]:
        """Load the bundle's folder again. If that fails, the old bundle keeps running."""
        known("bundle", name, products.names)
        try:
            products.reload(name, by)
        except Exception as error:
            raise HTTPException(409, f"the old bundle keeps running: {describe(error)}") from None
        return describe_product(products, name)

    @router.put("/v1/masters/next")
    def announce(master: Annotated[Quality, Body(embed=True)], by: By) -> dict[str, Any]:
        """Say that the next part is a good or a bad master. `masters` in the status then gives the outcome."""
        station.masters.announce(master, by)
        return station.masters.state()

    @router.delete("/v1/masters/next")
    def withdraw(by: By) -> dict[str, Any]:
        station.masters.announce(None, by)
        return station.masters.state()

    return router
