"""`attach --user`, with the test in systemd's place. on-systemd has real logins, and a reboot."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from containers import rules, sandboxes
from lab import addresses as at, probes
from lab.process import Process
from lab.product import children, postern
from lab.system import CGROUPS, descriptors_of, run, wait_for

UID, OTHER = 1500, 1501
SLICE = CGROUPS / "user.slice" / f"user-{UID}.slice"
RECORD = Path(f"/var/lib/postern/attached/{SLICE.name}.json")
UNIT_ENABLED = Path("/etc/systemd/system/multi-user.target.wants/postern.service")
ACCOUNTS = [Path("/etc/passwd"), Path("/etc/group")]


@pytest.fixture
def running(daemon, internet):
    """The daemon, on a host that seems to have systemd, and a user `agents`."""
    started = daemon()
    before = [path.read_text() for path in ACCOUNTS]
    for path, text, line in zip(ACCOUNTS, before, (f"x:{UID}:{UID}::/:/bin/sh", f"x:{UID}:")):
        path.write_text(f"{text}agents:{line}\n")
    Path("/run/systemd/system").mkdir(parents=True)
    UNIT_ENABLED.parent.mkdir(parents=True, exist_ok=True)
    UNIT_ENABLED.touch()
    for name in "cron.allow", "at.allow":
        Path("/etc", name).write_text("root\n")
    yield started
    started.kill()
    shutil.rmtree("/run/systemd")
    UNIT_ENABLED.unlink(missing_ok=True)
    for path, text in zip(ACCOUNTS, before):
        path.write_text(text)
    for directory, _, _ in os.walk(SLICE.parent, topdown=False):
        os.rmdir(directory)


def become(uid):
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


@contextlib.contextmanager
def login(uid=UID):
    """At its end the slice is removed, as at a user's last logout."""
    scope = SLICE.with_name(f"user-{uid}.slice") / "session-1.scope"
    scope.mkdir(parents=True)

    def enter():
        (scope / "cgroup.procs").write_text("0")
        become(uid)

    with Process(enter) as process:
        yield process
    scope.rmdir()
    scope.parent.rmdir()


def try_unlisted():
    for address in at.OFF4, at.OFF6:
        probes.passes(address)
        probes.passes(address, kind=socket.SOCK_DGRAM)


def await_attach():
    wait_for(lambda: SLICE.exists() and str(SLICE.stat().st_ino) in [
        each["id"] for each in sandboxes().values()], "the slice's attach")


def idle_watcher(daemon):
    """Between two reviews it sleeps in poll(), on its children's endings and on the slices."""
    def is_idle(pid):
        return ("inotify" in str(descriptors_of(pid))
                and Path(f"/proc/{pid}/syscall").read_text().split()[2:3] == ["0x2"])

    return wait_for(lambda: [pid for pid, name in children(daemon.pid).items()
                             if name == "postern" and is_idle(pid)], "the watcher")[0]


def test_each_login_has_the_policy_and_its_lasting_edits(running, witness, upstream):
    said = postern("attach", "--user=agents", "--allow", "api.lab.test www.lab.test").stderr
    assert "nothing of the user's runs outside" in said
    assert (sandboxes()["agents"]["kind"], sandboxes()["agents"]["weak"]) == ("user", False)
    postern("revoke", "agents", "www.lab.test")
    for _ in range(2):
        with login() as user:
            for family in socket.AF_INET, socket.AF_INET6:
                assert user.call(probes.tcp_echo, "api.lab.test", family=family)
            for name in "off.lab.test", "www.lab.test":
                with pytest.raises(socket.gaierror):
                    user.call(probes.resolve, name)
            user.call(try_unlisted)
            assert user.call(run, "postern", "detach", "agents", check=False).returncode
            with pytest.raises(PermissionError):
                user.call((SLICE.parent / "cgroup.procs").write_text, "0")
        await_attach()
    assert witness.packets(at.OFF4, at.OFF6) == [] and "off.lab.test" not in upstream.names()
    with login(OTHER) as other:
        other.call(try_unlisted)
    assert witness.packets(at.OFF4) and witness.packets(at.OFF6)

    postern("detach", "agents")
    for _ in range(2):
        with login() as user:
            assert user.call(probes.tcp_echo, at.OFF4)
    assert not RECORD.exists() and sandboxes() == {}


@pytest.mark.parametrize("reboots", [False, True])
def test_a_login_reaches_nothing_until_it_has_the_policy(running, witness, reboots):
    postern("attach", f"--user={UID}", "--allow", "api.lab.test")
    running.kill()
    SLICE.rmdir()
    if reboots:
        SLICE.parent.rmdir()
        for directory in "/sys/fs/bpf/postern", "/run/postern":
            shutil.rmtree(directory)
        Path("/etc/postern/postern.conf").write_text("a mistake\n")
        assert postern("daemon", check=False).returncode == 2
        Path("/etc/postern/postern.conf").unlink()
    with login() as user, login(OTHER) as other:
        user.call(try_unlisted)
        assert witness.packets(at.OFF4, at.OFF6) == [] and other.call(probes.tcp_echo, at.WWW4)
        running.start()
        await_attach()
        assert user.call(probes.tcp_echo, "api.lab.test")
        user.call(try_unlisted)
        assert witness.packets(at.OFF4, at.OFF6) == []
    await_attach()


def test_a_slice_of_that_name_inside_a_container_is_not_held(running):
    postern("attach", "--user=agents")
    inner = SLICE.with_name(f"user-{OTHER}.slice") / "container/user.slice" / SLICE.name
    inner.mkdir(parents=True)
    with Process(lambda: (inner / "cgroup.procs").write_text("0")) as process:
        assert process.call(probes.tcp_echo, at.OFF4)


def test_it_outlasts_the_removal_of_all_users_slices(running):
    postern("attach", "--user=agents", "--allow", "api.lab.test")
    watcher = idle_watcher(running)
    os.kill(watcher, signal.SIGSTOP)
    SLICE.rmdir()
    SLICE.parent.rmdir()
    os.kill(watcher, signal.SIGCONT)
    for _ in range(2):
        await_attach()
        with login() as user:
            assert user.call(probes.tcp_echo, "api.lab.test")
    await_attach()


def test_a_way_out_that_comes_up_later_denies_everything(running):
    postern("attach", "--user=agents", "--allow", at.API4)
    with in_the_group_sudo():
        SLICE.rmdir()
        await_attach()
        with login() as user:
            assert not user.call(probes.passes, at.API4)
        await_attach()


def test_a_damaged_record_denies_everything(running):
    postern("attach", "--user=agents", "--allow", "api.lab.test")
    RECORD.write_text("{")
    SLICE.rmdir()
    await_attach()
    assert rules(SLICE.name) in ([], ["!*"])


def test_a_record_that_narrows_while_the_watcher_waits_counts(running):
    postern("attach", "--user=agents", "--allow", "api.lab.test www.lab.test")
    idle_watcher(running)
    os.kill(running.pid, signal.SIGSTOP)
    try:
        SLICE.rmdir()
        wait_for(SLICE.exists, "the watcher's new slice")
        RECORD.write_text(RECORD.read_text().replace("www.lab.test", ""))
    finally:
        os.kill(running.pid, signal.SIGCONT)
    await_attach()
    assert rules(SLICE.name) == ["api.lab.test"]


def test_it_says_what_runs_outside(running, tmp_path):
    shutil.copy("/bin/sleep", odd := tmp_path / "a\x1b[2Jb")
    with subprocess.Popen([odd, "60"], preexec_fn=lambda: become(UID)) as outside, login():
        said = postern("attach", "--user=agents").stderr
        outside.kill()
    assert f"process {outside.pid} (a\\x1b[2Jb) runs outside" in said
    assert said.count("warning") == 1
    await_attach()


@contextlib.contextmanager
def resolved():
    Path("/run/systemd/resolve").mkdir()
    with socket.create_server("/run/systemd/resolve/io.systemd.Resolve", family=socket.AF_UNIX):
        yield


@contextlib.contextmanager
def in_the_group_sudo():
    run("gpasswd", "--add", "agents", "sudo")
    yield
    run("gpasswd", "--delete", "agents", "sudo")


@contextlib.contextmanager
def may_use_cron():
    run("mount", "-t", "tmpfs", "tmpfs", "/usr/local/sbin")
    shutil.copy("/bin/true", "/usr/local/sbin/crontab")
    Path("/etc/cron.allow").unlink()
    Path("/etc/cron.deny").write_text("agents # cron takes this for another name\n")
    yield
    run("umount", "/usr/local/sbin")


@contextlib.contextmanager
def has_queued_a_job():
    run("mount", "-t", "tmpfs", "tmpfs", "/var/spool")
    Path("/var/spool/cron/atjobs").mkdir(parents=True)
    (job := Path("/var/spool/cron/atjobs/a0001")).touch()
    os.chown(job, UID, UID)
    yield
    run("umount", "/var/spool")


@contextlib.contextmanager
def not_enabled():
    UNIT_ENABLED.unlink()
    yield


@pytest.mark.parametrize("condition, fix", [
    (resolved, "systemd-resolved looks up any name"), (in_the_group_sudo, "the group sudo"),
    (has_queued_a_job, "atjobs/a0001 would run outside"),
    (may_use_cron, "add the user to /etc/cron.deny"), (not_enabled, "systemctl enable postern")])
def test_a_user_who_could_get_past_it_is_refused(running, condition, fix):
    with condition():
        result = postern("attach", "--user=agents", check=False)
        assert result.returncode == 1 and fix in result.stderr
        assert not RECORD.exists() and sandboxes() == {}
        postern("attach", "--user=agents", "--weak")
        assert sandboxes()["agents"]["weak"]


def test_bad_usage(running):
    for user, complaint in ("root", "root cannot"), ("0", "root cannot"), ("x", "no user 'x'"):
        result = postern("attach", "--user", user, check=False)
        assert result.returncode == 1 and complaint in result.stderr
    assert postern("attach", "--user=agents", "web", check=False).returncode == 2
    Path("/run/systemd/system").rmdir()
    assert "systemd does not run" in postern("attach", "--user=agents", check=False).stderr
