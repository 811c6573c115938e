"""Both versions of HTTP on each side, and bad input. The broker runs under ASan."""

import asyncio
import contextlib
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import h2.config
import h2.connection
import h2.events
import pytest
import websockets

from brokered import VERSIONS
from containers import CONFIG
from lab import addresses as at
from lab.origin import drip, text
from lab.process import Process
from lab.product import broker_pids, events
from lab.sanitizers import ALL_ARE_SANITIZED
from lab.servers import certificate
from lab.system import run, wait_for

API = "https://api.lab.test"
HOST = b"Host: api.lab.test\r\n"
GET = [(":method", "GET"), (":scheme", "https"), (":authority", "api.lab.test"), (":path", "/v1")]
both_sides = pytest.mark.parametrize("client, server", [(1, 1), (1, 2), (2, 1), (2, 2)])


@pytest.fixture
def box(agent):
    return agent(f"{API}/v1 http://api.lab.test/v1 api.lab.test:9443+inspect")


def reasons():
    return {row["reason"] for row in events()}


@both_sides
def test_bodies_and_headers_pass_unchanged(box, origin, client, server, tmp_path):
    (body := tmp_path / "body").write_bytes(os.urandom(3 << 20))
    origin.version = server
    for framing in [], [("content-length", str(3 << 20))]:
        origin.answer = lambda seen: (201, [("set-cookie", "a=1"), ("set-cookie", "b=2"),
                                            ("content-encoding", "br"), *framing], [seen.body])
        with body.open() as file:
            result = box.curl(VERSIONS[client], "-T", body if framing else "-", "-D-", "-o",
                              tmp_path / "back", "-HExpect: 100-continue", "--expect100-timeout",
                              "40", "-HX-Empty;", "-HCookie: c=1", f"{API}/v1/x?q=%2e", stdin=file)
        seen = origin.requests.pop()
        assert (seen.version, seen.method, seen.path) == (server, "PUT", "/v1/x?q=%2e"), result
        assert (seen.header("x-empty"), seen.header("cookie")) == ("", "c=1")
        assert seen.body == (tmp_path / "back").read_bytes() == body.read_bytes()
        assert all(part in result.stdout.lower() for part in (
            " 100", " 201", "set-cookie: a=1", "set-cookie: b=2", "content-encoding: br"))


@both_sides
def test_many_requests_share_connections(box, origin, client, server):
    origin.version = server
    origin.answer = lambda seen: text("" if "7" in seen.path else seen.path + "\n",
                                      304 if "7" in seen.path else 200)
    for words in [], ["-Z"], ["-I"]:
        result = box.curl(VERSIONS[client], *words, "--no-globoff", f"{API}/v1/[1-150]")
        assert result.returncode == 0, result
        assert result.stdout.count("ength: ") == 150 if words == ["-I"] else sorted(
            result.stdout.split()) == sorted(f"/v1/{n}" for n in range(1, 151) if "7" not in str(n))
    assert len(origin.requests) == 450


@both_sides
def test_server_sent_events_arrive_one_by_one(box, origin, client, server):
    heard = [0]
    origin.version = server
    origin.answer = lambda _: (200, [], drip(lambda number: number <= heard[0], 5))
    curl = box.box.popen("curl", "-sNm30", VERSIONS[client], "--cacert", box.ca, f"{API}/v1",
                         stdout=-1)
    for number in range(5):
        assert curl.stdout.readline() + curl.stdout.readline() == b"data: %d\n\n" % number
        heard[0] += 1
    assert curl.wait() == 0


@both_sides
def test_a_response_that_is_cut_short_is_seen_to_be(box, origin, client, server):
    def broken():
        yield b"part"
        raise EOFError

    origin.version, origin.answer = server, lambda _: (200, [], broken())
    assert box.curl(VERSIONS[client], "-f", f"{API}/v1").returncode not in (0, 28)


def test_old_clients_and_servers_and_pipelines(box, origin):
    origin.answer = lambda seen: (200, [("connection", "close")], [b"to the ", b"end"])
    assert box.curl("--http1.0", f"{API}/v1").stdout == box.curl(f"{API}/v1").stdout == "to the end"
    origin.answer = lambda seen: text(seen.path)
    reply = box.send(b"".join(b"GET /v1/%d HTTP/1.1\r\n%s\r\n" % (n, HOST) for n in range(50))
                     + b"POST https://api.lab.test/v1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"
                     b"Connection: close, X-Hop, upgrade\r\nX-Hop: 1\r\nUpgrade: h2c\r\n\r\n"
                     b"2;x=y\r\nab\r\n0\r\nX-Sum: 1\r\nContent-Length: 9\r\n\r\n")
    assert reply.count(b"200 OK") == 51 and reply.index(b"/v1/48") < reply.index(b"/v1/49")
    last = origin.requests[-1]
    assert (last.path, last.body, last.trailers) == ("/v1", b"ab", [("x-sum", "1")])
    assert sorted(dict(last.headers)) == ["host", "transfer-encoding"]


def test_grpc_streams_both_ways_with_trailers(box, internet):
    def shout(requests, context):
        context.set_trailing_metadata([("x-count", "3")])
        for request in requests:
            if request == b"stop":
                context.abort(grpc.StatusCode.DATA_LOSS, "as asked")
            yield request.upper()

    def serve():
        server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(
            "lab", {"Shout": grpc.stream_stream_rpc_method_handler(shout)})])
        server.add_secure_port("[::]:9443", grpc.ssl_server_credentials(
            [(certificate().key.read_bytes(), certificate().chain.read_bytes())]))
        server.start()
        return server

    def call():
        def one_by_one():
            for number, word in enumerate([b"a", b"b" * 2000000, b"c"]):
                wait_for(lambda: len(replies) == number, "the last reply")
                yield word

        replies, trust = [], grpc.ssl_channel_credentials(box.ca.read_bytes())
        os.environ["GRPC_DNS_RESOLVER"] = "native"
        method = grpc.secure_channel("api.lab.test:9443", trust).stream_stream("/lab/Shout")
        stream = method(one_by_one(), timeout=30)
        for reply in stream:
            replies.append(len(reply))
        failed = method(iter([b"stop"]), timeout=30)
        return replies, dict(stream.trailing_metadata()), failed.code().name, failed.details()

    with Process(internet.netns.join) as far:
        far.keep(serve)
        assert box.box.call(call) == ([1, 2000000, 1], {"x-count": "3"}, "DATA_LOSS", "as asked")


def test_a_websocket_works_and_starts_only_after_the_servers_101(box, origin, internet):
    async def echo(peer):
        await peer.send("first")
        async for message in peer:
            await peer.send(message)

    def serve():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate().chain, certificate().key)

        async def forever():
            async with websockets.serve(echo, None, 9443, ssl=context):
                await asyncio.sleep(30)

        asyncio.run(forever())

    async def talk():
        async with websockets.connect("wss://api.lab.test:9443/", compression=None,
                                      ssl=ssl.create_default_context(cafile=box.ca)) as peer:
            await peer.send(bytes(500000))
            return await peer.recv(), len(await peer.recv())

    with Process(internet.netns.join) as far:
        far.start(serve)
        with internet.netns.entered():
            wait_for(lambda: run("ss", "-Hltn", "sport = 9443").stdout.count("\n") == 2,
                     "the server")
        assert box.box.call(lambda: asyncio.run(talk())) == ("first", 500000)
    reply = box.send(b"GET /v1 HTTP/1.1\r\n%sConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                     b"GET /other HTTP/1.1\r\n%sConnection: close\r\n\r\n" % (HOST, HOST))
    assert b"request-not-listed" in reply and origin.asked() == ["GET /v1"]


def test_a_server_that_cannot_be_verified_gets_nothing(box, origin, upstream, agent):
    upstream.set("other.test", "A", at.API4)
    wrong_name = agent("other.test+inspect").curl("-i", "https://other.test").stdout
    CONFIG.write_text("")
    unknown = box.curl("-i", f"{API}/v1").stdout
    assert " 502" in wrong_name and "mismatch" in wrong_name and " 502" in unknown
    assert origin.requests == [] and reasons() == {"server-failed"}
    assert box.status("https://api.lab.test:9443") == 502


@pytest.mark.parametrize("rest", [
    b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", b"Content-Length: +1\r\n\r\na",
    b"Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", b"Transfer-Encoding: xchunked\r\n\r\n",
    b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    b"Host: off.lab.test\r\nConnection: close\r\n\r\n", b"A: b\0c\r\n\r\n",
    b"A: b\r\n" * 300 + b"\r\n", b"A: " + b"b" * 70000], ids=range(11))
def test_bad_framing_and_floods_never_reach_the_server(box, origin, rest):
    for port in 443, 80:
        assert b" 200" not in box.send(b"POST /v1 HTTP/1.1\r\n" + HOST + rest, port)
    assert origin.requests == [] and reasons() == {"bad-request"}


def speak_http2(box, script):
    """The statuses, resets and end that follow for what `script` sends."""
    def converse():
        session = h2.connection.H2Connection(h2.config.H2Configuration(
            validate_outbound_headers=False, normalize_outbound_headers=False))
        session.initiate_connection()
        script(session)
        outcomes = set()
        with box.secure(protocol="h2") as sock, contextlib.suppress(ConnectionError, ssl.SSLError):
            sock.sendall(session.data_to_send())
            while not outcomes and (data := sock.recv(1 << 16)):
                for event in session.receive_data(data):
                    if isinstance(event, h2.events.ResponseReceived):
                        outcomes.add(int(dict(event.headers)[b":status"]))
                    if isinstance(event, (h2.events.StreamReset, h2.events.ConnectionTerminated)):
                        outcomes.add("reset")
        return outcomes or {"reset"}

    return box.box.call(converse)


@pytest.mark.parametrize("fields", [
    GET + [("x", "a\r\nb: c")], GET + [("transfer-encoding", "chunked")], GET + [("Upper", "1")],
    GET + [("host", "off.lab.test")], GET + [("content-length", "5")], GET + [(":path", "/other")],
    GET[:3] + [(":path", "/v1 HTTP/1.1")], [(":method", "get")] + GET[1:],
    GET + [(f"x{n}", "y") for n in range(300)], GET + [("x", "y" * 4000)] * 20], ids=range(10))
def test_bad_http2_never_reaches_the_server(box, origin, fields):
    assert speak_http2(box, lambda session: session.send_headers(1, fields, True)) <= {403, "reset"}
    assert origin.requests == [] and reasons() == {"bad-request"}
    assert speak_http2(box, lambda session: session.send_headers(1, GET, True)) == {200}


@pytest.mark.parametrize("server", [1, 2])
def test_a_flood_of_resets_ends_the_connection(box, origin, server):
    def flood(session):
        for stream in range(1, 2001, 2):
            session.send_headers(stream, GET, True)
            session.reset_stream(stream)

    origin.version = server
    assert speak_http2(box, flood) == {"reset"}
    assert origin.requests == [] and reasons() == {"broker-limit"}


def private_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))


@pytest.mark.parametrize("client, server, size",
                         [(1, 1, 256 << 20), (2, 1, 256 << 20), (1, 2, 64 << 20)])
def test_a_large_body_passes_each_way_in_flat_memory(agent, origin, client, server, size):
    size = 64 << 20 if ALL_ARE_SANITIZED else size  # where its memory cannot be judged
    piece, peaks = os.urandom(1 << 20), []
    origin.version, origin.answer = server, lambda seen: (200, [], [piece] * (size >> 20))
    box = agent("api.lab.test+inspect")
    curl = box.box.popen("sh", "-c", f"head -c {size} /dev/zero | curl -sSm200 {VERSIONS[client]} "
                         f"--cacert {box.ca} -T- {API}/", stdout=-1)
    for number in range(size >> 20):
        is_intact = curl.stdout.read(1 << 20) == piece
        assert is_intact, f"piece {number}"
        time.sleep(0.3 if number in (1, 20) else 0)  # a slow reader
        peaks.append(private_memory(*broker_pids()))
    assert curl.stdout.read() == b"" and curl.wait() == 0
    assert origin.requests[0].size == size and (max(peaks) < 6 << 20 or ALL_ARE_SANITIZED)


def test_a_bad_stream_does_not_end_the_one_beside_it(box, origin):
    def converse():
        session = h2.connection.H2Connection(h2.config.H2Configuration(
            validate_outbound_headers=False, normalize_outbound_headers=False))
        session.initiate_connection()
        session.send_headers(1, GET, True)
        session.send_headers(3, GET + [("connection", "close")], True)
        with box.secure(protocol="h2") as sock:
            sock.settimeout(30)
            sock.sendall(session.data_to_send())
            while data := sock.recv(1 << 16):
                if any(isinstance(event, h2.events.StreamEnded)
                       for event in session.receive_data(data)):
                    return True

    start = time.monotonic()
    origin.answer = lambda _: (200, [], drip(lambda number: time.monotonic() > start + number, 14))
    assert box.box.call(converse)
