"""Two sites on one address: the listed one works, and the other's name never reaches the server."""

import contextlib
import random
import socket
import struct
import subprocess
import sys
import threading

import pytest

from lab import addresses as at, probes
from lab.product import events, postern
from lab.servers import Server, certificate
from lab.system import libc, wait_for
from lab.witness import TCP_FIN, TCP_SYN

LISTED, OTHER = "api.lab.test", "www.lab.test"
NGINX = """
daemon off; master_process off; pid {home}/pid; error_log {home}/errors debug;
events {{}}
http {{
    log_format names '$server_name $host $ssl_server_name'; access_log {home}/access names;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    ssl_certificate {tls.chain}; ssl_certificate_key {tls.key};
    server {{ server_name api.lab.test; {listen} }}
    server {{ server_name www.lab.test; {listen} }}
}}
"""
NODE = """require('https').get({host: process.argv[2], servername: process.argv[1],
    headers: {host: process.argv[1]}}, reply => reply.pipe(process.stdout))"""
PYTHON = """import socket, ssl, sys
raw = socket.create_connection((sys.argv[2], 443))
tls = ssl.create_default_context().wrap_socket(raw, server_hostname=sys.argv[1])
tls.sendall(f"GET / HTTP/1.0\\r\\nHost: {sys.argv[1]}\\r\\n\\r\\n".encode())
print(tls.makefile().read())"""


def bracketed(address):
    return f"[{address}]" if ":" in address else address


CLIENTS = {
    "curl-https": lambda name, address: [
        "curl", "-sS", "--resolve", f"{name}:443:{bracketed(address)}", f"https://{name}/"],
    "curl-http": lambda name, address: [
        "curl", "-sS", "--resolve", f"{name}:80:{bracketed(address)}", f"http://{name}/"],
    "openssl": lambda name, address: [
        "sh", "-c", f"printf 'GET / HTTP/1.0\\r\\nHost: {name}\\r\\n\\r\\n' | openssl s_client "
                    f"-quiet -connect {bracketed(address)}:443 -servername {name}"],
    "git": lambda name, address: [
        "git", "-c", f"http.curloptResolve={name}:443:{bracketed(address)}", "ls-remote",
        f"https://{name}/repository"],
    "python": lambda name, address: [sys.executable, "-c", PYTHON, name, address],
    "node": lambda name, address: ["node", "-e", NODE, name, address],
}


@pytest.fixture
def nginx(internet, tmp_path):
    """Gives a function that returns all that nginx has logged."""
    listen = ("listen 80; listen [::]:80; listen 443 ssl; listen [::]:443 ssl;"
              f"location / {{ return 200 '{'1' * 40}\\trefs/heads/$server_name\\n'; }}")
    (tmp_path / "conf").write_text(NGINX.format(home=tmp_path, tls=certificate(), listen=listen))
    with internet.netns.entered():
        server = subprocess.Popen(["nginx", "-e", tmp_path / "errors", "-c", tmp_path / "conf"])
    wait_for((tmp_path / "pid").exists, "nginx")
    yield lambda: "".join((tmp_path / log).read_text("latin-1") for log in ("access", "errors"))
    server.kill()
    server.wait()


class Sink(Server):
    """Answers "!" to a stream that ends with END. Records all else."""

    END = b"\xfe\xfd"

    def __init__(self, netns, *ports):
        super().__init__(netns)
        self.streams = []
        for port in ports:
            self.serve_tcp("::", port, self._take)

    def _take(self, connection):
        self.streams.append(stream := bytearray())
        while data := connection.recv(65536):
            stream += data
            if stream.endswith(self.END):
                connection.send(b"!")


@pytest.fixture
def sink(internet):
    with contextlib.closing(Sink(internet.netns, 80, 443, 8080)) as started:
        yield started


def deliver(port, *pieces, flags=0, host=at.API4):
    """Whether the pieces, a write each, reach the sink; else the connection is aborted."""
    with probes.connect(host, port) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            for piece in pieces:
                sock.sendall(piece, flags)
            sock.sendall(Sink.END)
            return sock.recv(1) == b"!"
        except (ConnectionAbortedError, BrokenPipeError):
            return False


def hello(*names, before=0, after=0, record=16384):
    def vector(size, data):
        return len(data).to_bytes(size, "big") + data

    extensions = [b"\0\x33" + vector(2, bytes(before)),
                  *(b"\0\0" + vector(2, vector(2, b"\0" + vector(2, name.encode())))
                    for name in names), b"\0\x15" + vector(2, bytes(after))]
    body = b"\1" + vector(3, b"\3\3" + bytes(33) + b"\0\2\x13\1\1\0" +
                          vector(2, b"".join(extensions)))
    return b"".join(b"\x16\3\1" + vector(2, body[start:start + record])
                    for start in range(0, len(body), record))


def request(name, target="/", more=""):
    return f"GET {target} HTTP/1.1\r\nHost: {name}\r\n{more}\r\n".encode()


def looked_up(box, name=LISTED):
    process = box.process()
    process.call(probes.resolve, name)
    return process


@pytest.mark.parametrize("client", CLIENTS)
def test_real_clients(sandbox, control, nginx, client):
    box = sandbox(LISTED)
    box.call(probes.resolve, LISTED)
    for address in (at.API4, at.API6):
        assert LISTED in box.run(*CLIENTS[client](LISTED, address)).stdout
        assert OTHER not in box.run(*CLIENTS[client](OTHER, address), timeout=10).stdout
    assert LISTED in nginx() and OTHER not in nginx()
    port = 80 if client == "curl-http" else 443
    assert {(event["reason"], event["name"], event["suggest"]) for event in events()} == {
        ("server-name", OTHER, f"{OTHER}:{port}/tcp")}
    assert OTHER in control().run(*CLIENTS[client](OTHER, at.API4)).stdout and OTHER in nginx()


@pytest.mark.parametrize("make, port", [(hello, 443), (request, 80)], ids=["tls", "http"])
def test_a_split_at_every_offset(sandbox, sink, make, port):
    """The second name is allowed, but was never looked up."""
    def deliver_all(opening, cuts):
        """At once, since each refusal waits for the daemon's next sweep."""
        results = {}
        threads = [threading.Thread(target=lambda cut=cut: results.update(
            {cut: deliver(port, opening[:cut], opening[cut:])})) for cut in cuts]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return [results.get(cut) for cut in cuts]

    process = looked_up(sandbox(f"{LISTED}, *.cdn.lab.test"))
    for name, allowed in ((LISTED, True), ("x.cdn.lab.test", True), (OTHER, False),
                          (LISTED + "x", False)):
        opening = make(name)
        cuts = range(1, len(opening))
        assert process.call(deliver_all, opening, cuts) == [allowed] * len(cuts), name
    assert not any(b"ww" in stream or b"testx" in stream for stream in sink.streams)


def test_seeded_splits_of_large_hellos_across_records(sandbox, sink):
    process, rng = looked_up(sandbox(f"{LISTED}, *.cdn.lab.test")), random.Random(7)
    for _ in range(30):
        name = rng.choice([LISTED, "x.cdn.lab.test", OTHER])
        opening = hello(name, before=rng.choice([0, 1380, 2000, 2830]), after=rng.randrange(2000),
                        record=rng.choice([1, 3, 60, 1400, 16384]))
        cuts = [0, *sorted(rng.sample(range(1, len(opening)), rng.randrange(4))), len(opening)]
        pieces = [opening[start:end] for start, end in zip(cuts, cuts[1:])]
        assert process.call(deliver, 443, *pieces) == (name != OTHER), (name, cuts)
    assert not any(OTHER.encode() in stream for stream in sink.streams)


def test_a_name_that_tcp_itself_cuts(sandbox, sink):
    """With a small MSS, every name lies across the end of some segment that cannot grow."""
    def send(opening):
        with socket.socket() as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 100)
            sock.settimeout(probes.TIMEOUT)
            sock.connect((at.API4, 443))
            sock.sendall(opening + Sink.END)
            return sock.recv(1) == b"!"

    process = looked_up(sandbox(f"{LISTED}, *.cdn.lab.test"))
    name = ".".join(["x" * 50] * 3 + ["cdn.lab.test"])
    assert all(process.call(send, hello(name, before=size)) for size in range(0, 2000, 100))
    opening = hello(LISTED)
    cut = opening.index(b"lab")
    assert process.call(deliver, 443, opening[:cut], opening[cut:], flags=socket.MSG_EOR)


def test_what_does_not_matter(sandbox, sink):
    process = looked_up(sandbox(LISTED))
    for opening in (request("API.Lab.Test.:80"), request(LISTED, f"http://{LISTED}/"),
                    hello("API.lab.test.", before=2000), hello(LISTED, after=2000)):
        assert process.call(deliver, 80, opening), opening
    assert events() == []


@pytest.mark.parametrize("port, ports", [(443, ""), (443, ":443"), (8080, "")])
def test_what_is_ambiguous_is_refused(sandbox, sink, port, ports):
    process = looked_up(sandbox(f"{LISTED}{ports}, cdn.lab.test"))
    for opening in (hello(LISTED, LISTED), hello(), hello(LISTED, after=16384),
                    request(LISTED, more=f"Host: {OTHER}\r\n"), b"GET / HTTP/1.0\r\n\r\n",
                    request(LISTED, "http://cdn.lab.test/"), request(LISTED, f"http://{OTHER}/"),
                    request(at.API4)):
        assert not process.call(deliver, port, opening), opening
    assert not process.call(deliver, port, request(LISTED), flags=socket.MSG_OOB)
    assert not any(sink.streams)


def test_the_name_must_be_allowed_on_that_port(sandbox, sink):
    process = looked_up(sandbox(f"*.lab.test:443, !{OTHER}, {LISTED}:8080"))
    assert [process.call(deliver, port, hello(name)) for name, port in (
        ("cdn.lab.test", 443), ("cdn.lab.test", 8080), (OTHER, 443))] == [True, False, False]


def test_other_protocols_pass_except_on_web_ports(sandbox, sink, internet):
    process = looked_up(sandbox(LISTED))
    assert all(process.call(deliver, port, b"SSH-2.0-OpenSSH_9.2 Debian-2\r\n")
               for port in (8080, 80, 443))
    for opening in (b"SSH-2.0-x /\r\n", struct.pack("!II", 8, 80877103), b"GET key\r\n",
                    b"*1\r\n$4\r\nPING\r\n", b"x" * 100000):
        assert [process.call(deliver, port, opening) for port in (8080, 80, 443)] == [
            True, False, False], opening[:20]
    with contextlib.closing(Server(internet.netns)) as greeter:
        greeter.serve_tcp("::", 25, lambda connection: connection.send(b"220 ready"))
        assert process.call(lambda: probes.connect(LISTED, 25).recv(9)) == b"220 ready"


def first_bytes(rng):
    """Of other protocols, and of what only looks like TLS or HTTP."""
    quoting = b'<13>1 - web - - "GET / HTTP/1.1" 200'
    yield from (hello(), hello(LISTED, LISTED), request(at.API4), b"GET / HTTP/1.0\r\n\r\n",
                (b"%d " % len(quoting) + quoting) * 2000, (quoting + b"\n") * 3,
                b"SET http://key.test/ 1\r\n", b"SET http://key", b"12 https://off.lab.test/ x",
                b"OPTIONS rtsp://camera.test/ RTSP/1.0\r\n\r\n",
                b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    for length in (*range(787, 793), 21, 22, 0x010316, 0x030316):  # as MongoDB frames a message
        yield struct.pack("<I", length) + rng.randbytes(length - 4)
    starts = (b"", b"", b"\x16\3\1", b"\x15\3", b"\x16", b"GET ", b"GET / HTTP/1.1\r\n",
              b"X http://")
    for _ in range(150):
        alphabet = rng.choice([range(254), b" \r\n:/.HTTPhost1", range(32, 127)])
        yield rng.choice(starts) + bytes(rng.choices(alphabet, k=rng.choice([1, 6, 80, 3000])))


def test_on_a_port_that_an_entry_names_only_a_refused_name_is_refused(sandbox, sink):
    process, rng = looked_up(sandbox(f"{LISTED}:8080")), random.Random(12)
    for opening in first_bytes(rng):
        cut = rng.randrange(len(opening))
        assert process.call(deliver, 8080, opening[:cut], opening[cut:]), opening[:60]
    assert events() == []
    for opening in hello(OTHER), request(OTHER), request(LISTED, f"http://{OTHER}/"):
        assert not process.call(deliver, 8080, opening)
    assert not any(OTHER.encode() in stream for stream in sink.streams)


@pytest.mark.parametrize("policy", [f"{LISTED}+unchecked", f"{LISTED}, {at.API4}", "*"])
def test_what_turns_the_check_off(sandbox, sink, policy):
    process = looked_up(sandbox(policy))
    assert process.call(deliver, 443, hello(OTHER)) and process.call(deliver, 443, b"\0")
    assert process.call(probes.passes, at.API4, 443, socket.SOCK_DGRAM)


def test_quic_is_refused(sandbox, witness):
    process = looked_up(sandbox(LISTED))
    assert not process.call(probes.passes, at.API4, 443, socket.SOCK_DGRAM)
    assert witness.packets(at.API4) == []
    assert [event["reason"] for event in events()] == ["quic"]


def test_fast_open_data_is_checked(sandbox, witness, sink):
    def send(opening):
        sock = socket.socket()
        sock.setsockopt(socket.IPPROTO_TCP, 34, 1)  # TCP_FASTOPEN_NO_COOKIE: data in the first SYN
        with contextlib.suppress(ConnectionAbortedError):
            sock.sendto(opening + Sink.END, socket.MSG_FASTOPEN, (at.API4, 443))
            return sock.recv(1) == b"!"

    process = looked_up(sandbox(LISTED))
    assert not process.call(send, hello(OTHER))
    assert not any(OTHER.encode() in packet.data for packet in witness.packets(at.API4))
    assert process.call(send, hello(LISTED))
    assert any(packet.tcp_flags & TCP_SYN and LISTED.encode() in packet.data
               for packet in witness.packets(at.API4)), "no SYN carried data"


def test_a_reused_socket_is_checked_afresh(sandbox, sink):
    def reuse():
        sock = probes.connect(at.API4, 443)
        sock.sendall(hello(LISTED, after=100)[:-50])
        assert libc.connect(sock.fileno(), bytes(16), 16) == 0  # AF_UNSPEC
        sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        sock.connect((at.API4, 443))
        sock.sendall(hello(OTHER, after=100))
        sock.recv(1)

    with pytest.raises(ConnectionAbortedError):
        looked_up(sandbox(LISTED)).call(reuse)
    assert not any(OTHER.encode() in stream for stream in sink.streams)


def test_an_opening_for_port_0_is_not_carried_over(sandbox, sink):
    def reuse():
        sock = socket.socket()
        sock.setsockopt(socket.IPPROTO_TCP, 34, 1)  # TCP_FASTOPEN_NO_COOKIE
        with contextlib.suppress(ConnectionRefusedError):
            sock.sendto(request(LISTED)[:-2] + b"X: " + b"x" * 500, socket.MSG_FASTOPEN,
                        (at.API4, 0))
        sock.settimeout(probes.TIMEOUT)
        sock.connect((at.API4, 443))
        sock.sendall(hello(OTHER) + Sink.END)
        sock.recv(1)

    with pytest.raises(ConnectionAbortedError):
        looked_up(sandbox(LISTED)).call(reuse)
    assert not any(sink.streams)


def test_it_holds_with_the_daemon_and_resolver_dead(daemon, sandbox, sink, witness):
    running = daemon()
    process = looked_up(sandbox(f"{LISTED}, *.cdn.lab.test"))
    running.kill()
    assert process.call(deliver, 443, hello("x.cdn.lab.test"))
    stalled = process.keep(probes.connect, at.API4, 443)
    process.call(lambda sock: sock.sendall(hello(OTHER)), stalled)
    assert not any(OTHER.encode() in packet.data for packet in witness.packets(at.API4))
    running.start()
    wait_for(lambda: process.call(probes.is_aborted, stalled), "the new daemon to abort it")


def test_a_connection_ends_with_the_name_that_it_showed(sandbox, sink):
    def opened(name):
        sock = probes.connect(at.API4, 443)
        sock.sendall(hello(name) + Sink.END)
        assert sock.recv(1)
        return sock

    box = sandbox(f"{LISTED}, {OTHER}")
    process = looked_up(box)
    kept, lost = process.keep(opened, LISTED), process.keep(opened, OTHER)
    postern("revoke", box.name, OTHER)
    assert process.call(probes.is_aborted, lost)
    assert process.call(lambda sock: (sock.send(Sink.END), sock.recv(1))[1], kept) == b"!"


def test_audit_records_it_and_learn_uses_it(sandbox, sink):
    box = sandbox(f"{LISTED}:443/tcp, mode=audit")
    process = looked_up(box)
    assert process.call(deliver, 443, hello(OTHER))
    assert [(event["verdict"], event["name"]) for event in events()] == [("audit", OTHER)]
    learnt = postern("learn", box.name).stdout
    assert looked_up(sandbox(learnt)).call(deliver, 443, hello(OTHER)), learnt


def cut_short(port, data):
    """Whether the sink sees the stream end; else the connection is aborted."""
    with probes.connect(at.API4, port) as sock:
        try:
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            return sock.recv(1) == b""
        except OSError:
            return False


@pytest.mark.parametrize("port, data, reason", [
    (80, b"GET / HTTP/1.0\r\n", "bad-opening"),
    (80, b"GET /", "bad-opening"),
    (80, b"GET / HTTP/1.1\r\nHost: www.lab.test", "server-name"),
    (8080, b"GET / HTTP/1.1\r\nHost: api.lab", "server-name"),
    (80, b"GET / HTTP/1.1\r\nHost: api.lab.test", None),
    (80, b"", None),
    (8080, b"GET key", None),
])
def test_the_end_of_a_stream_is_judged(sandbox, control, sink, witness, port, data, reason):
    box = sandbox(LISTED)
    box.call(probes.resolve, LISTED)
    assert box.call(cut_short, port, data) == (reason is None)
    ends = [packet for packet in witness.packets(at.API4, port=port)
            if packet.tcp_flags & TCP_FIN]
    assert bool(ends) == (reason is None)
    assert {event["reason"] for event in events(box.name)} == {reason} - {None}
    assert control().call(cut_short, port, data)


@pytest.mark.parametrize("start, filler, most", [
    (b"x ", b"a", 2), (b"", b"X", 300), (b"X ", b"a", 300), (b"GET /", b"\0", 5),
    (b"GET /", b"a", 17000)])
def test_what_cannot_be_http_does_not_wait_for_a_line_feed(sandbox, control, sink, start, filler,
                                                           most):
    box = sandbox(LISTED)
    box.call(probes.resolve, LISTED)
    pieces = [start, *[filler * 100] * 600]
    assert not box.call(deliver, 443, *pieces, flags=socket.MSG_EOR)
    assert sum(map(len, sink.streams)) <= most
    assert box.call(deliver, 8080, *pieces) and control().call(deliver, 443, *pieces)
