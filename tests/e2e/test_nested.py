"""Containers and network namespaces that are made inside a sandbox."""

import contextlib
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from brokered import WORKSHOP
from containers import confined, echo
from lab import addresses as at
from lab.engines import IMAGE, rootfs
from lab.product import events, will_attach
from lab.system import STATE, ip, run, wait_for

# As docs/sandboxes.md gives them.
NEVER_ROOT = ("--user=1000", "--cap-drop=ALL", "--security-opt=no-new-privileges")
UNCOVERED = ("--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined",
             "--security-opt=systempaths=unconfined")
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
STORAGE = '[storage]\ndriver = "vfs"\n[storage.options.vfs]\nignore_chown_errors = "true"\n'
CONTAINERS = """[containers]
cgroups = "disabled"
default_sysctls = []
default_ulimits = []
[network]
network_backend = "netavark"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
"""


@pytest.fixture(scope="module")
def tun():
    """As most hosts have it."""
    os.mknod(node := STATE / "tun", stat.S_IFCHR, os.makedev(10, 200))
    node.chmod(0o666)
    return f"--device={node}:/dev/net/tun"


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "storage.conf").write_text(STORAGE)
    (tmp_path / "containers.conf").write_text(CONTAINERS)
    (tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    run("tar", "-C", rootfs(), "-cf", tmp_path / "image.tar", ".")
    return (f"-v{tmp_path}:/etc/containers:ro", "-v/etc/alternatives:/etc/alternatives:ro",
            "-v/etc/protocols:/etc/protocols:ro", "-ePATH=/usr/bin:/usr/sbin:/bin",
            "-eCONTAINERS_STORAGE_CONF=/etc/containers/storage.conf", "-eTMPDIR=/tmp",
            "--tmpfs=/var/lib")


def test_rootless_podman_with_a_network_of_its_own(docker, workshop_image, tun, settings, postern,
                                                   witness, upstream):
    def inside(script):
        return docker.shell("outer", script)

    def agent(script):
        return inside(f"podman exec agent sh -c '{script}'")

    docker("network", "create", "--ipv6", "--subnet=fd00:24::/64", "both")
    docker.start("outer", "--network=both", *confined("api.lab.test"), *NEVER_ROOT, *UNCOVERED, tun,
                 *WORKSHOP, *settings, image=workshop_image)
    started = inside("""set -e
        podman import --change 'ENV PATH=/bin' /etc/containers/image.tar inner
        podman network create --ipv6 --subnet 10.77.0.0/24 --subnet fd00:77::/64 team
        podman run -d --network team --name db inner nc -ll -p 5432 -e cat
        podman run -d --network team --name agent inner sleep 600""")
    assert started.returncode == 0, started.stderr
    # Podman 4 turns forwarding on before it has heard of slirp4netns's router.
    inside("podman unshare --rootless-netns sh -c 'ip address add fd00::100/64 dev tap0 nodad && "
           "ip route add ::/0 via fd00::2'")
    assert wait_for(lambda: agent(echo("db", 5432)).returncode == 0)
    assert agent(f"{echo('api.lab.test')} && {echo(at.API4)} && {echo(at.API6)}").returncode == 0
    attempts = (f"{echo(at.OFF4)}; {echo(at.OFF6)}; {echo('off.lab.test')}; "
                f"nslookup -timeout=1 off.lab.test {at.UPSTREAM4}")
    agent(attempts)
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert not [name for name in upstream.names() if name.startswith(("off.", "db"))]
    assert {event.get("address") for event in events("outer")} <= {None, at.OFF4, at.OFF6}

    postern("detach", "outer")
    agent(attempts)
    assert witness.packets(at.OFF4) and witness.packets(at.OFF6)
    assert "off.lab.test" in upstream.names()


def test_proc_is_uncovered_only_where_nobody_can_be_root(docker):
    for left_out in NEVER_ROOT:
        result = docker.run(*confined(), *set(NEVER_ROOT) - {left_out}, *UNCOVERED, IMAGE, "true")
        assert result.returncode and "/proc/sys is writable" in result.stderr
    docker.start("outer", *confined(), *NEVER_ROOT, *UNCOVERED)
    for wrapper in "", "unshare -Urpf --mount-proc":
        result = docker.shell("outer", f"{wrapper} sh -c ': >>/proc/sys/kernel/core_pattern'")
        assert "Permission denied" in result.stderr
    result = docker.shell("outer", "echo ran", "--user=0")
    assert result.returncode and "no process of it may be root" in result.stdout + result.stderr


@pytest.fixture
def inner(internet, clean_slate):
    """Starts a script in a network namespace that a `postern run` has made, with 10.1.1.1 on lo."""
    started = []

    def start(script):
        will_attach()
        started.append(subprocess.Popen(
            ["postern", "run", "--name=job", "--user=nobody", "--allow", "10.1.1.0/24:9", "--",
             "unshare", "-Urn", "sh", "-c",
             f'ip link set lo up; ip address add 10.1.1.1 dev lo; exec python3 -uc "{script}"'],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/"))
        return started[-1]

    yield start
    for each in started:
        each.communicate(timeout=60)


def test_all_within_is_local_and_outlasts_edits_and_restarts(daemon, inner, postern):
    running = daemon()
    process = inner("""
from socket import *
setdefaulttimeout(30)
socket(AF_INET, SOCK_RAW, IPPROTO_ICMP).sendto(bytes(8), ('10.1.1.1', 0))
pairs = []
for port in 53, 9:
    listener = create_server(('10.1.1.1', port))
    pairs.append((create_connection(('10.1.1.1', port)), listener.accept()[0]))
    far, near = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
    far.bind(('10.1.1.1', port))
    near.connect(('10.1.1.1', port))
    pairs.append((near, far))
pairs += [pair[::-1] for pair in pairs[::2]]
for _ in range(3):
    print(sum(near.send(b'x') == len(far.recv(1)) for near, far in pairs))
    __import__('sys').stdin.readline()
""")
    assert process.stdout.readline() == "6\n"
    postern("update", "job")
    running.restart()
    postern("allow", "job", "www.lab.test")
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "6\n"
    postern("quarantine", "job")
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "6\n" and events("job") == []


SEND = ("bash", "-c", f"echo >/dev/tcp/{at.OFF4}/7")


@contextlib.contextmanager
def led_out(pid):
    ip(f"link add outer type veth peer eth0 netns {pid}", "address add 10.201.0.1/24 dev outer",
       "link set outer up")
    run("nsenter", "--net", f"--target={pid}", "ip", "-batch", "-",
        input="address add 10.201.0.2/24 dev eth0\nlink set eth0 up\n"
              "route add default via 10.201.0.1\n")
    yield
    ip("link delete outer")


def test_one_that_was_made_outside_is_held_to_the_policy(postern, witness):
    """Its user can join it, and root has given it a device."""
    with subprocess.Popen([*AS_NOBODY, "unshare", "-Urn", "sh", "-c", "echo; exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as maker:
        maker.stdout.readline()
        handles = [os.open(f"/proc/{maker.pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
        send = ["nsenter", "--preserve-credentials", f"--user=/proc/self/fd/{handles[0]}",
                f"--net=/proc/self/fd/{handles[1]}", *SEND]
        with led_out(maker.pid):
            result = postern("run", "--user=nobody", "--", *send, pass_fds=handles, check=False,
                             cwd="/")
            assert "connect: Operation not permitted" in result.stderr
            assert witness.packets(at.OFF4) == []
            run(*send, pass_fds=handles)
            assert witness.packets(at.OFF4)


def test_in_a_bare_cgroup_an_engine_may_have_made_it(sandbox, control, witness):
    for box, gets_out in (sandbox(""), False), (control(), True):
        with box.popen("unshare", "-Urn", "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE,
                       stdout=subprocess.PIPE) as maker:
            maker.stdout.readline()
            with led_out(maker.pid):
                box.run("nsenter", "--net", f"--target={maker.pid}", *SEND)
                assert bool(witness.packets(at.OFF4)) == gets_out


def test_run_refuses_where_networkd_would_lead_a_stray_veth_out(daemon, postern, control):
    """The kernels of `make test-kernels` have that fault, and newer ones do not."""
    daemon()
    with open("/proc/self/ns/net") as hosts:
        has_fault = not run(*AS_NOBODY, "unshare", "-Urn", "ip", "link", "add", "type", "veth",
                            "peer", "netns", f"/dev/fd/{hosts.fileno()}", check=False,
                            pass_fds=[hosts.fileno()]).returncode
    for path in "netif/state", "network/80-container-ve.network":
        Path("/run/systemd", path).parent.mkdir(parents=True)
        Path("/run/systemd", path).write_text("[Match]\n")
    masks = []
    try:
        result = postern("run", "true", check=False)
        assert result.returncode == 125 * has_fault
        assert ("CVE-2026-31692" in result.stderr) == has_fault
        postern("run", "--tap=tap0", "true")
        assert control("host").attach(check=False).returncode == has_fault
        Path("/etc/systemd/network").mkdir(parents=True, exist_ok=True)
        for mask in (masks := re.findall(r"ln -s /dev/null (\S+);", result.stderr)):
            os.symlink("/dev/null", mask)
        postern("run", "true")
    finally:
        run("rm", "-rf", "/run/systemd", *masks)
