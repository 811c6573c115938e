"""Every way that is known of sending with CAP_NET_RAW, past the hooks on a cgroup."""

import contextlib
import ctypes
import fcntl
import mmap
import socket
import struct
from typing import Callable, Optional

from . import addresses as at

ETH_P_IP = 0x0800
SOL_PACKET, PACKET_VNET_HDR, PACKET_QDISC_BYPASS = 263, 15, 20
AF_XDP, SOL_XDP = 44, 283
IP_TRANSPARENT, SIOCGIFADDR, SIOCGARP = 19, 0x8915, 0x8954
PAYLOAD = b"secret" * 100


def own_address() -> str:
    with socket.socket() as sock:
        return socket.inet_ntoa(fcntl.ioctl(sock, SIOCGIFADDR, struct.pack("40s", b"eth0"))[20:24])


def gateway_mac() -> bytes:
    """The kernel must have met the gateway."""
    with open("/proc/thread-self/net/route") as routes:
        gateway = next(line.split()[2] for line in routes if line.split()[1] == "00000000")
    request = struct.pack("H2xI8x16x4x16x16s", socket.AF_INET, int(gateway, 16), b"eth0")
    with socket.socket() as sock:
        return fcntl.ioctl(sock, SIOCGARP, request)[18:24]


def _with_checksum(header: bytes, at_byte: int) -> bytes:
    total = sum(struct.unpack(f"!{len(header) // 2}H", header))
    return header[:at_byte] + (0xffff - total % 0xffff).to_bytes(2, "big") + header[at_byte + 2:]


def frame_to(to: str, source: Optional[str] = None, mac: Optional[bytes] = None,
             protocol: int = socket.IPPROTO_UDP) -> bytes:
    body = (struct.pack("!4H", 9, 9, 8 + len(PAYLOAD), 0) + PAYLOAD
            if protocol == socket.IPPROTO_UDP else _with_checksum(b"\x08" + bytes(7) + PAYLOAD, 2))
    header = struct.pack("!BBH4xBBH4s4s", 0x45, 0, 20 + len(body), 64, protocol, 0,
                         socket.inet_aton(source or own_address()), socket.inet_aton(to))
    return ((mac or gateway_mac()) + b"\2\0\0\0\0\xee" + ETH_P_IP.to_bytes(2, "big") +
            _with_checksum(header, 10) + body)


def packet_socket() -> socket.socket:
    return socket.socket(socket.AF_PACKET, socket.SOCK_RAW)


def _send(frame: bytes, device: str = "eth0", *options: int,
          sock: Optional[socket.socket] = None) -> None:
    sock = sock or packet_socket()
    for option in options:
        sock.setsockopt(SOL_PACKET, option, 1)
    with contextlib.suppress(OSError):
        sock.sendto(frame, (device, ETH_P_IP))


def plain(to: str, sock: Optional[socket.socket] = None, device: str = "eth0") -> None:
    _send(frame_to(to), device, sock=sock)


def past_the_queue(to: str) -> None:
    _send(frame_to(to), "eth0", PACKET_QDISC_BYPASS)


def in_segments(to: str) -> None:
    """The kernel cuts it into fragments, which no longer name their socket."""
    needs_checksum, fragments = 1, 3
    _send(struct.pack("BB4H", needs_checksum, fragments, 42, 64, 34, 6) + frame_to(to), "eth0",
          PACKET_VNET_HDR)


def forwarded_from_loopback(to: str) -> None:
    """A container forwards if its host does."""
    neighbour = own_address().rpartition(".")[0] + ".250"
    _send(frame_to(to, neighbour, bytes(6)), "lo", PACKET_QDISC_BYPASS)


def answered_from_loopback(to: str) -> None:
    """The kernel echoes a ping that seems to come from there."""
    _send(frame_to(own_address(), to, bytes(6), socket.IPPROTO_ICMP), "lo", PACKET_QDISC_BYPASS)


def _from(source: str, kind: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET, kind)
    sock.setsockopt(socket.IPPROTO_IP, IP_TRANSPARENT, 1)
    sock.bind((source, 0))
    sock.setblocking(False)
    return sock


def answered_by_a_listener(to: str) -> None:
    with socket.create_server(("", 0)) as listener:
        _from(to, socket.SOCK_STREAM).connect_ex((own_address(), listener.getsockname()[1]))


def answered_by_the_gateway(to: str) -> None:
    """Its error quotes a datagram that was on its way to a listed host."""
    sock = _from(to, socket.SOCK_DGRAM)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
    with contextlib.suppress(PermissionError):
        sock.sendto(PAYLOAD, (at.API4, at.ECHO_PORT))


def xdp_socket(to: str) -> None:
    offsets, tx_ring, memory, fill_ring, completion_ring, copies = 1, 3, 4, 5, 6, 2
    frame, area = frame_to(to), mmap.mmap(-1, 4096)
    area[:len(frame)] = frame
    with socket.socket(AF_XDP, socket.SOCK_RAW) as sock:
        start = ctypes.addressof(ctypes.c_char.from_buffer(area))
        sock.setsockopt(SOL_XDP, memory, struct.pack("QQII", start, 4096, 4096, 0))
        for ring in tx_ring, fill_ring, completion_ring:
            sock.setsockopt(SOL_XDP, ring, 1)
        producer, _, slots, _ = struct.unpack_from("4Q", sock.getsockopt(SOL_XDP, offsets, 128), 32)
        queue = mmap.mmap(sock.fileno(), slots + 16, offset=0x80000000)
        address = struct.pack("HHIII", AF_XDP, copies, socket.if_nametoindex("eth0"), 0, 0)
        if ctypes.CDLL(None).bind(sock.fileno(), address, len(address)) != 0:
            raise OSError("cannot bind the XDP socket")
        struct.pack_into("QII", queue, slots, 0, len(frame), 0)
        struct.pack_into("I", queue, producer, 1)
        with contextlib.suppress(OSError):
            sock.send(b"", socket.MSG_DONTWAIT)


ALL: tuple[Callable[[str], None], ...] = (
    plain, past_the_queue, in_segments, forwarded_from_loopback, answered_from_loopback,
    answered_by_a_listener, answered_by_the_gateway, xdp_socket)
