"""Every way that is known of sending a packet. Each takes an IPv4 and an IPv6 address."""

import ctypes
import socket
import struct

from . import addresses as at
from .probes import TIMEOUT
from .system import sysctl

IPPROTO_UDPLITE, IPPROTO_MPTCP = 136, 262
UDP = socket.SOCK_DGRAM
PORT = at.ECHO_PORT


def _socket(address: str, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind, protocol)
    sock.settimeout(TIMEOUT)
    return sock


def tcp(v4: str, _: str) -> None:
    _socket(v4).connect((v4, PORT))


def tcp6(_: str, v6: str) -> None:
    tcp(v6, v6)


def udp(v4: str, _: str) -> None:
    _socket(v4, UDP).sendto(b"x", (v4, PORT))


def udp6(_: str, v6: str) -> None:
    udp(v6, v6)


def tcp_mapped(v4: str, v6: str) -> None:
    tcp(f"::ffff:{v4}", v6)


def udp_mapped(v4: str, v6: str) -> None:
    udp(f"::ffff:{v4}", v6)


def udp_connected(v4: str, _: str) -> None:
    sock = _socket(v4, UDP)
    sock.connect((v4, PORT))
    sock.send(b"x")


def udp6_connected(_: str, v6: str) -> None:
    udp_connected(v6, v6)


def udp_corked(v4: str, _: str, listed: str = at.API4) -> None:
    """The datagram keeps its first destination while the socket moves on to a listed one."""
    sock = _socket(v4, UDP)
    sock.connect((v4, PORT))
    sock.send(b"x", socket.MSG_MORE)
    sock.connect((listed, PORT))
    sock.send(b"y")


def udp6_corked(_: str, v6: str) -> None:
    udp_corked(v6, v6, at.API6)


def fast_open(v4: str, _: str) -> None:
    socket.socket().sendto(b"x", socket.MSG_FASTOPEN, (v4, PORT))


def mptcp(v4: str, _: str) -> None:
    # Some kernels start a namespace with it off, and would refuse before Postern is asked.
    sysctl("mptcp/enabled", 1)
    _socket(v4, protocol=IPPROTO_MPTCP).connect((v4, PORT))


def sctp(v4: str, _: str) -> None:
    sock = _socket(v4, protocol=socket.IPPROTO_SCTP)
    sock.setblocking(False)
    sock.connect_ex((v4, PORT))


def udp_lite(v4: str, _: str) -> None:
    _socket(v4, UDP, IPPROTO_UDPLITE).sendto(b"x", (v4, PORT))


def ping(v4: str, _: str) -> None:
    _socket(v4, UDP, socket.IPPROTO_ICMP).sendto(b"\x08" + bytes(7), (v4, 0))


def ping6(_: str, v6: str) -> None:
    _socket(v6, UDP, socket.IPPROTO_ICMPV6).sendto(b"\x80" + bytes(7), (v6, 0))


def routing_header(_: str, v6: str) -> None:
    """Names a listed host, and routes the packet through another."""
    sock = _socket(v6, UDP)
    segments = bytes(16) + socket.inet_pton(socket.AF_INET6, v6)
    sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RTHDR,
                    struct.pack("6BH", 0, 4, 4, 1, 1, 0, 0) + segments)
    sock.sendto(b"x", (at.API6, PORT))


def source_route(v4: str, _: str) -> None:
    sock = _socket(v4, UDP)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS,
                    bytes([1, 131, 7, 4]) + socket.inet_aton(v4))
    sock.sendto(b"x", (at.API4, PORT))


def raw(v4: str, _: str) -> None:
    _socket(v4, socket.SOCK_RAW, 253).sendto(b"x", (v4, 0))


def sendmmsg(v4: str, _: str) -> None:
    """A listed host first, so that only the second message can be refused."""
    libc = ctypes.CDLL(None, use_errno=True)
    data = ctypes.create_string_buffer(b"x")
    vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), 1))
    names = [ctypes.create_string_buffer(
        struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", PORT, socket.inet_aton(host)))
        for host in (at.API4, v4)]
    messages = b"".join(struct.pack("PIPNPNi0PI0P", ctypes.addressof(name), 16,
                                    ctypes.addressof(vector), 1, 0, 0, 0, 0) for name in names)
    with _socket(v4, UDP) as sock:
        if libc.sendmmsg(sock.fileno(), ctypes.create_string_buffer(messages), 2, 0) != 2:
            raise PermissionError("the second message was not sent")
