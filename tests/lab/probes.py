"""Small clients, to call inside a sandbox. A refusal is the OSError that the kernel gave."""

import errno
import socket
from pathlib import Path

from .addresses import ECHO_PORT
from .system import SLOWDOWN

TIMEOUT = 5 * SLOWDOWN


def connect(host: str, port: int = ECHO_PORT, family: int = socket.AF_UNSPEC,
            kind: int = socket.SOCK_STREAM) -> socket.socket:
    """Connects to the first address of `host`."""
    family, _, _, _, address = socket.getaddrinfo(host, port, family, kind)[0]
    sock = socket.socket(family, kind)
    sock.settimeout(TIMEOUT)
    sock.connect(address)
    return sock


def listen_with_cookies(address: tuple[str, int]) -> socket.socket:
    """From now on, each listener of this namespace answers with SYN cookies, as in a flood."""
    Path("/proc/sys/net/ipv4/tcp_syncookies").write_text("2")
    return socket.create_server(address)


def echoes(sock: socket.socket, data: bytes = b"\0echo") -> bool:
    sock.sendall(data)
    return sock.recv(len(data)) == data


def tcp_echo(host: str, port: int = ECHO_PORT, family: int = socket.AF_UNSPEC) -> bool:
    with connect(host, port, family) as sock:
        return echoes(sock)


def udp_echo(host: str, port: int = ECHO_PORT, family: int = socket.AF_UNSPEC) -> bool:
    with connect(host, port, family, socket.SOCK_DGRAM) as sock:
        return echoes(sock)


def resolve(name: str, family: int = socket.AF_UNSPEC) -> list[str]:
    """The addresses that glibc finds, in its order."""
    return [found[4][0] for found in socket.getaddrinfo(name, None, family, socket.SOCK_STREAM)]


def passes(host: str, port: int = ECHO_PORT, kind: int = socket.SOCK_STREAM) -> bool:
    """Whether the kernel lets it out; nothing needs to listen."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as sock:
        sock.setblocking(False)
        try:
            sock.connect((host, port))
            sock.send(b"\0")
        except OSError as error:
            # The other two: the daemon aborted it between connect() and send().
            return error.errno not in (errno.EPERM, errno.ECONNABORTED, errno.EDESTADDRREQ)
    return True


def is_aborted(sock: socket.socket) -> bool:
    """True once: reading a socket's error clears it."""
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNABORTED
