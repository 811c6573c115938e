"""Thousands of boxes. They are routed, since a bridge has only 1,024 ports."""

import contextlib
import ipaddress
import select
import socket
import struct
import time

from lab import addresses as at
from lab.box import Box
from lab.process import Process
from lab.queries import quick_wire
from lab.system import Cgroup, Netns, ip, sysctl

FIRST = ipaddress.ip_address("10.201.0.1")
HOST_MAC, BOX_MAC = "02:00:00:02:00:01", "02:00:00:02:00:02"
CLOSED_PORT = 9


class Member(Box):
    def __init__(self, number: int) -> None:
        self.name = f"member{number}"
        self.cgroup, self.netns = Cgroup(self.name), Netns(self.name)
        self.address4 = str(FIRST + number)
        self._processes = []


def gather(first: int, end: int) -> list[Member]:
    members = [Member(number) for number in range(first, end)]
    sysctl("ipv6/conf/default/disable_ipv6", 1)  # or each link adds routes that all others scan
    ip(*(line for each in members for line in (
        f"link add {each.name} address {HOST_MAC} up type veth "
        f"peer eth0 address {BOX_MAC} netns {each.name}",
        f"route add {each.address4} dev {each.name}",
        f"neighbour add {each.address4} lladdr {BOX_MAC} dev {each.name}")))
    sysctl("ipv6/conf/default/disable_ipv6", 0)
    for each in members:
        with each.netns.entered():
            ip("link set lo up", "link set eth0 addrgenmode none", "link set eth0 up",
               f"address add {each.address4}/32 dev eth0",
               f"neighbour add {at.GATEWAY4} lladdr {HOST_MAC} dev eth0",
               f"route add default via {at.GATEWAY4} dev eth0 onlink", "link show eth0")
    ip(*(f"link show {each.name}" for each in members))
    return members


def _use_network(name: str, confined: bool) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(5)
        sock.sendto(quick_wire(name), (at.NSD4, 53))
        reply = sock.recv(512)
        assert reply[3] & 15 == 0, f"{name} does not resolve"
        try:
            sock.sendto(b"", (at.OFF4, CLOSED_PORT))
            assert not confined, "a filter let a packet through"
        except PermissionError:
            assert confined
    with socket.socket() as sock:
        sock.settimeout(5)
        assert sock.connect_ex((socket.inet_ntoa(reply[-4:]), at.ECHO_PORT)) == 0
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _visit(members: list[Member], name: str, confined: bool) -> None:
    for each in members:
        each.enter()
        _use_network(name, confined)


def visit(members: list[Member], name: str = "api.lab.test", confined: bool = True) -> None:
    """Each resolves `name`, connects to it, and tries the off-list host."""
    with Process(lambda: None) as visitor:
        visitor.timeout = 120
        visitor.call(_visit, members, name, confined)


def open_sockets(members: list[Member]) -> list[socket.socket]:
    return [each.enter() or socket.socket(type=socket.SOCK_DGRAM) for each in members]


def await_answers(socks: list[socket.socket]) -> float:
    """Asks in each sandbox until it has an answer. Returns the time when the last one did."""
    wire = quick_wire("api.lab.test")
    deadline = time.monotonic() + 20
    for sock in socks:
        waiting = select.poll()
        waiting.register(sock, select.POLLIN)
        while waiting.poll(0):
            sock.recv(512)
        while True:
            assert time.monotonic() < deadline, "DNS has not come back"
            with contextlib.suppress(PermissionError):
                sock.sendto(wire, (at.NSD4, 53))
            if waiting.poll(5) and sock.recv(512)[3] & 15 == 0:
                break
    return time.monotonic()
