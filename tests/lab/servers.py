"""Servers of the lab's internet. They are threads, so a test can see and steer them directly."""

import contextlib
import functools
import http.server
import os
import socket
import ssl
import threading
from pathlib import Path
from typing import Any, Callable, NamedTuple, Optional

from .system import STATE, Netns, run


def in_thread(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    """A peer that goes away is no fault of a server's: it just ends the thread."""
    def guarded() -> None:
        with contextlib.suppress(OSError, EOFError):
            function(*arguments)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


class Server:
    """Listens until close(), on the host if `netns` is None. "::" takes IPv4 as well."""

    def __init__(self, netns: Optional[Netns]) -> None:
        self.netns = netns
        self._listeners: list[tuple[socket.socket, threading.Thread]] = []
        self._closed = False

    def bind(self, kind: int, address: str, port: int) -> socket.socket:
        with self.netns.entered() if self.netns else contextlib.nullcontext():
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        return sock

    def serve_tcp(self, address: str, port: int, handle: Callable[[socket.socket], None]) -> None:
        """`handle` gets each connection, in a thread of its own."""
        def converse(connection: socket.socket) -> None:
            with connection:
                handle(connection)

        def accept() -> None:
            while True:
                in_thread(converse, sock.accept()[0])

        sock = self.bind(socket.SOCK_STREAM, address, port)
        sock.listen(1024)
        self._listeners.append((sock, in_thread(accept)))

    def serve_udp(self, address: str, port: int,
                  handle: Callable[[bytes, tuple, Callable[[bytes], Any]], None]) -> None:
        """`handle` gets each datagram, its sender, and a function that replies."""
        def receive() -> None:
            while True:
                data, destination, _, peer = sock.recvmsg(65535, 256)
                if self._closed:
                    return
                with contextlib.suppress(OSError):
                    handle(data, peer, functools.partial(reply, destination, peer))

        def reply(source: list, peer: tuple, data: bytes) -> None:
            sock.sendmsg([data], source, 0, peer)

        sock = self.bind(socket.SOCK_DGRAM, address, port)
        if sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        self._listeners.append((sock, in_thread(receive)))

    def close(self) -> None:
        self._closed = True
        while self._listeners:
            sock, thread = self._listeners.pop()
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            thread.join()
            sock.close()


class Echo(Server):
    """Sends back what it gets, over TCP and UDP."""

    def __init__(self, netns: Optional[Netns], port: int, address: str = "::") -> None:
        super().__init__(netns)
        self.serve_tcp(address, port, self._echo)
        self.serve_udp(address, port, lambda data, _, reply: reply(data))

    @staticmethod
    def _echo(connection: socket.socket) -> None:
        while data := connection.recv(65536):
            connection.sendall(data)


class Certificate(NamedTuple):
    authority: Path
    chain: Path
    key: Path


@functools.cache
def certificate() -> Certificate:
    """One for lab.test's names, from an authority that clients started after this call trust."""
    home = STATE / "tls"
    home.mkdir()
    made = Certificate(home / "ca.pem", home / "server.pem", home / "server.key")
    names = ("lab.test", "*.lab.test", "*.cdn.lab.test", "*.api.lab.test")
    request = ("openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec",
               "-pkeyopt", "ec_paramgen_curve:P-256")
    run(*request, "-subj", "/CN=Lab CA", "-keyout", home / "ca.key", "-out", made.authority)
    run(*request, "-subj", "/CN=lab.test", "-keyout", made.key, "-out", made.chain,
        "-CA", made.authority, "-CAkey", home / "ca.key",
        "-addext", "basicConstraints=CA:FALSE",
        "-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names))
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"):
        os.environ[variable] = str(made.authority)
    return made


class Request(NamedTuple):
    host: str
    path: str


class _WebHandler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        host = self.headers.get("Host", "")
        self.server.requests.append(Request(host, self.path))
        if target := self.server.redirects.get(host + self.path):
            self.send_response(302)
            self.send_header("Location", target)
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif self.path == "/":
            body = f"hello from {host}\n".encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        else:
            super().do_GET()

    def log_message(self, *_: Any) -> None:
        """Quiet: tests read Web.requests."""


class Web(Server):
    """HTTP on 80 and HTTPS on 443. "/" says "hello from HOST"; other paths come from `root`."""

    def __init__(self, netns: Netns, root: Path) -> None:
        super().__init__(netns)
        self.root = root
        self.requests: list[Request] = []
        self.redirects: dict[str, str] = {}  # "HOST/PATH" to a URL
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate().chain, certificate().key)
        self.serve_tcp("::", 80, self._http)
        self.serve_tcp("::", 443, self._https)

    def _http(self, connection: socket.socket) -> None:
        _WebHandler(connection, connection.getpeername(), self, directory=str(self.root))

    def _https(self, connection: socket.socket) -> None:
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            self._http(secured)
