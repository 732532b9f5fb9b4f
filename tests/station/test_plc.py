"""Modbus and OPC UA, served in this process to pymodbus's and asyncua's clients."""

import asyncio
import threading
from contextlib import asynccontextmanager
from ipaddress import ip_address

import pytest
from cryptography import x509
from pymodbus.client import AsyncModbusTcpClient

from ncedge.formats.record_search import Search, find_parts
from ncedge.station.plc import modbus, registers
from ncedge.station.settings import OpcUaSettings
from tests.peers import free_port, request_words

# What a PLC writes in each request, and the serial number of each part that this opens.
SERIALS = [
    ([("A", 1), (None, 2)], ["A", None]),
    ([("B", None), (None, 0), (None, 3), (None, 4)], ["B", None]),
    ([("C", 5), ("C", 5), ("C", 0), (None, 6)], ["C", None]),  # it repeats its request in every cycle
    ([("D", 6), (None, 7)], ["D"]),  # the next serial number comes a cycle early
    ([("D", 8), ("D", None), (None, 0), (None, 9)], ["D", "D"]),  # the same part again
]


async def check_serials(station, write):
    for requests, _ in SERIALS:
        for serial, trigger in requests:
            await write(serial, trigger)
    station.trigger(0)
    station.settle()
    recorded = [part.serial for part in find_parts(station.archive.folder, Search(), 99)[::-1]]
    assert recorded == [serial for _, expected in SERIALS for serial in expected]


@asynccontextmanager
async def serving_modbus(station):
    server = await modbus.start_modbus(station, station.settings.modbus)
    async with AsyncModbusTcpClient("127.0.0.1", port=station.settings.modbus.port, timeout=30, retries=0) as client:
        yield client
    await server.shutdown()


def test_the_registers_are_where_the_docs_put_them():
    assert " ".join(registers.REGISTERS) == "trigger busy answered verdict number score heartbeat fault warning product"
    assert registers.VERDICTS == {None: 0, "pass": 1, "reject": 2, "review": 3, "error": 4}
    assert " ".join(registers._FAULTS) == "camera record input timeout backend product station master plc"
    assert (20, range(21, 53), 53) == (registers.PRODUCT, registers.SERIAL, registers.TRIGGER)
    assert (range(60, 94), range(100, 224), 224) == (registers.BELT, registers.DETAILS, registers.SIZE)


def test_a_modbus_serial_number_belongs_to_one_trigger(running):
    async def main(station):
        async with serving_modbus(station) as client:

            async def write(serial, trigger):
                words = request_words(trigger, serial)[: -1 if trigger is None else None] if serial else [trigger]
                assert not (await client.write_registers(registers.PRODUCT if serial else 0, words)).isError()

            await check_serials(station, write)

    asyncio.run(main(running(modbus=free_port(), supervised=False)))


def test_a_trigger_is_acknowledged_only_once_it_is_on_the_disk(running, monkeypatch):
    station, disk = running(modbus=free_port(), supervised=False), threading.Event()
    record = station.archive.record
    monkeypatch.setattr(record, "open", lambda part, real=record.open: disk.wait(30) and real(part))

    async def main():
        async with serving_modbus(station) as client:
            writing = asyncio.ensure_future(client.write_register(0, 1))
            while not station.noted:
                await asyncio.sleep(0.01)
            assert not (await asyncio.wait([writing], timeout=0.1))[0]
            disk.set()
            assert not (await writing).isError() and station.noted.result(0)

    asyncio.run(main())


def test_modbus_hears_only_the_addresses_that_are_allowed(running, said):
    station = running(modbus=free_port(), modbus_allow=["127.0.0.1", "127.0.1.0/24"], supervised=False)

    async def trigger_from(host, value):
        reader, writer = await asyncio.open_connection(*station.settings.modbus, local_addr=(host, 0))
        writer.write(bytes([0, 1, 0, 0, 0, 6, 1, 6, 0, 0, 0, value]))
        await asyncio.gather(reader.read(12), return_exceptions=True)
        writer.close()
        return station.handshake().trigger

    async def main():
        async with serving_modbus(station):
            return [await trigger_from(*each) for each in (("127.0.0.1", 1), ("127.0.0.2", 2), ("127.0.1.7", 3))]

    assert asyncio.run(main()) == [1, 1, 3]
    assert "Modbus: 127.0.0.2 was refused, since it is not in modbus_allow" in said


@pytest.mark.slow
def test_opc_ua_keeps_to_its_specification_and_a_serial_number_to_its_trigger(running):
    ua = pytest.importorskip("asyncua").ua
    from asyncua import Client

    from ncedge.station.plc.opcua import serving_opcua

    station, settings, codes = (
        running(supervised=False),
        OpcUaSettings(address=free_port(), encrypted=False),
        ua.StatusCodes,
    )

    def word(value):
        return ua.Variant(value, ua.VariantType.UInt16)

    async def check_writes(client, trigger, serial):
        for node, value in (
            (trigger, ua.DataValue(word([1, 2]))),
            (trigger, ua.DataValue(word([]))),
            (trigger, ua.DataValue(word(1), ua.StatusCode(codes.BadSensorFailure))),
            (serial, ua.DataValue(ua.Variant(["A", "B"]))),
        ):
            with pytest.raises(ua.uaerrors.BadTypeMismatch):
                await node.write_attribute(ua.AttributeIds.Value, value)
        assert await client.read_values([trigger, serial]) == [0, ""] and not station.noted

    async def check_ranges(client, trigger, state):
        assert (await state.read_value_rank(), await state.read_array_dimensions()) == (1, [10])
        heard = asyncio.Queue()

        class Subscriber:
            def datachange_notification(self, _node, value, _data):
                heard.put_nowait(value)

        subscription = await client.create_subscription(10, Subscriber())
        item = subscription._make_monitored_item_request(state, ua.AttributeIds.Value, None, 0, 2, 0)
        item.ItemToMonitor.IndexRange, item.MonitoringMode = "0:1", ua.MonitoringMode.Reporting
        await subscription.create_monitored_items([item])
        assert await asyncio.wait_for(heard.get(), 30) == [0, 0]
        await trigger.write_value(word(77))
        assert await asyncio.wait_for(heard.get(), 30) == [77, 1]
        for text, expected in (("0", [77]), ("1:3", [1, 0, 0]), ("9:20", [1])):
            assert (await state.read_attribute(ua.AttributeIds.Value, text)).Value.Value == expected
        for text, code in (("10", "NoData"), ("3:3", "Invalid"), ("x", "Invalid")):
            with pytest.raises(ua.UaStatusCodeError, match=f"BadIndexRange{code}"):
                await state.read_attribute(ua.AttributeIds.Value, text)

    async def main():
        async with serving_opcua(station, settings), Client("opc.tcp://{}:{}".format(*settings.address), 30) as client:
            trigger, serial, state = (client.get_node(f"ns=2;s={name}") for name in ("Trigger", "NextSerial", "State"))

            async def write(text, value):
                asked = ([(trigger, word(value))] if value is not None else []) + ([(serial, text)] if text else [])
                await client.write_values(*zip(*asked, strict=True))

            await check_writes(client, trigger, serial)
            await check_serials(station, write)
            await check_ranges(client, trigger, state)

    asyncio.run(main())
    certificate = x509.load_der_x509_certificate((station.archive.folder / "opcua/certificate.der").read_bytes())
    found = {type(extension.value): extension.value for extension in certificate.extensions}
    assert certificate.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)
    assert ip_address("127.0.0.1") in found[x509.SubjectAlternativeName].get_values_for_type(x509.IPAddress)
    assert not found[x509.BasicConstraints].ca and found[x509.KeyUsage].key_cert_sign
