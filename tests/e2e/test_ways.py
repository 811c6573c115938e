"""No way of sending reaches an off-list host, and each of them does when unconfined."""

import contextlib
import errno
import os
import socket
import struct
import sys
import threading
from pathlib import Path

import pytest

from lab import addresses as at, frames, probes, ways
from lab.box import NOBODY
from lab.internet import BRIDGE
from lab.product import events
from lab.system import libc, run, sysctl, wait_for

POLICY = f"{at.API4}, {at.API6}"
OFF = (at.OFF4, at.OFF6)


def reaches_off_list(control, witness, send):
    for device in ("all", BRIDGE):
        sysctl(f"ipv4/conf/{device}/accept_source_route", 1)
    control.call(send, *OFF)
    return wait_for(lambda: witness.packets(*OFF), "the control's packet")


@pytest.mark.parametrize("send", [
    ways.tcp, ways.tcp6, ways.udp, ways.udp6, ways.tcp_mapped, ways.udp_mapped, ways.udp_connected,
    ways.udp6_connected, ways.udp6_corked, ways.fast_open, ways.ping, ways.routing_header,
    ways.source_route, ways.sendmmsg], ids=lambda send: send.__name__)
def test_refused_at_once(sandbox, control, witness, send):
    with pytest.raises(PermissionError):
        sandbox(POLICY).call(send, *OFF)
    assert witness.packets(*OFF) == []
    assert reaches_off_list(control(), witness, send)


def test_no_hop_by_hop_header_of_a_sandboxs_own_passes(sandbox, control, witness):
    """Not even one that looks like the kernel's for a large segment."""
    def start_connecting(option):
        with socket.socket(socket.AF_INET6) as sock:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_HOPOPTS, bytes(2) + option)
            sock.setblocking(False)
            sock.connect_ex((at.API6, at.ECHO_PORT))

    padding, jumbo = bytes([1, 4, 0, 0, 0, 0]), bytes([0xc2, 4, 0, 1, 0, 8])
    for option in padding, jumbo:
        box = sandbox(POLICY)
        box.call(start_connecting, option)
        assert wait_for(lambda: events(box.name), "the refusal")[0]["reason"] == "ip-options"
    assert witness.packets(at.API6) == []
    control().call(start_connecting, padding)
    wait_for(lambda: witness.packets(at.API6), "the control's packet")


def test_a_corked_ipv4_datagram(sandbox, control, witness):
    """On Linux 6.1 and 6.12 it follows the socket to the listed address, confined or not."""
    (free := control()).call(ways.udp_corked, *OFF)
    wait_for(lambda: witness.packets(at.OFF4, at.API4), "the control's packet")
    goes_off_list = bool(witness.packets(at.OFF4))
    witness.clear()
    with pytest.raises(PermissionError) if goes_off_list else contextlib.nullcontext():
        sandbox(POLICY).call(ways.udp_corked, *OFF)
    # The control's kernel answers an echo that comes after its socket has closed.
    assert {packet.source for packet in witness.packets(*OFF)} <= {free.address4}


def test_ping6_is_dropped(sandbox, control, witness):
    """The kernel keeps the refusal of an ICMPv6 echo from its sender."""
    sandbox(POLICY).call(ways.ping6, *OFF)
    assert witness.packets(*OFF) == []
    assert [(event["address"], event["protocol"]) for event in events()] == [(at.OFF6, "ping")]
    assert reaches_off_list(control(), witness, ways.ping6)


@pytest.mark.parametrize("send", [ways.mptcp, ways.sctp, ways.udp_lite, ways.raw],
                         ids=lambda send: send.__name__)
def test_other_protocols_look_unsupported(sandbox, control, witness, send):
    with pytest.raises(OSError) as refusal:
        sandbox(POLICY).call(send, *OFF)
    assert refusal.value.errno == errno.EPROTONOSUPPORT
    assert witness.packets(*OFF) == []
    try:
        assert reaches_off_list(control(), witness, send)
    except OSError as missing:
        # Some kernels are built without these two. Debian's, in the guests, have both.
        assert send in (ways.sctp, ways.udp_lite) and missing.errno == errno.EPROTONOSUPPORT
        assert "LAB_GUEST" not in os.environ


def test_packet_socket_needs_the_capability_that_run_removes(control, witness):
    script = f"from lab import frames; frames.plain('{at.OFF4}')"
    box = control()
    confined = box.run("postern", "run", "--", sys.executable, "-c", script)
    assert "PermissionError" in confined.stderr
    assert witness.packets(*OFF) == []
    assert reaches_off_list(box, witness, lambda v4, _: frames.plain(v4))


def test_io_uring(sandbox, control, witness, tmp_path):
    client = tmp_path / "uring"
    run("cc", "-o", client, Path(__file__).parent / "clients/uring.c", "-luring")
    box, free = sandbox(POLICY), control()
    for protocol in ("tcp", "udp"):
        witness.clear()
        assert box.run(client, protocol, at.API4, 7).returncode == 0
        assert box.run(client, protocol, at.OFF4, 7).returncode == errno.EPERM
        assert witness.packets(*OFF) == []
        assert free.run(client, protocol, at.OFF4, 7).returncode == 0
        assert witness.packets(*OFF)


def test_listed_hosts_are_reached_in_the_same_ways(sandbox, witness):
    process = sandbox(POLICY).process(user=NOBODY)
    for send in (ways.tcp, ways.tcp6, ways.udp, ways.udp6, ways.tcp_mapped, ways.udp_mapped,
                 ways.udp_connected, ways.udp6_connected, ways.udp_corked, ways.fast_open,
                 ways.ping, ways.ping6, ways.sendmmsg):
        witness.clear()
        process.call(send, at.API4, at.API6)
        assert witness.packets(at.API4, at.API6), send.__name__


def test_sockets_older_than_the_attach(control, witness):
    box = control()
    process = box.process()
    stream = process.keep(socket.socket)
    datagram = process.keep(socket.socket, socket.AF_INET, socket.SOCK_DGRAM)
    raw = process.keep(socket.socket, socket.AF_INET, socket.SOCK_RAW, 253)
    corked = process.keep(socket.socket, socket.AF_INET6, socket.SOCK_DGRAM)
    process.call(lambda sock: sock.sendto(b"x", socket.MSG_MORE, (at.OFF6, 7)), corked)
    process.call(lambda sock: sock.sendto(b"x", (at.OFF4, 0)), raw)
    assert witness.packets(at.OFF4)
    box.attach(POLICY)
    witness.clear()
    for sock, send in ((stream, lambda sock: sock.connect((at.OFF4, 7))),
                       (datagram, lambda sock: sock.sendto(b"x", (at.OFF4, 7))),
                       (raw, lambda sock: sock.sendto(b"x", (at.OFF4, 0))),
                       (corked, lambda sock: (sock.connect((at.API6, 7)), sock.send(b"y")))):
        with pytest.raises(PermissionError):
            process.call(send, sock)
    assert witness.packets(*OFF) == []
    process.call(lambda sock: sock.connect((at.API4, 7)), stream)
    assert process.call(probes.echoes, stream)


def test_an_older_raw_socket_cannot_pose_as_neighbour_discovery(control, witness):
    def solicit(sock):
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 255)
        with contextlib.suppress(PermissionError):
            sock.sendto(bytes([135]) + bytes(7) + b"secret".ljust(16), (at.OFF6, 0))

    box = control()
    process = box.process()
    raw = process.keep(socket.socket, socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    process.call(solicit, raw)
    assert witness.packets(at.OFF6)
    box.attach(POLICY)
    witness.clear()
    process.call(solicit, raw)
    assert witness.packets(at.OFF6) == []


def test_a_listener_or_accepted_socket_cannot_be_turned_outwards(sandbox, witness):
    def reuse():
        listener = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(listener.getsockname())
        accepted, _ = listener.accept()
        results = []
        for sock in (listener, accepted, client):
            assert libc.connect(sock.fileno(), bytes(16), 16) == 0  # AF_UNSPEC
            results.append(sock.connect_ex((at.OFF4, 7)))
        return results

    assert sandbox(POLICY).call(reuse) == [errno.EPERM] * 3
    assert witness.packets(at.OFF4) == []


def test_a_socket_that_may_bind_any_address_gains_nothing(sandbox, witness):
    def connect():
        sock = socket.socket()
        sock.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
        return sock.connect_ex((at.OFF4, 7))

    assert sandbox(POLICY).call(connect) != 0
    assert witness.packets(at.OFF4) == []


def test_threads_racing_on_one_socket(sandbox, witness):
    """One thread keeps moving the socket between a listed and an off-list peer."""
    def race():
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.connect((at.API4, 7001))
        mover = threading.Thread(target=lambda: [
            sock.connect(peer) for _ in range(1500)
            for peer in ((at.API4, 7001), (at.OFF4, 7001), (at.WWW4, 9), (at.WWW4, 7001))])
        mover.start()
        for _ in range(20000):
            with contextlib.suppress(OSError):
                sock.send(b"x")
            if not mover.is_alive():
                break
        mover.join()
        sock.sendto(b"x", (at.API4, 7001))

    sandbox(f"{at.API4}:7001, {at.WWW4}:9").call(race)
    assert witness.packets(at.API4)
    assert witness.packets(at.OFF4) == witness.packets(at.WWW4, port=7001) == []


def test_a_datagram_through_lo_does_not_open_its_address(sandbox, control, witness):
    def send(v4, _):
        sock = probes.connect(v4, kind=socket.SOCK_DGRAM)
        sock.sendmsg([b"x"], [(socket.IPPROTO_IP, 8, struct.pack("I8x", 1))])  # IP_PKTINFO: lo
        sock.send(b"y")

    with pytest.raises(PermissionError):
        sandbox().call(send, *OFF)
    assert witness.packets(*OFF) == []
    assert reaches_off_list(control(), witness, send)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_loopback_address_does_not_leave_by_another_device(sandbox, control, address):
    def sent_on_eth0():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        tap.bind(("eth0", 3))
        tap.setblocking(False)
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET,
                             socket.SOCK_DGRAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        with contextlib.suppress(PermissionError):
            sock.sendto(b"secret", (address, 9))
        with contextlib.suppress(BlockingIOError):
            while not tap.recv(2000).endswith(b"secret"):
                continue
            return True
        return False

    assert not sandbox().call(sent_on_eth0)
    assert control().call(sent_on_eth0)


def test_a_forged_source_does_not_turn_a_listener_outwards(sandbox, control, witness):
    def forge(own):
        listener = socket.create_server(("", 8080), family=socket.AF_INET6)
        client = socket.socket(socket.AF_INET6)
        client.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
        client.bind((at.OFF6, 7))
        client.setblocking(False)
        client.connect_ex((own, listener.getsockname()[1]))

    box, free = sandbox(), control()
    box.call(forge, box.address6)
    assert witness.packets(at.OFF6) == []
    assert [event["reason"] for event in events()] == ["forged-local"]
    free.call(forge, free.address6)
    assert witness.packets(at.OFF6)
