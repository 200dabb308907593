"""Prints the messages of one node's life as pysparkplug encodes them, a line each: "message", the Topic, and the payload in hex."""

from datetime import datetime, timezone

import pysparkplug as sp
from pysparkplug import DataType as T


def at(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc)


TAGS = [
    ("int8", T.INT8, 127, -128),
    ("int16", T.INT16, 32767, -32768),
    ("int32", T.INT32, 2**31 - 1, -(2**31)),
    ("int64", T.INT64, 2**63 - 1, -(2**63)),
    ("uint8", T.UINT8, 0, 255),
    ("uint16", T.UINT16, 0, 65535),
    ("uint32", T.UINT32, 0, 2**32 - 1),
    ("uint64", T.UINT64, 0, 2**64 - 1),
    ("float", T.FLOAT, 0.1, -71.5),
    ("double", T.DOUBLE, 0.1, -1e300),
    ("boolean", T.BOOLEAN, True, False),
    ("Line/string", T.STRING, "", "Müller"),
    ("text", T.TEXT, "a", "b\n"),
    ("uuid", T.UUID, "0-1", "0-2"),
    ("datetime", T.DATETIME, at(1), at(1798900000)),
    ("bytes", T.BYTES, b"\0", b"\0\xff"),
    ("file", T.FILE, b"a", b"abc"),
    ("int8s", T.INT8_ARRAY, (1,), (-128, 127)),
    ("int16s", T.INT16_ARRAY, (1,), (-32768, 2)),
    ("int32s", T.INT32_ARRAY, (1,), (-(2**31), 2)),
    ("int64s", T.INT64_ARRAY, (1,), (-(2**63), 2)),
    ("uint8s", T.UINT8_ARRAY, (1,), (255, 2)),
    ("uint16s", T.UINT16_ARRAY, (1,), (65535, 2)),
    ("uint32s", T.UINT32_ARRAY, (1,), (2**32 - 1, 2)),
    ("uint64s", T.UINT64_ARRAY, (1,), (2**64 - 1, 2)),
    ("floats", T.FLOAT_ARRAY, (1,), (0.1, -2)),
    ("doubles", T.DOUBLE_ARRAY, (1,), (0.1, -2)),
    ("booleans", T.BOOLEAN_ARRAY, (True,), (False, True, True, False, False, False, False, False, True)),
    ("strings", T.STRING_ARRAY, ("a",), ("b", "", "ü")),
    ("datetimes", T.DATETIME_ARRAY, (at(1),), (at(1798900000), at(2))),
    ("null", T.INT32, 1, None),
]


def show(topic, payload, with_types):
    print("message", "spBv1.0/hall/" + topic, payload.encode(include_dtypes=with_types).hex())


bd_seq = sp.Metric(1000, "bdSeq", T.INT64, value=3)
born = tuple(sp.Metric(1000, name, t, value=v, alias=i + 1) for i, (name, t, v, _) in enumerate(TAGS))
later = tuple(sp.Metric(2000, None, t, value=v, alias=i + 1) for i, (_, t, _, v) in enumerate(TAGS))
show("NBIRTH/edge", sp.NBirth(1000, 0, (bd_seq, sp.Metric(1000, "uptime", T.INT32, value=1, alias=0))), True)
show("DBIRTH/edge/press", sp.DBirth(1000, 1, born), True)
show("DDATA/edge/press", sp.DData(2000, 2, later), False)
show("NDATA/edge", sp.NData(2000, 3, (sp.Metric(None, None, T.INT32, value=-2, alias=0),)), False)
show("NDEATH/edge", sp.NDeath(None, bd_seq), True)
