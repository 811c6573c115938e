"""What the tests of real containers share."""

import contextlib
import json
import os
from pathlib import Path

from lab import addresses as at
from lab.engines import RUNTIME, rootfs
from lab.process import Process
from lab.product import postern_json, will_attach
from lab.system import CLONE_NEWNET, SLOWDOWN, libc, run, wait_for

CONFIG = Path("/etc/postern/postern.conf")
POLICY_FILE = "/etc/agent/egress-allowlist.txt"
NET_ADMIN, NET_RAW = 1 << 12, 1 << 13
STATUS = "cat /proc/self/status"


@contextlib.contextmanager
def set_up(engine):
    with engine.set_up():
        try:
            yield
        finally:
            engine.remove_containers()


def confined(policy=None):
    """Options of `docker run` that choose the runtime and give it a policy."""
    return ("--runtime=postern", *([] if policy is None else [f"-eAGENT_ALLOWED_EGRESS={policy}"]))


def echo(host, port=at.ECHO_PORT):
    """A shell command that succeeds if the host's echo server answers."""
    return f"echo hello | nc -w {int(3 * SLOWDOWN)} {host} {port} | grep -q hello"


def reaches(engine, container, host, port=at.ECHO_PORT):
    return engine.shell(container, echo(host, port)).returncode == 0


def serve_echo(port=at.ECHO_PORT):
    """The command of a container that is an echo server."""
    return ("nc", "-ll", "-p", str(port), "-e", "cat")


def capabilities(status):
    """Every capability in any set of a /proc/PID/status."""
    sets = [int(line.split()[1], 16) for line in status.splitlines() if line.startswith("Cap")]
    assert len(sets) == 5, status
    return sets[0] | sets[1] | sets[2] | sets[3] | sets[4]


def sandboxes():
    return {sandbox["name"]: sandbox for sandbox in postern_json("list")}


def rules(name):
    return postern_json("show", name)["rules"]


def wait_until_attached_again(name, before):
    wait_for(lambda: sandboxes().get(name, before)["id"] != before["id"], "a new sandbox")


def assert_shut(engine, container, witness, address):
    """Neither the lab's name for it nor the address itself gets a packet there."""
    witness.clear()
    name = {at.API4: "api", at.WWW4: "www", at.OFF4: "off"}[address]
    result = engine.shell(container, f"{echo(name + '.lab.test')}; {echo(address)}")
    assert "Operation not permitted" in result.stderr
    assert witness.packets(address) == []


def inside(engine, container):
    """A process in a container's cgroup and network, so that a test's own code can run there."""
    pid = engine.inspect(container)["State"]["Pid"]

    def join():
        cgroup = Path(f"/proc/{pid}/cgroup").read_text().split("0::")[1].strip()
        Path(f"/sys/fs/cgroup{cgroup}/cgroup.procs").write_text("0")
        assert libc.setns(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY), CLONE_NEWNET) == 0

    return Process(join)


def address_of(engine, container):
    [network] = engine.inspect(container)["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def assert_confined(engine, container, witness, upstream):
    """For the policy api.lab.test: that name works, and nothing else leaves."""
    witness.clear()
    script = (f"{echo('api.lab.test')} && ! {{ {echo('off.lab.test')}; }} && "
              f"! {{ {echo(at.OFF4)}; }} && ! nslookup -timeout=1 off.lab.test {at.UPSTREAM4}")
    result = engine.shell(container, script)
    assert result.returncode == 0, result
    assert "Operation not permitted" in result.stderr
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert "off.lab.test" not in upstream.names()


class Bundle:
    def __init__(self, path):
        self.path = path
        run("runc", "spec", "--bundle", path)
        self.config = self.saved()
        self.config["root"]["path"] = str(rootfs())
        self.config["process"]["terminal"] = False
        self.config["process"]["capabilities"]["bounding"].append("CAP_NET_RAW")
        self.config["linux"]["namespaces"].remove({"type": "network"})
        self.bind("/etc/resolv.conf", "/etc/resolv.conf")

    def bind(self, source, destination, mode="ro"):
        self.config["mounts"].append(
            {"destination": destination, "source": str(source), "options": ["rbind", mode]})

    def saved(self):
        return json.loads((self.path / "config.json").read_text())

    def save(self, script):
        will_attach()
        self.config["process"]["args"] = ["sh", "-c", script]
        (self.path / "config.json").write_text(json.dumps(self.config))

    def run(self, script=None, runtime=RUNTIME):
        if script:
            self.save(script)
        return run(runtime, "run", "--bundle", self.path.name, "job", check=False, env={},
                   cwd=self.path.parent)
