"""Publishes with Python's own clients. Arguments: the plain port, the TLS port, and the CA's file."""

import gzip
import http.client
import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request

plain, secure, ca = sys.argv[1:]

# urllib connects for each request, and sends its password only once it has been asked for it.
passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
base = f"https://127.0.0.1:{secure}/publish/"
passwords.add_password(None, base, "scale", "secret")
opener = urllib.request.build_opener(
    urllib.request.ProxyHandler({}),
    urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca)),
    urllib.request.HTTPBasicAuthHandler(passwords),
)
assert opener.open(base + urllib.parse.quote("factory/Größe 1", safe=""), b"urllib").status == 204
try:
    opener.open(base + "office/door", b"forbidden")
    sys.exit("the ACL was not applied")
except urllib.error.HTTPError as refusal:
    assert refusal.code == 403 and b"may not write" in refusal.read()

# http.client stays connected.
login = {"Authorization": "Basic c2NhbGU6c2VjcmV0"}
client = http.client.HTTPConnection("127.0.0.1", int(plain))


def send(method, body, **headers):
    client.request(method, "/publish/factory/python", body, {**login, **headers})
    answer = client.getresponse()
    return answer.status, answer.read()


assert send("PUT", b"put") == (204, b"")
socket = client.sock
assert send("POST", iter([b"in ", b"chunks"])) == (204, b"")
assert send("POST", gzip.compress(b"zipped"), **{"Content-Encoding": "gzip"}) == (204, b"")
assert client.sock is socket

# It reads the answer only after it has sent the whole body.
status, reason = send("POST", bytes(3 << 20))
assert status == 413 and b"http.max_message_size" in reason, (status, reason)
assert send("POST", b"after") == (204, b"")
