"""Parts of an array, as an OPC UA client asks for them with an IndexRange (OPC 10000-4, NumericRange).

asyncua ignores the range of a subscription, and before 2.2 that of a read. So each range that is asked for gets a
node of its own, and the request is sent there.
"""

import re
from collections.abc import Iterable
from typing import Any

from asyncua import Node, Server, ua


class Ranges:
    def __init__(self, server: Server, array: Node, values: list[int]) -> None:
        self._server, self._array, self._values = server, array, values
        self._nodes: dict[range | int, ua.NodeId] = {}  # by the indices, or by the status that says why there are none
        subscriptions = server.iserver.subscription_service

        async def monitor(request: Any, *others: Any, create: Any = subscriptions.create_monitored_items) -> Any:
            await self.redirect(item.ItemToMonitor for item in request.ItemsToCreate)
            return await create(request, *others)

        subscriptions.create_monitored_items = monitor  # it has no callback that comes early enough

    async def redirect(self, requests: Iterable[ua.ReadValueId]) -> None:
        for request in requests:
            if request.IndexRange and (request.NodeId, request.AttributeId) == (
                self._array.nodeid,
                ua.AttributeIds.Value,
            ):
                request.NodeId, request.IndexRange = await self._node(self._indices(request.IndexRange)), None

    def _indices(self, text: str) -> range | int:
        if not (bounds := re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,10}))?", text)):
            return ua.StatusCodes.BadIndexRangeInvalid
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if bounds[2] and first >= last:
            return ua.StatusCodes.BadIndexRangeInvalid
        return range(len(self._values))[first : last + 1] or ua.StatusCodes.BadIndexRangeNoData

    async def _node(self, indices: range | int) -> ua.NodeId:
        if indices not in self._nodes:
            text = f"{indices[0]}:{indices[-1]}" if isinstance(indices, range) else ua.StatusCode(indices).name
            array = self._array.nodeid
            node = self._nodes[indices] = ua.NodeId(f"{array.Identifier}[{text}]", array.NamespaceIndex)
            name = ua.QualifiedName(node.Identifier, node.NamespaceIndex)
            await self._array.add_variable(node, name, ua.Variant(self._values, ua.VariantType.UInt16))
            await self._write(indices)
        return self._nodes[indices]

    async def show(self, values: list[int]) -> None:
        self._values = values
        for indices in list(self._nodes):
            await self._write(indices)

    async def _write(self, indices: range | int) -> None:
        if isinstance(indices, range):
            value = ua.DataValue(ua.Variant([self._values[index] for index in indices], ua.VariantType.UInt16))
        else:
            value = ua.DataValue(None, ua.StatusCode(indices))
        await self._server.write_attribute_value(self._nodes[indices], value)
