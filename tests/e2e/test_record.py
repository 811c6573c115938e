"""What a security team gets: changes, a cursor, the journal and syslog, and reader-group."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from brokered import API, KEY, add_secret, lent
from lab import addresses as at, probes
from lab.box import NOBODY
from lab.product import CONTROL, events, postern, postern_json
from lab.servers import certificate
from lab.system import BUILD, run, wait_for

READERS = 4242


def refuse(box, ports):
    assert not any(box.call(lambda: [probes.passes(at.OFF4, port) for port in ports]))


def test_each_change_has_its_author_and_entries(sandbox):
    def as_login():
        Path("/proc/self/loginuid").write_text("1234")

    box = sandbox("api.lab.test")
    has_logins = Path("/proc/self/loginuid").exists()
    postern("allow", box.name, "www.lab.test", "--for=1s", env=os.environ | {"SUDO_USER": "op\n"},
            preexec_fn=as_login if has_logins else None)
    wait_for(lambda: len(events("--changes")) == 3, "the entry to end")
    postern("revoke", box.name, "unknown.test", check=False)
    postern("update", box.name, "--allow=x.test")
    postern("reload", box.name)
    postern("detach", box.name)
    rows = events(box.name, "--changes")
    assert [(row["change"], row.get("uid"), row["removed"], row["added"]) for row in rows] == [
        ("attach", 0, [], ["api.lab.test"]), ("allow", 0, [], ["www.lab.test"]),
        ("expire", None, ["www.lab.test"], []), ("update", 0, ["api.lab.test"], ["x.test"]),
        ("reload", 0, [], []), ("detach", 0, [], [])]
    assert (rows[1]["sudo_user"], rows[1]["seconds"]) == ("op\\x0a", 1)
    assert rows[1].get("login_uid") == (1234 if has_logins else None)
    shown = postern("log", "--changes").stdout
    assert "uid 0, sudo by op" in shown and "removed api.lab.test; added x.test" in shown
    assert events() == []


def test_a_cursor_loses_and_repeats_nothing_however_often_it_is_stopped(daemon, sandbox, tmp_path):
    def follow():
        with output.open("a") as file:
            return subprocess.Popen(["postern", "log", "--follow", "--json", "--cursor-file",
                                     tmp_path / "cursor"], stdout=file)

    running = daemon(log_max_bytes="1M", events_per_second=10000)
    output, boxes, wanted = tmp_path / "output", [sandbox(), sandbox()], []
    for turn in range(8):
        follower = follow()
        ports = range(1000 + 40 * turn, 1040 + 40 * turn)
        for box in boxes:
            refuse(box, ports)
            wanted += [(box.name, port) for port in ports]
        time.sleep(turn % 4 * 0.1)
        if turn % 2:
            # While the follower writes, the last line may be incomplete.
            wait_for(lambda: output.read_text().count("\n") >= len(wanted), "the follower")
            running.restart()
        follower.terminate()
        follower.wait()
    seen = map(json.loads, output.read_text().splitlines())
    assert sorted((row["sandbox"], row["port"]) for row in seen) == sorted(wanted)
    assert Path(f"/var/log/postern/events/{boxes[0].name}.old").exists()
    assert events("--cursor-file", tmp_path / "cursor") == []
    assert len(events("--changes", "--cursor-file", tmp_path / "cursor")) == 2
    refuse(boxes[0], range(2000, 2400))
    assert "may be missing" in postern("log", "--cursor-file", tmp_path / "cursor").stderr


def test_a_cursor_file_is_never_another_file_and_must_be_writable(sandbox, tmp_path):
    refuse(sandbox(), [1000])
    for text in ("notes\n", '{"debug": "yes"}'):
        (tmp_path / "other").write_text(text)
        result = postern("log", "--cursor-file", tmp_path / "other", check=False)
        assert (result.returncode, result.stdout, (tmp_path / "other").read_text()) == (1, "", text)
    result = postern("log", "--cursor-file", tmp_path / "missing/cursor", check=False)
    assert (result.returncode, result.stdout) == (1, "") and "cannot write" in result.stderr


@contextlib.contextmanager
def serving(path, *command):
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        wait_for(Path(path).is_socket, path)
        yield server
    finally:
        server.kill()
        server.wait()
        Path(path).unlink(missing_ok=True)


@pytest.fixture
def journal():
    def read():
        lines = run("journalctl", "--directory=/run/log/journal", "--identifier=postern",
                    "--output=json", "--all", check=False).stdout.splitlines()
        return [{key.removeprefix("POSTERN_").lower(): value
                 for key, value in json.loads(line).items()} for line in lines]

    Path("/etc/machine-id").write_text("1" * 32 + "\n")
    Path("/etc/systemd/journald.conf").write_text(
        "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\nRateLimitBurst=0\n"
        "ForwardToWall=no\nForwardToSyslog=no\nRuntimeMaxUse=256M\n")
    with serving("/run/systemd/journal/socket", "/lib/systemd/systemd-journald") as server:
        yield server, read
    shutil.rmtree("/run/log/journal")


@pytest.fixture
def syslog(tmp_path, mount):
    def read():
        return [json.loads(line) for line in output.read_text().splitlines(True)
                if line.endswith("\n")]

    # /dev is the machine's, so /dev/log is made in a layer above it.
    for name in ("upper", "work"):
        (tmp_path / name).mkdir()
    mount("-toverlay", f"-olowerdir=/dev,upperdir={tmp_path}/upper,workdir={tmp_path}/work",
          "overlay", "/dev")
    (output := tmp_path / "syslog").touch()
    (tmp_path / "conf").write_text(f"""
        module(load="imuxsock")
        module(load="mmjsonparse")
        template(name="fields" type="string" string="%$!all-json%\\n")
        action(type="mmjsonparse")
        if $programname == "postern" then action(type="omfile" file="{output}" template="fields")
    """)
    with serving("/dev/log", "rsyslogd", "-n", "-iNONE", "-f", tmp_path / "conf") as server:
        yield server, read


@pytest.mark.parametrize("sink_name", ["journal", "syslog"])
def test_a_real_reader_gets_fields_and_its_stall_stalls_nothing(sink_name, request, daemon,
                                                                control):
    def of_type(name):
        return [row for row in read() if row["type"] == name]

    server, read = request.getfixturevalue(sink_name)
    daemon(log_to=sink_name, events_per_second=100000)
    box = control()
    box.attach("api.lab.test " + " ".join(f"{'h' * 50}{n}.test" for n in range(300)),
               "--label=note=x\nPRIORITY=0")
    refuse(box, [1000])
    [event] = wait_for(lambda: of_type("event"), "the event")
    assert (event["sandbox"], event["address"], int(event["port"]), event["reason"]) == (
        box.name, at.OFF4, 1000, "not-listed")
    assert "x0aPRIORITY=0" in str(event["labels"]) and event.get("priority", "4") == "4"
    assert [int(row["added_count"]) for row in of_type("change")] == [301]

    server.send_signal(signal.SIGSTOP)
    for first in range(2000, 9000, 500):
        refuse(box, range(first, first + 500))
        postern("list")
    assert box.call(probes.tcp_echo, "api.lab.test")
    postern("revoke", box.name, "api.lab.test")
    [row] = postern_json("traffic")
    logged = len(events())
    postern("detach", box.name)
    dropped = int(postern("metrics").stdout.split("\npostern_log_to_dropped_total ")[1].split()[0])
    server.send_signal(signal.SIGCONT)
    [last] = wait_for(lambda: [total for total in of_type("traffic")
                               if total["final"] in (True, "true")], "the totals", timeout=60)
    assert int(last["sent_bytes"]) == row["sent_bytes"] > 0
    assert [row["change"] for row in of_type("change")] == ["attach", "revoke", "detach"]
    assert dropped > 0 and len(of_type("event")) + dropped >= logged


@pytest.mark.parametrize("sink_name", ["journal", "syslog"])
def test_requests_go_to_the_same_reader(sink_name, request, origin, daemon):
    _, read = request.getfixturevalue(sink_name)
    daemon(log_to=sink_name, broker_ca_file=certificate().authority)
    add_secret()
    lent(f"curl -sH \"x-api-key: $K\" '{API}/v1?q=private'")
    [row] = wait_for(lambda: [row for row in read() if row["type"] == "request"], "the request")
    assert (row["method"], row["path"], int(row["status"]), row["secret"]) == ("GET", "/v1", 200,
                                                                               "key")
    assert "private" not in str(read()) and KEY not in str(read())


@pytest.fixture
def as_user(tmp_path):
    """The build directory may be closed to other users."""
    program = shutil.copy(BUILD / "postern", tmp_path)
    return lambda *words, groups=(READERS,), **options: run(
        program, *words, user=NOBODY, group=NOBODY, extra_groups=groups, check=False, **options)


def test_readers_read_all_and_change_nothing(daemon, sandbox, as_user):
    running = daemon()
    box = sandbox("api.lab.test")
    refuse(box, [1000])
    reading = [["list"], ["show", box.name], ["log"], ["log", "--changes"], ["traffic"],
               ["learn", box.name, "--used"], ["learn", box.name], ["metrics"],
               ["log", "--requests"], ["quarantine"]]
    assert len(events()) == 1 and as_user("log").returncode == 1
    running.restart(reader_group=READERS)
    assert box.call(probes.tcp_echo, "api.lab.test")
    refuse(sandbox(), [1001])
    for words in reading:
        result = as_user(*words)
        assert result.returncode == 0 and "cannot" not in result.stderr, result
        assert words == ["metrics"] or result.stdout == postern(*words).stdout
        outsider = as_user(*words, groups=())
        assert (outsider.returncode, outsider.stdout) == (1, "")
    for words in (["allow", box.name, "x.test"], ["update", "--all"], ["reload", "--all"],
                  ["revoke", box.name, "api.lab.test"], ["detach", "--all"], ["run", "true"],
                  ["secret", "list"], ["quarantine", "--all"], ["deny", box.name, "x.test"]):
        result = as_user(*words)
        assert result.returncode != 0 and "use sudo" in result.stderr, result
    assert [row["change"] for row in events(box.name, "--changes")] == ["attach"]
    running.settings.clear()
    running.restart()
    assert [as_user(*words).returncode for words in reading] == [1] * len(reading)


def test_readers_cannot_keep_root_from_the_daemon(daemon, control):
    def hold():
        os.setgroups([READERS])
        os.setuid(NOBODY)
        held = [socket.socket(socket.AF_UNIX) for _ in range(200)]
        for sock in held:
            sock.connect(CONTROL)
        return held

    daemon(reader_group=READERS)
    process = control("host").process()
    process.keep(hold)
    assert postern("list", timeout=8).stdout.startswith("NAME")
