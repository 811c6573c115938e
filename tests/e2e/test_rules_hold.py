"""A rule holds beside every other entry, with the far end as witness."""

import contextlib
import json
import socket
from pathlib import Path

import pytest

from brokered import Agent, read_all
from containers import CONFIG, confined, reaches, rules, sandboxes, wait_until_attached_again
from lab import addresses as at, probes
from lab.product import events, postern, postern_json
from lab.sink import upload

API = "https://api.lab.test"
NETWORK = "198.51.100.0/24"
M = 1 << 20


def refusal(*arguments):
    result = postern(*arguments, check=False)
    assert result.returncode == 2, result.stderr
    return result.stderr


def test_a_request_rule_holds_inside_a_listed_network(agent, origin, witness):
    box = agent(f"{API}/+read {NETWORK}:443")
    assert box.curl("-XDELETE", "--resolve", f"api.lab.test:443:{at.API4}", API).returncode
    assert [box.status("-4", f"-X{method}", API) for method in ("GET", "DELETE")] == [200, 403]
    assert box.status("-kXDELETE", f"https://{at.WWW4}/other") == 200
    assert origin.asked() == ["GET /", "DELETE /other"]
    witness.clear()
    assert [box.box.call(probes.passes, address, 443, socket.SOCK_DGRAM)
            for address in (at.API4, at.WWW4)] == [False, True]
    assert witness.packets(at.API4) == [] and witness.packets(at.WWW4)

    postern("update", box.name, "--allow", f"https://{at.API4}/v1 api.lab.test")
    assert [box.status("-4", f"{API}/{path}") for path in ("v1", "v2")] == [200, 403]
    assert "GET /v2" not in origin.asked()


def test_an_inspected_network_lets_no_hidden_host_past_a_request_rule(agent, origin):
    box = agent(f"{API}/+read {NETWORK}:443+inspect")
    assert box.status("-kXDELETE", "-HHost: api.lab.test", f"https://{at.API4}/x") == 403
    assert box.status("-4", f"{API}/x") == 200
    assert origin.asked() == ["GET /x"]


def test_no_datagram_goes_where_a_stream_would_be_brokered(agent, witness, upstream):
    def send(port):
        return probes.passes(probes.resolve("api.lab.test", socket.AF_INET)[0], port,
                             socket.SOCK_DGRAM)

    upstream.set("twin.lab.test", "A", at.API4)
    box = agent(f"api.lab.test:8443 api.lab.test:7000 !{API}:8443/admin "
                f"twin.lab.test:7001 {API}:7001/v1")
    process = box.box.process()
    earlier = process.keep(probes.connect, "twin.lab.test", 7001, socket.AF_INET, socket.SOCK_DGRAM)
    assert process.call(probes.echoes, earlier)
    assert [box.box.call(send, port) for port in (8443, 7000)] == [False, True]
    assert witness.packets(port=8443) == [] and witness.packets(port=7000)
    assert [(row["reason"], row.get("suggest")) for row in events()] == [("quic", None)]
    witness.clear()
    for _ in range(2):
        with pytest.raises(PermissionError):
            process.call(socket.socket.send, earlier, b"x")
    assert witness.packets(port=7001) == []


@pytest.mark.parametrize("more", ["broker=on", "!*+delete"])
def test_a_limit_holds_for_a_name_that_is_shown_but_was_never_looked_up(agent, origin, more):
    def post(name, *words):
        box.curl("--data-binary", "@-", "-HExpect:", "--resolve", f"{name}:443:{at.API4}", *words,
                 input="x" * (4 * M))
        return sum(seen.size for seen in origin.requests)

    for words in [API], ["-HHost: api.lab.test", f"http://{at.API4}"]:
        origin.requests.clear()
        box = agent(f"* !api.lab.test+upload=1M {more}")
        assert post("api.lab.test", *words) <= M
    assert "upload-limit" in [row["reason"] for row in events()]
    origin.requests.clear()
    assert post("www.lab.test", "https://www.lab.test") == 4 * M


def test_under_a_star_a_shown_name_adds_limits_and_lifts_none(sandbox, sink):
    def opening(name):
        return f"POST / HTTP/1.1\r\nHost: {name}.lab.test\r\n\r\n".encode()

    box = sandbox("* !api.lab.test+upload=1M !www.lab.test+upload=1M !off.lab.test")
    assert not box.call(upload, at.OFF4, 100, socket.AF_INET, opening("off"))
    assert sink.received == 0
    assert not box.call(upload, at.API4, 4 * M, socket.AF_INET, opening("api"))
    assert not box.call(upload, "www.lab.test", 4 * M, socket.AF_INET, opening("cdn"))
    assert M < sink.received <= 2 * M
    assert box.call(upload, at.CDN4, 4 * M, socket.AF_INET, opening("cdn"))


@pytest.mark.parametrize("others", [0, 20], ids=["alone", "on a later page"])
def test_an_open_connection_ends_when_a_brokered_name_turns_out_to_share_its_address(
        agent, origin, upstream, others):
    def ask(sock, name, path):
        """As a browser does, where the certificate has both names."""
        sock.settimeout(1 if path == "/admin" else 20)
        with contextlib.suppress(OSError):
            sock.sendall(f"HEAD {path} HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
            return sock.recv(1000)[9:12]

    crowd = {f"n{n}.lab.test": 7300 + n for n in range(others)}
    for name in "twin.lab.test", *crowd:
        upstream.set(name, "A", at.API4)
    box = agent(f"{API}/v1 twin.lab.test www.lab.test "
                + " ".join(f"{name}:{port}" for name, port in crowd.items()))
    process = box.box.process()
    for name in crowd:
        process.call(probes.resolve, name)
    twin, other = (process.keep(box.secure, name, at=name)
                   for name in ("twin.lab.test", "www.lab.test"))
    assert process.call(ask, twin, "twin.lab.test", "/1") == b"200"
    for name in "api.lab.test", "twin.lab.test":
        process.call(probes.resolve, name)
    assert not process.call(ask, twin, "api.lab.test", "/admin")
    assert process.call(ask, other, "www.lab.test", "/2") == b"200"
    twin = process.keep(box.secure, "twin.lab.test")
    assert process.call(ask, twin, "twin.lab.test", "/3") == b"200"
    assert process.call(ask, twin, "api.lab.test", "/x") == b"403"
    assert origin.asked() == ["HEAD /1", "HEAD /2", "HEAD /3"]
    assert [row["reason"] for row in events()] == ["not-brokered", "bad-request"]


def test_a_denial_makes_no_proxy_of_a_host(agent, origin):
    def send(request):
        with probes.connect("api.lab.test", 80) as sock:
            sock.sendall(b"%s HTTP/1.1\r\nConnection: close\r\n\r\n" % request)
            return read_all(sock)[9:12]

    for policy, status in (("http://api.lab.test/pub+read", b"403"), ("api.lab.test:80", b"403"),
                           ("api.lab.test:80+proxy !http://api.lab.test/admin", b"403"),
                           ("api.lab.test:80+unchecked", b"200")):
        assert origin.requests == []
        box = agent(f"{policy} api.lab.test:22 www.lab.test:80 !api.lab.test:80+proxy").box
        for host in b"api.lab.test:22", b"www.lab.test":
            assert box.call(send, b"POST http://%s/admin" % host) == status, policy
    assert len(origin.requests) == 2


def test_an_idle_request_rule_is_refused_wherever_it_comes_from(agent, control):
    rule = f"{API}/acme+read"
    box = agent(f"{rule} www.lab.test:443")
    before = rules(box.name)
    for words, names in (((box.name, "*.lab.test"), (rule, "*.lab.test")),
                         (("--all", "api.lab.test"), (rule, "api.lab.test")),
                         ((box.name, "https://www.lab.test/a"),
                          ("https://www.lab.test/a", "www.lab.test:443"))):
        assert "'%s' restricts nothing, since '%s'" % names in refusal("allow", *words)
    assert f"write !{API}/v1+delete" in refusal("allow", box.name, "!delete", f"{API}/v1")
    CONFIG.write_text(CONFIG.read_text() + "defaults = api.lab.test:443 cdn.lab.test:443\n")
    for words in ("check",), control().attach_arguments():
        assert f"'{rule}' restricts nothing, since 'api.lab.test:443'" in refusal(
            *words, "--allow", rule)
    assert "restricts nothing" in refusal("update", box.name, "--allow", "https://cdn.lab.test/a")
    assert rules(box.name) == before and list(sandboxes()) == [box.name]

    said = postern("update", box.name).stderr
    assert "all is refused" not in said and "still open api.lab.test:443" in said


def test_words_that_the_shell_has_parted_are_read_as_one_line(sandbox):
    box = sandbox()
    assert f"write {API}/v1+get+head" in refusal("allow", box.name, f"{API}/v1", "get", "head")
    assert "'!PURGE'" in refusal("allow", box.name, "!PURGE", f"{API}/v1")
    postern("allow", box.name, "api.lab.test:443", "tcp", "DB", "127.0.0.1", "www.lab.test")
    assert set(rules(box.name)) == {"api.lab.test:443/tcp", "db", "127.0.0.1", "www.lab.test"}


def test_what_an_earlier_release_stored_keeps_running_and_can_be_narrowed(daemon, sandbox, origin):
    stored = ["*.co.uk", f"!{API}/%7Bid%7D", f"!{API}/:id", f"{API}/acme+read", "api.lab.test",
              "www.lab.test"]
    running = daemon()
    box = Agent(sandbox("api.lab.test www.lab.test broker=on"))
    running.kill()
    [path] = Path("/run/postern/sandboxes").glob("*.json")
    state = json.loads(path.read_text())
    state.update(format=1, policy="\n".join(stored[1:]) + "\n", added=[{"entry": stored[0]}],
                 removed="", bounds="")
    path.write_text(json.dumps(state))
    running.start()
    assert len(rules(box.name)) == len(stored)
    assert [box.status(API + path) for path in ("/7", "/:id")] == [200, 403]
    postern("allow", box.name, f"!{API}/7", "cdn.lab.test")
    postern("revoke", box.name, "*.co.uk", f"!{API}/{{id}}", f"!{API}/:id", "www.lab.test")
    assert box.status(f"{API}/7") == 403 and box.curl("https://www.lab.test").returncode
    postern("revoke", box.name, "api.lab.test")
    assert rules(box.name) == [f"!{API}/7", "cdn.lab.test"]


@pytest.mark.host_only
def test_each_restriction_that_an_edit_adds_lasts_and_the_command_says_so(docker):
    docker.start("agent", *confined("cdn.lab.test:3128+unchecked broker=on"))
    assert "added for the container's life;" in postern("allow", "agent", "upload=1M").stderr
    assert "life where that narrows" in postern("allow", "agent", "cdn.lab.test:3128+proxy").stderr
    assert "added until the sandbox ends" in postern("allow", "agent", "www.lab.test").stderr
    assert sum("kept" in edit for edit in postern_json("show", "agent")["edits"]) == 2
    before = sandboxes()["agent"]
    docker("restart", "-t0", "agent")
    wait_until_attached_again("agent", before)
    assert set(rules("agent")) == {"broker=on", "!upload=1M", "cdn.lab.test:3128+unchecked",
                                   "!cdn.lab.test:3128/tcp+proxy"}


@pytest.mark.host_only
def test_a_raised_total_is_not_said_to_last(docker):
    docker.start("agent", *confined("upload=1M"))
    assert "is back after a restart" in postern("allow", "agent", "upload=2M").stderr
    assert rules("agent") == ["upload=2M"]
    before = sandboxes()["agent"]
    docker("restart", "-t0", "agent")
    wait_until_attached_again("agent", before)
    assert "upload=1M" in rules("agent")


@pytest.mark.host_only
@pytest.mark.parametrize("shelf", ["attached", "kept"])
def test_a_container_restarts_with_what_an_earlier_release_recorded(docker, shelf):
    policy, stored = "api.lab.test", ["*.co.uk", f"{API}/:id+read"]
    docker.start("agent", "--cap-drop=NET_RAW", *confined(policy) * (shelf == "kept"))
    if shelf == "kept":
        postern("allow", "agent", "--keep", "one.test", "two.test")
    else:
        postern("attach", "agent", "--allow", f"{policy} one.test two.test")
    [path] = Path("/var/lib/postern", shelf).glob("*.json")
    path.write_text(path.read_text().replace("one.test", stored[0]).replace("two.test", stored[1]))
    before = sandboxes()["agent"]
    docker("restart", "-t0", "agent")
    wait_until_attached_again("agent", before)
    assert rules("agent") == [policy, f"{API}/%3Aid+read", "*.co.uk"]
    assert reaches(docker, "agent", "api.lab.test") and not reaches(docker, "agent", at.OFF4)
