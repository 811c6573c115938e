"""After a plain `postern setup`, forgetting --runtime opens nothing, and others are untouched."""

import json
import shutil
from pathlib import Path

import pytest

from brokered import add_secret
from containers import (CONFIG, NET_RAW, POLICY_FILE, STATUS, Bundle, assert_confined, capabilities,
                        confined, echo, reaches, sandboxes, set_up)
from lab import addresses as at
from lab.engines import DOCKER_CONFIG, DOCKER_DROP_IN, IMAGE, RUNTIME, rootfs
from lab.product import daemon_pid, postern
from lab.system import BUILD, run

POLICY = "-eAGENT_ALLOWED_EGRESS=api.lab.test"
SCRIPT = Path("/etc/postern/runtimes/docker")


@pytest.fixture
def other_runtime(tmp_path):
    """Makes Docker's default a runtime that has this version, and notes each call."""
    def make(version):
        (path := tmp_path / "other").write_text(
            f'#!/bin/sh\n[ "$1" != --version ] || exec echo "{version}"\n'
            f'echo "$*" >>{tmp_path}/calls\n[ "$1" != --own ] || shift\nexec runc "$@"\n')
        path.chmod(0o755)
        DOCKER_CONFIG.write_text(json.dumps({"default-runtime": "other", "runtimes": {
            "other": {"path": str(path), "runtimeArgs": ["--own"]}}}))
        return path

    yield make
    for path in DOCKER_CONFIG, DOCKER_DROP_IN:
        path.unlink(missing_ok=True)


def test_a_policy_or_a_handle_is_enough_and_the_rest_go_free(engine, witness, upstream, tmp_path):
    (tmp_path / "list").write_text("api.lab.test")
    greedy = engine.import_image("greedy", rootfs(), "ENV AGENT_ALLOWED_EGRESS=*")
    with set_up(engine):
        CONFIG.write_text("nonsense\n")
        engine.start("plain", "--cap-add=NET_RAW", "--pid=host", "-eAGENT_ALLOWED_EGRESS=")
        engine("restart", "plain")
        assert reaches(engine, "plain", at.OFF4) and daemon_pid() is None
        assert capabilities(engine.shell("plain", STATUS).stdout) & NET_RAW
        engine("stop", "plain")
        assert "nonsense" in engine.run(POLICY, IMAGE, "true").stderr
        CONFIG.unlink()

        handle = add_secret()
        engine.start("variable", POLICY, "--cap-add=NET_RAW")
        engine.start("file", f"-v{tmp_path}/list:{POLICY_FILE}:ro")
        engine.start("keyed", f"-eK={handle}")
        (tmp_path / "handle").write_text(handle)
        assert engine.run(f"-v{tmp_path}/handle:/k:ro", IMAGE, "cat", "/k").stdout.startswith(
            "postern_placeholder_")
        engine("restart", "variable")
        for name in "variable", "file":
            assert_confined(engine, name, witness, upstream)
        assert engine.shell("keyed", "echo $K").stdout.startswith("postern_placeholder_")
        assert not reaches(engine, "keyed", at.OFF4) and witness.packets(at.OFF4) == []
        assert "is no policy" in engine.run(greedy, "true").stderr
        engine("start", "plain")
        assert engine.shell("plain", "echo $K", f"-eK={handle}").returncode != 0
        assert set(sandboxes()) == {"variable", "file", "keyed"}
        shutil.rmtree("/run/postern/running")
        assert capabilities(engine.shell("variable", STATUS).stdout) & NET_RAW == 0

        assert "stays for the containers" in postern("setup", engine.client[0], "--undo").stderr
        engine("restart", "plain")
    assert [path for path in Path("/etc/postern").rglob("*") if path.is_file()] == []


def test_a_container_stays_confined_when_its_policy_file_goes(engine, witness, tmp_path):
    (listed := tmp_path / Path(POLICY_FILE).name).write_text("api.lab.test")
    with set_up(engine):
        engine.start("agent", f"-v{tmp_path}:{Path(POLICY_FILE).parent}:ro")
        listed.unlink()
        engine("restart", "agent")
        assert not reaches(engine, "agent", at.OFF4) and witness.packets(at.OFF4) == []
        assert "agent" in sandboxes()


def test_an_image_cannot_go_past_by_calling_itself_webassembly(podman, witness, upstream, tmp_path):
    """From version 4.4, Podman chooses this runtime by the image's platform."""
    (wasm := tmp_path / "crun-wasm").symlink_to(shutil.which("runc"))
    (listed := Path("/etc/containers/containers.conf.d/10-wasm.conf")).parent.mkdir(exist_ok=True)
    listed.write_text(f'[engine.runtimes]\ncrun-wasm = ["{wasm}"]\n')
    try:
        with set_up(podman):
            podman.start("agent", "--runtime=crun-wasm", POLICY)
            assert_confined(podman, "agent", witness, upstream)
            podman.run("--runtime=crun-wasm", IMAGE, "sh", "-c", echo(at.OFF4), check=True)
    finally:
        listed.unlink()


def test_the_earlier_default_gets_the_others_and_one_that_cannot_be_confined_no_policy(
        docker, other_runtime, witness, tmp_path):
    other_runtime("runsc version 1")
    before = json.loads(DOCKER_CONFIG.read_text())
    with set_up(docker):
        docker.run(IMAGE, "sh", "-c", echo(at.OFF4), check=True)
        calls = (tmp_path / "calls").read_text()
        assert all(line.startswith("--own") for line in calls.splitlines()) and " create " in calls
        refused = docker.run(POLICY, IMAGE, "echo", "ran")
        assert refused.stdout == "" and "other cannot be confined" in refused.stderr
        said = postern("doctor", check=False)
        assert said.returncode == 1 and "other cannot be confined" in said.stdout
        docker.run(*confined("api.lab.test"), IMAGE, "sh", "-c", echo("api.lab.test"), check=True)
        postern("setup", "docker", "--undo")
        assert json.loads(DOCKER_CONFIG.read_text()) == before
        DOCKER_CONFIG.unlink()


@pytest.mark.parametrize("name, version", [
    ("runsc", "runsc version 1"), ("runc", "runsc version 1"), ("kata-runtime", "kata-runtime : 3"),
    ("krun", "crun version 1")])
def test_a_runtime_with_sockets_of_its_own_is_not_wrapped(other_runtime, tmp_path, name, version):
    CONFIG.write_text(f"runtime = {other_runtime(version).rename(tmp_path / name)}\n")
    refused = Bundle(tmp_path).run("echo ran")
    assert refused.stdout == "" and f"{name} cannot be confined" in refused.stderr
    assert not (tmp_path / "calls").exists()
    said = postern("doctor", check=False)
    assert said.returncode == 1 and f"{name} cannot be confined" in said.stdout


def test_a_runtime_is_asked_for_its_version_again_only_if_it_changes(other_runtime, tmp_path):
    path = other_runtime("runc version 1")
    path.write_text(path.read_text().replace("exec echo", f"exec 2>{tmp_path}/asked echo"))
    CONFIG.write_text(f"runtime = {path}\n")
    bundle = Bundle(tmp_path)
    for _ in range(2):  # the first start makes the directory for the answer
        assert bundle.run("echo ran").stdout == "ran\n"
    (tmp_path / "asked").unlink()
    assert bundle.run("echo ran").stdout == "ran\n" and not (tmp_path / "asked").exists()
    other_runtime("runsc version 1")
    assert "cannot be confined" in bundle.run("echo ran").stderr


def test_once_postern_is_removed_only_a_container_with_a_policy_stops(other_runtime, tmp_path):
    other_runtime("runc version 1")
    for program in BUILD / "postern", RUNTIME:
        shutil.copy(program, tmp_path)
    run(tmp_path / "postern", "setup", "docker")
    (tmp_path / RUNTIME.name).unlink()
    (tmp_path / "bundle").mkdir()
    bundle = Bundle(tmp_path / "bundle")
    assert bundle.run("echo ran", runtime=SCRIPT).stdout == "ran\n"
    bundle.config["process"]["env"].append(POLICY[2:])
    refused = bundle.run("echo ran", runtime=SCRIPT)
    assert refused.stdout == "" and "is gone" in refused.stderr
