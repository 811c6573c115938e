"""From each release, which `make test` builds from git history, to this build."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from brokered import API, KEY, STATUS
from containers import (CONFIG, POLICY_FILE, assert_confined, echo, inside, reaches, sandboxes,
                        wait_until_attached_again)
from lab import addresses as at, frames, probes, queries
from lab.engines import RUNTIME, rootfs
from lab.kernel import PINS, map_entries, programs_on
from lab.probes import passes
from lab.product import daemon_pid, end_process, events, postern, postern_json
from lab.sink import PORT, download
from lab.system import BUILD, SLOWDOWN, run, wait_for

RELEASES = {"0.1.0": "52bd451", "0.2.0": "776695d"}


class Installed:
    """One place for the programs, whose files an upgrade replaces."""

    def __init__(self, path, release):
        self.path = path
        self.install(release)

    def install(self, build):
        for program in build.glob("postern*"):
            if not program.suffix:
                (self.path / program.name).unlink(missing_ok=True)
                shutil.copy(program, self.path)

    def __call__(self, *arguments):
        return run(self.path / "postern", *arguments)

    def upgrade(self):
        self.install(BUILD)
        end_process(daemon_pid())
        subprocess.run([self.path / "postern-daemon", "--background"], check=True)


@pytest.fixture(params=RELEASES)
def installed(request, tmp_path, clean_slate):
    release = BUILD / "release" / RELEASES[request.param] / "build"
    assert release.exists(), "run `make release`"
    if daemon_pid():
        end_process(daemon_pid())
        shutil.rmtree(PINS)
    return Installed(tmp_path, release)


def load(flags, may_lose=0):
    """Until told to stop, at most 90 seconds. Any allowed step that fails raises."""
    stream = probes.connect("api.lab.test", family=socket.AF_INET)
    datagrams = probes.connect(at.API4, kind=socket.SOCK_DGRAM)
    datagrams.settimeout(2 * SLOWDOWN)
    opening = b"GET / HTTP/1.1\r\nHost: api.lab.test\r\n\r\n"
    assert probes.echoes(stream, opening)
    deadline = time.monotonic() + 90 * SLOWDOWN
    for turn in itertools.count():
        assert probes.echoes(stream, b"%d" % turn)
        try:
            assert probes.echoes(datagrams, b"%d" % turn)
        except TimeoutError:
            assert (may_lose := may_lose - 1) >= 0, "too many datagrams were lost"
        with probes.connect(at.API4) as fresh:
            assert probes.echoes(fresh, opening)
        assert not passes(at.OFF4) and not passes(at.OFF4, kind=socket.SOCK_DGRAM)
        assert not passes(at.API4, 7000)
        (flags / f"{os.getpid()}.turns").write_text("." * (turn % 4000))
        if (flags / "stop").exists() or time.monotonic() > deadline:
            return turn
        time.sleep(0.002)


def wait_for_turns(flags, processes):
    for process in processes:
        path = flags / f"{process.pid}.turns"
        path.unlink(missing_ok=True)
        try:
            wait_for(path.exists, "the load")
        except TimeoutError:
            process.result()  # raises what stopped it
            raise


def lasting(shown):
    """What `show` says, less what the clock or the load changes."""
    for key in "edits", "grants":
        shown[key] = [{**item, "expires_in": "expires_in" in item, "kept": "a newer field"}
                      for item in shown[key]]
    return {key: value for key, value in shown.items() if key not in ("counters", "refused")}


def test_a_sandbox_goes_on_through_an_upgrade(installed, control, witness):
    box = control()
    installed(*box.attach_arguments(), "--allow",
              "api.lab.test:7 !api.lab.test:7000 alias.lab.test")
    loaded, process = box.process(), box.process()
    # The kernel stops a device for an instant when it gets a place for filters.
    loaded.start(load, installed.path, may_lose=1)
    process.call(probes.resolve, "alias.lab.test")
    unfinished = process.keep(probes.connect, at.CDN4)
    assert process.call(probes.echoes, unfinished, b"GET / HTTP/1.1\r\nHost: alias")
    wait_for_turns(installed.path, [loaded])
    programs, entries = programs_on(box.cgroup.path), map_entries()
    installed.upgrade()
    wait_for_turns(installed.path, [loaded])
    (installed.path / "stop").touch()
    assert loaded.result() > 0
    assert witness.packets(at.OFF4) == witness.packets(port=7000) == []
    assert process.call(probes.echoes, unfinished, b".lab.test\r\n\r\n")
    process.call(frames.plain, at.OFF4)
    assert witness.packets(at.OFF4) == [], "it has gained the guard"
    assert all(len(ids) == 1 and ids != programs.get(hook)
               for hook, ids in programs_on(box.cgroup.path).items())
    assert map_entries() == entries, "the old rules are gone, and nothing else is"


@pytest.mark.parametrize("installed", ["0.2.0"], indirect=True)
def test_an_open_stream_is_counted_through_an_upgrade(installed, control, sink):
    box = control()
    installed(*box.attach_arguments(), "--allow", "api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test", PORT)
    sent = process.call(download, stream, 100_003)
    assert "cgroup_inet_ingress" in programs_on(box.cgroup.path)
    installed.upgrade()
    sent += process.call(download, stream, 2_000_001)
    [row] = postern_json("traffic")
    assert (row["connections"], row["sent_bytes"], row["received_bytes"]) == (1, sent, 2_100_004)
    assert "cgroup_inet_ingress" not in programs_on(box.cgroup.path)


def test_redirected_sockets_keep_the_peer_that_they_asked_for(installed, control):
    """The releases kept that in the mark, where a count is now."""
    def ask(sock):
        sock.send(queries.quick_wire("api.lab.test"))
        return sock.recvfrom(4096)[1], sock.getpeername()

    box = control()
    has_broker = "0.1.0" not in installed("--version").stdout
    installed(*box.attach_arguments(), "--allow",
              f"api.lab.test {at.WWW4}" + " !api.lab.test+delete" * has_broker)
    process = box.process()
    questions = process.keep(queries.udp_socket)
    stream = process.keep(probes.connect, "api.lab.test", family=socket.AF_INET)
    datagrams = process.keep(probes.connect, at.WWW4, kind=socket.SOCK_DGRAM)
    for step in installed.upgrade, lambda: None:
        assert process.call(probes.echoes, stream) and process.call(probes.echoes, datagrams)
        assert process.call(socket.socket.getpeername, stream) == (at.API4, at.ECHO_PORT)
        assert process.call(ask, questions) == ((at.UPSTREAM4, 53),) * 2
        step()
    assert [row["connections"] for row in postern_json("traffic", box.name)
            if row["protocol"] == "udp"] == [1]


@pytest.mark.host_only
def test_containers_go_on_through_an_upgrade(installed, docker, witness, upstream):
    policy = "api.lab.test:7 ns.lab.test extra.lab.test"
    (installed.path / "list").write_text(policy)
    options = (f"--add-host=extra.lab.test:{at.PRIVATE4}", "--cap-drop=NET_RAW")
    runtime = ("--runtime=installed", f"-v{installed.path}/list:{POLICY_FILE}:ro")
    names = ("created", "attached")
    with docker.restarted_with("--add-runtime", f"installed={installed.path}/postern-runc"):
        docker.start("created", *options, *runtime)
        docker.start("attached", *options)
        installed("attach", "attached", "--allow", policy)
        processes = [inside(docker, name) for name in names]
        for name, process in zip(names, processes):
            installed("revoke", name, "ns.lab.test")
            installed("allow", name, "www.lab.test", "--for", "1h")
            assert reaches(docker, name, "www.lab.test") and not reaches(docker, name, "a.lab.test")
            process.start(load, installed.path)
        wait_for_turns(installed.path, processes)
        before = {name: json.loads(installed("show", name, "--json").stdout) for name in names}
        logged = [json.loads(line) for line in installed("log", "--json").stdout.splitlines()]
        installed("allow", "created", at.CDN4, "--for", "3s")
        timed = inside(docker, "created")
        stream = timed.keep(probes.connect, at.CDN4)

        installed.upgrade()
        wait_for_turns(installed.path, processes)
        (installed.path / "stop").touch()
        assert all(process.result() > 0 for process in processes)
        assert witness.packets(at.OFF4) == witness.packets(port=7000) == []
        wait_for(lambda: timed.call(probes.is_aborted, stream), "the deadline")
        for process in (*processes, timed):
            process.close()
        now = events()
        assert all(event in now for event in logged) and "a.lab.test" in json.dumps(logged)
        for name in names:
            after = postern_json("show", name)
            assert after["refused"] > before[name]["refused"] - 4, "less this resolver's own count"
            left = [shown["edits"][-1]["expires_in"] for shown in (after, before[name])]
            assert 3400 < left[0] <= left[1]
            assert lasting(after) == lasting(before[name])
            assert reaches(docker, name, at.WWW4) and reaches(docker, name, "extra.lab.test")
            assert not reaches(docker, name, "ns.lab.test")
            assert_confined(docker, name, witness, upstream)
            docker("restart", name)
            wait_for(lambda: sandboxes().get(name, after)["id"] != after["id"], "the new sandbox")
            assert_confined(docker, name, witness, upstream)
            assert not reaches(docker, name, "ns.lab.test"), "the old revoke lasts"
        docker.remove_containers()
        wait_for(lambda: not list(Path("/var/lib/postern").glob("*/*")), "the records to go")


@pytest.mark.host_only
def test_attached_containers_gain_the_guards(installed, docker, witness):
    """The release only warned of each of these."""
    first = ("sh", "-c", f"{echo(at.OFF4)}; echo tried; exec sleep 600")
    options = {"plain": [], "restarting": ["--restart=always"], "stopped": []}
    for name in options:
        docker.start(name, *options[name], command=first)
        wait_for(lambda: "tried" in docker("logs", name).stdout, "its first command")
        installed("attach", name, "--allow", at.API4)
    docker("stop", "stopped")
    with inside(docker, "plain") as root:
        witness.clear()
        root.call(frames.plain, at.OFF4)
        assert witness.packets(at.OFF4)
        installed.upgrade()
        witness.clear()
        root.call(frames.plain, at.OFF4)
    wait_for(lambda: not sandboxes()["plain"]["weak"], "the watcher's review")
    before = sandboxes()["restarting"]
    docker("start", "stopped")
    docker("restart", "restarting")
    wait_until_attached_again("restarting", before)
    wait_for(lambda: "stopped" in sandboxes(), "its attach")
    assert all(reaches(docker, name, at.API4) for name in options)
    assert "restart policy" in sandboxes()["restarting"]["weak_reasons"][0]
    assert witness.packets(at.OFF4) == []


@pytest.mark.host_only
@pytest.mark.host_only
@pytest.mark.parametrize("installed", ["0.2.0"], indirect=True)
def test_secrets_and_their_placeholders_go_on(installed, origin, tmp_path):
    (file := tmp_path / "keys/key").parent.mkdir()
    file.write_text("from-a-file")
    installed("secret", "add", "filed", "--for=api.lab.test", "--file", file)
    handle = run(installed.path / "postern", "secret", "add", "key", "--for=api.lab.test",
                 input=KEY).stdout.strip()
    ask = (f'{STATUS}-H "x-api-key: $K" {API}; {STATUS}-H "x-api-key: $F" {API}; '
           f'{STATUS}-H "x-api-key: theirs" {API}:8443; echo')
    words = ["run", "--allow=api.lab.test", "--secret=F=filed", "env", f"K={handle}", "sh", "-c"]
    job = subprocess.Popen([installed.path / "postern", *words, f"{ask}; read _; {ask}"],
                           stdin=-1, stdout=-1, text=True)
    assert job.stdout.readline() == "200 200 200 \n"
    installed.upgrade()
    assert job.communicate("\n")[0] == postern(*words, ask).stdout == "200 200 403 \n"
    assert [seen.header("x-api-key") for seen in origin.requests[3:]] == [KEY, "from-a-file"] * 2


def test_entries_that_are_now_errors_go_on(installed, control):
    CONFIG.write_text("defaults = *.co.uk\n")
    box = control()
    installed(*box.attach_arguments(), "--allow", "api.lab.test www.lab.test *.org.uk")
    installed.upgrade()
    postern("revoke", box.name, "www.lab.test")
    assert box.call(probes.tcp_echo, "api.lab.test") and not box.call(passes, at.WWW4)
    assert "*.co.uk" in control().attach("api.lab.test", check=False).stderr


@pytest.mark.host_only
def test_an_older_daemon_is_given_no_new_sandbox(installed, control):
    installed(*control().attach_arguments())
    result = control().attach(check=False)
    assert result.returncode == 1 and "another version" in result.stderr
    assert "another version" in postern("update", "--all", check=False).stderr
    assert len(json.loads(installed("list", "--json").stdout)) == 1


@pytest.mark.host_only
def test_a_bundle_that_the_release_rewrote_keeps_its_policy(installed, tmp_path, witness):
    run("runc", "spec", "--bundle", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["root"]["path"] = str(rootfs())
    config["linux"]["namespaces"].remove({"type": "network"})
    config["process"].update(terminal=False, env=["PATH=/bin", f"AGENT_ALLOWED_EGRESS={at.API4}"],
                             args=["sh", "-c", f"for to in {at.API4} {at.OFF4}; do "
                                               "echo $to | nc -w 2 $to 7; done; true"])
    (tmp_path / "config.json").write_text(json.dumps(config))
    outputs = [run(installed.path / "postern-runc", "run", "--bundle", tmp_path, "job").stdout]
    installed.upgrade()
    # Plain runc runs the new hook on the request that the release left in the bundle, once it has
    # the directory to mount that went with the last sandbox.
    for mount in json.loads((tmp_path / "config.json").read_text())["mounts"]:
        if mount["destination"] == "/dev/postern":
            os.makedirs(mount["source"], exist_ok=True)
    outputs += [run(runtime, "run", "--bundle", tmp_path, "job").stdout
                for runtime in ("runc", RUNTIME)]
    assert outputs == [f"{at.API4}\n"] * 3 and witness.packets(at.OFF4) == []


@pytest.mark.host_only
@pytest.mark.parametrize("pin", ["sandboxes", "name_rules", "tallies", "grants", "flows", "events"])
def test_a_missing_map_is_made(daemon, sandbox, witness, pin):
    running = daemon()
    box = sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test")
    running.kill()
    (PINS / pin).unlink()
    running.start()
    assert process.call(probes.echoes, stream) and process.call(probes.tcp_echo, "api.lab.test")
    assert not process.call(passes, at.OFF4) and witness.packets(at.OFF4) == []
    assert [event["address"] for event in events(box.name)] == [at.OFF4]


@pytest.mark.host_only
def test_one_newer_map_stops_the_daemon(daemon, sandbox):
    running = daemon()
    box = sandbox(at.API4)
    running.kill()
    (PINS / "totals").unlink()
    run("bpftool", "map", "create", PINS / "totals", "type", "array", "key", 4, "value", 4,
        "entries", 1, "name", "totals_99")
    said = postern("daemon", check=False)
    assert said.returncode == 1 and "totals is from a newer version" in said.stderr
    assert box.call(probes.tcp_echo, at.API4) and not box.call(passes, at.OFF4)


@pytest.mark.host_only
def test_sandboxes_with_one_policy_share_its_rules(daemon, sandbox):
    running = daemon()
    boxes = [sandbox("api.lab.test www.lab.test") for _ in range(3)]
    running.restart()
    assert map_entries()["name_rules"] == 2
    postern("revoke", boxes[0].name, "www.lab.test")
    boxes[1].remove()
    wait_for(lambda: len(sandboxes()) == 2 and map_entries()["name_rules"] == 3, "the edit")
    assert boxes[2].call(probes.tcp_echo, "www.lab.test")
    with pytest.raises(socket.gaierror):
        boxes[0].call(probes.tcp_echo, "www.lab.test")
