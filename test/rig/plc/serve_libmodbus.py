"""Serves the one unit of a JSON file with libmodbus.

Python's struct encodes the values: libmodbus has only macros for integers, and the byte order of its
functions for floats differs between its versions.
"""

import ctypes as c
import json
import socket
import struct
import sys
import threading

scheme, address, units_file, ready_file = sys.argv[1:]
TABLES = ("coil", "discrete", "holding", "input")
FORMATS = {"int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q", "float32": "f", "float64": "d"}
BAD_CRC, TIMED_OUT = 112345678 + 12, 110


class Mapping(c.Structure):
    _fields_ = [
        ("sizes_and_starts", c.c_int * 8),
        ("coil", c.POINTER(c.c_uint8)),
        ("discrete", c.POINTER(c.c_uint8)),
        ("input", c.POINTER(c.c_uint16)),
        ("holding", c.POINTER(c.c_uint16)),
    ]


lib = c.CDLL("libmodbus.so.5", use_errno=True)
lib.modbus_new_tcp.restype = lib.modbus_new_rtu.restype = c.c_void_p
lib.modbus_mapping_new.restype = c.POINTER(Mapping)


def encode(v):
    kind, value = v["type"], v["value"]
    if kind == "bool":
        return [int(value)]
    if kind == "string":
        data = value.encode()
        data += bytes(len(data) % 2)
    else:
        data = struct.pack(">" + FORMATS[kind], float(value) if kind.startswith("float") else value)
    registers = struct.unpack(("<" if v["low_byte_first"] else ">") + "H" * (len(data) // 2), data)
    return registers[::-1] if v["low_word_first"] else registers


def load():
    with open(units_file, encoding="utf-8") as file:
        ((unit, values),) = json.load(file).items()
    cells = {(v["table"], v["address"] + i): cell for v in values for i, cell in enumerate(encode(v))}
    mapping = lib.modbus_mapping_new(*(max((a + 1 for t, a in cells if t == table), default=0) for table in TABLES))
    for (table, at), cell in cells.items():
        getattr(mapping.contents, table)[at] = cell
    return int(unit), mapping


def answer(context):
    request = c.create_string_buffer(260)
    while True:
        size = lib.modbus_receive(context, request)
        if size > 0:
            lib.modbus_reply(context, request, size, mapping)
        elif size < 0 and c.get_errno() not in (BAD_CRC, TIMED_OUT):
            return


def answer_connection(connection):
    context = c.c_void_p(lib.modbus_new_tcp(b"127.0.0.1", 0))
    with connection:
        lib.modbus_set_socket(context, connection.fileno())
        answer(context)


unit, mapping = load()
if scheme == "rtu":
    line = c.c_void_p(lib.modbus_new_rtu(address.encode(), 19200, c.c_char(b"N"), 8, 1))
    lib.modbus_set_slave(line, unit)
    if lib.modbus_connect(line) < 0:
        sys.exit(f"cannot open {address}: errno {c.get_errno()}")
    lib.modbus_flush(line)  # a pty keeps what was sent while the server was off, and a real line does not
    open(ready_file, "w").close()
    answer(line)
    sys.exit(f"cannot read {address}: errno {c.get_errno()}")

host, port = address.split(":")
listener = socket.create_server((host, int(port)))
open(ready_file, "w").close()
while True:
    threading.Thread(target=answer_connection, args=(listener.accept()[0],)).start()
