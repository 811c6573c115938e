"""Servers that are slow, far or going away. A client must fail no more often than directly."""

import contextlib
import http.client
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import h2.config
import h2.connection
import h2.events
import pytest

from brokered import API, INSPECTED, VERSIONS, add_secret, lent, read_all
from lab import addresses as at, distant, nginx
from lab.origin import Origin, text
from lab.product import broker_pids, end_process, events, postern
from lab.servers import Server, certificate
from lab.system import ip, wait_for


def causes():
    return [(row["reason"], row.get("cause")) for row in events()]


@pytest.fixture
def far(upstream):
    """Moves api.lab.test to the end of such a path."""
    with contextlib.ExitStack() as stack:
        upstream.set("api.lab.test", "A", distant.ADDRESS)
        yield lambda **path: stack.enter_context(contextlib.closing(distant.Distant(**path))).netns


def test_a_silent_answer_arrives_through_a_nat_that_forgets(agent, control, far):
    with contextlib.closing(Origin(far(forgets_after=17))) as slow:
        slow.answer = lambda _: time.sleep(18) or text("late")
        boxes = agent(INSPECTED).box, control(), control()
        curls = [box.popen("curl", "-skm21", *option, API, stdout=-1) for box, option in zip(
            boxes, [["--keepalive-time", "5"], ["--keepalive-time", "5"], ["--no-keepalive"]])]
        assert [curl.communicate()[0] for curl in curls] == [b"late", b"late", b""]


def post_around(moments, url, version, ca, box):
    """Each client posts twice, with one of these pauses. Returns the statuses of the second."""
    def twice(pause):
        slow = ["--next", "-s", "file:///dev/stdin"]  # curl keeps its connection meanwhile
        post = ["-sm30", "--cacert", ca, VERSIONS[version], "-dx", "-o/dev/null", url]
        curl = box.popen("curl", "-w%{stderr}.", *post, *slow, "--next", "-w%{http_code}", *post,
                         stdin=-1, stdout=-1, stderr=-1)
        curl.stderr.read(1)
        time.sleep(pause)
        return curl.communicate()[0].decode()

    with ThreadPoolExecutor(len(moments)) as pool:
        return list(pool.map(twice, moments))


@pytest.mark.parametrize("client, port", [(1, nginx.HTTP1), (2, nginx.HTTP1), (2, nginx.HTTP2)])
def test_a_post_that_crosses_the_close_of_an_idle_connection_arrives_once(agent, far, client, port):
    box, moments = agent(INSPECTED), [0.85 + 0.01 * step for step in range(20)]
    with nginx.nginx(far(delay=0.05), "keepalive_timeout 1s;") as home:
        statuses = post_around(moments, f"{API}:{port}/upload", client, box.ca, box.box)
        lost = statuses.count("000")
        assert statuses.count("200") == len(moments) - lost
        assert (home / "requests").read_text().count(" 200") == 2 * len(moments) - lost
    # If nginx is preempted just before it closes, its kernel acknowledges the request. Then it may
    # have been taken, and curl does not try again over HTTP/2. About ten cross the close.
    if lost:
        assert (client, port) == (2, nginx.HTTP1) and lost <= 3
        assert set(causes()) == {("server-failed", "closed")}


@pytest.mark.parametrize("port, loss", [(nginx.HTTP2, 0), (nginx.HTTP2, 0.01), (nginx.HTTP1, 0.01)])
def test_a_server_that_goes_away_after_every_20_requests_loses_none(agent, far, port, loss,
                                                                    tmp_path):
    box = agent(INSPECTED)
    (tmp_path / "body").write_bytes(bytes(2000))
    with nginx.nginx(far(delay=0.005, loss=loss), "keepalive_requests 20;") as home:
        said = box.box.run("h2load", "-n400", "-c4", "-m100" if port == nginx.HTTP2 else "-m10",
                           "-d", tmp_path / "body", f"{API}:{port}/upload").stdout
        assert "400 2xx" in said and (home / "requests").read_text().count(" 200") == 400
    assert causes() == []


@pytest.mark.parametrize("port", [nginx.HTTP1, nginx.HTTP2])
@pytest.mark.parametrize("client", [1, 2])
def test_an_early_answer_arrives_in_mid_upload(agent, internet, client, port, tmp_path):
    box = agent(INSPECTED)
    (tmp_path / "body").write_bytes(bytes(5 << 20))
    with nginx.nginx(internet.netns):
        said = box.curl(VERSIONS[client], "-HExpect:", "-T", tmp_path / "body", "--no-globoff",
                        "-o/dev/null", "-w%{http_code} ", f"{API}:{port}/too-large?[1-30]")
    assert said.stdout == "413 " * 30 and causes() == []


@pytest.mark.parametrize("way", ["refuses", "is silent", "is another's"])
def test_a_connection_follows_its_name_as_that_moves(agent, internet, upstream, way):
    def serve(address, is_right=True):
        def answer(connection):
            if not is_right:
                return connection.sendall(b"HTTP/1.1 400 Not TLS\r\n\r\n")
            with context.wrap_socket(connection, server_side=True) as secured:
                secured.recv(1 << 16)
                secured.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s"
                                % (len(address), address.encode()))

        server = stack.enter_context(contextlib.closing(Server(internet.netns)))
        server.serve_tcp(address, 9443, answer)
        return server

    def ask(connection):
        connection.request("POST", "/")
        return connection.getresponse().read().decode()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate().chain, certificate().key)
    upstream.handler = lambda query: time.sleep(0.3) or upstream.answer(query)
    box = agent(INSPECTED)
    process = box.box.process()
    connection = process.keep(lambda: http.client.HTTPSConnection(
        "api.lab.test", 9443, context=ssl.create_default_context(cafile=box.ca)))
    with contextlib.ExitStack() as stack:
        for address in "198.18.1.1", "198.18.1.2", "198.18.1.3":
            upstream.set("api.lab.test", "A", address, ttl=0)
            server = serve(address)
            assert process.call(ask, connection) == address
            server.close()
            if way == "is another's":
                serve(address, False)
            if way == "is silent":
                with box.box.netns.entered():
                    ip(f"route add {address} dev eth0",
                       f"neighbour add {address} lladdr 02:00:00:00:00:99 dev eth0")
    assert causes() == []


def test_a_connection_outlives_the_grant_of_its_address(daemon, agent, origin, upstream):
    def ask_twice():
        connection = http.client.HTTPConnection("api.lab.test")
        for pause in 0, 4:
            time.sleep(pause)
            connection.request("GET", "/")
            yield connection.getresponse().read()

    daemon(grant_min_seconds=1)
    upstream.set("api.lab.test", "A", at.API4, ttl=1)
    box = agent(INSPECTED)
    assert box.box.call(lambda: list(ask_twice())) == [b"GET /"] * 2


@contextlib.contextmanager
def choosy(internet, on_request, heard=None):
    """On 9443, a server of both versions. `on_request` acts for HTTP/2, and HTTP/1.1 gets 200."""
    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as sock:
            if sock.selected_alpn_protocol() != "h2":
                sock.recv(1 << 16)
                sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nh1")
                return read_all(sock)
            session = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
            session.initiate_connection()
            while data := sock.recv(1 << 16):
                for event in session.receive_data(data):
                    if heard is not None:
                        heard.append(event)
                    if isinstance(event, h2.events.RequestReceived):
                        on_request(session, event.stream_id)
                sock.sendall(session.data_to_send())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate().chain, certificate().key)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp("::", 9443, serve)
        yield f"{API}:9443"


def test_a_server_that_requires_http_1_1_gets_it(agent, internet):
    box = agent(INSPECTED)
    with choosy(internet, lambda session, stream: session.reset_stream(stream, 13)) as url:
        assert [box.curl(option, "-dx", url).stdout for option in VERSIONS.values()] == ["h1"] * 2
    assert causes() == []


def test_early_hints_reach_only_a_client_that_would_get_them_directly(agent, internet):
    def hint(session, stream):
        session.send_headers(stream, [(":status", "103"), ("link", "</a>")])
        session.send_headers(stream, [(":status", "200")], True)

    def by_python():
        connection = http.client.HTTPSConnection(
            "api.lab.test", 9443, context=ssl.create_default_context(cafile=box.ca))
        connection.request("GET", "/")
        return connection.getresponse().status

    box = agent(INSPECTED)
    with choosy(internet, hint) as url:
        assert box.box.call(by_python) == 200
        assert "HTTP/2 103" in box.curl("-i", "--http2", url).stdout


@pytest.mark.parametrize("reply", [
    b"HTTP/1.1 201 Created\r\nContent-Type: app",
    b"HTTP/1.1 201 Created\r\nContent-Type: text/plain\r\nContent-Length: 100\r\n\r\npart"])
def test_a_post_that_was_answered_in_part_is_not_sent_again(origin, internet, reply):
    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as sock:
            while (method := sock.recv(1 << 16)[:4]) == b"GET ":
                sock.sendall(b"HTTP/1.1 204 No\r\n\r\n")
            heard.append(method)
            sock.sendall(reply)

    heard, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate().chain, certificate().key)
    add_secret("key", "api.lab.test:9443")
    ask = f'--http1.1 -so/dev/null -w%{{http_code}} -H "Authorization: $K" {API}:9443'
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp("::", 9443, serve)
        assert lent(f"curl {ask} --next -XPOST {ask}") == "204502"
    assert heard == [b"POST"] and causes() == [("server-failed", "cut")]


def test_an_upload_goes_on_to_its_end_after_an_early_answer(agent, internet):
    def answer_first(session, stream):
        session.send_headers(stream, [(":status", "202")], True)

    def upload():
        session = h2.connection.H2Connection()
        session.initiate_connection()
        session.send_headers(1, [(":method", "PUT"), (":scheme", "https"), (":path", "/"),
                                 (":authority", "api.lab.test")])
        sock = box.secure(port=9443, protocol="h2")
        sock.sendall(session.data_to_send())
        while not any(isinstance(event, h2.events.StreamEnded)
                      for event in session.receive_data(sock.recv(1 << 16))):
            pass
        session.send_data(1, b"last", True)
        sock.sendall(session.data_to_send())
        return sock

    box, heard = agent(INSPECTED), []
    with choosy(internet, answer_first, heard):
        box.box.process().keep(upload)
        wait_for(lambda: h2.events.StreamEnded in map(type, heard), "the upload's end")
    assert [event.data for event in heard if isinstance(event, h2.events.DataReceived)] == [b"last"]


def test_a_name_that_moves_to_ipv6_alone_is_followed(agent, internet, upstream):
    upstream.set("six.lab.test", "AAAA", at.API6, ttl=0)
    box = agent("six.lab.test:9080+inspect")
    upstream.set("six.lab.test", "A", at.API4, ttl=0)
    address = box.box.call(socket.gethostbyname, "six.lab.test")
    upstream.set("six.lab.test", "A")
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp(at.API6, 9080, lambda connection: (
            connection.recv(1 << 16), connection.sendall(b"HTTP/1.1 204 No\r\n\r\n")))
        assert box.status("--resolve", f"six.lab.test:9080:{address}",
                          "http://six.lab.test:9080") == 204


def test_it_goes_on_to_ipv6_too(agent, internet):
    box = agent(INSPECTED)
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp(at.API6, 9080, lambda connection: (
            connection.recv(1 << 16), connection.sendall(b"HTTP/1.1 204 No\r\n\r\n")))
        assert box.status("-4", "http://api.lab.test:9080") == 204


def test_a_server_learns_at_once_that_its_client_has_gone(agent, internet):
    heard = []
    box = agent(INSPECTED)
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp("::", 9080, lambda connection: heard.append(read_all(connection)))
        assert box.curl("-m0.5", "http://api.lab.test:9080/long").returncode == 28
        assert wait_for(lambda: heard, "the server's end")[0].startswith(b"GET /long")


def test_each_failure_has_a_row_with_its_own_cause(agent, internet, upstream):
    def saying(reply):
        return lambda connection: (connection.recv(1 << 16), connection.sendall(reply))

    upstream.set("other.test", "A", at.API4)
    upstream.set("nowhere.lab.test", "A", "198.18.2.1")
    box = agent("*.lab.test:80-9999+inspect other.test+inspect")
    with box.box.netns.entered():
        ip("route add unreachable 198.18.2.1")
    with contextlib.closing(Server(internet.netns)) as server:
        for port, reply in enumerate([b"", b"220 mail\r\n", b"HTTP/1.1 200 OK\r\n"
                                      b"Content-Length: 9\r\n\r\npart"], 9001):
            server.serve_tcp("::", port, saying(reply))
        cases = {"https://nowhere.lab.test": "unreachable", f"{API}:9000": "refused",
                 "https://other.test": "certificate", f"{API}:9002": "tls",
                 "http://api.lab.test:9001": "closed", "http://api.lab.test:9002": "bad-reply",
                 "http://api.lab.test:9003": "cut"}
        said = [box.curl(url) for url in cases]
    assert box.curl("--ciphers", "AES128-SHA", "--tls-max", "1.2", API).returncode == 35
    wait_for(lambda: len(causes()) == len(cases) + 1, "the handshake's row")
    end_process(*broker_pids())
    wait_for(lambda: len(causes()) == len(cases) + 2, "the broker's row")
    assert causes() == [*(("server-failed", cause) for cause in cases.values()),
                        ("bad-request", "handshake"), ("broker-down", "died")]
    assert (said[-1].returncode, said[-1].stdout) == (18, "part")
    log = postern("log").stdout
    assert log.count("broker-ca-file") == 1
    assert all(result.stdout.split(": ")[2].strip() in log for result in said[:-1])
