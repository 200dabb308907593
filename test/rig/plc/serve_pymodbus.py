"""Serves the units of a JSON file with pymodbus, which also encodes their values."""

import asyncio
import json
import sys

from pymodbus import FramerType
from pymodbus.client.mixin import ModbusClientMixin as Client
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

scheme, address, units_file, ready_file = sys.argv[1:]
TABLES = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}  # with the function that reads each


def encode(v):
    if v["table"] in ("coil", "discrete"):
        return SimData(v["address"], values=[v["value"]], datatype=DataType.BITS)
    kind = "uint16" if v["type"] == "counter" else v["type"]
    value = float(v["value"]) if kind.startswith("float") else v["value"]
    order = "little" if v["low_word_first"] else "big"
    registers = Client.convert_to_registers(value, Client.DATATYPE[kind.upper()], word_order=order)
    if v["low_byte_first"]:  # pymodbus has no such order
        registers = [r >> 8 | (r & 0xFF) << 8 for r in registers]
    return SimData(v["address"], values=registers, datatype=DataType.REGISTERS)


def device(unit, values):
    values.sort(key=lambda v: v["address"])
    counters = [(TABLES[v["table"]], v["address"]) for v in values if v["type"] == "counter"]

    async def count_reads(function, start, first, count, registers, _written):
        for read_by, counter in counters:
            if read_by == function and first <= counter < first + count:
                registers[counter - start] = (registers[counter - start] + 1) & 0xFFFF

    tables = tuple([encode(v) for v in values if v["table"] == table] for table in TABLES)
    return SimDevice(int(unit), simdata=tables, action=count_reads)


async def serve():
    with open(units_file, encoding="utf-8") as file:
        devices = [device(unit, values) for unit, values in json.load(file).items()]
    if scheme == "rtu":
        server = ModbusSerialServer(devices, port=address, ignore_missing_devices=True)
    else:
        host, port = address.split(":")
        framer = FramerType.SOCKET if scheme == "tcp" else FramerType.RTU
        server = ModbusTcpServer(devices, framer=framer, address=(host, int(port)), ignore_missing_devices=True)
    await server.serve_forever(background=True)
    if scheme == "rtu":
        # Paused for a second in the middle of a write, pymodbus would close the port for good.
        assert server.transport.sync_serial.write_timeout
        server.transport.sync_serial.write_timeout = None
    open(ready_file, "w").close()
    await server.serving


asyncio.run(serve())
