"""With the daemon or the resolver dead, refusals stay and connections go on."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from lab import addresses as at, probes
from lab.kernel import PINS, detach_hooks, map_entries, occupy_hook, programs_on
from lab.probes import passes
from lab.product import (CONTROL, SANDBOX_STATE, daemon_pid, end_process, postern, postern_json,
                         stored_terms)
from lab.sanitizers import rounds
from lab.system import run, sockets_of, unreaped, wait_for

STORED = Path(__file__).parent / "stored"


def resolves(process, name):
    with contextlib.suppress(socket.gaierror):
        return process.call(probes.resolve, name)


def test_a_dead_resolver_is_replaced(daemon, sandbox):
    running = daemon()
    process = sandbox("api.lab.test, www.lab.test").process()
    stream = process.keep(probes.connect, "api.lab.test")
    first = running.resolver_pid()
    end_process(first)
    assert process.call(probes.tcp_echo, "www.lab.test")
    assert running.resolver_pid() != first
    assert process.call(probes.echoes, stream) and process.call(passes, at.API4)


@pytest.mark.parametrize("how, netns", [
    (signal.SIGTERM, "host"), (signal.SIGKILL, "own"),
    pytest.param(signal.SIGTERM, "own", marks=pytest.mark.host_only),
    pytest.param(signal.SIGKILL, "host", marks=pytest.mark.host_only)])
def test_a_restart_takes_everything_back(daemon, sandbox, witness, how, netns):
    running = daemon()
    box, ended = sandbox("api.lab.test, ns.lab.test", netns), sandbox("cdn.lab.test")
    postern("allow", box.name, "www.lab.test", "--for", "1h")
    postern("revoke", box.name, "ns.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test")
    entries, programs = map_entries(), programs_on(box.cgroup.path)
    assert ended.call(probes.tcp_echo, "cdn.lab.test")

    assert running.kill(how) == (0 if how == signal.SIGTERM else -how)
    ended.cgroup.remove()
    assert process.call(probes.echoes, stream) and process.call(probes.tcp_echo, at.API4)
    assert not process.call(passes, at.OFF4) and not resolves(process, "www.lab.test")

    running.start()
    assert [listed["name"] for listed in postern_json("list")] == [box.name]
    shown = postern_json("show", box.name)
    assert shown["rules"] == ["api.lab.test", "www.lab.test"] and len(shown["edits"]) == 2
    assert {grant["address"] for grant in shown["grants"]} == {at.API4, at.API6}
    wait_for(lambda: map_entries()["grants"] == entries["grants"], "the ended one's entries to go")
    assert map_entries()["name_rules"] == 2
    assert process.call(probes.echoes, stream) and process.call(probes.tcp_echo, "www.lab.test")
    replaced = programs_on(box.cgroup.path)
    assert len(replaced) == (14 if netns == "host" else 12), "bind() matters on a shared loopback"
    assert all(len(ids) == 1 and ids != programs[hook] for hook, ids in replaced.items())
    assert witness.packets(at.OFF4) == []


@pytest.mark.host_only
def test_a_hundred_kills(daemon, sandbox, control, witness, tmp_path):
    """At random moments of starting, attaching and updating, under a steady probe."""
    def probe(stream, stop):
        turns = 0
        while not os.path.exists(stop):
            assert probes.echoes(stream) and passes(at.API4, 9)
            assert not passes(at.OFF4) and not passes(at.OFF6, 7, socket.SOCK_DGRAM)
            turns += 1
            time.sleep(0.002)
        return turns

    running, rng = daemon(), random.Random(4)
    policies = (["api.lab.test", "www.lab.test"], ["*.lab.test", f"!{at.OFF4}"])
    box = sandbox(" ".join(policies[0]))
    process = box.process()
    process.start(probe, process.keep(probes.connect, "api.lab.test"), str(tmp_path / "stop"))
    kills = 0
    while kills < rounds(100):
        newcomer = control("host")
        attach = [*newcomer.attach_arguments(), "--allow", at.API4]
        update = ["update", box.name, "--allow", " ".join(rng.choice(policies))]
        commands = [subprocess.Popen(["postern", *arguments], stderr=subprocess.DEVNULL)
                    for arguments in (attach, update)]
        time.sleep(rng.uniform(0, 0.006))
        if rng.random() < 0.3:
            with contextlib.suppress(ProcessLookupError):
                os.kill(running.resolver_pid(), signal.SIGKILL)
                kills += 1
        pid_before = running.pid
        running.kill()
        attached = commands[0].wait() == 0
        commands[1].wait()
        if (started_by_attach := daemon_pid()) not in (None, pid_before):
            end_process(started_by_attach)
        kills += 1
        if rng.random() < 0.5:
            running.start(wait=False)
            time.sleep(rng.uniform(0, 0.3))
            running.kill()
            kills += 1
        running.start()
        is_listed = newcomer.name in [listed["name"] for listed in postern_json("list")]
        assert is_listed or not attached
        assert len(programs_on(newcomer.cgroup.path)) == (14 if is_listed else 0)
        assert sorted(postern_json("show", box.name)["rules"]) in map(sorted, policies)
        newcomer.cgroup.remove()
    (tmp_path / "stop").touch()
    assert process.result() > 100
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert control().call(probes.tcp_echo, at.OFF4) and witness.packets(at.OFF4)


@pytest.mark.host_only
@pytest.mark.parametrize("obstacle", [None, "hook taken", "state lost"])
def test_a_half_done_attach_is_finished_or_owned_up_to(daemon, sandbox, witness, tmp_path,
                                                       obstacle):
    running = daemon()
    box = sandbox("api.lab.test")
    running.kill()
    detach_hooks(box.cgroup.path, "cgroup_inet_sock_create", "cgroup_udp6_sendmsg",
                 "cgroup_udp4_sendmsg", "cgroup_inet6_connect", "cgroup_inet4_connect",
                 "cgroup_inet_egress", "cgroup_sock_ops")
    assert box.call(probes.udp_echo, at.OFF6) and witness.packets(at.OFF6)
    if obstacle == "hook taken":
        occupy_hook(box.cgroup.path, tmp_path)
    if obstacle == "state lost":
        (SANDBOX_STATE / f"{box.cgroup.id}.json").unlink()
    running.start()
    [listed] = postern_json("list")
    # That hook lets a listener's streams pass, so it must not come before those that judge.
    assert ("cgroup_sock_ops" in programs_on(box.cgroup.path)) == (not obstacle)
    if obstacle:
        assert "not confined" in listed["damaged"] and "not confined" in running.output()
        assert "stays enforced" not in running.output()
        postern("detach", listed["name"])
        assert postern_json("list") == []
    else:
        assert "damaged" not in listed and not box.call(passes, at.OFF4)
        assert box.call(probes.tcp_echo, "api.lab.test") and witness.packets(at.OFF4) == []


@pytest.mark.host_only
@pytest.mark.parametrize("damage, cause", [
    (lambda path: path.write_text(path.read_text()[:40]), "is damaged"),
    (lambda path: path.write_text(json.dumps({
        **json.loads(path.read_text()), "format": 1, "policy": "1.2"})), "1.2"),
    (lambda path: stored_terms(path.stem).write_text("{}"), "cut short"),
    (lambda path: path.write_text('{"format": 99}'), "newer version"),
    (Path.unlink, "No such file")], ids=["cut", "policy", "terms", "newer", "lost"])
def test_bad_state_leaves_enforcement_on(daemon, sandbox, damage, cause):
    running = daemon()
    box, neighbour = sandbox("api.lab.test"), sandbox("www.lab.test")
    process = box.process()
    assert process.call(probes.tcp_echo, "api.lab.test")
    running.kill()
    damage(SANDBOX_STATE / f"{box.cgroup.id}.json")
    running.start()
    [damaged] = [listed for listed in postern_json("list") if "damaged" in listed]
    assert cause in damaged["damaged"] and cause in running.output()
    assert process.call(probes.tcp_echo, at.API4) and not process.call(passes, at.OFF4)
    assert neighbour.call(probes.tcp_echo, "www.lab.test")
    assert postern("allow", damaged["name"], "cdn.lab.test", check=False).returncode == 1
    postern("detach", damaged["name"])
    box.attach("cdn.lab.test")
    assert process.call(probes.tcp_echo, "cdn.lab.test")


@pytest.mark.host_only
@pytest.mark.parametrize("damage, cause", [
    (lambda: PINS.rename(PINS.with_name("v99")), "newer version"),
    (lambda: (PINS / "names").unlink(), "is damaged"),
    (lambda: (PINS / "grants").rename(PINS / "names"), "is damaged")],
    ids=["newer", "lost", "mixed"])
def test_bad_maps_stop_the_daemon_and_leave_enforcement_on(daemon, sandbox, damage, cause):
    running = daemon()
    process = sandbox("api.lab.test").process()
    assert process.call(probes.tcp_echo, "api.lab.test")
    running.kill()
    damage()
    said = postern("daemon", check=False)
    assert said.returncode == 1 and cause in said.stderr and "stay enforced" in said.stderr
    assert process.call(probes.tcp_echo, at.API4) and not process.call(passes, at.OFF4)

    shutil.rmtree(PINS.parent)
    assert not process.call(passes, at.OFF4), "the programs need no pins"
    running.start()
    assert process.call(probes.tcp_echo, "api.lab.test") and not process.call(passes, at.OFF4)


@pytest.mark.host_only
@pytest.mark.parametrize("has_optional_fields", [False, True])
def test_state_of_format_1_opens_whole(daemon, sandbox, has_optional_fields):
    """Only what belongs to this boot is filled in."""
    running = daemon()
    box = sandbox()
    running.kill()
    path = SANDBOX_STATE / f"{box.cgroup.id}.json"
    live = json.loads(path.read_text())
    stored = json.loads((STORED / "sandbox-1.json").read_text())
    optional = json.loads((STORED / "sandbox-1-optional.json").read_text())
    stored.update(optional if has_optional_fields else {})
    stored.update(netns_cookie=live["netns_cookie"], netns_path=live["netns_path"])
    path.write_text(json.dumps(stored))
    running.start()
    shown = postern_json("show", "0123abcd")
    assert (shown["name"], shown["weak_reasons"]) == ("agent", ["it holds CAP_NET_RAW"])
    assert sorted(shown["rules"]) == [f"!{at.CDN4}", "api.lab.test:7/tcp", "tool.internal",
                                      "www.lab.test"]
    assert box.call(probes.tcp_echo, "api.lab.test") and box.call(probes.tcp_echo, at.PRIVATE4)


@pytest.mark.host_only
def test_state_of_format_3_opens_whole(daemon, sandbox):
    """Its compiled policy is another release's, and so is made anew from its terms."""
    running = daemon()
    box = sandbox()
    running.kill()
    path = SANDBOX_STATE / f"{box.cgroup.id}.json"
    live = json.loads(path.read_text())
    stored = json.loads((STORED / "sandbox-3.json").read_text())
    optional = json.loads((STORED / "sandbox-1-optional.json").read_text())
    assert set(live) <= {*stored, *optional}, "a new field needs a stored example, or a new format"
    shutil.copy(STORED / "terms-3.json", SANDBOX_STATE / f"{stored['terms']}.blob")
    (SANDBOX_STATE / f"{stored['lasting']}.blob").write_text("{}")
    (SANDBOX_STATE / f"{stored['ruleset']}.blob").write_text("postern 0".ljust(1000))
    path.write_text(json.dumps(stored | {key: live[key] for key in ("netns_cookie", "netns_path")}))
    running.start()
    shown = postern_json("show", "agent")
    assert sorted(shown["rules"]) == [f"!{at.CDN4}", "api.lab.test:7/tcp", "www.lab.test"]
    assert shown["override"]["own_rules"] == ["*.lab.test"]
    assert box.call(probes.tcp_echo, "api.lab.test") and not box.call(passes, at.OFF4)
    assert len(list(SANDBOX_STATE.glob("*.blob"))) == 3


@pytest.mark.host_only
def test_a_restart_aborts_nothing_by_a_denial_that_has_ended(daemon, sandbox):
    running, box = daemon(), sandbox(at.API4)
    postern("allow", box.name, f"!{at.API4}", "--for", "1s")
    running.kill()
    process = box.process()
    wait_for(lambda: process.call(passes, at.API4), "the denial to end")
    stream = process.keep(probes.connect, at.API4)
    running.start()
    wait_for(lambda: postern_json("show", box.name)["rules"] == [at.API4], "the daemon to see that")
    assert process.call(probes.echoes, stream, b"still there")


@pytest.mark.parametrize("is_reaped", [True, pytest.param(False, marks=pytest.mark.host_only)])
def test_a_socket_that_outlived_the_daemon_is_not_taken_for_it(daemon, is_reaped):
    """A child that the daemon forked just before it died holds the socket for a moment. It also
    keeps the daemon's pid in use, as that of its session."""
    running = daemon()
    with sockets_of(running.pid) as held, unreaped(running.resolver_pid()):
        assert CONTROL in [sock.getsockname() for sock in held]
        end_process(running.pid)
        if is_reaped:
            running.process.wait()
        assert "the daemon is not running" in postern("list", check=False, timeout=10).stderr
        assert postern("run", "--allow", at.API4, "--", "echo", "ran", timeout=30).stdout == "ran\n"
        assert daemon_pid() != running.pid


def test_a_daemon_of_another_pid_namespace_counts_as_alive(daemon):
    daemon()
    assert json.loads(run("unshare", "--pid", "--fork", "postern", "list", "--json").stdout) == []


@pytest.mark.host_only
def test_a_second_daemon_is_refused(daemon):
    daemon()
    said = postern("daemon", check=False)
    assert said.returncode == 1 and "another daemon" in said.stderr
    assert postern_json("list") == []
