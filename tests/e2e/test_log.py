"""From a refusal to its fix: the event log and `postern log`."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from lab import addresses as at, probes, queries
from lab.box import NOBODY
from lab.engines import IMAGE
from lab.product import events, postern, postern_json
from lab.system import libc, run, wait_for

LOG = Path("/var/log/postern")


def refused(box, probe, *arguments):
    with pytest.raises(OSError):
        box.call(probe, *arguments)


def paste_fixes(name):
    """Runs each FIX of the table in a shell, as a user would."""
    fixes = re.findall(r"postern allow .*", postern("log", name).stdout)
    for fix in fixes:
        run("sh", "-c", fix)
    return [shlex.split(fix, comments=True)[3] for fix in fixes]


def flood(count):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for number in range(count):
            with contextlib.suppress(PermissionError):
                sock.sendto(b"", (at.OFF4, 1000 + number))


def test_an_event_says_who_what_and_why(sandbox):
    box = sandbox("api.lab.test:443")
    assert box.run("curl", "-4", "http://api.lab.test").returncode == 7
    (event,) = events(box.name)
    age = datetime.now(timezone.utc) - datetime.fromisoformat(event.pop("time"))
    assert timedelta() <= age < timedelta(minutes=1)
    assert event.pop("pid") > 0 and event.pop("run")
    assert event == {
        "format": 1, "sandbox": box.name, "verdict": "deny", "reason": "port-not-listed",
        "stage": "flow", "name": "api.lab.test", "address": at.API4, "port": 80, "protocol": "tcp",
        "comm": "curl", "suggest": "api.lab.test:80/tcp"}


@pytest.mark.parametrize("policy, command, reason, entry", [
    ("api.lab.test", "https://www.lab.test", "name-not-listed", "www.lab.test"),
    ("api.lab.test:443", "http://api.lab.test", "port-not-listed", "api.lab.test:80/tcp"),
    ("", f"http://[{at.WWW6}]", "not-listed", f"[{at.WWW6}]:80/tcp"),
    ("private.lab.test:80", "http://private.lab.test", "private-address",
     "private.lab.test:80+private"),
    ("api.lab.test", "--connect-to ::api.lab.test https://www.lab.test", "server-name",
     "www.lab.test:443/tcp"),
])
def test_pasting_the_fix_ends_the_refusal(sandbox, web, policy, command, reason, entry):
    box = sandbox(policy)
    assert box.run("curl", *command.split()).returncode != 0
    assert web.requests == []
    assert {event["reason"] for event in events(box.name)} == {reason}
    assert set(paste_fixes(box.name)) == {entry}
    assert "hello" in box.run("curl", *command.split()).stdout


def test_a_redirect_names_the_missing_host(sandbox, web):
    web.redirects["api.lab.test/file"] = "https://cdn.api.lab.test/"
    box = sandbox("api.lab.test")
    assert box.run("curl", "-L", "https://api.lab.test/file").returncode == 6
    assert (f"postern allow {box.name} cdn.api.lab.test  # .api.lab.test would cover it"
            in postern("log").stdout)


def test_a_denial_is_explained_and_gets_no_entry(sandbox):
    box = sandbox(f"* !{at.OFF4} !off.lab.test")
    refused(box, probes.connect, at.OFF4)
    refused(box, probes.connect, "off.lab.test")
    assert [(event["reason"], "suggest" in event) for event in events()] == [("denied", False)] * 2
    assert postern("log").stdout.count("# a ! entry denies it") == 2


def test_like_events_are_counted_in_aligned_rows(sandbox):
    first, second = sandbox(), sandbox(name="a-longer-name")
    for box in (first, second, first, first):
        refused(box, probes.connect, at.OFF4)
    heading, *rows = postern("log").stdout.splitlines()
    for column, cells in (("SANDBOX", [second.name, first.name]), ("COUNT", ["1", "3"])):
        assert [row[heading.index(column):].split()[0] for row in rows] == cells
    assert len(events(first.name)) == 3


def test_search_tries_and_address_ranking_are_no_noise(sandbox, upstream):
    upstream.set("api.lab.test", "A", at.API4, at.WWW4, at.CDN4)
    box = sandbox("api.lab.test:443")
    searching = {"env": os.environ | {"LOCALDOMAIN": "corp.test", "RES_OPTIONS": "ndots:5"}}
    assert at.CDN4 in box.run("getent", "ahosts", "api.lab.test", **searching).stdout
    assert events() == []
    box.run("getent", "ahosts", "off.lab.test", **searching)
    assert [event["name"] for event in events()] == ["off.lab.test"]


def test_a_sandboxs_text_is_escaped_and_never_suggested(sandbox):
    def connect_under_a_hostile_name():
        libc.prctl(15, b'\x1b[2J\n"\xff', 0, 0, 0)
        probes.connect(at.OFF4)

    box = sandbox("api.lab.test")
    refused(box, connect_under_a_hostile_name)
    for name in ("*.evil.test", r"a.test\010*", "a.test,b.test", "$(id).api.lab.test", r"\027c"):
        box.run("dig", name)
    logged = events()
    assert logged[0]["comm"] == r'\x1b[2J\x0a"\xff'
    assert [event.get("suggest") for event in logged] == [f"{at.OFF4}:7/tcp"] + [None] * 5
    assert all(line.isascii() and line.isprintable() for line in postern("log").stdout.split("\n"))
    assert postern("learn", box.name).stdout == f"{at.OFF4}:7/tcp\n"


@pytest.mark.parametrize("variables, coloured", [({"NO_COLOR": ""}, True),
                                                 ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals(sandbox, variables, coloured):
    refused(sandbox(), probes.connect, at.OFF4)
    ours, theirs = pty.openpty()
    subprocess.run(["postern", "log"], stdout=theirs, env=os.environ | variables, check=True)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[31mnot-listed\x1b[0m" in shown, b"\x1b" in shown) == (coloured, coloured)
    assert "\x1b" not in postern("log").stdout


def test_the_log_outlives_container_and_daemon(daemon, docker, tmp_path):
    running = daemon()
    docker.run("--runtime=postern", "--name=gone", f"--cidfile={tmp_path}/id", IMAGE,
               "nc", at.OFF4, "7")
    wait_for(lambda: postern_json("list") == [])
    running.stop()
    (event,) = events("gone")
    assert (event["comm"], event["container_id"]) == ("nc", (tmp_path / "id").read_text())
    assert events(event["container_id"][:8]) == [event]


def test_run_sums_up_its_own_refusals(internet):
    def summary(*command):
        return postern("run", "--name", "job", "--", *command, check=False).stderr

    assert "--allow off.lab.test" in summary("curl", "-s", "off.lab.test")
    second = summary("curl", "-s", at.OFF4)
    assert f"--allow {at.OFF4}:80/tcp" in second and "off.lab.test" not in second
    assert summary("true") == ""
    assert len(events("job")) == 2


def test_since_and_damage(sandbox):
    box = sandbox()
    refused(box, probes.connect, at.OFF4)
    (event,) = events()
    earlier = (datetime.now(timezone.utc) - timedelta(hours=2)).strftime("%FT%T.%fZ")
    lines = [json.dumps(event | {"time": earlier}), "{cut\0\0", json.dumps(event | {"format": 2})]
    (LOG / f"events/{box.name}.old").write_text("\n".join(lines) + "\n")
    assert events("--since", "1h") == [event]
    assert [each["time"] for each in events("--since", "3h")] == [earlier, event["time"]]
    assert "2 lines" in postern("log").stderr


def test_follow_prints_each_event_once_across_rotations(daemon, sandbox, tmp_path):
    daemon(log_max_bytes="128K")
    output = tmp_path / "output"
    with output.open("w") as file, subprocess.Popen(
            ["postern", "log", "later", "--follow", "--json"], stdout=file) as follower:
        try:
            box, ports = sandbox(name="later"), []
            for batch in range(4):
                for port in range(100 + 10 * batch, 110 + 10 * batch):
                    refused(box, probes.connect, at.OFF4, port)
                    ports.append(port)
                wait_for(lambda: output.read_text().count("\n") >= len(ports))
        finally:
            follower.send_signal(signal.SIGTERM)
    assert [json.loads(line)["port"] for line in output.read_text().splitlines()] == ports
    assert (LOG / "events/later.old").exists()


def test_a_flood_erases_only_its_own_history(daemon, sandbox):
    daemon(log_max_bytes="256K", events_per_second=10000)
    quiet, loud = sandbox(), sandbox()
    refused(quiet, probes.connect, at.OFF4)
    loud.call(flood, 2000)
    assert len(events(quiet.name)) == 1
    assert sum(path.stat().st_size for path in LOG.glob(f"*/{loud.name}.*")) < 26 << 10
    assert events(loud.name)[0]["port"] > 1000
    assert "only part of the run" in postern("learn", loud.name).stderr


def test_the_whole_log_is_capped_by_dropping_the_oldest(daemon, internet):
    daemon(log_max_bytes="32K")
    for number in range(8):
        postern("run", "--name", f"job{number}", "--", "curl", at.OFF4, check=False)
    assert len(list(LOG.glob("*/*"))) <= 8
    assert events("job7") and postern("log", "job0", check=False).returncode == 1


def test_dropped_events_are_owned_up_to(daemon, sandbox):
    daemon(events_per_second=5)
    box = sandbox()
    box.call(flood, 100)
    dropped = 100 - len(events())
    assert f"{dropped} more events were dropped" in postern("log").stderr
    assert f"{dropped} events were dropped" in postern("learn", box.name).stderr


def test_look_ups_and_connections_share_the_allowance_of_events(daemon, sandbox):
    def now():
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    daemon(events_per_second=5)
    box = sandbox()
    start = now()
    box.call(flood, 5)
    box.call(queries.rcodes, [f"n{number}.lab.test" for number in range(5)])
    logged = len(events())
    assert 5 <= logged <= 5 + 5 * (now() - start)
    assert logged + postern_json("show", box.name)["counters"]["events_dropped"] == 10


@pytest.mark.parametrize("command", ["log", "learn"])
def test_unknown_names_and_other_users_are_told_why(sandbox, tmp_path, command):
    box = sandbox()
    for name in ("nothing", f"../runs/{box.name}"):
        result = postern(command, name, check=False)
        assert result.returncode == 1 and "knows no sandbox" in result.stderr
    run("cp", Path(os.environ["LAB_BUILD"], "postern"), tmp_path)
    result = run(tmp_path / "postern", command, box.name, user=NOBODY, check=False)
    assert result.returncode == 1 and "sudo" in result.stderr
