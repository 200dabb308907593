"""OPC UA servers on asyncua, driven through standard input. peer.go describes the commands."""

import asyncio
import logging
import sys
import traceback
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, unquote

from asyncua import Server, ua
from asyncua.common.connection import SecureConnection
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from cryptography import x509

PLANT, DECOY = "urn:sluice:test:plant", "urn:sluice:test:decoy"
POLICIES = {"Aes128_Sha256_RsaOaep": "Aes128Sha256RsaOaep", "Aes256_Sha256_RsaPss": "Aes256Sha256RsaPss"}


def instant(ms):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(ms))


PARSERS = {
    "Boolean": lambda text: text == "true",
    "Float": float,
    "Double": float,
    "String": str,
    "DateTime": instant,
    "Guid": uuid.UUID,
    "ByteString": bytes.fromhex,
    "XmlElement": ua.XmlElement,
    "NodeId": ua.NodeId.from_string,
    "ExpandedNodeId": lambda text: ua.ExpandedNodeId(int(text.removeprefix("i="))),
    "StatusCode": lambda text: ua.StatusCode(int(text)),
    "QualifiedName": lambda text: ua.QualifiedName(text.partition(":")[2], int(text.partition(":")[0])),
    "LocalizedText": lambda text: ua.LocalizedText(text, "en"),
    "ExtensionObject": lambda text: ua.Range(0.0, float(text)),
}


def variant(kind, texts):
    name, rank = kind.rstrip("[]"), kind.count("[")
    if name == "Null":
        return ua.Variant()
    values = [PARSERS.get(name, int)(text) for text in texts]
    if rank == 2:
        values = [values[: len(values) // 2], values[len(values) // 2 :]]
    return ua.Variant(values if rank else values[0], ua.VariantType[name])


def certificate(path):
    return x509.load_pem_x509_certificate(Path(path).read_bytes())


def open_channel(connection, params, iserver, original=SecureConnection.open):
    """asyncua grants any lifetime that a client asks for, and has no setting to limit it."""
    params.RequestedLifetime = min(params.RequestedLifetime, iserver.channel_lifetime)
    return original(connection, params, iserver)


SecureConnection.open = open_channel


class Machine:
    """One server. Each do_ method is a command."""

    async def do_new(self, *pairs):
        self.options = options = dict(pair.split("=", 1) for pair in pairs)
        self.logins, self.nodes = [], {}
        self.server = server = Server(user_manager=self)
        await server.init()
        await server.set_application_uri(options["uri"])
        server.iserver.channel_lifetime = int(options["lifetime"])
        server.socket_address = ("127.0.0.1", int(options["port"]))
        server.set_endpoint(f"opc.tcp://{options['host']}:{options['port']}")
        server.set_match_discovery_endpoint_url(False)
        server.set_match_discovery_client_ip(False)
        await server.load_certificate(options["cert"], "pem")
        await server.load_private_key(options["key"], format="pem")
        server.set_security_policy([self.policy(name) for name in options["endpoints"].split(",")])
        server.set_certificate_validator(self.check_client)
        tokens = [ua.UserNameIdentityToken, ua.X509IdentityToken]
        server.set_identity_tokens(tokens + [ua.AnonymousIdentityToken] * (options["anonymous"] == "true"))
        self.decoy = await server.register_namespace(DECOY) if options["decoy"] == "true" else None
        self.index = await server.register_namespace(PLANT)

    @staticmethod
    def policy(endpoint):
        name, mode = endpoint.split("/")
        return ua.SecurityPolicyType["NoSecurity" if name == "None" else f"{POLICIES.get(name, name)}_{mode}"]

    async def check_client(self, cert, description):
        strict = CertificateValidatorOptions.EXT_VALIDATION | CertificateValidatorOptions.PEER_CLIENT
        await CertificateValidator(strict).validate(cert, description)
        trusted = self.options["client_cert"]
        if trusted and not (Path(trusted).exists() and certificate(trusted) == cert):
            raise ServiceError(ua.StatusCodes.BadSecurityChecksFailed)

    def get_user(self, iserver, username=None, password=None, certificate=None):
        # For an anonymous login asyncua passes the application's certificate, so users are told by their names.
        name = x509.load_der_x509_certificate(certificate).subject.rfc4514_string() if certificate else ""
        if username is not None:
            login, valid = "password", (username, password) == (self.options["user"], self.options["password"])
        elif name.startswith("CN=user"):
            login, valid = "certificate", self.is_user(certificate)
        else:
            login, valid = "anonymous", self.options["anonymous"] == "true"
        self.logins.append(login if valid else "refused-" + login)
        return User(role=UserRole.User) if valid else None

    def is_user(self, der):
        return self.options["user_cert"] and certificate(self.options["user_cert"]) == x509.load_der_x509_certificate(der)

    async def do_listen(self):
        await self.server.start()

    async def do_stop(self):
        await self.server.stop()

    async def do_logins(self):
        return " ".join(self.logins)

    def node(self, name):
        return self.nodes[name] if name else self.server.nodes.objects

    async def do_folder(self, parent, name, browse_name):
        self.nodes[name] = await self.node(parent).add_folder(ua.NodeId(name, self.index), ua.QualifiedName(browse_name, self.index))

    async def do_variable(self, parent, name, browse_name, kind, *texts):
        self.nodes[name] = await self.node(parent).add_variable(
            ua.NodeId(name, self.index), ua.QualifiedName(browse_name, self.index), variant(kind, texts)
        )
        if self.decoy:
            await self.node("").add_variable(ua.NodeId(name, self.decoy), ua.QualifiedName(name, self.decoy), "decoy")

    async def do_link(self, parent, name):
        # Not Organizes, which asyncua refuses between two nodes that have one the other way.
        await self.node(parent).add_reference(self.node(name), ua.ObjectIds.HasComponent)

    async def do_set(self, name, status, ms, kind, *texts):
        if name not in self.nodes:
            await self.do_variable("", name, name, kind, *texts)
        value = ua.DataValue(variant(kind, texts), ua.StatusCode(int(status)), SourceTimestamp=instant(ms), ServerTimestamp=datetime.now(UTC))
        result = await self.server.iserver.aspace.write_attribute_value(self.nodes[name].nodeid, ua.AttributeIds.Value, value)
        result.check()

    async def do_burst(self, name, ms, first, count):
        for n in range(int(first), int(first) + int(count)):
            await self.do_set(name, 0, int(ms) + n, "Int32", str(n))


async def main():
    logging.basicConfig(level=logging.WARNING)
    machines = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            command, name, *arguments = [unquote(field) for field in line.rstrip("\n").split(" ")]
            answer = await getattr(machines.setdefault(name, Machine()), "do_" + command)(*arguments)
            if command == "stop":
                del machines[name]
            print("ok", answer or "", flush=True)
        except Exception:
            print("error", quote(traceback.format_exc()), flush=True)


asyncio.run(main())
