"""Drives a running gateway with Eclipse Paho. Arguments: CA file; tcp, tls, ws and wss ports."""

import queue
import socket
import sys
import unittest

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

CA = sys.argv[1]
PORTS = dict(zip(["tcp", "tls", "ws", "wss"], map(int, sys.argv[2:])))
TIMEOUT = 30


def properties(kind, **values):
    made = Properties(kind)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Client:
    def __init__(self, name="", scheme="tcp", version=mqtt.MQTTv5, will=None, **connect):
        # Paho 2 wants to be told which callbacks are meant, and Paho 1 has only the one kind.
        api = [mqtt.CallbackAPIVersion.VERSION1] if hasattr(mqtt, "CallbackAPIVersion") else []
        transport = "websockets" if scheme.startswith("ws") else "tcp"
        self.paho = mqtt.Client(*api, client_id=name, protocol=version, transport=transport, reconnect_on_failure=False)
        self.messages, self.answers = queue.Queue(), queue.Queue()
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_connect = self.paho.on_subscribe = lambda _client, _data, *answer: self.answers.put(answer)
        if scheme in ("tls", "wss"):
            self.paho.tls_set(CA)
        if will:
            self.paho.will_set(*will)
        self.paho.connect("127.0.0.1", PORTS[scheme], **connect)
        self.paho.loop_start()
        self.resumed = self.answers.get(timeout=TIMEOUT)[0]["session present"]

    def subscribe(self, *args, **options):
        self.paho.subscribe(*args, **options)
        return self.answers.get(timeout=TIMEOUT)[1][0]

    def publish(self, topic, payload, qos=1, **options):
        sent = self.paho.publish(topic, payload, qos, **options)
        sent.wait_for_publish(TIMEOUT)
        assert sent.is_published()

    def take(self):
        return self.messages.get(timeout=TIMEOUT)

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()


class Broker(unittest.TestCase):
    def client(self, *args, **options):
        client = Client(*args, **options)
        self.addCleanup(client.close)
        return client

    def test_every_version_over_every_transport(self):
        for scheme in PORTS:
            for version in (mqtt.MQTTv31, mqtt.MQTTv311, mqtt.MQTTv5):
                with self.subTest(scheme=scheme, version=version):
                    client = Client("each", scheme, version)
                    client.subscribe("plant/echo", 2)
                    for qos, payload in enumerate([b"", b"x" * 100_000, b"last"]):
                        client.publish("plant/echo", payload, qos)
                        got = client.take()
                        self.assertEqual((got.qos, got.payload), (qos, payload))
                    client.close()

    def test_session_with_a_small_window(self):
        terms = dict(clean_start=False, properties=properties(PacketTypes.CONNECT, SessionExpiryInterval=60, ReceiveMaximum=5))
        first = Client("session", **terms)
        first.subscribe("kept", 2)
        first.close()
        sender = self.client()
        for n in range(50):
            sender.publish("kept", n, 2)
        second = self.client("session", **terms)
        self.assertTrue(second.resumed)
        self.assertEqual([int(second.take().payload) for _ in range(50)], list(range(50)))

    def test_properties_and_overlapping_identifiers(self):
        client = self.client()
        for identifier, name in enumerate(["ask/#", "ask/+"], 1):
            client.subscribe(name, 1, properties=properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=identifier))
        pairs = [("b", "2"), ("a", "1"), ("b", "3")]
        sent = properties(PacketTypes.PUBLISH, UserProperty=pairs, ResponseTopic="answer", CorrelationData=b"\0\1")
        client.publish("ask/x", "?", properties=sent)
        got = client.take().properties
        self.assertEqual(
            (got.SubscriptionIdentifier, got.UserProperty, got.ResponseTopic, got.CorrelationData), ([1, 2], pairs, "answer", b"\0\1")
        )

    def test_will_and_subscription_options(self):
        watcher = self.client()
        watcher.subscribe("gone", options=SubscribeOptions(qos=1, noLocal=True, retainAsPublished=True))
        watcher.publish("gone", "its own")
        self.client(will=("gone", "will", 1, True)).paho.socket().shutdown(socket.SHUT_RDWR)
        got = watcher.take()
        self.assertEqual((got.payload, got.retain), (b"will", True))

    def test_queue_acked_by_receipt(self):
        worker = self.client()
        manual = properties(PacketTypes.SUBSCRIBE, UserProperty=("sluice-ack", "manual"))
        worker.subscribe("$queue/work/work/#", 1, properties=manual)
        self.assertGreaterEqual(self.client().subscribe("$queue/work/other/#", 1).value, 0x80)
        worker.publish("work/1", "job")
        for attempt, verdict in [("1", "$nack/"), ("2", "$ack/")]:
            got = dict(worker.take().properties.UserProperty)
            self.assertEqual(got["sluice-attempt"], attempt)
            worker.publish(verdict + got["sluice-receipt"], "")


unittest.main(argv=sys.argv[:1])
