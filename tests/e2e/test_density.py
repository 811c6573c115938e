"""What keeps one sandbox's long policy or load from its neighbours. The benchmark has the speed."""

import collections
import concurrent.futures
import json
import random
import socket
import time
from pathlib import Path

import pytest

from lab import addresses as at, probes, queries
from lab.kernel import map_entries
from lab.probes import passes
from lab.product import SANDBOX_STATE, attach_as_an_engine_does, postern, postern_json
from lab.queries import NOERROR, SERVFAIL
from lab.system import wait_for

STORED = Path(__file__).parent / "stored"
LOG = Path("/var/log/postern")


def long_policy(count, *more):
    return "".join(f"{entry}\n" for entry in (*more, *(f"h{n}.zone.test" for n in range(count))))


@pytest.fixture
def policy_file(tmp_path):
    def write(count, *more):
        (path := tmp_path / f"{count}-{'-'.join(more)}.txt").write_text(long_policy(count, *more))
        return path

    return write


def texts():
    return sorted(SANDBOX_STATE.glob("*.blob"))


def test_a_long_policy_is_stored_once_and_outlives_a_restart(daemon, control, policy_file, witness):
    running, boxes = daemon(), [control() for _ in range(3)]
    boxes[0].attach("", "--policy", policy_file(2000, "api.lab.test"))
    once, rules = texts(), map_entries()["name_rules"]
    for box in boxes[1:]:
        box.attach("", "--policy", policy_file(2000, "api.lab.test"))
    assert once and (texts(), map_entries()["name_rules"]) == (once, rules)
    postern("allow", boxes[1].name, "www.lab.test")
    postern("revoke", boxes[2].name, "api.lab.test")
    shown = [postern_json("show", box.name)["rules"] for box in boxes]
    running.restart()
    assert [postern_json("show", box.name)["rules"] for box in boxes] == shown
    assert [box.call(queries.rcodes, ["api.lab.test", "www.lab.test"]) for box in boxes] == [
        [0, 3], [0, 0], [3, 3]]
    assert not boxes[2].call(passes, at.API4) and witness.packets(at.API4) == []
    assert boxes[0].call(probes.tcp_echo, "api.lab.test")
    postern("detach", boxes[0].name)
    wait_for(lambda: len(set(texts()) & set(once)) == 1 < len(texts()),
             "all to go that only the first had")
    postern("detach", "--all")
    wait_for(lambda: texts() == [], "the last files to go")


def test_state_of_format_2_opens_whole(daemon, sandbox):
    running, box = daemon(), sandbox()
    running.kill()
    path = SANDBOX_STATE / f"{box.cgroup.id}.json"
    live = json.loads(path.read_text())
    stored = json.loads((STORED / "sandbox-2.json").read_text())
    path.write_text(json.dumps(stored | {key: live[key] for key in ("netns_cookie", "netns_path")}))
    (SANDBOX_STATE / f"{stored['policy'][1:]}.text").write_text(long_policy(100, "api.lab.test"))
    running.start()
    assert sorted(postern_json("show", "agent")["rules"]) == sorted(
        long_policy(100, "api.lab.test").split())
    assert box.call(probes.tcp_echo, "api.lab.test")


@pytest.mark.parametrize("damage", [
    Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-20])],
    ids=["lost", "cut"])
def test_a_damaged_long_policy_leaves_enforcement_on(daemon, control, policy_file, damage):
    running, box = daemon(), control()
    box.attach("", "--policy", policy_file(200, "api.lab.test"))
    assert box.call(probes.tcp_echo, "api.lab.test")
    running.kill()
    for path in texts():
        damage(path)
    running.start()
    assert "missing, or cut short" in postern_json("show", box.name)["damaged"]
    assert box.call(probes.tcp_echo, at.API4) and not box.call(passes, at.OFF4)


def test_an_edit_changes_no_neighbours_copy_of_a_long_policy(daemon, control, policy_file):
    daemon()
    boxes, policy = [control(), control()], postern("check", "--policy", policy_file(999)).stdout
    for box in boxes:
        attach_as_an_engine_does(box, policy)
    copies = list(Path("/run/postern/info").glob("*/policy.txt"))
    assert len(copies) == 2 and copies[0].samefile(copies[1])
    postern("allow", boxes[0].name, "api.lab.test")
    assert sorted(list(set(copy.read_text().split()) ^ set(policy.split()))
                  for copy in copies) == [[], ["api.lab.test"]]


def test_no_edit_is_lost_beside_a_long_update(daemon, sandbox, policy_file):
    """Each command reports success only for what then holds."""
    daemon()
    box, neighbour = sandbox("api.lab.test"), sandbox()
    postern("update", box.name, "--policy", policy_file(30000, "api.lab.test"))
    names = [f"n{number}.cdn.lab.test" for number in range(4)]
    with concurrent.futures.ThreadPoolExecutor(9) as pool:
        edits = [pool.submit(postern, "revoke", box.name, "api.lab.test"),
                 *(pool.submit(postern, "allow", each.name, name)
                   for name in names for each in (box, neighbour))]
    assert [edit.result().returncode for edit in edits] == [0] * 9
    for each in box, neighbour:
        assert each.call(queries.rcodes, [*names, "api.lab.test"]) == [0, 0, 0, 0, 3]
        assert not each.call(passes, at.API4) and each.call(probes.tcp_echo, names[0])


@pytest.mark.parametrize("ending", ["detach", "cgroup", "daemon"])
def test_an_end_during_a_long_update_leaves_nothing_half_done(daemon, control, policy_file, ending):
    running, dice = daemon(), random.Random(ending)
    before, path = map_entries()["name_rules"], policy_file(20000, "www.lab.test")
    for _ in range(4):
        box = control()
        box.attach("api.lab.test")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            update = pool.submit(postern, "update", box.name, "--policy", path, check=False)
            time.sleep(dice.uniform(0, 0.4))
            if ending == "daemon":
                running.kill()
            elif ending == "detach":
                postern("detach", box.name)
            else:
                box.cgroup.remove()
        if ending == "daemon":
            running.start()
            outcome = box.call(queries.rcodes, ["api.lab.test", "www.lab.test"])
            assert outcome == [3, 0] or (outcome == [0, 3] and update.result().returncode)
            postern("detach", box.name)
        wait_for(lambda: postern_json("list") == [], "its end")
    wait_for(lambda: map_entries()["name_rules"] == before and not texts(), "the rules to go")


def test_slow_patterns_cost_only_their_own_sandbox(daemon, sandbox, control, tmp_path):
    def ask_for(seconds, name):
        end, seen = time.monotonic() + seconds, set()
        while time.monotonic() < end and SERVFAIL not in seen:
            seen |= set(queries.rcodes([name] * 20))
        return seen

    daemon(dns_queries_per_second=10 ** 9)
    neighbour, box = sandbox("api.lab.test"), control()
    (tmp_path / "patterns").write_text(
        "".join(f"*{'a' * 30}{n}*.cdn.lab.test\n" for n in range(5000)))
    box.attach("api.lab.test", "--policy", tmp_path / "patterns")
    assert box.call(probes.tcp_echo, f"{'a' * 30}4999.cdn.lab.test")
    assert SERVFAIL in box.call(ask_for, 15, "a" * 60 + ".cdn.lab.test")
    assert neighbour.call(ask_for, 0.3, "api.lab.test") == {NOERROR}
    assert postern_json("show", box.name)["counters"]["dns_over_rate"] > 0
    wait_for(lambda: box.call(queries.rcodes, ["api.lab.test"]) == [NOERROR], "its next turn")


def test_a_sandbox_that_keeps_being_aborted_is_aborted_each_time(sandbox):
    def open_refused(times):
        for _ in range(times):
            with probes.connect("api.lab.test", family=socket.AF_INET) as sock:
                sock.sendall(b"GET / HTTP/1.1\r\nHost: off.lab.test\r\n\r\n")
                with pytest.raises(ConnectionAbortedError):
                    sock.recv(1)
        return times

    box = sandbox("api.lab.test")
    assert box.call(open_refused, 20) == 20
    assert postern_json("show", box.name)["counters"]["aborted"] == 20


def test_a_log_too_large_for_memory_is_grouped_whole(daemon):
    """Enough different rows that they are sorted on disk."""
    daemon().stop()
    dice, counts = random.Random(1), collections.Counter()
    with (LOG / "events/big.jsonl").open("w") as file:
        for number in range(90000):
            counts[host := f"h{dice.randrange(60000)}.lab.test"] += 1
            print(json.dumps({"format": 1, "time": f"2026-01-01T00:00:00.{number:06}Z",
                              "sandbox": "big", "run": "00000000-1", "verdict": "deny",
                              "reason": "name-not-listed", "stage": "lookup", "name": host,
                              "suggest": host}), file=file)
    rows = [line.split() for line in postern("log").stdout.splitlines()[1:]]
    assert len(rows) == len(counts) and {row[4]: int(row[6]) for row in rows} == counts
