"""Runs a pysparkplug edge node with one device against the broker at HOST:PORT, until it is killed."""

import sys

import pysparkplug as sp


def metrics(name, value):
    return [sp.Metric(sp.get_current_timestamp(), name, sp.DataType.INT16, value=value)]


host, port = sys.argv[1].rsplit(":", 1)
node = sp.EdgeNode("hall", "edge", metrics("uptime", 1), sp.Client(username="edge", password="secret"))
node.register(sp.Device("press", metrics("force", -5)))
node.connect(host, port=int(port), blocking=True)
