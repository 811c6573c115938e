"""Rules on paths and methods, with the far end as witness."""

import contextlib
import socket

import pytest

from brokered import VERSIONS, Agent, read_all
from containers import CONFIG, rules
from lab import addresses as at, probes
from lab.origin import drip
from lab.product import events, postern, postern_json
from lab.servers import Echo
from lab.system import wait_for

API = "https://api.lab.test"
POLICY = (f"{API}/acme+get+post {API}/pub/v*+read {API}/npm+read {API}/repo.git "
          f"{API}/**/pull+patch !{API}/acme/admin !api.lab.test+delete")
CASES = [
    ("GET /acme", None), ("POST /acme/x?y=..//", None), ("GET /%61cme/x", None),
    ("GET /acme.git/info/refs", None), ("POST /repo/git-receive-pack", None),
    ("GET /acme.git/x", "request-not-listed"), ("PUT /repo/x", "request-not-listed"),
    ("PATCH /a/b/pull", None), ("PATCH /a/b/push", "request-not-listed"),
    ("PUT /repo.git/x", None), ("HEAD /pub/v2/a", None), ("GET /npm/@scope%2fname", None),
    ("PUT /acme", "request-not-listed"), ("GET /acmex", "request-not-listed"),
    ("GET /ACME", "request-not-listed"), ("GET /", "request-not-listed"),
    ("GET /acme%2Fx", "request-not-listed"), ("POST /pub/v1", "request-not-listed"),
    ("DELETE /repo", "denied"), ("GET /acme/admin/x", "denied"), ("GET /acme/ADMIN", "denied"),
    ("GET /acme/admin;x=1/y", "denied"), ("GET /acme/%61dmin.git", "denied"),
    ("GET /acme/admin%2Fx", "denied"),
    *((f"GET /acme/{tail}", "bad-request") for tail in (
        "../x", "%2e%2E/x", "..;/x", "./admin", "/admin", "admin\\b", "admin%5cb", "%252e/admin",
        "..%2fx", "admin%00", "%2561dmin", "x/../admin")),
    *((f"GET /acme/{tail}", None) for tail in (
        "./p.deb", "a%252Fb", "100%", "%20/c", "%2Fetc%2Fmotd", "a\\b", "x/../y")),
    ("GET /other/100%", "request-not-listed"),
    ("TRACE /repo", "bad-request"),
]


@pytest.mark.parametrize("version", [1, 2])
def test_each_request_gets_what_check_says(agent, origin, control, version):
    origin.version = version
    box = agent(POLICY)
    for request, reason in CASES:
        method, path = request.split()
        origin.requests.clear()
        result = box.curl(VERSIONS[version], *(["-I"] if method == "HEAD" else ["-X", method]),
                          "-w %{http_code} %{http_version}", API + path)
        checked = postern("check", "--allow", POLICY, method, API + path, check=False)
        assert result.stdout.endswith(f" {403 if reason else 200} {['1.1', '2'][version - 1]}")
        assert origin.asked() == ([] if reason else [request]), request
        assert checked.returncode == bool(reason)
        assert not reason or (reason in result.stdout and reason in checked.stdout), request
    assert [(row["method"] + " " + row["path"], row["reason"]) for row in events()] == [
        (request.replace("\\", "\\x5c"), reason) for request, reason in CASES if reason]
    assert control().run("curl", "-XDELETE", API).stdout == "DELETE /"


def test_the_fix_in_a_refusal_works_and_its_event_has_no_query(agent, origin):
    box = agent(f"{API}/v1+read")
    said = box.curl("-dx", "-HX-Note: private", f"{API}/v2/a%20b?token=private").stdout
    assert said.endswith(f"Ask the operator to allow: {API}/v2/a%20b+post\n")
    assert "private" not in postern("log",
                                    "--json").stdout and said.split()[-1] in postern("log").stdout
    postern("allow", box.name, said.split()[-1])
    assert box.status("-dx", f"{API}/v2/a%20b") == 200 and box.status("-dx", f"{API}/v2") == 403


@pytest.mark.parametrize("words", [
    ["-XGET", "-dx"], ["-HX-HTTP-Method-Override: DELETE"], ["-HX_Original_URL: /other"],
    ["--url-query", "_method=PUT"], ["-HHost: www.lab.test"], ["-HHost: api.lab.test:444"],
    ["--http1.1", "-HConnection: Upgrade", "-HUpgrade: websocket"],
    ["--http1.1", "-XCONNECT", "--request-target", "api.lab.test:443"],
    ["-dx", "--request-target", "/v1/git-upload-pack"]])
def test_what_only_looks_like_reading(agent, origin, words):
    box = agent(f"{API}/v1+read www.lab.test")
    assert box.status(*words, f"{API}/v1") == 403 and origin.requests == []


@pytest.mark.parametrize("policy", ["*", f"{at.API4}/32 {at.API6} api.lab.test:53/udp",
                                    "api.lab.test+unchecked", "mode=audit"])
def test_a_denial_forces_the_broker_whatever_else_allows(agent, origin, witness, policy):
    box = agent(f"{policy} !{API}/admin")
    if "unchecked" not in policy:  # the address is open before any look-up, but not to that name
        assert box.curl("--resolve", f"api.lab.test:443:{at.API4}", f"{API}/admin").returncode
        assert "not-brokered" in [row["reason"] for row in events()]
    for url in f"{API}/admin", "http://api.lab.test/admin", "https://api.lab.test:8443/admin":
        assert (box.status("-4", url), box.status("-6", url[:-1])) == (403, 200)
    assert origin.asked() == ["GET /admi"] * 3
    witness.clear()
    for port in 443, 8443:
        assert not box.box.call(probes.passes, at.API4, port, socket.SOCK_DGRAM)
    assert witness.packets(at.API4) == []


def test_other_protocols_pass_beside_a_denial(agent, internet):
    def greeted():
        with probes.connect("api.lab.test", 2525) as sock:
            banner = sock.recv(100)
            sock.sendall(b"DELETE / HTTP/1.1\r\n\r\n")
            return banner, read_all(sock)

    def once():
        with probes.connect("api.lab.test", 2526) as sock:
            sock.sendall(b"a line\n")

    got, server = [], Echo(internet.netns, 2524)
    server.serve_tcp("::", 2525,
                     lambda sock: (sock.sendall(b"220 hi\r\n"), got.append(sock.recv(99))))
    server.serve_tcp("::", 2526, lambda sock: got.append(read_all(sock)))
    try:
        box = agent("api.lab.test !api.lab.test+delete").box
        box.call(once)
        assert wait_for(lambda: got) == [b"a line\n"]
        for data in b"\0\1binary", b"no line end", b"SSH-2.0-x\r\n":
            assert box.call(lambda: probes.echoes(probes.connect("api.lab.test"), data))
        assert box.call(greeted) == (b"220 hi\r\n", b"") and got[1:] in ([], [b""])
        assert box.call(lambda: probes.connect("api.lab.test", 7,
                                               socket.AF_INET).getpeername()) == (
            at.API4, 7)
    finally:
        server.close()


def test_a_plain_name_at_the_same_address_opens_no_way_round(agent, origin, upstream):
    def issuer(name, address=None):
        with box.secure(name, at=address or at.API4) as sock:
            return sock.getpeercert()["issuer"][0][0][1]

    for name in "twin.lab.test", "pinned.lab.test":
        upstream.set(name, "A", at.API4)
    box = agent(f"{API}/v1 http://api.lab.test/v1 twin.lab.test www.lab.test "
                "pinned.lab.test+unchecked")
    assert box.status("https://twin.lab.test/x") == 200
    assert box.curl("--resolve", f"api.lab.test:443:{at.API4}", f"{API}/x").returncode
    assert [box.status("-4", url)
            for url in (f"{API}/v1", f"{API}/x", "https://twin.lab.test/x")] == [
        200, 403, 200]
    assert box.status("https://pinned.lab.test/x") == 200
    assert box.box.call(issuer, "pinned.lab.test") == "Lab CA"
    assert box.box.call(issuer, "api.lab.test").startswith("Postern")
    origin.requests.clear()
    assert box.status("-HHost: api.lab.test", "https://twin.lab.test/x") == 403
    assert box.status("https://www.lab.test/") == 200
    assert box.box.call(issuer, "www.lab.test", at.WWW4) == "Lab CA"
    for host in "api", "www":
        assert box.status("--resolve", f"www.lab.test:443:{at.API4}", f"-HHost: {host}.lab.test",
                          "https://www.lab.test/x") == 403
    assert box.status("-4", "-HHost: www.lab.test", "http://api.lab.test/x") == 403
    both = box.send(b"GET /a HTTP/1.1\r\nHost: twin.lab.test\r\n\r\n"
                    b"GET /x HTTP/1.1\r\nHost: api.lab.test\r\nConnection: close\r\n\r\n", 80)
    assert b"403" in both and "GET /x" not in origin.asked()
    assert "wrong-address" in [row["reason"] for row in events()]


def test_inspect_refuses_a_second_host_and_bytes_that_change(agent, origin, tmp_path):
    def rewritten():
        """The trick that gets past the name check: lose the packet, and change its page."""
        (page := tmp_path / "page").write_bytes(b"GET /sly HTTP/1.1\r\nHost: api.lab.test\r\n\r\n")
        with probes.connect("api.lab.test", 80, socket.AF_INET) as sock, page.open("r+b",
                                                                                   0) as file:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
            sock.sendfile(file)
            file.seek(0)
            file.write(b"GET /sly HTTP/1.1\r\nHost: off.lab.test\r\n\r\n")
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 64)
            return sock.recv(100)

    box = agent("api.lab.test+inspect api.lab.test:80+inspect")
    for port in 443, 80:
        reply = box.send(b"GET /1 HTTP/1.1\r\nHost: api.lab.test\r\n\r\n"
                         b"GET /2 HTTP/1.1\r\nHost: off.lab.test\r\nConnection: close\r\n\r\n",
                         port)
        assert b"GET /1" in reply and b"bad-request" in reply
    assert box.box.call(rewritten).startswith(b"HTTP/1.1 ")
    assert {seen.header("host") for seen in origin.requests} == {"api.lab.test"}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("edit", ["revoke", "deny", "for"])
def test_an_edit_ends_just_the_streams_that_it_no_longer_allows(agent, origin, version, edit):
    def listen(path):
        client = box.box.popen("curl", "-sN", VERSIONS[version], "--cacert", box.ca, API + path,
                               stdout=-1)
        assert client.stdout.readline() == b"data: 0\n"
        return client

    last = [0]
    origin.version, origin.answer = version, lambda _: (200, [], drip(lambda n: n <= last[0], 2))
    box = agent(f"{API}/stays {API}/goes" if edit != "for" else f"{API}/stays")
    if edit == "for":
        postern("allow", box.name, f"{API}/goes", "--for=3s")
    stays, goes = listen("/stays"), listen("/goes")
    if edit != "for":
        postern(*(["revoke", box.name, f"{API}/goes"] if edit == "revoke"
                  else ["allow", box.name, f"!{API}/goes"]))
    assert goes.wait(20) != 0 and box.status(f"{API}/goes") == 403
    last[0] = 1
    assert b"data: 1" in stays.stdout.read() and stays.wait() == 0


def test_a_direct_stream_ends_when_its_host_comes_to_need_the_broker(agent, origin):
    box = agent("api.lab.test www.lab.test broker=on")
    process = box.box.process()
    streams = [process.keep(box.secure, name, at=name) for name in ("api.lab.test", "www.lab.test")]
    assert postern_json("show", box.name)["broker"] == "idle"
    postern("allow", box.name, "!api.lab.test+delete")
    assert [process.call(probes.is_aborted, stream) for stream in streams] == [True, False]
    assert box.status("-XDELETE", API) == 403 and origin.requests == []


@pytest.mark.host_only
def test_a_ceiling_covers_requests(agent, sandbox, origin, tmp_path):
    (ceiling := tmp_path / "ceiling").write_text(
        f"{API}/acme+read+post !{API}/acme/keys www.lab.test+inspect\n")
    CONFIG.write_text(CONFIG.read_text() + f"ceiling = {ceiling}\n")
    box = agent(f"{API}/acme/*+read www.lab.test:443/tcp")
    for wider in "api.lab.test:443", f"{API}/acme", f"{API}/other+read", f"{API}/a*+read":
        assert "ceiling" in postern("allow", box.name, wider, check=False).stderr
    assert [box.status(f"{API}/acme/{tail}") for tail in ("x", "keys")] == [200, 403]
    assert box.status("-HHost: off.lab.test", "https://www.lab.test") == 403
    assert "!www.lab.test:443/tcp+inspect" in rules(box.name)


def test_audit_records_and_learn_gives_a_policy_that_passes(agent, origin):
    def job(box):
        return [box.status(*words) for words in (
            [f"{API}/v1/models?x=1"], ["-dx", f"{API}/v1/messages"],
            ["-XPUT", f"{API}/v1/messages"])]

    box = agent("mode=audit !*:443+inspect")
    assert job(box) == [200] * 3
    assert postern("learn", box.name).stdout == "api.lab.test:443/tcp\n"
    learnt = postern("learn", box.name, "--requests").stdout
    assert learnt.split() == [f"{API}/v1/messages+post+put", f"{API}/v1/models+read"]
    again = agent(learnt + "www.lab.test")
    assert job(again) == [200] * 3 and again.status(f"{API}/v1") == 403
    assert postern("learn", again.name, "--used").stdout.startswith(learnt)


def test_traffic_and_limits_cover_it(agent, origin):
    box = agent(f"{API}/v1+upload=300K")
    assert box.curl("--data-binary", "@-", f"{API}/v1", input="x" * 200000).stdout == "POST /v1"
    [row] = postern_json("traffic")
    assert (row["name"], row["port"]) == ("api.lab.test",
                                          443) and 200000 < row["sent_bytes"] < 205000
    assert "POST" not in box.curl("--data-binary", "@-", f"{API}/v1", input="x" * 200000).stdout
    assert sum(seen.size for seen in origin.requests) < 300 << 10
    assert box.status(f"{API}/v1") == 403 and events()[-1]["reason"] == "upload-limit"


def test_an_edit_warns_where_clients_were_not_prepared(sandbox, origin):
    box = sandbox("api.lab.test")
    assert "ca" not in postern_json("show", box.name)
    assert "will not trust" in postern("allow", box.name, "!api.lab.test+delete").stderr
    assert box.run("curl", API).returncode == 60
    assert Agent(box).status(API) == 200


def test_another_listed_name_lifts_no_rule(agent, origin):
    box = agent(f"http://{at.API4}/v1 https://api.lab.test/v1 www.lab.test api")
    assert box.status(f"http://{at.API4}/v1") == box.status("-4", "https://api.lab.test/v1") == 200
    for name in "www.lab.test", "api":
        box.curl(f"-HHost: {name}", f"http://{at.API4}/secret")
        box.curl("-k", "--resolve", f"{name}:443:{at.API4}", "-HHost: api.lab.test",
                 f"https://{name}/secret")
    assert origin.asked() == ["GET /v1"] * 2


def test_a_fetch_is_known_by_the_content_type_that_the_server_sees(agent, origin):
    box, fetch = agent("api.lab.test+read"), "application/x-git-upload-pack-request"
    for status, *headers in ([200, f"Content-Type: {fetch}"], [403, f"Content_Type: {fetch}"],
                             [403, f"Content-Type: {fetch}", "Content-Type: text/plain"],
                             [403, f"Content-Type: {fetch}", "Connection: content-type"]):
        assert box.status("--http1.1", "-dx", *(f"-H{each}" for each in headers),
                          "https://api.lab.test/r/git-upload-pack") == status
    assert len(origin.requests) == 1


@pytest.mark.parametrize("line, passes", [
    (b"GET /secret\r\n\r\n", False), (b"GET\x0b/secret HTTP/1.1\r\n\r\n", False),
    (b"GET key\r\n", True), (b"CWD /secret\r\n", True), (b"\x0b\0\0\0", True)])
def test_on_another_port_odd_requests_are_refused_and_other_protocols_pass(agent, line, passes):
    def echoed():
        with probes.connect("api.lab.test", 7000) as sock, contextlib.suppress(ConnectionError):
            sock.sendall(line)
            return sock.recv(100)

    assert (agent("api.lab.test !api.lab.test+get").box.call(echoed) == line) == passes
