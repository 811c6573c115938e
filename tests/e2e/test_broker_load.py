"""The broker at its limits and past them. Its memory is judged only without the sanitizers."""

import os
import resource
import signal
import struct
import time
from pathlib import Path

import hpack
import pytest

from brokered import API, INSPECTED, read_all
from lab import nginx, probes
from lab.origin import drip
from lab.product import broker_pids, events
from lab.sanitizers import ALL_ARE_SANITIZED
from lab.servers import certificate
from lab.system import descriptors_of, libc, wait_for

CONNECTIONS, MEMORY, DESCRIPTORS = 512, 256 << 20, 2592
LARGE = 3 << 20
WIDE = [("x", "y" * 3500)] * 17  # a head near its limit
SHARE = 5 if ALL_ARE_SANITIZED else 1  # of each crowd, one in so many comes
DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, END_HEADERS, INITIAL_WINDOW_SIZE, REFUSED_STREAM = 1, 4, 4, 7


@pytest.fixture
def home(internet):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    with nginx.nginx(internet.netns) as served:
        (served / "large").write_bytes(bytes(LARGE))
        yield served


@pytest.fixture
def box(agent, home):
    return agent(INSPECTED)


@pytest.fixture
def model(box, origin):
    """A stream beside the load. Each call waits for its next event."""
    def flows():
        heard[0] += 1
        return curl.stdout.readline() + curl.stdout.readline() == b"data: %d\n\n" % heard[0]

    heard = [-1]
    origin.answer = lambda _: (200, [], drip(lambda number: number <= heard[0], 100))
    curl = box.box.popen("curl", "-sNm100", "--cacert", box.ca, API, stdout=-1)
    assert flows()
    yield flows
    heard[0] = 100
    curl.communicate()


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 0 if ALL_ARE_SANITIZED else int(status.split("VmHWM:")[1].split()[0]) << 10


def comes_to_rest(pid):
    def ticks():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    return wait_for(lambda: -ticks() + (time.sleep(0.5) or ticks()) <= 2, "a rest", timeout=60)


def frame(kind, flags, stream, payload):
    return struct.pack("!xHBBI", len(payload), kind, flags, stream) + payload


def open_streams(sock, method, path, count, fields=(), body=b""):
    """On a connection of HTTP/2, which then reads nothing."""
    head = [(":method", method), (":scheme", "https"), (":authority", "api.lab.test"),
            (":path", path), *fields]
    encoder, flags = hpack.Encoder(), END_HEADERS | END_STREAM * (not body)
    first, later = encoder.encode(head), encoder.encode(head)
    sock.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"") + b"".join(
        frame(HEADERS, flags, stream, later if stream > 1 else first)
        for stream in range(1, 2 * count, 2)))
    for stream in range(1, 2 * count, 2):
        for start in range(0, len(body), 16384):
            sock.sendall(frame(DATA, 0, stream, body[start:start + 16384]))
    return sock


def frames(sock):
    sock.settimeout(30)
    with sock.makefile("rb") as file:
        while head := file.read(9):
            yield head[3], head[4], file.read(int.from_bytes(head[:3], "big"))


def read_streams(sock, count):
    """Opens all windows, and returns how many bytes come."""
    sock.sendall(frame(SETTINGS, 0, 0, struct.pack("!HI", INITIAL_WINDOW_SIZE, 1 << 30))
                 + frame(WINDOW_UPDATE, 0, 0, struct.pack("!I", 1 << 30)))
    size = 0
    for kind, flags, payload in frames(sock):
        assert kind != RST_STREAM
        size += len(payload) * (kind == DATA)
        count -= kind == DATA and flags & END_STREAM
        if count == 0:
            return size


def test_at_every_limit_at_once_with_readers_that_have_stopped(box, model):
    def crowd():
        downloads = [open_streams(box.secure(port=port, protocol="h2"), "GET", "/large",
                                  100 // SHARE, fields)
                     for port, fields in [(nginx.HTTP2, ())] * 4 + [(nginx.HTTP1, ())] * 3
                     + [(nginx.HTTP2, WIDE)]]
        uploads = [open_streams(box.secure(port=nginx.HTTP2, protocol="h2"), "PUT", "/stuck",
                                100 // SHARE, body=bytes(65535)) for _ in range(4)]
        plain = [box.secure(port=nginx.HTTP1)
                 for _ in range((CONNECTIONS - 1 - len(downloads + uploads)) // SHARE)]
        for sock in plain:
            sock.sendall(b"GET /large HTTP/1.1\r\nHost: api.lab.test\r\nConnection: close\r\n\r\n")
        return downloads, plain, uploads

    process, [pid] = box.box.process(), broker_pids()
    kept = process.keep(crowd)
    assert comes_to_rest(pid) and model()
    assert peak_memory(pid) < MEMORY and len(descriptors_of(pid)) < DESCRIPTORS
    assert process.call(lambda all: [len(read_all(sock).partition(b"\r\n\r\n")[2])
                                     for sock in all[1][::50]], kept) == [LARGE] * (10 // SHARE)
    assert process.call(lambda all: read_streams(all[0][0], 100 // SHARE), kept) == (
        100 // SHARE * LARGE)
    assert model() and events() == []


def test_heads_that_would_fill_its_memory_are_refused_for_another_try(box, model):
    def crowd():
        socks = [box.secure(port=nginx.HTTP2, protocol="h2") for _ in range(45 // SHARE)]
        return [open_streams(sock, "GET", "/large", 100, WIDE) for sock in socks]

    process, [pid] = box.box.process(), broker_pids()
    kept = process.keep(crowd)
    assert comes_to_rest(pid) and model() and peak_memory(pid) < MEMORY
    if not ALL_ARE_SANITIZED:
        assert process.call(lambda socks: next(
            payload for kind, _, payload in frames(socks[-1]) if kind == RST_STREAM),
            kept)[3] == REFUSED_STREAM
        assert {row["cause"] for row in events() if "reason" in row} == {"memory"}
    process.close()
    assert box.status(f"{API}:{nginx.HTTP2}/fine") == 200


def test_heads_of_cancelled_requests_do_not_pile_up_for_a_server_that_has_stopped(box, home, model):
    def cancel_many():
        socks = [box.secure(port=nginx.HTTP2, protocol="h2") for _ in range(32 // SHARE)]
        for sock in socks:
            open_streams(sock, "GET", "/fine", 1)
            next(kind for kind, _, _ in frames(sock) if kind == DATA)
        os.kill(server, signal.SIGSTOP)
        head = [(":method", "GET"), (":scheme", "https"), (":authority", "api.lab.test"),
                (":path", "/fine"), *WIDE]
        for sock in socks:
            encoder = hpack.Encoder()
            blocks = encoder.encode(head), encoder.encode(head)
            for first in 3, 183:
                streams = range(first, first + 180, 2)
                sock.sendall(b"".join(frame(HEADERS, END_HEADERS | END_STREAM, stream,
                                            blocks[stream > 3]) for stream in streams))
                sock.sendall(b"".join(frame(RST_STREAM, 0, stream, bytes(4)) for stream in streams))
        return socks

    server, [pid] = int((home / "pid").read_text()), broker_pids()
    box.box.process().keep(cancel_many)
    assert comes_to_rest(pid) and model() and peak_memory(pid) < MEMORY


@pytest.mark.parametrize("count, options, url", [
    (3500, "-c35 -m100", f"{API}:{nginx.HTTP1}/fine"),
    (2000, "-c20 -m100 -d BODY", f"{API}:{nginx.HTTP2}/upload"),
    (10 * CONNECTIONS, "--h1 -c5120", f"http://api.lab.test:{nginx.PLAIN}/fine"),
], ids=["streams", "uploads", "connections"])
def test_past_a_limit_clients_wait_and_then_pass(box, home, model, count, options, url):
    (home / "body").write_bytes(bytes(100000))
    words = options.replace("BODY", str(home / "body")).split()
    words = [f"-c{int(word[2:]) // SHARE}" if word[:2] == "-c" else word for word in words]
    said = box.box.run("h2load", f"-n{count // SHARE}", *words, url, timeout=120).stdout
    assert f" {count // SHARE} 2xx" in said and model() and events() == []
    assert peak_memory(*broker_pids()) < MEMORY


def test_replies_that_curl_resets_all_pass(box):
    said = box.curl("-Z", "--no-globoff", "-w%{http_code}\n",
                    f"{API}:{nginx.HTTP2}/unchanged?[1-2000]").stdout
    assert said.split() == ["304"] * 2000 and events() == []


def ask_on_each(count, address, between):
    """All connect, and then all ask. None closes."""
    socks = [probes.connect(address, nginx.PLAIN) for _ in range(count)]
    for sock in socks:
        sock.sendall(b"GET /fine HTTP/1.1\r\nHost: api.lab.test\r\n\r\n")
    between()
    for sock in socks:
        sock.settimeout(60)
    return [sock.recv(1 << 16)[-4:] for sock in socks]


def test_idle_connections_make_way_and_a_pause_loses_none(box, model):
    def resume():
        time.sleep(1.6)
        os.kill(pid, signal.SIGCONT)

    [pid] = broker_pids()
    os.kill(pid, signal.SIGSTOP)
    address = box.box.call(probes.resolve, "api.lab.test")[0]
    assert box.box.call(ask_on_each, 1000, address, resume) == [b"fine"] * 1000
    assert model() and events() == []


def test_under_a_low_limit_every_sandbox_that_is_admitted_gets_its_broker(daemon, origin, control,
                                                                          home):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
        libc.prctl(24, 24)  # PR_CAPBSET_DROP of CAP_SYS_RESOURCE, so that it stays low

    running = daemon(broker_ca_file=certificate().authority)
    running.kill()
    running.start(preexec_fn=lower_limit)
    boxes, url = [control("host") for _ in range(14)], f"{API}:{nginx.HTTP1}/fine"
    results = [box.attach(INSPECTED, check=False) for box in boxes]
    assert [result.returncode for result in results] == [0] * 13 + [1]
    assert "descriptor limit" in results[-1].stderr
    assert [box.run("curl", "-sk", url).stdout for box in boxes[:-1]] == ["fine"] * 13
    assert " 600 2xx" in boxes[0].run("h2load", "-n600", "-c100", "-m6", url).stdout
    assert events() == []
