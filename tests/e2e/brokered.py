"""What the tests of the broker share."""

import base64
import contextlib
import os
import socket
import ssl

import pytest

from containers import CONFIG
from lab import probes
from lab.engines import rootfs
from lab.product import postern, postern_json
from lab.servers import certificate
from lab.system import STATE

KEY = "made-up-key-0123456789"
API = "https://api.lab.test"
INSPECTED = "api.lab.test:80-9999+inspect"
STATUS = "curl -sSm30 -o /dev/null -w '%{http_code} ' "
WORKSHOP = ("-v/usr:/usr:ro", "-ePATH=/usr/bin:/bin:/usr/local/bin", "-eHOME=/tmp", "-w/tmp")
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


def lent(script, *options, policy="api.lab.test", **more):
    """What a script prints, with the placeholder of the secret `key` in $K."""
    return postern("run", "--allow", policy, "--secret=K=key", *options, "--", "sh", "-c", script,
                   **more).stdout


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def assert_absent(value, found, user="agent"):
    """In each form that the broker makes of it."""
    forms = (value, basic(f"{user}:{value}")[len("Basic "):], basic(value)[len("Basic "):])
    assert found and not [form for form in forms if form.rstrip("=") in found]


@pytest.fixture
def workshop_image(docker):
    """With WORKSHOP, a container of it has this machine's programs."""
    root = rootfs("workshop")
    if not os.path.lexists(root / "lib64"):
        for link in "lib", "lib64":
            (root / link).symlink_to(f"usr/{link}")
        docker.import_image("workshop", root)
    return "workshop"


@pytest.fixture
def agent(sandbox, origin):
    return lambda policy, **options: Agent(sandbox(policy, **options))
