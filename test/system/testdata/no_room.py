"""A line of paho and libmosquitto clients, on a gateway that runs out of room.

It takes the gateway's port. It prints "connected" and "served", and goes on after each when it reads a line,
which says that the fault has begun or is mended. Its last line is the acknowledged payloads, by device, in JSON.
"""

import json
import subprocess
import sys
import threading
import time

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PORT = int(sys.argv[1])
# What each sends is ten windows' worth; 0 is no limit.
SENDS = {1: 10, 20: 200, 0: 1000}


def until(what, holds):
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"timed out until {what()}")
        time.sleep(0.02)


def step(word):
    print(word, flush=True)
    sys.stdin.readline()


class Paho(mqtt.Client):
    def __init__(self, name, version, persistent):
        self.name, self.v5, self.persistent, self.connects = name, version == mqtt.MQTTv5, persistent, 0
        super().__init__(name, None if self.v5 else not persistent, protocol=version)
        self.on_connect = self.count_connect
        self.reconnect_delay_set(1, 1)

    def count_connect(self, *_):
        self.connects += 1

    def start(self):
        if self.v5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = 3600 * self.persistent
            self.connect("127.0.0.1", PORT, clean_start=not self.persistent, properties=properties)
        else:
            self.connect("127.0.0.1", PORT)
        self.loop_start()
        until(lambda: f"{self.name} connects", lambda: self.connects)


class PahoSubscriber(Paho):
    def __init__(self, name, version, persistent, topic="factory/#"):
        super().__init__(name, version, persistent)
        self.got, subscribed = [], threading.Event()
        self.on_message = lambda _c, _u, m: self.got.append((m.topic, m.payload.decode()))
        self.on_subscribe = lambda *_: subscribed.set()
        self.start()
        self.subscribe(topic, 1)
        until(lambda: f"{name} has subscribed", subscribed.is_set)


class MosquittoSubscriber:
    def __init__(self, name, *flags):
        self.name, self.got, self.subscribed = name, [], False
        self.process = mosquitto("mosquitto_sub", name, "-d", "-t", "factory/#", "-F", "got %t %p", *flags)
        threading.Thread(target=self.read, daemon=True).start()
        until(lambda: f"{name} has subscribed", lambda: self.subscribed)

    def read(self):
        for line in self.process.stdout:
            self.subscribed |= "SUBACK" in line
            if line.startswith("got "):
                self.got.append(tuple(line.split()[1:]))


PROCESSES = []


def mosquitto(program, name, *flags):
    argv = ["stdbuf", "-oL", program, "-h", "127.0.0.1", "-p", str(PORT), "-q", "1", "-i", name, *flags]
    PROCESSES.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    return PROCESSES[-1]


class PahoDevice(Paho):
    def __init__(self, version, persistent, window):
        super().__init__(f"v{version}-{'kept' if persistent else 'clean'}-{window}", version, persistent)
        self.payloads, self.answers = [f"{self.name}:{i}" for i in range(SENDS[window])], {}
        # An MQTT 3 device holds back what does not fit in its window.
        self.reaching = len(self.payloads) if self.v5 or not window else window
        self.max_inflight_messages_set(window)
        self.will_set(f"factory/state/{self.name}", "offline", 1, True)
        self.start()

    def _handle_pubackcomp(self, cmd):
        """This version of paho does not hand on a PUBACK's reason code."""
        packet = self._in_packet["packet"]
        self.answers[int.from_bytes(packet[:2], "big")] = packet[2] if len(packet) > 2 else 0
        return super()._handle_pubackcomp(cmd)

    def send(self):
        self.mids = [self.publish(f"factory/value/{self.name}", payload, 1, True).mid for payload in self.payloads]

    def acked(self):
        return [payload for payload, mid in zip(self.payloads, self.mids) if self.answers.get(mid) == 0]


class MosquittoDevice:
    name, v5, reaching = "mosquitto-20", False, 20

    def __init__(self):
        self.payloads, self.answers, self.connects = [f"{self.name}:{i}" for i in range(SENDS[20])], [], 0
        will = ["--will-topic", f"factory/state/{self.name}", "--will-payload", "offline", "--will-retain"]
        self.process = mosquitto("mosquitto_pub", self.name, "-d", "-l", "-r", "-t", f"factory/value/{self.name}", *will)
        threading.Thread(target=self.read, daemon=True).start()
        until(lambda: "mosquitto_pub connects", lambda: self.connects)

    def read(self):
        for line in self.process.stdout:
            self.connects += "received CONNACK" in line
            if "received PUBACK" in line:
                self.answers.append(line)

    def send(self):
        print(*self.payloads, sep="\n", file=self.process.stdin, flush=True)

    def acked(self):
        return self.payloads[: len(self.answers)]


def expect(subscribers, want):
    """Each subscriber gets just these, in order for each Topic. Only wills and values are looked at."""

    def got(s):
        by_topic = {}
        for topic, payload in list(s.got):
            if topic.startswith(("factory/value/", "factory/state/")):
                by_topic.setdefault(topic, []).append(payload)
        return by_topic

    def differences(s):
        have = got(s)
        return {t: (len(have.get(t, [])), len(want.get(t, []))) for t in {*have, *want} if have.get(t) != want.get(t)}

    for s in subscribers:
        until(lambda: f"{s.name} has all; got and wanted: {differences(s)}", lambda: got(s) == want)


def expect_retained(want):
    late = PahoSubscriber("late", mqtt.MQTTv311, False)
    expect([late], {topic: payloads[-1:] for topic, payloads in want.items()})
    late.disconnect()


def main():
    versions, kinds = (mqtt.MQTTv311, mqtt.MQTTv5), (False, True)
    subscribers = [PahoSubscriber(f"paho-{v}-{p}", v, p) for v in versions for p in kinds]
    subscribers += [MosquittoSubscriber("mosquitto-clean"), MosquittoSubscriber("mosquitto-kept", "-c")]
    devices = [PahoDevice(mqtt.MQTTv311, p, w) for p in kinds for w in SENDS]
    devices += [PahoDevice(mqtt.MQTTv5, False, w) for w in SENDS] + [MosquittoDevice()]
    dying = mosquitto("mosquitto_sub", "dying", "-d", "-t", "x", "--will-topic", "factory/state/dying",
                      "--will-payload", "offline", "--will-qos", "1", "--will-retain")
    next(line for line in dying.stdout if "SUBACK" in line)
    step("connected")

    for d in devices:
        d.send()
    dying.kill()
    will = {"factory/state/dying": ["offline"]}
    want = {f"factory/value/{d.name}": d.payloads[: d.reaching] for d in devices} | will
    expect(subscribers, want)
    expect_retained(want)
    for d in devices:
        until(lambda: f"{d.name} is told no", lambda: not d.v5 or len(d.answers) == len(d.payloads))
        assert d.connects == 1 and not d.acked(), f"{d.name} connected {d.connects} times, and has {len(d.acked())} acks"
    step("served")

    for d in devices:
        until(lambda: f"{d.name} has all its answers, not {len(d.answers)}", lambda: len(d.answers) == len(d.payloads))
        assert d.connects == (1 if d.v5 else 2), f"{d.name} connected {d.connects} times"
    want = {f"factory/value/{d.name}": d.payloads for d in devices} | will
    expect(subscribers, want)
    expect_retained(want)
    print(json.dumps({d.name: d.acked() for d in devices}), flush=True)


try:
    main()
finally:
    for process in PROCESSES:
        process.kill()
