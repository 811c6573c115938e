"""What the tests of the broker share."""

import contextlib
import socket
import ssl

import pytest

from containers import CONFIG
from lab import probes
from lab.product import postern, postern_json
from lab.servers import certificate
from lab.system import STATE

KEY = "made-up-key-0123456789"
VERSIONS = {1: "--http1.1", 2: "--http2"}


def trust_the_lab():
    CONFIG.write_text(f"broker-ca-file = {certificate().authority}\n")


class Agent:
    """A confined box whose clients trust its broker, and the lab."""

    def __init__(self, box):
        self.box, self.name, self.ca = box, box.name, STATE / f"{box.name}.pem"
        self.ca.write_text(postern_json("show", box.name)["ca"]
                           + certificate().authority.read_text())

    def curl(self, *words, **options):
        return self.box.run("curl", "-sS", "-m50", "--path-as-is", "-g", "--cacert", self.ca,
                            *words, **options)

    def status(self, *words):
        return int(self.curl("-o/dev/null", "-w%{http_code}", *words).stdout)

    def secure(self, name="api.lab.test", port=443, protocol=None, at=None):
        """To be called inside."""
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT * (at is None)
        if protocol:
            context.set_alpn_protocols([protocol])
        return context.wrap_socket(probes.connect(at or name, port, socket.AF_INET),
                                   server_hostname=name)

    def send(self, data, port=443):
        """All that comes back for these bytes, until the connection ends."""
        def converse():
            with self.secure() if port == 443 else probes.connect("api.lab.test", port) as sock:
                with contextlib.suppress(OSError):
                    sock.sendall(data)
                return read_all(sock)

        return self.box.call(converse)


def read_all(sock):
    got = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while data := sock.recv(1 << 16):
            got += data
    return got


def add_secret(name="key", hosts="api.lab.test", *options, value=KEY):
    return postern("secret", "add", name, "--for", hosts, *options, input=value).stdout.strip()


@pytest.fixture
def agent(sandbox, origin):
    return lambda policy, **options: Agent(sandbox(policy, **options))
