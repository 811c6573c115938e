"""Each request is made directly and through the broker, and both ends must see the same."""

import contextlib
import gzip
import random
import socket
import ssl

import pytest

from brokered import API, INSPECTED, VERSIONS
from lab.origin import text
from lab.product import events
from lab.servers import Server, certificate

CASES = 60
# RFC 9110, section 7.6.1, and what the server's own library adds.
OF_ONE_HOP = {"connection", "transfer-encoding", "date", "server"}
METHODS = ("GET GET GET HEAD POST POST PUT PATCH DELETE OPTIONS LIST QUERY PROPFIND M-SEARCH "
           "BASELINE-CONTROL").split()
SEGMENTS = ("a", "b.json", "%20", "%2F", "%25", "100%", ".", "~x", "@s%2fp", "a;v=1", "a:b", "",
            "%C3%A9", "*", "a+b", "x%252Fy")
QUERIES = ("", "", "?", "?a=b&c", "?q=%2e%2E/..", "?u=https://x/?y", "?a[]={1}")
VALUES = ("1", "a, b;q=0.5", '"quoted \\" text"', "x" * 3000, "a\tb", "=?:/()<>@", "W/\"1\"")
REQUEST_FIELDS = ("accept", "accept-encoding", "authorization", "cache-control", "content-type",
                  "if-none-match", "range", "x-custom", "x-custom", "x_under", "via", "forwarded")
REPLY_FIELDS = ("content-type", "etag", "link", "location", "set-cookie", "set-cookie", "vary",
                "www-authenticate", "www-authenticate", "x-custom", "x_under", "retry-after")
STATUSES = (200, 200, 200, 201, 202, 204, 206, 301, 304, 308, 400, 401, 404, 418, 429, 500, 599)
SIZES = (0, 1, 1000, 16375, 16384, 16385, 65535, 65537, 200000)


def draw_request(chance, number, directory):
    method = chance.choice(METHODS)
    path = "/".join([f"/{number}", *chance.choices(SEGMENTS, k=chance.randrange(4))])
    words = ["--head"] if method == "HEAD" else ["-X", method]
    words += [f"-H{name}: {chance.choice(VALUES)}"
              for name in chance.sample(REQUEST_FIELDS, chance.randrange(6))]
    words += chance.choice([[], ["-HX-Empty;"], ["-HCookie: a=1; b=2"]])
    if method not in ("GET", "HEAD") and chance.random() < 0.8:
        (body := directory / f"body{number}").write_bytes(chance.randbytes(chance.choice(SIZES)))
        words += ["--data-binary", f"@{body}", *chance.choice(
            [[], [], ["-HTransfer-Encoding: chunked"], ["-HExpect: 100-continue"]])]
    return [*words, API + path + chance.choice(QUERIES)]


def draw_reply(chance):
    status = chance.choice(STATUSES)
    fields = [(name, chance.choice(VALUES))
              for name in chance.sample(REPLY_FIELDS, chance.randrange(6))]
    body = chance.randbytes(0 if status in (204, 304) else chance.choice(SIZES))
    if body and chance.random() < 0.2:
        body, fields = gzip.compress(body), fields + [("content-encoding", "gzip")]
    if status in (204, 304) or chance.random() < 0.5:
        fields.append(("content-length", str(len(body))))
    cuts = sorted([0, len(body), *(chance.randint(0, len(body)) for _ in range(3))])
    return status, fields, [body[start:end] for start, end in zip(cuts, cuts[1:])]


def end_to_end(fields):
    """The order of fields matters only among those of one name."""
    return sorted(((name.lower(), value.strip()) for name, value in fields
                   if name.lower() not in OF_ONE_HOP and (name.lower(), value.strip()) != (
                       "content-length", "0")), key=lambda field: field[0])


def fetch(box, ca, version, requests, directory):
    """For each: curl's result, the status, the final head and the body. They share connections."""
    words = []
    directory.mkdir()
    for number, request in enumerate(requests):
        words += ["--next", "-sgm20", "--path-as-is", "--cacert", ca, VERSIONS[version],
                  "-w%{exitcode} %{http_code}\n", "-D", directory / f"head{number}",
                  "-o", directory / f"body{number}", *request]
    results = []
    for number, line in enumerate(box.run("curl", *words[1:]).stdout.splitlines()):
        head = (directory / f"head{number}").read_text("latin-1").strip().split("\n\n")[-1]
        body = directory / f"body{number}"
        results.append((line, end_to_end(field.split(":", 1) for field in head.split("\n")[1:]
                                         if ":" in field),
                        body.read_bytes() if body.exists() and "--head" not in requests[number]
                        else b""))
    assert len(results) == len(requests)
    return results


@pytest.mark.parametrize("client, server", [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_ordinary_requests_and_replies(agent, control, origin, client, server, tmp_path):
    def outcome(box, version, name):
        origin.requests.clear()
        replies = fetch(box, brokered.ca, version, requests, tmp_path / name)
        return [(seen.version, seen.method, seen.path, end_to_end(seen.headers), seen.body, reply)
                for seen, reply in zip(origin.requests, replies, strict=True)]

    chance = random.Random(f"{client} {server}")
    requests = [draw_request(chance, number, tmp_path) for number in range(CASES)]
    replies = [draw_reply(chance) for _ in requests]
    origin.version = server
    origin.answer = lambda seen: replies[int(seen.path.split("/")[1].split("?")[0])]
    brokered = agent(f"api.lab.test:443 !{API}/admin")
    for request, direct, through in zip(requests, outcome(control(), server, "direct"),
                                        outcome(brokered.box, client, "through")):
        assert direct[-1][0].startswith("0 ") and through == direct, request
    assert events() == []


FINE = b"HTTP/1.1 200 OK\r\n"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"
ODD_REPLIES = [
    b"HTTP/1.1 200 OK\nContent-Length: 2\nA: b\n\nab",
    b"HTTP/1.0 200\r\nA:b\r\n\r\nab",
    b"HTTP/1.0 200 OK\r\n" + CHUNKS,
    b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 102 Wait\r\n\r\n" + FINE + CHUNKS,
    b"HTTP/1.1 799 \xe9\r\nA: \xe9\r\nContent-Length: 02 \r\n\r\nabcd",
    b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n",
    b"HTTP/1.1 204 None\r\nTransfer-Encoding: chunked\r\n\r\n",
    FINE + b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nab",
    FINE + b"Transfer-Encoding: identity\r\n\r\nab",
    FINE + b"Content-Length: 9\r\n" + CHUNKS,
    FINE + b"Transfer-Encoding: Chunked\n\n02 ;a=b\nab\n0\n\n",
    FINE + b"A: b\r\n c\r\nB : c\r\n" + CHUNKS,
    FINE + b"A: " + b"b" * 90000 + b"\r\n" + b"B: c\r\n" * 1000 + CHUNKS,
    FINE + b"A: b\r\n",
]


@contextlib.contextmanager
def scripted(internet, replies, says_goodbye=True):
    """On port 9443 it answers /N with those bytes, and closes."""
    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.sendall(replies[int(secured.recv(1 << 16).split()[1][1:])])
            secured.unwrap() if says_goodbye else secured.shutdown(socket.SHUT_WR)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate().chain, certificate().key)
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp("::", 9443, serve)
        yield [[f"{API}:9443/{number}"] for number in range(len(replies))]


@pytest.mark.parametrize("client", [1, 2])
def test_odd_replies_that_curl_reads(agent, control, internet, client, tmp_path):
    box = agent(INSPECTED)
    # Over HTTP/2, curl itself takes no field as long as one of them has.
    replies = [reply for reply in ODD_REPLIES if client == 1 or len(reply) < 1000]
    with scripted(internet, replies) as requests:
        for reply, direct, through in zip(replies,
                                          fetch(control(), box.ca, 1, requests, tmp_path / "a"),
                                          fetch(box.box, box.ca, client, requests, tmp_path / "b")):
            assert direct[0].startswith("0 ") and through[::2] == direct[::2], reply[:100]
    assert events() == []


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_a_body_that_ends_with_its_connection_ends_as_the_server_ended_it(
        agent, control, internet, says_goodbye):
    def read(name):
        context = ssl.create_default_context(cafile=box.ca)
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        with context.wrap_socket(socket.create_connection((name, 9443)), server_hostname=name,
                                 suppress_ragged_eofs=False) as sock:
            sock.sendall(b"GET /0 HTTP/1.1\r\nHost: api.lab.test:9443\r\n\r\n")
            got = b""
            try:
                while data := sock.recv(1 << 16):
                    got += data
            except ssl.SSLError:
                return got[-4:], "cut"
            return got[-4:], "whole"

    box = agent(INSPECTED)
    with scripted(internet, [FINE + b"\r\nbody"], says_goodbye) as [[url]]:
        assert box.box.call(read, "api.lab.test") == control().call(read, "api.lab.test") == (
            b"body", "whole" if says_goodbye else "cut")
        assert (box.curl("--http2", url).returncode == 0) == says_goodbye
    assert [row["cause"] for row in events()] == ["cut"] * (not says_goodbye)


def test_a_post_with_no_body_has_a_length(agent, origin):
    box = agent(INSPECTED)
    assert [box.status("--http2", "-X", method, API) for method in ("POST", "GET")] == [200, 200]
    assert [seen.header("content-length") for seen in origin.requests] == ["0", None]


def test_one_entry_covers_a_scope_of_npm(agent, origin):
    box = agent(f"{API}/@acme+read")
    origin.answer = lambda _: text("")
    paths = ("@acme%2fpkg", "@acme/pkg/-/pkg-1.tgz", "@acmex%2fpkg", "@other%2f@acme", "@acme%2f..")
    assert [box.status(f"{API}/{path}") for path in paths] == [200, 200, 403, 403, 403]
    assert len(origin.requests) == 2
