"""Received bytes that no acknowledgement has told of, since no hook sees a packet arrive."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import struct

import pytest

from lab import addresses as at, probes
from lab.hostile_guest import SYN, tcp
from lab.kernel import occupy_hook
from lab.product import broker_pids, postern, postern_json
from lab.servers import Server
from lab.sink import reset
from lab.system import wait_for

PORT = 7101


@pytest.fixture(autouse=True)
def server(internet):
    """Each request gets 100 bytes. After `R` it resets at once, and after `F` it closes."""
    def serve(connection):
        while request := connection.recv(1):
            connection.send(bytes(100), socket.MSG_MORE if request == b"F" else 0)
            if request != b".":
                return reset(connection) if request == b"R" else connection.close()

    with contextlib.closing(Server(internet.netns)) as started:
        started.serve_tcp("::", PORT, serve)
        yield


def await_end(sock):
    ended = select.poll()
    ended.register(sock, select.POLLRDHUP)
    assert ended.poll(30_000)


def ask(sock, request=b"."):
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
    sock.sendall(request)
    assert len(sock.recv(1000)) == 100
    if request != b".":
        await_end(sock)


def amounts(*arguments):
    return [(row["connections"], row["sent_bytes"], row["received_bytes"])
            for row in postern_json("traffic", *arguments) if not row.get("inbound")]


def disconnect(sock):
    assert ctypes.CDLL(None).connect(sock.fileno(), bytes(16), 16) == 0


def connect_again(sock):
    disconnect(sock)
    sock.connect((at.API4, PORT))


@pytest.mark.parametrize("end", [socket.socket.close, connect_again, None])
@pytest.mark.parametrize("last", [b"R", b"F"])
def test_the_last_reply_counts_while_the_daemon_is_down(daemon, sandbox, last, end):
    running = daemon()
    box = sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test", PORT, socket.AF_INET)
    running.kill()
    process.call(ask, stream)
    process.call(ask, stream, last)
    if end:
        process.call(end, stream)
    box.cgroup.remove()
    running.start()
    assert amounts() == [(2 if end is connect_again else 1, 2, 200)]


def test_a_stream_that_was_reset_counts_while_its_socket_is_open(sandbox):
    box = sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test", PORT)
    process.call(ask, stream)
    process.call(ask, stream, b"R")
    assert amounts() == [(1, 2, 200)]


def test_an_accepted_stream_counts_from_the_attach_to_its_reset(control):
    def exchange(peer, accepted, size):
        peer.sendall(bytes(size))
        process.call(echo, accepted, size)
        assert peer.recv(1)

    def echo(sock, size):
        assert len(sock.recv(size, socket.MSG_WAITALL)) == size
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        sock.sendall(b".")

    def connect():
        peer = socket.create_connection((box.address4, PORT))
        return peer, process.keep(lambda listener: listener.accept()[0], listener)

    box = control()
    process = box.process()
    listener = process.keep(socket.create_server, ("", PORT))
    older = connect()
    exchange(*older, 1000)
    box.attach("api.lab.test")
    process.call(socket.socket.sendall, older[1], b".")
    assert older[0].recv(1)
    exchange(*older, 200)
    peer, accepted = connect()
    exchange(peer, accepted, 30)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer.sendall(bytes(4))
    reset(peer)
    process.call(await_end, accepted)
    assert [row["received_bytes"] for row in postern_json("traffic")] == [234]
    older[0].close()


@pytest.mark.parametrize("is_older", [False, True], ids=["new listener", "older listener"])
def test_a_stream_that_came_by_a_syn_cookie_counts_whole(control, is_older):
    def answer(listener):
        with listener.accept()[0] as sock:
            sock.sendall(sock.recv(1000, socket.MSG_WAITALL))

    box = control()
    process = box.process()
    if not is_older:
        box.attach("api.lab.test")
    listener = process.keep(probes.listen_with_cookies, ("", PORT))
    if is_older:
        box.attach("api.lab.test")
    with socket.create_connection((box.address4, PORT)) as peer:
        peer.sendall(bytes(1000))
        process.call(answer, listener)
    assert [row["received_bytes"] for row in postern_json("traffic")] == [1000]


FIN, ACK, RAW_PORT = 0x01, 0x10, PORT + 2
IP_MINTTL, TCP_FASTOPEN_NO_COOKIE = 21, 34


@pytest.fixture
def raw_peer(internet):
    """Linux itself sends no such reply. A listener that hears nothing keeps it from resetting."""
    with internet.netns.entered():
        deaf = socket.create_server((at.API4, RAW_PORT))
        raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    with deaf, raw:
        deaf.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
        raw.bind((at.API4, 0))
        raw.settimeout(30)
        yield raw


@pytest.mark.parametrize("first, size", [(7, 0), (7, 1), (7, 100), (2**32 - 1, 100)])
def test_a_fast_open_reply_that_ends_the_stream_counts_whole(sandbox, raw_peer, first, size):
    def send_in_the_syn():
        sock = socket.socket()
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE, 1)
        sock.sendto(b".", socket.MSG_FASTOPEN, (at.API4, RAW_PORT))
        return sock

    process = sandbox(at.API4).process()
    stream = process.keep(send_in_the_syn)
    to = flags = 0
    while to != RAW_PORT or not flags & SYN:
        source, port, to, seq, flags = struct.unpack_from("!12x4s4xHHI5xB", raw_peer.recv(1000))
    source = socket.inet_ntoa(source)
    raw_peer.sendto(tcp(at.API4, source, port, SYN | ACK | FIN, first, (seq + 2) % 2**32,
                        bytes(size), RAW_PORT), (source, 0))
    process.call(await_end, stream)
    assert process.call(socket.socket.recv, stream, 1000) == bytes(size)
    assert amounts() == [(1, 1, size)]


@pytest.mark.host_only
def test_another_program_on_the_counting_hook_keeps_no_policy_off(control, witness, tmp_path):
    box = control()
    occupy_hook(box.cgroup.path, tmp_path, "sockops", "cgroup_sock_ops")
    assert box.call(probes.passes, at.OFF4) and witness.packets(at.OFF4)
    box.attach("api.lab.test")
    process = box.process()
    process.call(ask, process.keep(probes.connect, "api.lab.test", PORT))
    assert amounts() == [(1, 1, 100)]
    assert not process.call(probes.passes, at.WWW4) and witness.packets(at.WWW4) == []


def bound_to_a_device():
    sock = socket.socket()
    [device] = (name for _, name in socket.if_nameindex() if name.startswith("eth"))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
    sock.connect(("api.lab.test", PORT))
    return sock


@pytest.mark.parametrize("connect", [
    lambda: probes.connect("api.lab.test", PORT, socket.AF_INET),
    lambda: probes.connect("api.lab.test", PORT, socket.AF_INET6),
    lambda: probes.connect(f"::ffff:{at.API4}", PORT),
    bound_to_a_device,
], ids=["IPv4", "IPv6", "mapped", "bound"])
def test_an_open_stream_is_counted_to_the_instant(sandbox, connect):
    box = sandbox(f"api.lab.test {at.API4}")
    process = box.process()
    stream = process.keep(connect)
    for turn in range(1, 6):
        process.call(ask, stream)
        assert amounts() == [(1, turn, 100 * turn)]
    process.call(ask, stream)
    postern("detach", box.name)
    process.call(ask, stream)
    assert amounts() == [(1, 6, 600)]


def test_an_older_stream_counts_from_the_attach(control):
    box = control()
    process = box.process()
    stream = process.keep(probes.connect, at.API4, PORT)
    process.call(ask, stream)
    box.attach(at.API4)
    process.call(ask, stream)
    process.call(ask, stream, b"F")
    assert amounts() == [(1, 2, 200)]


REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def web_port(internet):
    def serve(connection):
        while connection.recv(4096):
            connection.sendall(REPLY)

    with contextlib.closing(Server(internet.netns)) as web:
        web.serve_tcp("::", PORT + 1, serve)
        yield PORT + 1


def test_a_brokers_last_reply_counts_when_the_job_ends_at_once(web_port):
    said = postern("run", "--name=job", "--allow", f"api.lab.test:{web_port}+inspect", "--",
                   "curl", "-sS", *[f"http://api.lab.test:{web_port}/"] * 20).stdout
    assert said == "ok" * 20
    assert [received for _, _, received in amounts("job")] == [20 * len(REPLY)]


def test_a_brokers_last_reply_counts_while_its_connection_stays_open(sandbox, web_port):
    def fetch(sock):
        for _ in range(20):
            sock.sendall(f"GET / HTTP/1.1\r\nHost: api.lab.test:{web_port}\r\n\r\n".encode())
            reply = b""
            while not reply.endswith(b"ok"):
                reply += sock.recv(4096) or pytest.fail("the broker closed")

    box = sandbox(f"api.lab.test:{web_port}+inspect")
    process = box.process()
    process.call(fetch, process.keep(probes.connect, "api.lab.test", web_port))
    [broker] = broker_pids()
    os.kill(broker, signal.SIGSTOP)  # or it closes that connection, which counts the reply too
    try:
        box.cgroup.remove()
        wait_for(lambda: postern_json("list") == [], "the sandbox to end")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(broker, signal.SIGCONT)
    assert [received for _, _, received in amounts(box.name)] == [20 * len(REPLY)]
