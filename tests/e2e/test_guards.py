"""What no socket hook sees: packet sockets, taps, and what `attach --cgroup` must refuse."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from containers import CONFIG, Bundle, echo, sandboxes
from lab import addresses as at, frames, probes
from lab.box import NOBODY
from lab.internet import BRIDGE
from lab.kernel import PINS, filters
from lab.product import daemon_pid, events, postern
from lab.system import descriptors_of, ip, run, short_of_descriptors, sysctl, wait_for

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454ca, 0x1002
ONLY_RAW = ("setpriv", "--bounding-set=-all,+net_raw")


def forwarding(box):
    with box.netns.entered():
        sysctl("ipv4/ip_forward", 1)
    return box


def test_no_frame_leaves_and_no_answer_is_drawn(sandbox, control, witness):
    box, free = forwarding(sandbox(at.API4)), forwarding(control())
    for send in frames.ALL:
        witness.clear()
        box.call(send, at.OFF4)
        assert witness.packets(at.OFF4) == [], send.__name__
        free.call(send, at.OFF4)
        wait_for(lambda: witness.packets(at.OFF4), f"the control of {send.__name__}")
    assert {event["reason"] for event in events(box.name)} == {"packet-socket", "forged-local"}
    assert box.call(probes.tcp_echo, at.API4) and box.call(probes.udp_echo, at.API4)


def test_an_older_socket_is_held_and_detach_leaves_nothing(control, witness):
    def all_filters():
        with box.netns.entered():
            inside = filters()
        return inside + filters()

    box = control()
    process = box.process()
    wait_for(lambda: not all_filters(), "the kernel to remove an earlier test's devices")
    older = process.keep(frames.packet_socket)
    box.attach(at.API4)
    process.call(frames.plain, at.OFF4, older)
    assert witness.packets(at.OFF4) == [] and all_filters() != []
    postern("detach", box.name)
    assert all_filters() == []
    wait_for(lambda: process.call(frames.plain, at.OFF4, older) or witness.packets(at.OFF4))


def test_a_shared_namespace_is_guarded_until_its_last_sandbox_ends(sandbox, control, witness):
    first = sandbox()
    second, free = sandbox(netns=first), control(first)
    with first.netns.entered():
        run(*"tc filter add dev eth0 egress prio 9 bpf bytecode".split(), "1,6 0 0 0")
    postern("detach", first.name)
    second.call(frames.plain, at.OFF4)
    assert witness.packets(at.OFF4) == []
    second.remove()
    wait_for(lambda: free.call(frames.plain, at.OFF4) or witness.packets(at.OFF4), "its end")
    with first.netns.entered():
        assert filters() == [("eth0", "clsact"), ("eth0", "egress", 9)], "only what was another's"


def add_device(box, number):
    ip(f"link add more{number} master {BRIDGE} up type veth "
       f"peer eth{number} netns {box.netns.name}")
    with box.netns.entered():
        ip(f"address add 10.200.250.{number}/32 dev eth{number}", f"link set eth{number} up")


def echo_from(address):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((address, 0))
        try:
            return sock.sendto(b"x", (at.API4, 9))
        except PermissionError:
            return False


@pytest.mark.host_only
def test_the_guard_holds_without_the_daemon_and_follows_new_devices(daemon, sandbox, witness):
    running = daemon()
    box = sandbox(at.API4)
    running.kill()
    box.call(frames.past_the_queue, at.OFF4)
    add_device(box, 1)
    running.start()
    add_device(box, 2)
    for number in 1, 2:
        wait_for(lambda: box.call(echo_from, f"10.200.250.{number}"), "its new address")
        box.call(frames.plain, at.OFF4, None, f"eth{number}")
    assert witness.packets(at.OFF4) == []
    postern("detach", box.name)
    wait_for(lambda: box.call(frames.plain, at.OFF4, None, "eth2") or witness.packets(at.OFF4))


def notices():
    """How many bytes of them wait for the daemon, and how many were lost."""
    waiting = [line.split() for line in Path("/proc/net/netlink").read_text().splitlines()[1:]]
    [counts] = [(int(row[4]), int(row[8])) for row in waiting
                if row[3] == "00000011" and f"socket:[{row[9]}]" in descriptors_of(daemon_pid())]
    return counts


@pytest.mark.host_only
@pytest.mark.parametrize("spare", range(4))
def test_a_daemon_that_is_short_of_descriptors_cuts_nothing_off_and_catches_up(daemon, sandbox,
                                                                               witness, spare):
    running = daemon()
    box = sandbox(at.API4)
    with short_of_descriptors(running.pid, spare):
        add_device(box, 3 + spare)
        wait_for(lambda: notices() == (0, 0), "the daemon to hear of the device")
        assert box.call(probes.tcp_echo, at.API4) and box.call(probes.udp_echo, at.API4)
    wait_for(lambda: box.call(echo_from, f"10.200.250.{3 + spare}"), "its new address")
    wait_for(lambda: (f"more{3 + spare}", "ingress", 1) in filters(), "its new device's guard")
    box.call(frames.plain, at.OFF4, None, f"eth{3 + spare}")
    assert witness.packets(at.OFF4) == []


@pytest.mark.host_only
def test_a_tap_driver_that_came_in_a_shortage_is_listed_after_it(daemon):
    def drivers():
        return run("bpftool", "map", "dump", "pinned", PINS / "tap_majors").stdout

    ip(f"link add link {BRIDGE} name first type macvtap", "link delete first")
    running = daemon()
    listed = drivers()
    with short_of_descriptors(running.pid):
        run("bpftool", "map", "update", "pinned", PINS / "tap_majors", "key", *[0] * 4,
            "value", *[0] * 16)
        assert drivers() != listed
        ip(f"link add link {BRIDGE} name second type macvtap", "link delete second")
        wait_for(lambda: notices() == (0, 0), "the daemon to hear of the device")
    wait_for(lambda: drivers() == listed, "the driver to be listed")


@pytest.mark.host_only
def test_a_sandbox_cannot_wake_the_daemon_through_its_device(daemon, sandbox):
    def switch_modes():
        add, drop = 1, 2
        with frames.packet_socket() as sock:
            for mode in (1, 2) * 200:  # promiscuous, and all multicast
                for change in add, drop:
                    sock.setsockopt(frames.SOL_PACKET, change,
                                    struct.pack("iHH8x", socket.if_nametoindex("eth0"), mode, 0))

    wait_for(lambda: not filters(), "the kernel to remove an earlier test's devices")
    running = daemon()
    box = sandbox()
    running.process.send_signal(signal.SIGSTOP)
    box.call(switch_modes)
    queued, lost = notices()
    running.process.send_signal(signal.SIGCONT)
    assert queued < 50000 and lost == 0


def attach_as_it_is(box, *more):
    return postern(*(word for word in box.attach_arguments() if word != "--weak"), *more,
                   check=False)


def start_in(box, *prefix, **options):
    process = box.popen(*prefix, "sleep", 600, **options)
    wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n", "it to start")


def open_tap(name):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return fd


def test_attach_refuses_a_cgroup_that_it_cannot_hold(control):
    def refusal(box):
        result = attach_as_it_is(box)
        assert result.returncode == 1 and "--weak" in result.stderr and sandboxes() == {}
        return result.stderr

    start_in(box := control())
    assert "CAP_NET_ADMIN" in refusal(box)
    start_in(box := control("host"), *ONLY_RAW)
    assert "on the host's network" in refusal(box)
    start_in(box := control(), *ONLY_RAW)
    ip(f"link add link {BRIDGE} name direct netns {box.netns.name} up type macvlan")
    assert "direct is no veth" in refusal(box)
    with box.netns.entered():
        assert filters() == []
    start_in(box := control(), user=NOBODY, env={"KEY": "postern_handle_" + "0" * 32})
    assert "handle" in refusal(box)
    start_in(box := control(), user=NOBODY, pass_fds=[tap := open_tap("passing")])
    os.close(tap)
    assert "tap" in refusal(box)
    assert attach_as_it_is(box, "--weak").returncode == 0
    assert "tap" in sandboxes()[box.name]["weak_reasons"][0]
    postern("detach", box.name)
    CONFIG.write_text("weak = mark\n")
    try:
        assert "warning: it has a tun" in attach_as_it_is(box).stderr
        assert sandboxes()[box.name]["weak"]
    finally:
        CONFIG.unlink()


def test_attach_takes_a_cgroup_that_it_can_hold_and_says_what_it_did_not_check(control):
    start_in(box := control(), *ONLY_RAW)
    start_in(box, "unshare", "--user", "--map-root-user", "--net", user=NOBODY)
    start_in(box, "bash", "-c", 'exec -a runsc-sandbox "$@"', "-", user=NOBODY)
    result = attach_as_it_is(box)
    assert result.returncode == 0 and "checked 3 processes, but not those" in result.stderr
    assert not sandboxes()[box.name]["weak"]


def start_gvisor(box, directory):
    """Its own stack takes over the box's device, and sends from a packet socket."""
    directory.mkdir()
    bundle = Bundle(directory)
    bundle.config["linux"]["namespaces"].append({"type": "network", "path": str(box.netns.path)})
    bundle.save(f"{echo(at.OFF4)}; echo tried; sleep 600")
    # It takes a file in that directory for a sign of the host's namespace.
    process = box.popen("unshare", "--mount", "sh", "-c",
                        "mount -t tmpfs tmpfs /proc/sys/net/core && exec runsc --ignore-cgroups "
                        f"--root={directory}/state run --bundle={directory} job",
                        stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "tried\n"


@pytest.mark.host_only
def test_gvisor_is_refused_and_gets_nothing_out_if_it_comes_later(sandbox, control, witness,
                                                                  tmp_path):
    start_gvisor(sandbox(), tmp_path / "confined")
    assert witness.packets(at.OFF4) == []
    start_gvisor(free := control(), tmp_path / "free")
    assert witness.packets(at.OFF4)
    result = attach_as_it_is(free)
    assert result.returncode == 1 and "gVisor" in result.stderr


@pytest.fixture
def tap(internet):
    """It leads to the lab's internet, and needs no capability."""
    ip(f"tuntap add owned mode tap user {NOBODY}", f"link set owned master {BRIDGE} up")
    yield "owned"
    ip("link delete owned")


def test_a_command_cannot_open_a_tap_of_the_host(control, witness, tap, tmp_path, mount):
    mount("-t", "tmpfs", "tmpfs", tmp_path)
    os.mknod(node := tmp_path / "tun", 0o20000, os.makedev(10, 200))
    node.chmod(0o666)
    box = control()
    frame = box.call(frames.frame_to, at.OFF4)
    request = struct.pack("16sH22x", tap.encode(), TAP_WITHOUT_HEADER)
    guest = ("/usr/bin/python3", "-I", "-c",
             f"import fcntl, os, time; fd = os.open('{node}', os.O_RDWR)\n"
             f"fcntl.ioctl(fd, {TUNSETIFF}, {request})\n"
             f"for _ in range(10): os.write(fd, {frame}); time.sleep(0.02)")
    result = postern("run", "--name=vm", "--user", NOBODY, "--", *guest, check=False)
    assert "Operation not permitted" in result.stderr and "tap-device" in result.stderr
    assert witness.packets(at.OFF4) == []
    wait_for(lambda: control("host").run(*guest, user=NOBODY, check=True) and
             witness.packets(at.OFF4), "the control's frame")

    fd = open_tap(tap)
    result = postern("run", "--", "echo", "ran", pass_fds=[fd], check=False)
    os.close(fd)
    assert (result.returncode, result.stdout) == (125, "") and "inherit" in result.stderr


def test_a_macvtap_is_closed_and_a_tap_that_leads_nowhere_is_not(sandbox, control, tmp_path, mount):
    box, free = sandbox(netns="host"), control("host")
    mount("-t", "tmpfs", "tmpfs", tmp_path)
    ip(f"link add link {BRIDGE} name guest up type macvtap")
    try:
        [numbers] = Path("/sys/class/net/guest/macvtap").glob("*/dev")
        os.mknod(node := tmp_path / "tap", 0o20600,
                 os.makedev(*map(int, numbers.read_text().split(":"))))
        assert free.call(os.open, node, os.O_RDWR)
        with pytest.raises(PermissionError):
            box.call(os.open, node, os.O_RDWR)
        os.mkfifo(tmp_path / "unreadable")
        mount("--bind", tmp_path / "unreadable", "/proc/devices")
        assert control().attach("", "--weak").returncode == 0  # the daemon reads the list again
        with pytest.raises(PermissionError):
            box.call(os.open, node, os.O_RDWR)
    finally:
        ip("link delete guest")
    inner = box.run("unshare", "--net", "sh", "-c", "ip tuntap add inner mode tap && ip -j link")
    assert "inner" in [link["ifname"] for link in json.loads(inner.stdout)]


def test_a_command_cannot_have_an_engine_or_dbus_act_for_it(tmp_path):
    ask = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    for name, is_hidden in ("docker.sock", True), ("bus", True), ("database.sock", False):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(tmp_path / name))
            server.listen()
            command = ("--", sys.executable, "-c", ask, tmp_path / name)
            assert bool(postern("run", *command, check=False).returncode) == is_hidden, name
            if name == "bus":
                assert "warning: it can have an engine" in postern("run", "--weak", *command).stderr
