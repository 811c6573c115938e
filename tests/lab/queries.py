"""DNS clients with full control of the message, to call inside a sandbox."""

import socket
import struct
from typing import Iterable, Optional

import dns.edns
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype

from .addresses import UPSTREAM4
from .probes import TIMEOUT, connect

NOERROR, SERVFAIL, NXDOMAIN = dns.rcode.NOERROR, dns.rcode.SERVFAIL, dns.rcode.NXDOMAIN


def question(name: str, kind: str = "A", edns: bool = True) -> dns.message.Message:
    return dns.message.make_query(name, kind, use_edns=0 if edns else False)


def ask(name: str, kind: str = "A", server: str = UPSTREAM4, tcp: bool = False,
        edns: bool = True) -> dns.message.Message:
    send = dns.query.tcp if tcp else dns.query.udp
    return send(question(name, kind, edns), server, timeout=2 * TIMEOUT)


def udp_socket() -> socket.socket:
    sock = connect(UPSTREAM4, 53, kind=socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    return sock


def tcp_socket() -> socket.socket:
    sock = connect(UPSTREAM4, 53)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def quick_wire(name: str) -> bytes:
    """An A query, for tests that need many."""
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack("!6H", 0, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def quick_reply(wire: bytes, found: Iterable[str]) -> bytes:
    """Upstream's reply to an A query, likewise."""
    records = [b"\xc0\x0c\0\1\0\1\0\0\1\0\0\4" + socket.inet_aton(address) for address in found]
    asked = wire[12:wire.index(b"\0", 12) + 5]
    return wire[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0) + asked + b"".join(records)


def rcodes(names: Iterable[str]) -> list[int]:
    """Asks for each in turn."""
    with udp_socket() as sock:
        return [sock.send(quick_wire(name)) and sock.recv(4096)[3] & 15 for name in names]


def leave_pending(asked: Iterable[str]) -> list[str]:
    """Returns the questions that failed at once. Each refusal of off.lab.test paces it."""
    failed = []
    sock = udp_socket()
    for name in asked:
        sock.send(quick_wire(name))
        sock.send(quick_wire("off.lab.test"))
        while sock.recv(512)[3] & 15 == SERVFAIL:
            failed.append(name)
    return failed


def framed(wire: bytes) -> bytes:
    return len(wire).to_bytes(2, "big") + wire


def read_framed(sock: socket.socket) -> Optional[dns.message.Message]:
    """None once the peer has closed."""
    with sock.makefile("rb", buffering=0) as stream:
        head = stream.read(2)
        wire = b""
        while len(wire) < int.from_bytes(head, "big"):
            wire += stream.read(int.from_bytes(head, "big") - len(wire))
    return dns.message.from_wire(wire) if head else None


def addresses(reply: dns.message.Message) -> list[str]:
    return [record.address for records in reply.answer for record in records
            if records.rdtype in (dns.rdatatype.A, dns.rdatatype.AAAA)]


def excuse(reply: dns.message.Message) -> str:
    """The text of its Extended DNS Error."""
    return "".join(option.text for option in reply.options if option.otype == dns.edns.EDE)
