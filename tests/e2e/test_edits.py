"""update, allow, revoke and reload: whole or not at all, and only the right connections end."""

import os
import signal
import socket
import time

import pytest

from lab import addresses as at, probes
from lab.probes import is_aborted, passes
from lab.product import events, postern, postern_json
from lab.system import SLOWDOWN, wait_for

SHORTLY = int(2 * SLOWDOWN)


def rules(box):
    return postern_json("show", box.name)["rules"]


def test_allow_and_revoke(sandbox, witness):
    box = sandbox("api.lab.test")
    process = box.process()
    assert "until the sandbox ends" in postern("allow", box.name, "www.lab.test:7").stderr
    kept = [process.keep(probes.connect, "api.lab.test"),
            process.keep(probes.connect, "api.lab.test", kind=socket.SOCK_DGRAM)]
    lost = [process.keep(probes.connect, "www.lab.test", family=family, kind=kind)
            for family in (socket.AF_INET, socket.AF_INET6)
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
    assert all(process.call(probes.echoes, sock) for sock in kept + lost)
    assert "aborted 4 connections" in postern("revoke", box.name, "www.lab.test").stderr
    assert all(process.call(is_aborted, sock) for sock in lost)
    assert all(process.call(probes.echoes, sock) for sock in kept)
    assert {event["name"] for event in events()} == {"www.lab.test"}
    witness.clear()
    assert not process.call(passes, at.WWW4)
    with pytest.raises(socket.gaierror):
        process.call(probes.resolve, "www.lab.test")
    assert witness.packets(at.WWW4) == [] and rules(box) == ["api.lab.test"]


def test_an_edit_leaves_alone_a_socket_that_only_picks_an_address(sandbox):
    box = sandbox("api.lab.test")
    process = box.process()
    sock = process.keep(probes.connect, at.OFF4, kind=socket.SOCK_DGRAM)
    postern("revoke", box.name, "api.lab.test")
    assert process.call(lambda sock: sock.getsockname()[0], sock) == box.address4
    assert events() == []


def test_an_unconnected_flow_ends_with_its_rule(sandbox, witness):
    box = sandbox(at.API4)
    process = box.process()
    sock = process.keep(socket.socket, type=socket.SOCK_DGRAM)
    assert process.call(lambda sock: sock.sendto(b"x", (at.API4, 9)), sock)
    postern("update", box.name)
    witness.clear()
    with pytest.raises(PermissionError):
        process.call(lambda sock: sock.sendto(b"x", (at.API4, 9)), sock)
    assert witness.packets(at.API4) == []


def test_a_corked_datagram_does_not_outlive_its_rule(sandbox, witness):
    box = sandbox(f"{at.API6}, {at.WWW6}")
    process = box.process()
    sock = process.keep(socket.socket, socket.AF_INET6, socket.SOCK_DGRAM)
    process.call(lambda sock: (sock.sendto(b"x", socket.MSG_MORE, (at.WWW6, 9)),
                               sock.connect((at.API6, 9))), sock)
    postern("revoke", box.name, at.WWW6)
    with pytest.raises(PermissionError):
        process.call(lambda sock: sock.send(b"y"), sock)
    assert process.call(lambda sock: sock.send(b"z"), sock)
    assert witness.packets(at.WWW6) == [] and witness.packets(at.API6)


@pytest.mark.parametrize("denial", [f"!{at.API4}", "!api.lab.test", "!.lab.test:7/tcp"])
def test_a_new_denial_aborts(sandbox, denial):
    box = sandbox(".lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test", family=socket.AF_INET)
    postern("allow", box.name, denial)
    assert process.call(is_aborted, stream) and not process.call(passes, at.API4)


def test_taking_private_away_closes_its_grant(sandbox):
    box = sandbox("private.lab.test+private")
    process = box.process()
    stream = process.keep(probes.connect, "private.lab.test", family=socket.AF_INET)
    postern("update", box.name, "--allow", "private.lab.test")
    assert process.call(is_aborted, stream) and not process.call(passes, at.PRIVATE4)


def test_an_idle_connection_with_an_expired_grant_survives_edits(daemon, sandbox, upstream):
    running = daemon(grant_min_seconds=1)
    upstream.set("api.lab.test", "A", at.API4, ttl=1)
    box = sandbox("api.lab.test, www.lab.test")
    process = box.process()
    idle = process.keep(probes.connect, "api.lab.test", family=socket.AF_INET)
    wait_for(lambda: not process.call(passes, at.API4), "the grant to expire")
    postern("revoke", box.name, "www.lab.test")
    postern("update", box.name, "--allow", "*.lab.test:7")
    running.restart()
    assert process.call(probes.echoes, idle) and not process.call(passes, at.API4)


def test_narrowing_from_a_star_keeps_what_is_still_listed(sandbox):
    box = sandbox("*")
    process = box.process()
    listed, other = (process.keep(probes.connect, f"{name}.lab.test") for name in ("api", "off"))
    postern("update", box.name, "--allow", "api.lab.test")
    assert process.call(probes.echoes, listed) and process.call(is_aborted, other)


def test_no_moment_between_two_policies(sandbox, witness, tmp_path):
    """Both allow API4 and refuse WWW4, each for a reason that the other lacks."""
    def probe(stop):
        wrong, rounds = [], 0
        while not os.path.exists(stop):
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                wrong += [host for host, right in ((at.API4, True), (at.WWW4, False))
                          if passes(host, 9, kind) != right]
            rounds += 1
        return wrong, rounds

    policies = (f"api.lab.test, www.lab.test, !{at.WWW4}", f"198.51.100.0/28, {at.CDN4}")
    box = sandbox("api.lab.test, www.lab.test")
    process = box.process()
    process.call(lambda: [probes.resolve(f"{name}.lab.test") for name in ("api", "www")])
    postern("update", box.name, "--allow", policies[1])
    process.start(probe, str(tmp_path / "stop"))
    for turn in range(int(100 / SLOWDOWN)):
        postern("update", box.name, "--allow", policies[turn % 2])
    (tmp_path / "stop").touch()
    wrong, rounds = process.result()
    assert wrong == [] and rounds > 0
    assert witness.packets(at.WWW4) == []


@pytest.mark.host_only
def test_a_timed_entry_ends_with_its_connections(sandbox):
    box = sandbox()
    process = box.process()
    postern("allow", box.name, "api.lab.test", "--for", f"{SHORTLY}s")
    stream = process.keep(probes.connect, "api.lab.test")
    assert postern_json("show", box.name)["edits"][0]["expires_in"] <= SHORTLY
    wait_for(lambda: process.call(is_aborted, stream), "the deadline")
    assert rules(box) == [] and not process.call(passes, at.API4)


def test_a_deadline_holds_with_the_daemon_dead(daemon, sandbox):
    running = daemon()
    box = sandbox(at.CDN4)
    process = box.process()
    postern("allow", box.name, "api.lab.test", at.WWW4, "--for", f"{SHORTLY}s")
    stream = process.keep(probes.connect, "api.lab.test", family=socket.AF_INET)
    running.kill()
    assert process.call(passes, at.API4) and process.call(passes, at.WWW4)
    time.sleep(SHORTLY)
    assert [process.call(passes, host) for host in (at.API4, at.WWW4, at.CDN4)] == [
        False, False, True]
    running.start()
    wait_for(lambda: process.call(is_aborted, stream), "the restarted daemon's sweep")


@pytest.mark.host_only
def test_an_edit_needs_no_resolver(daemon, sandbox):
    resolver = daemon().resolver_pid()
    box = sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test")
    os.kill(resolver, signal.SIGSTOP)
    postern("revoke", box.name, "api.lab.test")
    assert process.call(is_aborted, stream) and not process.call(passes, at.API4)


@pytest.mark.host_only
def test_reload_reads_the_files_and_keeps_the_edits(control, tmp_path):
    file, box, other = tmp_path / "policy", control(), control()
    file.write_text("api.lab.test\ncdn.lab.test\n")
    box.attach("ns.lab.test", "--policy", file)
    other.attach("", "--policy", file)
    postern("allow", box.name, "alias.lab.test")
    postern("revoke", box.name, "cdn.lab.test")
    file.write_text("www.lab.test\ncdn.lab.test\n")
    postern("reload", "--all")
    assert sorted(rules(box)) == ["alias.lab.test", "ns.lab.test", "www.lab.test"]
    assert sorted(rules(other)) == ["cdn.lab.test", "www.lab.test"]
    assert box.call(probes.tcp_echo, "www.lab.test")
    postern("update", box.name, "--policy", file)
    assert rules(box) == rules(other), "update drops the edits"


@pytest.mark.host_only
def test_a_bad_edit_changes_nothing(daemon, control, tmp_path):
    file, ceiling = tmp_path / "policy", tmp_path / "ceiling"
    file.write_text("api.lab.test\n")
    ceiling.write_text(f".lab.test\n!{at.CDN4}\n")
    daemon(ceiling=ceiling, defaults="ns.lab.test")
    box = control()
    box.attach("", "--policy", file)
    before = rules(box)
    assert sorted(before) == [f"!{at.CDN4}", "api.lab.test", "ns.lab.test"]
    file.write_text("www.lab.test\n10.1\n")
    for edit, status, cause in ((["reload"], 2, "policy:2"),
                                (["allow", "www.lab.test", "*.com"], 2, "*.com"),
                                (["allow", "www.lab.test", "a.other.test"], 2, "a.other.test"),
                                (["allow", "www.lab.test", "--for", "soon"], 2, "soon"),
                                (["update", "--audit"], 2, "audit"),
                                (["revoke", "api.lab.test", "www.lab.test"], 1, "www.lab.test"),
                                (["revoke", f"!{at.CDN4}"], 1, at.CDN4)):
        said = postern(edit[0], box.name, *edit[1:], check=False)
        assert said.returncode == status and cause in said.stderr, (edit, said.stderr)
        assert rules(box) == before
    assert postern("allow", "nobody", "www.lab.test", check=False).returncode == 1


@pytest.mark.host_only
def test_an_overruled_edit_says_so(sandbox):
    box = sandbox("*.lab.test, api.lab.test, !www.lab.test")
    assert "still allowed by '*.lab.test'" in postern("revoke", box.name, "api.lab.test").stderr
    assert "still denied by '!www.lab.test'" in postern("allow", box.name, "www.lab.test").stderr
