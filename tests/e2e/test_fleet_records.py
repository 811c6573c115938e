"""What the records say of a fleet: by period, in groups, and when some are lost."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from brokered import add_secret
from containers import confined, reaches, rules
from lab import addresses as at, probes
from lab.product import daemon_pid, end_process, events, postern, postern_json
from lab.sink import PORT, upload
from lab.system import wait_for

LOG = Path("/var/log/postern")
HOUR = 3600


def refuse(box, *ports):
    assert not any(box.call(lambda: [probes.passes(at.OFF4, port) for port in ports]))


def sent(by, *more):
    key = by.partition(":")[0]
    return {row[key]: row["sent_bytes"] for row in postern_json("traffic", "--by", by, *more)}


def test_traffic_adds_up_by_sandbox_host_and_label(control, sink):
    for name, labels, size in ("a1", ["--label=team=a"], 1000), ("a2", ["--label=team=a"],
                                                                 20_000), (
            "loner", [], 300_000):
        box = control(name=name)
        box.attach("api.lab.test www.lab.test", *labels)
        assert box.call(upload, "api.lab.test", size) and box.call(upload, "www.lab.test", 2 * size)
    postern("detach", "a1")
    assert list(sent("sandbox").items()) == [("loner", 900_000), ("a2", 60_000), ("a1", 3000)]
    assert sent("host") == {"www.lab.test": 642_000, "api.lab.test": 321_000}
    assert sent("label:team") == {None: 900_000, "a": 63_000}
    assert sent("host", "--label=team=a")["api.lab.test"] == 21_000
    assert sink.received == 963_000
    assert re.search(r"\n\(none\) +2 .*\na +4 .*\nTOTAL +6 +940.4K +0\n$",
                     postern("traffic", "--by=label:team").stdout)
    for wrong in "port", "label:", "label:a=b":
        assert postern("traffic", "--by", wrong, check=False).returncode == 2


def age_traffic(seconds):
    """As if all that is on record had been sent so much earlier."""
    postern("traffic")
    [path] = (LOG / "traffic").iterdir()
    record = json.loads(path.read_text())
    for row in record["rows"]:
        row["timeline"] = re.sub(r"(^| )(\d+)", lambda mark: f"{mark[1]}{int(mark[2]) - seconds}",
                                 row["timeline"])
    path.write_text(json.dumps(record))


def test_since_gives_what_was_sent_in_that_time_on_one_long_stream(daemon, sandbox, sink):
    running, box = daemon(), sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test", PORT)
    for size, since_then in (100_000, 3 * HOUR), (20_000, 28 * 60), (3000, 120), (400, 0):
        total = sink.received + size
        process.call(lambda sock: sock.sendall(bytes(size)), stream)
        sink.wait_for(total)
        age_traffic(since_then)
        running.restart()
    assert {since: sent("sandbox", "--since", since)[box.name] for since in (
        "1m", "3m", "29m", "31m", "3h", "4h")} == {
        "1m": 400, "3m": 3400, "29m": 3400, "31m": 23_400, "3h": 23_400, "4h": 123_400}
    time.sleep(2.1)
    assert "no traffic is on record for that time" in postern("traffic", "--since=1s").stderr


def test_one_name_that_many_ask_for_is_one_row_and_an_approved_one_is_marked(control):
    def rows():
        return [re.split("  +", row, maxsplit=6)[1:]
                for row in postern("log").stdout.splitlines()[1:]]

    for number in range(6):
        box = control(name=f"job{number}")
        box.attach("api.lab.test:7")
        box.run("sh", "-c", "getent hosts telemetry.lab.test; curl -s4 api.lab.test; "
                "curl -s6 api.lab.test; wget -q api.lab.test -t1")
    assert sorted((who.split(" ", 1)[1], where.split()[0]) for who, _, where, *_ in rows()) == [
        ("and 5 more", "api.lab.test:80/tcp"), ("and 5 more", "telemetry.lab.test")]
    postern("allow", "job0", "telemetry.lab.test", "api.lab.test:80")
    postern("deny", "job1", "telemetry.lab.test")
    assert sorted((row[0], row[-1]) for row in rows() if row[-1][0] == "#") == [
        ("job0", "# now allowed"), ("job0", "# now allowed"), ("job1", "# now denied")]
    postern("revoke", "job0", "telemetry.lab.test")
    assert [row[-1] for row in rows()].count("# now allowed") == 1


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_reader_that_was_away_is_told_of_files_that_were_trimmed(daemon, sandbox, tmp_path,
                                                                   was_seen):
    def read():
        return postern("log", "--json", "--cursor-file", tmp_path / "cursor").stderr

    daemon(log_max_bytes=32768)
    box = sandbox(name="lost")
    refuse(box, *[1000] * was_seen)
    assert read() == read() == ""
    time.sleep(0.02)
    refuse(box, 1001)
    for _ in range(5):
        postern("run", "--", "true")
    events()
    assert not (LOG / "events/lost.jsonl").exists()
    assert "may be missing" in read() and read() == ""


def test_a_follower_forgets_names_that_are_gone_and_starts_from_a_huge_file(sandbox, tmp_path):
    def cursors():
        return {Path(path).name for path in json.loads(cursor.read_text())}

    (cursor := tmp_path / "cursor").write_text(json.dumps(
        {f"{LOG}/events/{number:0120}": "x" * 50 for number in range(100_000)}))
    assert cursor.stat().st_size > 16 << 20
    boxes = [sandbox() for _ in range(3)]
    for box in boxes:
        refuse(box, 1000)
    with subprocess.Popen(["postern", "log", "--follow", "--json", "--cursor-file",
                           cursor]) as follower:
        try:
            wait_for(lambda: cursors() == {box.name for box in boxes}, "a cursor for each")
            for box in boxes[1:]:
                (LOG / f"events/{box.name}.jsonl").unlink()
            wait_for(lambda: cursors() == {boxes[0].name}, "the others to go")
        finally:
            follower.send_signal(signal.SIGTERM)


def test_a_full_disk_is_named_as_the_cause_and_an_ended_runs_traffic_is_kept(daemon, sandbox, mount,
                                                                             sink):
    LOG.mkdir()
    mount("-ttmpfs", "-osize=64k", "tmpfs", LOG)
    (filler := LOG / "filler").write_bytes(bytes(64 << 10))
    running, box, ended = daemon(), sandbox(), sandbox("api.lab.test")
    refuse(box, 1000, 1001, 1002)
    assert ended.call(upload, "api.lab.test", 5000)
    postern("detach", ended.name)
    said = postern("traffic", ended.name).stderr
    assert f"could not be written, so traffic of {ended.name} is missing" in said
    assert "no traffic" not in said and "damaged" not in said
    filler.unlink()
    said = postern("log", box.name).stderr
    assert "3 more events were dropped, since the log could not be written" in said
    assert "events-per-second" not in said + postern("learn", box.name, check=False).stderr
    wait_for(lambda: sent("sandbox") == {ended.name: 5000}, "the traffic")
    assert "missing" not in postern("traffic").stderr
    running.stop()


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_a_period_and_a_timed_denial_go_by_the_time_of_day_only_across_a_reboot(docker, sink,
                                                                                has_rebooted):
    def is_spent():
        return postern_json("show", "job")["limits"][0]["used_bytes"] > 0

    docker.start("job", *confined("api.lab.test www.lab.test upload=1M/1h"))
    postern("deny", "job", "www.lab.test", "--for=1h")
    assert reaches(docker, "job", "api.lab.test") and is_spent()
    docker("stop", "-t0", "job")
    wait_for(lambda: not postern_json("list"), "its end")
    end_process(daemon_pid())
    # The lab cannot set the machine's clock, so each time of day on record is set back instead.
    [path] = Path("/var/lib/postern/kept").iterdir()
    record = path.read_text()
    for keys, unit in ("deadline_ns|clock_ns", 10 ** 9), ("since|booted", 1):
        record, count = re.subn(f'("(?:{keys})":")(\\d+)',
                                lambda found: f"{found[1]}{int(found[2]) - 2 * HOUR * unit}",
                                record)
        assert count == 2
    path.write_text(re.sub(r'"boot":"\d+"', '"boot":"1"', record) if has_rebooted else record)
    docker("start", "job")
    assert (is_spent(), "!www.lab.test" in rules("job")) == (not has_rebooted,) * 2
    assert reaches(docker, "job", "www.lab.test") == has_rebooted


def test_presets_has_the_hosts_own_policies():
    own = Path("/etc/postern/policies")
    own.mkdir()
    (own / "build.txt").write_bytes(b"\xef\xbb\xbf# Our builds\r\napi.lab.test\r\n")
    (own / "github.txt").write_text("git.lab.test\n")
    listed = postern("presets").stdout
    assert re.search(r"\n@build +this host +Our builds\n", listed)
    assert re.findall(r"\n@github +(.*)", listed) == ["this host, replacing the built-in one"]
    assert postern("presets", "@github").stdout == "git.lab.test\n"


def test_what_looks_like_a_denial_or_like_no_policy_is_explained_where_it_is_seen(docker):
    docker.start("job", *confined("api.lab.test !off.lab.test"), f"-eK={add_secret()}")
    shown, inside = postern("show", "job").stdout, docker.shell("job",
                                                                "cat $POSTERN_INFO/policy.txt")
    for entry in rules("job"):
        assert (f"\n{entry}  # no denial" in shown) == ("+" in entry)
        assert bool(re.search(f"no denial.*\n{re.escape(entry)}\n",
                              inside.stdout)) == ("+" in entry)
    assert any("+inspect" in entry for entry in rules("job"))
    assert postern("check", "--allow", inside.stdout.replace("+secret", "+inspect")).returncode == 0
    variables = docker.shell("job", "env | grep AGENT_ALLOWED_EGRESS").stdout
    assert "EGRESS=*\n" in variables and "Postern enforces this container" in variables
