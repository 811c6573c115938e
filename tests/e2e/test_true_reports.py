"""A command says what it did, and never more: on a full disk, from a pipe, or in a crowd."""

import contextlib
import fcntl
import os
import resource
import signal
import json
import socket
import subprocess
from pathlib import Path

from containers import assert_shut, confined, rules, sandboxes, wait_until_attached_again
from lab import addresses as at, probes
from lab.product import SANDBOX_STATE, postern, postern_json, stored_terms
from lab.system import run, wait_for

LIB = Path("/var/lib/postern")


def fill(directory):
    with contextlib.suppress(OSError):
        (directory / "filler").write_bytes(bytes(1 << 20))


def test_every_edit_prints_what_it_added_and_removed(control, tmp_path):
    box = control()
    (tmp_path / "list").write_text("api.lab.test:7 api.lab.test:80")
    box.attach("", "--policy", tmp_path / "list")
    (tmp_path / "list").write_text("api.lab.test:7 api.lab.test:443")
    for command, expected in [
        (["reload"], ["removed api.lab.test:80", "added api.lab.test:443"]),
        (["allow", "api.lab.test:7"], ["the entries in force are the same as before"]),
        (["revoke", "api.lab.test"], ["removed api.lab.test:7", "removed api.lab.test:443"]),
        (["update", "--allow=https://WWW.lab.test"], ["added www.lab.test:443/tcp"]),
    ]:
        result = postern(command[0], box.name, *command[1:])
        assert [line.removeprefix("postern:").strip()
                for line in result.stderr.splitlines()[1:]] == expected
    many = " ".join(f"h{number}.lab.test" for number in range(250))
    assert "added 50 more" in postern("allow", box.name, many).stderr


def test_narrowing_takes_effect_on_a_full_disk(daemon, sandbox, mount, witness):
    SANDBOX_STATE.mkdir(parents=True)
    mount("-ttmpfs", "-osize=64k", "tmpfs", SANDBOX_STATE)
    running = daemon()
    lost, saved = sandbox("api.lab.test www.lab.test"), sandbox("api.lab.test www.lab.test")
    sandbox("api.lab.test www.lab.test")  # so that the files of this policy never make room
    process = lost.process()
    stream = process.keep(probes.connect, "api.lab.test", family=socket.AF_INET)
    assert saved.call(probes.tcp_echo, "api.lab.test", family=socket.AF_INET)
    fill(SANDBOX_STATE)
    refused = postern("allow", saved.name, "off.lab.test", check=False)
    assert refused.returncode == 1 and "nothing was changed" in refused.stderr
    assert "No space left" in postern("revoke", saved.name, "api.lab.test").stderr
    (SANDBOX_STATE / "filler").unlink()
    wait_for(lambda: "api.lab.test" in json.loads(
        stored_terms(saved.cgroup.id).read_text())["removed"], "the edit to be stored")

    fill(SANDBOX_STATE)
    assert "No space left" in postern("revoke", lost.name, "api.lab.test").stderr
    assert process.call(probes.is_aborted, stream)
    running.restart()
    witness.clear()
    assert not lost.call(probes.passes, at.API4) and not saved.call(probes.passes, at.API4)
    assert witness.packets(at.API4) == []
    assert "could not be stored" in postern_json("show", lost.name)["damaged"]
    assert saved.call(probes.tcp_echo, "www.lab.test")


def test_a_read_only_disk_is_named(docker, mount, witness):
    docker.start("late")
    postern("attach", "late", "--allow", "api.lab.test")
    docker.start("job", *confined("api.lab.test"))
    mount("--bind", "-oro", LIB, LIB)
    assert "Read-only file system" in postern("revoke", "job", "api.lab.test").stderr
    docker("restart", "job")
    assert_shut(docker, "job", witness, at.API4)

    result = postern("detach", "late", check=False)
    assert result.returncode == 1
    for part in "Read-only file system", "attached again at its next start", "no longer confined":
        assert part in result.stderr
    docker.start("third")
    assert "Read-only" in postern("attach", "third", check=False).stderr
    assert "third" not in sandboxes()
    run("umount", LIB)
    wait_for(lambda: list(LIB.glob("kept/*")), "the edit to be stored")


def test_a_policy_from_a_pipe_is_kept(control):
    box = control()
    postern(*box.attach_arguments(), "--policy", "/dev/stdin", input="# mine\napi.lab.test\n")
    for target in box.name, "--all":
        postern("reload", target)
        assert rules(box.name) == ["api.lab.test"]


def test_a_pipe_with_no_writer_is_an_error(control, tmp_path):
    Path("/etc/postern/policies").mkdir()
    os.mkfifo("/etc/postern/policies/team.txt")
    os.mkfifo(tmp_path / "pipe")
    assert "it is a pipe" in postern("check", "--allow=@team", check=False, timeout=10).stderr
    box = control("host")
    refused = box.attach("", "--netns", tmp_path / "pipe", check=False)
    assert refused.returncode and "network namespace" in refused.stderr
    (tmp_path / "list").write_text("api.lab.test")
    box.attach("", "--policy", tmp_path / "list")
    (tmp_path / "pipe").rename(tmp_path / "list")
    assert "it is a pipe" in postern("reload", box.name, check=False, timeout=10).stderr
    assert rules(box.name) == ["api.lab.test"]


def test_a_signal_ends_a_finished_run_whose_daemon_is_stopped(daemon):
    running = daemon()
    job = subprocess.Popen(["postern", "run", "--", "sh", "-c", "echo up; read x; exit 7"],
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert job.stdout.readline() == b"up\n"
    [cgroup] = [Path(sandbox["cgroup"]) for sandbox in sandboxes().values()]
    running.process.send_signal(signal.SIGSTOP)
    job.stdin.close()
    wait_for(lambda: not cgroup.exists(), "the command to end")
    wait_for(lambda: job.terminate() or job.poll() is not None, "the signal to count")
    assert job.returncode == 7


def connect_many(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count + 200, count + 200))
    sockets = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(count)]
    for sock in sockets:
        sock.connect((at.API4, at.ECHO_PORT))
    return sockets


def test_a_revoke_returns_after_all_of_15000_aborts(sandbox):
    box = sandbox(at.API4)
    process = box.process()
    sockets = process.keep(connect_many, 15000)
    assert "aborted 15000 connections" in postern("revoke", box.name, at.API4).stderr
    assert process.call(lambda all: sum(map(probes.is_aborted, all)), sockets) == 15000


def test_one_container_that_cannot_be_attached_yet_holds_up_no_other(docker):
    for name in "held", "free":
        docker.start(name)
        postern("attach", name)
    before = sandboxes()
    with open("/run/postern/attach.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, int(docker.inspect("held")["Id"][:12], 16))
        docker("restart", "held", "free")
        wait_until_attached_again("free", before["free"])
        assert "held" not in sandboxes()
    wait_until_attached_again("held", before["held"])
