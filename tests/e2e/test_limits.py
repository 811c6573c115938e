"""The daemon's limits, at and past their values and under a memory cap; and what it leaks."""

import json
import os
import resource
import socket
from pathlib import Path

import pytest

from lab import addresses as at, probes
from lab.kernel import map_entries
from lab.probes import passes
from lab.process import Process
from lab.product import CONTROL, SANDBOX_STATE, ask, end_process, events, postern, postern_json
from lab.queries import leave_pending
from lab.sanitizers import ALL_ARE_SANITIZED, memory_limit
from lab.system import Cgroup, libc, wait_for

MEMORY_CAP = 256 << 20


@pytest.fixture
def capped(daemon):
    def start(**settings):
        running = daemon(**settings)
        # The resolver has another uid, so it gets the cap by inheriting it.
        resource.prlimit(running.pid, resource.RLIMIT_AS, memory_limit(MEMORY_CAP))
        uncapped = running.resolver_pid()
        end_process(uncapped)
        wait_for(lambda: running.resolver_pid() != uncapped, "a new resolver")
        return running

    return start


def test_max_sandboxes(capped, sandbox, control):
    capped(max_sandboxes=3)
    boxes = [sandbox("api.lab.test") for _ in range(3)]
    extra = control()
    refusal = extra.attach(check=False)
    assert refusal.returncode == 1 and "max-sandboxes" in refusal.stderr
    assert boxes[0].call(probes.tcp_echo, "api.lab.test")
    boxes[1].cgroup.remove()
    extra.attach()


def test_the_descriptor_limit_bounds_the_sandboxes(daemon, control, upstream):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
        libc.prctl(24, 24)  # PR_CAPBSET_DROP of CAP_SYS_RESOURCE, so that it stays low

    running = daemon()
    running.kill()
    running.start(preexec_fn=lower_limit)
    boxes = [control("host") for _ in range(32)]
    assert [box.attach("api.lab.test", check=False).returncode for box in boxes] == [0] * 31 + [1]
    assert boxes[30].call(probes.tcp_echo, "api.lab.test")
    postern("allow", boxes[1].name, "*.cdn.lab.test")
    upstream.handler = lambda query: None if ".cdn." in query.name else upstream.answer(query)
    names = [f"n{number}.cdn.lab.test" for number in range(20)]
    past_its_share = boxes[1].call(leave_pending, names)
    assert 0 < len(past_its_share) < len(names)
    running.kill()
    running.start(preexec_fn=lower_limit)
    assert boxes[0].call(probes.tcp_echo, "api.lab.test"), "a full host can be taken back"
    assert boxes[1].call(leave_pending, names) == past_its_share


def test_max_policy_entries(capped, control, upstream, tmp_path):
    capped()
    file, box = tmp_path / "policy", control()
    entries = [f"host{number}.zone{number % 97}.test" for number in range(65535)]
    file.write_text("\n".join(entries + ["api.lab.test"]))
    box.attach("", "--policy", file)
    assert box.call(probes.tcp_echo, "api.lab.test")
    for edit in (["allow", box.name, "www.lab.test"],
                 ["update", box.name, "--policy", file, "--allow", "www.lab.test"]):
        refusal = postern(*edit, check=False)
        assert refusal.returncode == 2 and "max-policy-entries" in refusal.stderr
    assert postern_json("list")[0]["entries"] == 65536


def test_max_policy_bytes(capped, control, tmp_path):
    capped()
    file = tmp_path / "policy"
    file.write_text("api.lab.test #".ljust(4 << 20))
    control().attach("", "--policy", file)
    file.write_text("api.lab.test #".ljust((4 << 20) + 1))
    refusal = control().attach("", "--policy", file, check=False)
    assert refusal.returncode == 2 and "max-policy-bytes" in refusal.stderr


def test_a_flood_of_refusals_is_counted_and_spares_a_neighbour(capped, sandbox):
    capped(events_per_second=20)
    flooder, neighbour = sandbox(), sandbox("api.lab.test")
    assert not any(neighbour.call(lambda: [passes(at.OFF4, port) for port in range(1000, 1020)]))
    process = flooder.process()
    process.start(lambda: sum(passes(at.OFF4, 1000 + turn % 5000) for turn in range(30000)))
    assert neighbour.call(probes.tcp_echo, "api.lab.test")
    assert process.result() == 0
    logged = sum(event.get("count", 1) for event in events(flooder.name) if "reason" in event)
    counters = postern_json("show", flooder.name)["counters"]
    assert counters["refused"] == {"not-listed": 30000}
    assert logged >= 20 and logged + counters["events_dropped"] == 30000 > 10 * logged
    assert len(events(neighbour.name)) == 20


def test_nonsense_on_the_control_socket(capped, sandbox):
    capped()
    box = sandbox("api.lab.test")
    for payload in (b"", b"[", b"[]", b'{"op": 7}', b'{"op": "attach"}', b'{"op": "show"}',
                    b'{"op": "update", "name": "%s", "policy": 1}' % box.name.encode(),
                    b'{"op": "allow", "name": "%s", "policy": "@x"}' % box.name.encode()):
        assert "error" in ask(payload) and "error" in ask(payload, wrap=bytes), payload
    assert "version" in ask(b'{"version": "0.2.0", "request": {"op": "list"}}', wrap=bytes)["error"]
    with socket.socket(socket.AF_UNIX) as stalled, socket.socket(socket.AF_UNIX) as huge:
        for sock, data in ((stalled, b"\x10\x00"), (huge, b"\xff" * 4)):
            sock.connect(CONTROL)
            sock.send(data)
        assert b"too large" in huge.recv(100)
        assert postern_json("show", box.name)["rules"] == ["api.lab.test"]


def test_five_thousand_sandboxes_leave_nothing_behind(capped, control):
    def cycle(count):
        for number in range(count):
            cgroup = Cgroup(f"cycle{number}")
            assert "sandbox" in ask(json.dumps({
                "op": "attach", "kind": "cgroup", "name": f"cycle{number % 50}", "fresh": True,
                "cgroup_id": str(cgroup.id),
                "policy": f"api.lab.test\napi.lab.test:7\nlocalhost\n{at.WWW4}\n",
                "hosts": [{"name": "localhost", "address": "::1"}]}).encode(), [netns])
            if number % 250 == 0:
                with Process(cgroup.join) as process:
                    assert process.call(probes.tcp_echo, "api.lab.test")
            cgroup.path.rmdir()
        wait_for(lambda: not any(map_entries().values()), "the maps to empty")
        postern("log")
        # The daemon closes a connection after its reply. Only ask() waits for that.
        assert ask(b'{"op": "list"}')["sandboxes"] == []
        return [heap_kib(pid) for pid in pids]

    def descriptors(pid):
        return len(os.listdir(f"/proc/{pid}/fd"))

    def heap_kib(pid):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])

    running = capped()
    pids = (running.pid, running.resolver_pid())
    netns = os.open("/proc/self/ns/net", os.O_RDONLY)
    before, held = cycle(200), {pid: descriptors(pid) for pid in pids}
    after = cycle(5000)
    os.close(netns)
    # A timer may have a file open for a moment.
    wait_for(lambda: all(descriptors(pid) <= held[pid] for pid in pids), "no more descriptors")
    for kib_before, kib_after in zip(before, after):
        assert kib_after - kib_before < 160 or ALL_ARE_SANITIZED, "more than 32 bytes a sandbox"
    assert running.resolver_pid() == pids[1]
    wait_for(lambda: os.listdir(SANDBOX_STATE) == [], "the last files to go")
