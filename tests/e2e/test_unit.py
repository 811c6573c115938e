"""The daemon under its unit's restrictions, applied by a real systemd: root's user instance."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lab import addresses as at, probes, product
from lab.product import events, postern, postern_json
from lab.system import BUILD, TOP, Cgroup, run, wait_for


@pytest.fixture
def systemctl(internet, tmp_path):
    # The unit hides /tmp, where a checkout may lie.
    for program in BUILD.glob("postern*"):
        if os.access(program, os.X_OK):
            shutil.copy(program, tmp_path)
    unit = (TOP / "packaging/postern.service.in").read_text()
    # From version 254 a user instance takes a user namespace for these. A booted host tests them.
    if int(run("systemctl", "--version").stdout.split()[1]) >= 254:
        unit = re.sub("(?m)^(Protect|Private).*", "", unit)
    (tmp_path / "postern.service").write_text(unit.replace("@BINDIR@", str(tmp_path)))
    for target in ("default", "basic"):
        (tmp_path / f"{target}.target").write_text("[Unit]\n")
    Path("/run/systemd/system").mkdir(parents=True)
    environment = os.environ | {"XDG_RUNTIME_DIR": "/run", "SYSTEMD_UNIT_PATH": str(tmp_path)}
    cgroup = Cgroup("manager")
    manager = subprocess.Popen(["/lib/systemd/systemd", "--user", "--log-target=console"],
                               env=environment, preexec_fn=cgroup.join)

    def call(*arguments, check=True):
        return run("systemctl", "--user", *arguments, env=environment, check=check)

    wait_for(lambda: call("show", check=False).returncode == 0, "systemd")
    yield call
    cgroup.remove()
    manager.wait()
    shutil.rmtree("/run/systemd")


def test_the_hardened_daemon_does_all_its_work(docker, systemctl, sandbox, witness):
    systemctl("start", "postern")
    status = Path(f"/proc/{product.daemon_pid()}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status

    box = sandbox("api.lab.test www.lab.test")
    process = box.process()
    connection = process.keep(probes.connect, "www.lab.test")
    postern("revoke", box.name, "www.lab.test")
    with pytest.raises(ConnectionAbortedError):
        process.call(probes.echoes, connection)
    docker("network", "create", "inner")
    docker.start("db", "--network=inner")
    attach = ("attach", docker.start("agent", "--network=inner", "--user=1000"), "--allow", "db")
    assert "systemctl enable postern" in postern(*attach, check=False).stderr
    enabled = Path("/etc/systemd/system/multi-user.target.wants/postern.service")
    enabled.parent.mkdir(parents=True, exist_ok=True)
    enabled.touch()
    postern(*attach)

    systemctl("stop", "postern")
    with pytest.raises(PermissionError):
        box.call(probes.connect, at.OFF4)
    assert witness.packets(at.OFF4) == []
    systemctl("start", "postern")
    assert box.call(probes.tcp_echo, "api.lab.test")
    assert at.OFF4 in [event.get("address") for event in events(box.name)]
    assert docker.shell("agent", "nslookup -type=a db.").returncode == 0

    before = postern_json("show", "agent")["id"]
    docker("restart", "agent")
    wait_for(lambda: [each for each in postern_json("list")
                      if each["name"] == "agent" and each["id"] != before], "a new attach")


def test_a_command_starts_the_daemon_through_the_unit(systemctl, tmp_path):
    """The lab has no system instance, so `systemctl` is turned to the user instance."""
    installed = Path("/etc/systemd/system/postern.service")
    shutil.copy("/bin/systemctl", tmp_path / "systemctl")
    stand_in = tmp_path / "stand-in"
    stand_in.write_text(f'#!/bin/sh\nXDG_RUNTIME_DIR=/run exec {tmp_path}/systemctl --user "$@"\n')
    stand_in.chmod(0o755)
    shutil.copy(tmp_path / "postern.service", installed)
    try:
        run("unshare", "--mount", "sh", "-ec",
            f"mount --bind {stand_in} /bin/systemctl; postern run -- true")
    finally:
        installed.unlink()
    assert systemctl("show", "--value", "-p", "MainPID", "postern").stdout.split() == [
        str(product.daemon_pid())]
