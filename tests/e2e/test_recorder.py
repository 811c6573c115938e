"""postern-recorder: what it may do, and what is left when it dies or hangs."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from lab import addresses as at, probes
from lab.product import children, end_process, events, postern, postern_json
from lab.system import run, wait_for

LOG = Path("/var/log/postern")
RECORDER_ID = 60919


def recorders(running):
    return [pid for pid, program in children(running.pid).items() if program == "postern-recorder"]


def settled_recorder(running):
    """The one that runs, once it has stored all that came so far."""
    postern("log")
    [pid] = recorders(running)
    return pid


def refuse(box, ports):
    assert not any(box.call(lambda: [probes.passes(at.OFF4, port) for port in ports]))


def ports_of(box):
    return [event["port"] for event in events(box.name)]


def changes_of(box):
    return [row["change"] for row in events(box.name, "--changes")]


def test_it_has_its_own_user_and_no_privilege_and_runs_only_for_sandboxes(daemon, sandbox):
    running = daemon()
    assert events() == [] and recorders(running) == []
    box = sandbox()
    pid = settled_recorder(running)
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    assert status["Uid"].split() == status["Gid"].split() == [str(RECORDER_ID)] * 4
    assert Path(f"/proc/{running.resolver_pid()}/status").read_text().count(str(RECORDER_ID)) == 0
    assert status["Groups"].split() == []
    assert {int(status[f"Cap{each}"], 16) for each in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (int(status["Seccomp"]), int(status["NoNewPrivs"])) == (2, 1)
    assert LOG.stat().st_uid == 0 and {path.stat().st_uid for path in LOG.glob("*/*")} == {
        RECORDER_ID}
    postern("detach", box.name)
    wait_for(lambda: recorders(running) == [], "the recorder to end")
    assert changes_of(box) == ["attach", "detach"] and "recorder" not in running.output()


@pytest.mark.parametrize("ending", ["killed", "left to hang"])
def test_the_next_recorder_stores_what_a_stopped_one_was_given(daemon, sandbox, witness, ending):
    running, box = daemon(), sandbox("api.lab.test")
    refuse(box, [1000])
    os.kill(pid := settled_recorder(running), signal.SIGSTOP)
    refuse(box, [1001, 1002])
    neighbour = sandbox("api.lab.test")
    postern("allow", neighbour.name, "www.lab.test")
    assert neighbour.call(probes.tcp_echo, "www.lab.test")
    refuse(neighbour, [1003])
    postern("detach", neighbour.name)
    assert witness.packets(at.OFF4) == []
    if ending == "killed":
        end_process(pid)
    wait_for(lambda: pid not in recorders(running), "another recorder")
    assert [event["suggest"] for event in events()] == [
        f"{at.OFF4}:{port}/tcp" for port in range(1000, 1004)]
    assert changes_of(neighbour) == ["attach", "allow", "detach"]
    assert [row["name"] for row in postern_json("traffic", neighbour.name)] == ["www.lab.test"]
    assert "postern_recorder_restarts_total 1\n" in postern("metrics").stdout


def test_recorders_that_are_killed_at_work_lose_and_repeat_nothing(daemon, sandbox):
    running, box = daemon(events_per_second=100000), sandbox()
    for first in range(1000, 4000, 500):
        os.kill(pid := settled_recorder(running), signal.SIGSTOP)
        refuse(box, range(first, first + 500))
        postern("allow", box.name, f"n{first}.test")
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: f'"port":{first},' in (LOG / f"events/{box.name}.jsonl").read_text()
                 if (LOG / f"events/{box.name}.jsonl").exists() else False, "the first event")
        end_process(pid)
        refuse(box, [999])
    assert [port for port in ports_of(box) if port != 999] == list(range(1000, 4000))
    assert changes_of(box) == ["attach"] + ["allow"] * 6


@pytest.mark.host_only
def test_a_flood_that_fills_the_queue_costs_a_neighbour_no_event(daemon, sandbox, control):
    def flood(ports):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            for port in ports:
                with contextlib.suppress(PermissionError):
                    sock.sendto(b"", (at.OFF4, port))

    running, loud, quiet = daemon(events_per_second=100000), control(), sandbox()
    # Each of its events repeats these, so few fill its part of the queue.
    loud.attach("", *(f"--label=key{number}={'x' * 240}" for number in range(64)))
    os.kill(pid := settled_recorder(running), signal.SIGSTOP)
    for first in range(1000, 2500, 500):
        loud.call(flood, range(first, first + 500))
        postern("list")
    quiet.call(flood, range(100, 150))
    end_process(pid)
    assert ports_of(quiet) == list(range(100, 150))
    assert postern_json("show", loud.name)["counters"]["events_dropped"] > 0
    assert "more events were dropped" in postern("log", loud.name).stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_what_is_queued_outlasts_the_daemon(daemon, sandbox, how):
    running, box = daemon(), sandbox()
    os.kill(pid := settled_recorder(running), signal.SIGSTOP)
    postern("allow", box.name, "api.lab.test")
    running.process.send_signal(how)
    if how == signal.SIGKILL:
        running.process.wait()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)
    running.process.wait()
    end_process(pid, signal.SIGTERM)  # which it ignores, so this only waits
    assert changes_of(box) == ["attach", "allow"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_change_that_a_full_disk_refuses_is_warned_of_and_stored_later(daemon, sandbox, mount,
                                                                         is_killed):
    (LOG / "changes").mkdir(parents=True)
    mount("-ttmpfs", "-osize=4k", "tmpfs", LOG / "changes")
    (LOG / "changes/filler").write_text("x")
    running, box = daemon(), sandbox()
    assert changes_of(box) == []
    assert "this allow is not on record yet" in postern("allow", box.name, "api.lab.test").stderr
    assert box.call(probes.tcp_echo, "api.lab.test")
    if is_killed:
        end_process(settled_recorder(running))
        refuse(box, [1000])  # for another recorder
    (LOG / "changes/filler").unlink()
    wait_for(lambda: changes_of(box) == ["attach", "allow"], "the changes")
    end_process(settled_recorder(running))  # or it would hold the mount


def test_a_log_that_root_owns_goes_on_and_is_trimmed(daemon, sandbox):
    """As releases up to 0.2.0 left it."""
    earlier = {"format": 1, "time": "2026-01-01T00:00:00.000000Z", "sandbox": "job",
               "run": "00000000-1", "verdict": "deny", "reason": "not-listed", "port": 999}
    for directory in LOG, LOG / "events":
        directory.mkdir(mode=0o700)
    for name, count in ("ancient", 1000), ("job", 1):
        (path := LOG / f"events/{name}.jsonl").write_text((json.dumps(earlier) + "\n") * count)
        path.chmod(0o600)
        os.utime(path, (1e9 - count,) * 2)
    daemon(log_max_bytes="128K")
    refuse(box := sandbox(name="job"), [1000])
    assert ports_of(box) == [999, 1000] and not (LOG / "events/ancient.jsonl").exists()


def test_a_log_that_is_deleted_whole_begins_again(daemon, sandbox):
    running, box = daemon(), sandbox()
    settled_recorder(running)
    run("rm", "-r", LOG)
    refuse(box, [1000])
    assert ports_of(box) == [1000]


def test_root_trusts_no_link_or_entry_in_the_recorders_directories(daemon, sandbox):
    running, box = daemon(), sandbox()
    refuse(box, [1000])
    [event] = events()
    running.stop()
    (private := LOG / "private").write_text(json.dumps(event | {"rows": [{"name": "x"}]}) + "\n")
    private.chmod(0o600)
    for name in "events/soft.jsonl", "runs/soft.jsonl", "traffic/soft@1.json":
        (LOG / name).symlink_to(private)
    os.link(private, LOG / "changes/hard.old")
    running.start()
    assert (private.stat().st_uid, private.stat().st_mode & 0o777) == (0, 0o600)
    result = postern("log", "soft", check=False)
    assert (result.returncode, result.stdout) == (1, "") and "symbolic links" in result.stderr
    assert postern_json("traffic") == []
    for entry, cell in ("$(id)", f"{box.name} '$(id)'"), ("'$(id)'", "# no entry to suggest"):
        (LOG / f"events/{box.name}.jsonl").write_text(json.dumps(event | {"suggest": entry}) + "\n")
        assert postern("log", box.name).stdout.endswith(f"{cell}\n")
