"""`postern quarantine` and `postern deny`."""

import contextlib
import itertools
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from containers import (CONFIG, Bundle, assert_shut, confined, echo, reaches, rules, sandboxes,
                        set_up, wait_until_attached_again)
from lab import addresses as at, probes
from lab.engines import RUNTIME
from lab.product import (SANDBOX_STATE, ask, daemon_pid, end_process, events, find_daemon,
                         postern, postern_json)
from lab.sink import PORT
from lab.system import run, wait_for

ORDERS = Path("/var/lib/postern/quarantine.json")
OWN_PORT = 7500


@pytest.fixture(autouse=True)
def leave_none_standing(clean_slate):
    """The next test may get this daemon."""
    yield
    if find_daemon():
        for order in postern_json("quarantine"):
            postern("quarantine", *order.split(), "--undo", check=False)


def modes():
    return {name: sandbox["mode"] for name, sandbox in sandboxes().items()}


def assert_cut_off(box, witness, upstream):
    witness.clear()
    upstream.reset()
    for address, kind in itertools.product((at.API4, at.API6, at.WWW4),
                                           (socket.SOCK_STREAM, socket.SOCK_DGRAM)):
        assert not box.call(probes.passes, address, at.ECHO_PORT, kind)
    assert box.run("busybox", "ping", "-c1", "-W1", at.API4).returncode != 0
    with pytest.raises(socket.gaierror):
        box.call(probes.resolve, "fresh.cdn.lab.test")
    assert witness.packets(at.API4, at.API6, at.WWW4) == [] and upstream.names() == []


def listen(address=""):
    return socket.create_server((address, OWN_PORT))


def talks_to_itself(listener, address):
    with probes.connect(address, OWN_PORT) as client, listener.accept()[0] as server:
        server.sendall(b"x")
        return client.recv(1) == b"x"


@pytest.mark.parametrize("netns", ["own", "host"])
@pytest.mark.parametrize("policy", ["api.lab.test .cdn.lab.test", "*", "mode=audit"])
def test_all_but_loopback_is_refused_defaults_and_dns_too(sandbox, witness, upstream, policy,
                                                          netns):
    CONFIG.write_text("defaults = www.lab.test\n")
    box, neighbour = sandbox(policy, netns), sandbox(policy, netns)
    process, before = box.process(), postern_json("show", box.name)
    streams = [process.keep(probes.connect, name) for name in ("api.lab.test", "www.lab.test")]
    datagrams = process.keep(probes.connect, "api.lab.test", kind=socket.SOCK_DGRAM)
    listener = process.keep(listen)
    inner = process.keep(probes.connect, "127.0.0.1", OWN_PORT)
    accepted = process.keep(lambda sock: sock.accept()[0], listener)
    assert all(process.call(probes.echoes, sock) for sock in (*streams, datagrams))

    assert "aborted 3 connections" in postern("quarantine", box.name).stderr
    assert all(process.call(probes.is_aborted, sock) for sock in (*streams, datagrams))
    assert modes()[box.name] == "quarantined"
    assert 'sandboxes{mode="quarantined"} 1\n' in postern("metrics").stdout
    assert_cut_off(box, witness, upstream)
    process.call(lambda sock: sock.sendall(b"still"), accepted)
    assert process.call(lambda sock: sock.recv(5), inner) == b"still"
    assert process.call(talks_to_itself, listener, "127.0.0.1")
    assert netns == "host" or process.call(talks_to_itself, listener, box.address4)
    assert neighbour.call(probes.tcp_echo, "api.lab.test")
    assert {event["stage"] for event in events(box.name) if event.get("reason")
            == "quarantined"} == {
        "flow", "lookup"}

    postern("quarantine", box.name, "--undo")
    after = postern_json("show", box.name)
    assert [after[key] for key in ("mode", "rules")] == [before[key] for key in ("mode", "rules")]
    assert box.call(probes.tcp_echo, "api.lab.test") and box.call(probes.udp_echo, "www.lab.test")
    assert [row["change"] for row in events(box.name, "--changes")] == [
        "attach", "quarantine", "release"]


@pytest.mark.parametrize("netns, address", [("own", None), ("host", "127.0.0.1")])
def test_those_who_connect_to_it_get_nothing(sandbox, netns, address):
    box = sandbox("", netns)
    process, address = box.process(), address or box.address4
    listener = process.keep(listen)
    with probes.connect(address, OWN_PORT) as outside:
        accepted = process.keep(lambda sock: sock.accept()[0], listener)
        process.call(lambda sock: sock.sendall(b"before"), accepted)
        assert outside.recv(64) == b"before"
        postern("quarantine", box.name)
        assert process.call(probes.is_aborted, accepted)
        with pytest.raises(ConnectionResetError):
            outside.recv(64)
    with pytest.raises(TimeoutError):
        socket.create_connection((address, OWN_PORT), timeout=0.3)
    postern("quarantine", box.name, "--undo")
    probes.connect(address, OWN_PORT).close()


def test_strangers_that_share_a_port_are_each_cut_off(sandbox):
    box, ports = sandbox("", "host"), range(OWN_PORT + 1, OWN_PORT + 4)
    process, accepted = box.process(), []
    with contextlib.ExitStack() as stack:
        for port in ports:
            listener = process.keep(socket.create_server, ("", port))
            outside = stack.enter_context(socket.socket())
            outside.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            outside.bind(("127.0.0.1", ports.stop))
            outside.connect(("127.0.0.1", port))
            accepted.append(process.keep(lambda sock: sock.accept()[0], listener))
        assert "aborted 3 connections" in postern("quarantine", box.name).stderr
        assert all(process.call(probes.is_aborted, sock) for sock in accepted)


def test_a_stream_that_keeps_sending_stops_at_the_far_end_and_never_resumes(sandbox, sink):
    def pump(sock):
        with contextlib.suppress(ConnectionAbortedError):
            for _ in range(20_000):
                sock.sendall(bytes(1000))
                time.sleep(0.001)

    box = sandbox("api.lab.test upload=1G")
    process = box.process()
    process.start(pump, process.keep(probes.connect, "api.lab.test", PORT))
    wait_for(lambda: sink.received > 10_000, "the upload")
    postern("quarantine", box.name)
    process.result()
    wait_for(lambda: sink.open == 0, "the reset at the far end")


@pytest.mark.parametrize("version", [1, 2])
def test_brokered_streams_end_and_the_request_is_on_record(agent, origin, witness, version):
    origin.version = version
    job = agent("api.lab.test:443+inspect")
    process = job.box.process()
    stream, idle = process.keep(job.secure), process.keep(job.secure)
    process.call(lambda sock: sock.sendall(
        b"PUT /loot HTTP/1.1\r\nHost: api.lab.test\r\nContent-Length: 9000\r\n\r\n" + bytes(500)),
                 stream)
    wait_for(lambda: origin.requests and origin.requests[0].size == 500, "the first part")
    postern("quarantine", job.name)
    assert process.call(probes.is_aborted, stream) and process.call(probes.is_aborted, idle)
    witness.clear()
    assert job.curl("--resolve", f"api.lab.test:443:{at.API4}",
                    "https://api.lab.test/more").returncode == 7
    assert witness.packets(at.API4, at.API6) == []
    assert [(seen.size, seen.is_complete) for seen in origin.requests] == [(500, False)]
    [record] = wait_for(lambda: events("--requests"), "its record")
    assert (record["path"], record["sent_bytes"]) == ("/loot", 500)
    assert {event["reason"] for event in events()} == {"quarantined"}
    postern("quarantine", job.name, "--undo")
    assert job.status("https://api.lab.test/more") == 200


def test_no_edit_and_no_detach_lifts_it_and_edits_hold_afterwards(sandbox, witness, upstream):
    box = sandbox("api.lab.test")
    assert box.call(probes.tcp_echo, "api.lab.test")
    postern("quarantine", box.name)
    for words in (["allow", "*"], ["update", "--audit"], ["update", "--reset"],
                  ["allow", f"{at.WWW4}"]):
        assert "is in quarantine" in postern(words[0], box.name, *words[1:]).stderr
        assert_cut_off(box, witness, upstream)
    postern("reload", "--all")
    for target in box.name, "--all":
        assert "undo that first" in postern("detach", target, check=False).stderr
    assert_cut_off(box, witness, upstream)
    postern("quarantine", box.name, "--undo")
    assert box.call(probes.tcp_echo, at.WWW4)


def test_it_lasts_through_restarts_of_the_container_and_the_daemon(engine, witness):
    for name in "job", "other":
        engine.start(name, *confined("api.lab.test"))
    postern("quarantine", "job")
    engine("restart", "-t0", "job")
    assert_shut(engine, "job", witness, at.API4)
    end_process(daemon_pid())
    engine("restart", "-t0", "job")
    assert_shut(engine, "job", witness, at.API4)
    assert modes() == {"job": "quarantined", "other": "enforce"}
    engine("stop", "-t0", "job")
    postern("quarantine", "job", "--undo")
    engine("start", "job")
    assert reaches(engine, "job", "api.lab.test")


def test_a_stopped_container_starts_in_it_and_a_removed_one_leaves_no_order(engine, witness):
    for name in "kept", "job":
        engine.start(name, *confined("api.lab.test"))
    engine("stop", "-t0", "job")
    wait_for(lambda: "job" not in sandboxes(), "its end")
    postern("quarantine", "job")
    engine("start", "job")
    assert_shut(engine, "job", witness, at.API4)
    engine("stop", "-t0", "job")
    engine("rm", "job")
    wait_for(lambda: postern_json("quarantine") == [], "the order's end")
    assert not ORDERS.exists()


def test_a_container_that_waits_for_its_restart_starts_in_it(docker, witness, tmp_path):
    """Docker calls it running, and waits twice as long each time."""
    def waits_long():
        seen = docker.inspect("job")
        return seen["RestartCount"] >= 5 and seen["State"]["Restarting"]

    docker.start("job", *confined("api.lab.test"), "--restart=always", f"-v{tmp_path}:/work",
                 command=("sh", "-c", "[ -e /work/stay ] && exec sleep 600"))
    wait_for(lambda: waits_long() and sandboxes() == {}, "a long pause", timeout=40)
    postern("quarantine", "job")
    (tmp_path / "stay").touch()
    docker("restart", "-t0", "job")
    assert_shut(docker, "job", witness, at.API4)


@pytest.mark.parametrize("ends_again", [False, True])
def test_a_container_that_starts_while_the_command_looks_is_in_it(podman, witness, mount, tmp_path,
                                                                  ends_again):
    for name in "kept", "job":
        podman.start(name, *confined("api.lab.test"))
    podman("stop", "-t0", "job")
    wait_for(lambda: "job" not in sandboxes(), "its end")
    real, once = " ".join((shutil.which("podman"), *podman.client[1:])), tmp_path / "once"
    mount("-t", "tmpfs", "tmpfs", "/usr/local/sbin")
    (wrapper := Path("/usr/local/sbin/podman")).write_text(f"""#!/bin/sh
        [ "$2" = inspect ] && mkdir {once} || exec {real} "$@"
        {real} start job >&2 && {real} "$@" || exit
        {"" if ends_again else "exit"}
        {real} stop -t0 job >&2
        while postern list | grep -q job; do sleep 0.05; done""")
    wrapper.chmod(0o755)
    said = postern("quarantine", "job").stderr
    assert ("nothing was cut off" in said) == ends_again
    assert once.exists() and ("job" in sandboxes()) != ends_again
    podman("start", "job")
    assert_shut(podman, "job", witness, at.API4)


def test_a_container_that_ends_while_the_command_looks_starts_in_it(docker, witness):
    def connections():
        return Path("/proc/net/unix").read_text().count("/docker.sock\n")

    docker.start("job", *confined("api.lab.test"))
    docker.start("kept", *confined())
    pid, cgroup = docker.inspect("job")["State"]["Pid"], sandboxes()["job"]["cgroup"]
    docker.process.send_signal(signal.SIGSTOP)  # the command asks it after it has asked the daemon
    try:
        before, command = connections(), subprocess.Popen(["postern", "quarantine", "job"])
        wait_for(lambda: connections() > before or command.poll() is not None, "its question")
        end_process(pid)
        wait_for(lambda: run("rmdir", cgroup, check=False).returncode == 0, "its cgroup to go")
        wait_for(lambda: len(ask(b'{"op": "list"}')["sandboxes"]) == 1, "its end")
    finally:
        docker.process.send_signal(signal.SIGCONT)
    assert command.wait(60) == 0
    docker("wait", "job")
    docker("start", "job")
    assert_shut(docker, "job", witness, at.API4)


def test_one_that_was_detached_is_not_said_to_be_in_it(engine, mount, tmp_path):
    for name in "kept", "job":
        engine.start(name, *confined())
    postern("detach", "job")
    assert "is not confined" in postern("quarantine", "job", check=False).stderr
    if "podman" in engine.client:
        answers_once = f'mkdir {tmp_path}/once && exec {shutil.which("podman")} "$@"'
        mount("-t", "tmpfs", "tmpfs", "/usr/local/sbin")
        (wrapper := Path("/usr/local/sbin/podman")).write_text(f"#!/bin/sh\n{answers_once}")
        wrapper.chmod(0o755)
        assert "is not confined" in postern("quarantine", "job", check=False).stderr
        assert "does not say whether" in postern("quarantine", "job", check=False).stderr
    assert postern_json("quarantine") == []


def test_nothing_is_said_to_be_in_quarantine_that_would_not_be(engine, sandbox):
    engine.start("kept", *confined())  # through which Podman's files are found
    engine.start("free")
    assert "is not confined" in postern("quarantine", "free", check=False).stderr
    engine("stop", "-t0", "free")
    assert "is not confined" in postern("quarantine", "free", check=False).stderr
    sandbox(name="free")
    assert "sandbox:free" in postern("quarantine", "free", check=False).stderr
    assert postern_json("quarantine") == []


def test_the_default_runtimes_name_does_not_tell_whether_it_confines(engine, witness):
    with set_up(engine):
        engine.start("kept", *confined())
        engine.start("free")
        engine.start("job", "-eAGENT_ALLOWED_EGRESS=api.lab.test")
        engine("stop", "-t0", "free", "job")
        wait_for(lambda: "job" not in sandboxes(), "its end")
        assert "is not confined" in postern("quarantine", "free", check=False).stderr
        postern("quarantine", "job")
        assert postern_json("quarantine") == ["job"]
        engine("start", "job")
        assert_shut(engine, "job", witness, at.API4)


def test_one_that_has_never_run_starts_in_it_if_it_names_the_runtime(engine, witness):
    engine.start("kept", *confined())
    engine("create", "--name=job", "--stop-signal=KILL", *engine.run_options,
           *confined("api.lab.test"), "lab", "sleep", "600")
    postern("quarantine", "job")
    engine("start", "job")
    assert_shut(engine, "job", witness, at.API4)


def test_an_order_ends_with_its_container_and_not_before(tmp_path, sandbox):
    sandbox()
    for name in "first", "second":
        (tmp_path / name).mkdir()
        bundle = Bundle(tmp_path / name)
        bundle.save("read go")
        with subprocess.Popen([RUNTIME, "run", "--bundle", bundle.path, "job"],
                              stdin=subprocess.PIPE):
            assert wait_for(lambda: modes().get("job"), "the container") == "enforce"
            if name == "first":
                postern("quarantine", "job")
        wait_for(lambda: "job" not in modes(), "its end")
        shutil.rmtree(bundle.path)


def test_a_container_whose_state_is_lost_stays_in_it(docker, witness):
    docker.start("job", *confined("api.lab.test"))
    end_process(daemon_pid())
    shutil.rmtree(SANDBOX_STATE)
    postern("quarantine", "job")
    docker("restart", "-t0", "job")
    assert_shut(docker, "job", witness, at.API4)
    postern("quarantine", "job", "--undo")
    assert reaches(docker, "job", "api.lab.test")


@pytest.mark.parametrize("target", ["job", "--label=team=a"])
def test_an_attached_container_is_in_it_after_a_restart(docker, witness, target):
    docker.start("job", "--label=team=a")
    postern("attach", "job", "--allow=api.lab.test")
    postern("quarantine", target)
    before = sandboxes()["job"]
    docker("stop", "-t0", "job")
    assert "undo that first" in postern("detach", "job", check=False).stderr
    docker("start", "job")
    wait_until_attached_again("job", before)
    assert_shut(docker, "job", witness, at.API4)


def test_another_teams_label_does_not_stop_a_detach(docker):
    docker.start("job", "--label=team=b")
    postern("attach", "job")
    postern("quarantine", "--label=team=a")
    postern("detach", "--all")
    assert reaches(docker, "job", at.OFF4)


def test_a_label_takes_in_later_containers_from_their_first_instruction(engine, witness):
    engine.start("early", *confined(at.API4), "--label=team=a")
    postern("quarantine", "--label=team=a")
    witness.clear()
    late = engine.run(*confined(at.API4), "--label=team=a", "lab", "sh", "-c", echo(at.API4),
                      check=False)
    assert "Operation not permitted" in late.stderr and witness.packets(at.API4) == []
    engine.start("other", *confined(at.API4), "--label=team=b")
    wait_for(lambda: reaches(engine, "other", at.API4), "the other team's container")
    refused = postern("quarantine", "early", "--undo", check=False)
    assert refused.returncode == 1 and "--label team=a" in refused.stderr
    assert not reaches(engine, "early", at.API4)
    postern("quarantine", "--label=team=a", "--undo")
    assert reaches(engine, "early", at.API4)


def test_each_order_is_undone_by_itself(control):
    for name, team in ("a1", "a"), ("a2", "a"), ("b1", "b"):
        control(name=name).attach("api.lab.test", f"--label=team={team}")
    for words in "a1", "--label=team=a", "--all":
        postern("quarantine", words)
    assert postern_json("quarantine") == ["a1", "--label team=a", "--all"]
    assert "is in quarantine" in postern("run", "--", "true").stderr
    for words, left in ("--all", ["a1", "a2"]), ("--label=team=a", ["a1"]), ("a1", []):
        postern("quarantine", words, "--undo")
        assert [name for name, mode in modes().items() if mode == "quarantined"] == left
    assert postern("quarantine", "--all", "--undo", check=False).returncode == 1
    assert [row["added"] + row["removed"] for row in events("quarantine.orders", "--changes")] == [
        ["--label team=a"], ["--all"], ["--all"], ["--label team=a"]]


@pytest.mark.parametrize("words", ["--undo", "a --all", "--all --label=a=b",
                                   "--label=a=1 --label=a=2",
                                   "nobody"])
def test_a_mistake_changes_nothing(sandbox, words):
    sandbox(name="a")
    assert postern("quarantine", *words.split(), check=False).returncode != 0
    assert postern_json("quarantine") == []


def test_it_needs_no_disk_and_a_restart_does_not_lift_it_then(daemon, sandbox, mount, witness,
                                                              upstream):
    ORDERS.parent.mkdir()
    mount("-ttmpfs", "-osize=4k", "tmpfs", ORDERS.parent)
    (filler := ORDERS.parent / "filler").write_text("x")
    running, box = daemon(), sandbox("*")
    assert "the quarantine holds" in postern("quarantine", "--all").stderr
    running.restart()
    assert_cut_off(box, witness, upstream)
    filler.unlink()
    wait_for(ORDERS.exists, "the order on the disk")


@pytest.mark.parametrize("text", ["", '{"format": 2, "orders": []}',
                                  '{"format": 1, "orders": [{}]}'])
def test_orders_that_cannot_be_read_shut_everything(daemon, sandbox, witness, upstream, text):
    running, box = daemon(), sandbox("*")
    ORDERS.parent.mkdir(exist_ok=True)
    ORDERS.write_text(text)
    running.restart()
    assert_cut_off(box, witness, upstream)
    assert "is damaged" in running.output()
    postern("quarantine", "--all", "--undo")
    assert box.call(probes.tcp_echo, "api.lab.test")


def test_a_damaged_sandbox_can_be_shut_off_too(daemon, sandbox, witness):
    running, box = daemon(), sandbox(at.API4)
    process = box.process()
    stream = process.keep(probes.connect, at.API4)
    running.kill()
    shutil.rmtree(SANDBOX_STATE)
    running.start()
    [name] = sandboxes()
    postern("quarantine", name)
    assert process.call(probes.is_aborted, stream)
    running.restart()
    witness.clear()
    assert not box.call(probes.passes, at.API4) and witness.packets(at.API4) == []
    postern("quarantine", name, "--undo")
    assert box.call(probes.tcp_echo, at.API4)


@pytest.mark.parametrize("words, same", [
    (["www.lab.test"], ["!www.lab.test"]),
    (["www.lab.test,off.lab.test cdn.lab.test", "!x.test"],
     ["!www.lab.test", "!off.lab.test", "!cdn.lab.test", "!x.test"]),
    (["https://api.lab.test/v1+post"], ["!https://api.lab.test/v1+post"]),
    (["www.lab.test:7", "tcp", "@github", "10.0.0.0/8"],
     ["!www.lab.test:7/tcp", "!@github", "!10.0.0.0/8"]),
])
def test_deny_is_allow_with_a_mark_before_every_entry(sandbox, words, same):
    a, b = sandbox(".lab.test"), sandbox(".lab.test")
    postern("deny", a.name, *words)
    postern("allow", b.name, *same)
    assert rules(a.name) == rules(b.name)
    assert [rule for rule in rules(a.name) if rule[0] != "!"] == [".lab.test"] != rules(a.name)


def test_deny_aborts_and_holds_at_the_far_end(sandbox, witness):
    box = sandbox(".lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "www.lab.test", family=socket.AF_INET)
    postern("deny", "--all", "www.lab.test", "--for=1h")
    assert process.call(probes.is_aborted, stream)
    witness.clear()
    assert not box.call(probes.passes, at.WWW4) and witness.packets(at.WWW4) == []
    assert box.call(probes.tcp_echo, "api.lab.test")
    for entry in "mode=audit", "*", "", "api.lab.test+inspect", "upload=1K":
        assert postern("deny", box.name, entry, check=False).returncode == 2
