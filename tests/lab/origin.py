"""A server of HTTP/1.1 and HTTP/2 that notes every request whole: the far end of the broker."""

import contextlib
import dataclasses
import http.server
import os
import select
import socket
import ssl
import subprocess
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Optional

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from .servers import Server, certificate
from .system import Netns

KEPT_BYTES = 16 << 20
NO_APPLICATION_PROTOCOL = bytes.fromhex("15030300020278")  # an alert of TLS


@dataclasses.dataclass
class Seen:
    version: int
    method: str
    path: str
    headers: list[tuple[str, str]]  # in lower case
    body: bytearray = dataclasses.field(default_factory=bytearray)
    size: int = 0
    trailers: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    is_complete: bool = False

    def header(self, name: str) -> Optional[str]:
        return dict(self.headers).get(name)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size <= KEPT_BYTES:
            self.body += data


# A status, headers, and the body in pieces. An empty piece stands for "nothing yet".
Reply = tuple[int, list[tuple[str, str]], Iterable[bytes]]


def text(words: str, status: int = 200, *headers: tuple[str, str]) -> Reply:
    return status, [("content-length", str(len(words.encode()))), *headers], [words.encode()]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name: str) -> Callable[[], None]:
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def read_exactly(self, seen: Seen, size: int) -> None:
        while size:
            data = self.rfile.read1(min(size, 1 << 20))
            if not data:
                raise EOFError
            seen.add(data)
            size -= len(data)

    def read_body(self, seen: Seen) -> None:
        if not seen.header("transfer-encoding"):
            self.read_exactly(seen, int(seen.header("content-length") or 0))
            return
        while size := int(self.rfile.readline() or b"-1", 16):
            if size < 0:
                raise EOFError
            self.read_exactly(seen, size)
            self.rfile.readline()
        while line := self.rfile.readline().decode().strip():
            seen.trailers.append(tuple(line.lower().split(": ", 1)))

    def serve(self) -> None:
        seen = Seen(1, self.command, self.requestline.split()[1],
                    [(name.lower(), value) for name, value in self.headers.items()])
        self.server.requests.append(seen)
        self.read_body(seen)
        seen.is_complete = True
        status, headers, body = self.server.answer(seen)
        is_chunked = "content-length" not in dict(headers) and "connection" not in dict(headers)
        self.send_response(status)
        for name, value in headers + [("transfer-encoding", "chunked")] * is_chunked:
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, body if self.command != "HEAD" else []):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked and self.command != "HEAD":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: Any) -> None:
        """Quiet: tests read Origin.requests."""


class _Http2:
    def __init__(self, origin: "Origin", sock: ssl.SSLSocket) -> None:
        self.origin, self.sock = origin, sock
        self.session = h2.connection.H2Connection(
            h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
        self.seen: dict[int, Seen] = {}
        self.replies: dict[int, list] = {}  # the pieces, and what is left of the present one

    def take(self, event: Any) -> None:
        stream = getattr(event, "stream_id", 0)
        if isinstance(event, h2.events.RequestReceived):
            fields = dict(event.headers)
            self.seen[stream] = Seen(2, fields[":method"], fields[":path"], [
                ("host", fields[":authority"]), *(h for h in event.headers if h[0][0] != ":")])
            self.origin.requests.append(self.seen[stream])
            if "expect" in fields:
                self.session.send_headers(stream, [(":status", "100")])
        elif isinstance(event, h2.events.DataReceived):
            self.seen[stream].add(event.data)
            self.session.acknowledge_received_data(event.flow_controlled_length, stream)
        elif isinstance(event, h2.events.TrailersReceived):
            self.seen[stream].trailers = event.headers
        elif isinstance(event, h2.events.StreamEnded):
            seen = self.seen.pop(stream)
            seen.is_complete = True
            status, headers, body = self.origin.answer(seen)
            self.session.send_headers(stream, [(":status", str(status)), *headers])
            self.replies[stream] = [iter(body if seen.method != "HEAD" else []), b""]
        elif isinstance(event, h2.events.StreamReset):
            self.replies.pop(stream, None)

    def send_some(self, stream: int, reply: list) -> bool:
        reply[1] = reply[1] or next(reply[0], None)
        if reply[1] is None:
            self.session.end_stream(stream)
            del self.replies[stream]
            return True
        size = min(self.session.local_flow_control_window(stream), 16384, len(reply[1]))
        if size:
            self.session.send_data(stream, bytes(reply[1][:size]))
            reply[1] = memoryview(reply[1])[size:]
        return size > 0

    def run(self) -> None:
        self.session.initiate_connection()
        while True:
            is_busy = any([self.send_some(*item) for item in list(self.replies.items())])
            self.sock.sendall(self.session.data_to_send())
            wait = 0 if is_busy else 0.01 if self.replies else None
            if self.sock.pending() or select.select([self.sock], [], [], wait)[0]:
                if not (data := self.sock.recv(1 << 16)):
                    return
                for event in self.session.receive_data(data):
                    with contextlib.suppress(h2.exceptions.StreamClosedError):
                        self.take(event)


class Origin(Server):
    """On 80, 443 and 8443. `answer` makes each reply, and `version` is what TLS takes."""

    def __init__(self, netns: Netns) -> None:
        super().__init__(netns)
        self.requests: list[Seen] = []
        self.version = 1
        self.answer: Callable[[Seen], Reply] = lambda seen: text(f"{seen.method} {seen.path}")
        self.serve_tcp("::", 80, self._plain)
        for port in 443, 8443:
            self.serve_tcp("::", port, self._secure)

    def asked(self) -> list[str]:
        return [f"{seen.method} {seen.path}" for seen in self.requests]

    def _plain(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _Handler(connection, connection.getpeername(), self)

    def _secure(self, connection: socket.socket) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate().chain, certificate().key)
        context.set_alpn_protocols(["h2", "http/1.1"][2 - self.version:])
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.version == 2 and b"\x02h2" not in connection.recv(1 << 16, socket.MSG_PEEK):
            connection.recv(1 << 16)
            connection.sendall(NO_APPLICATION_PROTOCOL)
            return
        with context.wrap_socket(connection, server_side=True) as secured:
            if secured.selected_alpn_protocol() == "h2":
                _Http2(self, secured).run()
            else:
                self._plain(secured)


def git_backend(root: Path, seen: Seen) -> Reply:
    """git's own server, for the repositories under `root`."""
    path, _, query = seen.path.partition("?")
    output = subprocess.run(["git", "http-backend"], input=seen.body, capture_output=True, env={
        "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "agent", "REQUEST_METHOD": seen.method, "PATH_INFO": path,
        "QUERY_STRING": query, "CONTENT_TYPE": seen.header("content-type") or "",
        "HTTP_CONTENT_ENCODING": seen.header("content-encoding") or "",
        "GIT_PROTOCOL": seen.header("git-protocol") or ""}).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return int(fields.pop("Status", "200").split()[0]), list(fields.items()), [body]


def drip(gate: Callable[[int], bool], count: int) -> Iterator[bytes]:
    """Server-sent events, each of which waits until `gate` opens for its number."""
    for number in range(count):
        while not gate(number):
            select.select([], [], [], 0.005)
            yield b""
        yield b"data: %d\n\n" % number
