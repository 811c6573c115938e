"""What differs between versions of Podman and Docker, and under SELinux."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from containers import CONFIG, POLICY_FILE, assert_confined, confined, echo, reaches, serve_echo
from lab import addresses as at
from lab.engines import IMAGE, RUNTIME, Podman, rootfs
from lab.system import STATE, run

TOOL = f"--add-host=tool.internal:{at.PRIVATE4}"


@pytest.fixture
def network(podman):
    podman("network", "create", "team")
    yield "--network=team"
    podman("pod", "rm", "--all", "--force", "--time=0")
    podman.remove_containers()
    podman("network", "rm", "team")


@pytest.mark.parametrize("pod_runtime", ["runc", "postern"])
def test_a_pods_member_has_its_siblings_and_hosts(podman, network, pod_runtime, witness, upstream):
    podman.start("db", network, command=serve_echo())
    podman(f"--runtime={pod_runtime}", "pod", "create", network, TOOL, "--share-parent=false",
           "pod")
    podman.start("agent", "--pod=pod", *confined("db tool.internal api.lab.test"))
    assert reaches(podman, "agent", "db") and reaches(podman, "agent", "tool.internal")
    assert_confined(podman, "agent", witness, upstream)


def test_a_joiner_has_what_the_owner_was_given_and_not_what_it_wrote(podman, network, witness):
    podman.start("db", network, command=serve_echo())
    podman.start("owner", network, TOOL, *confined())
    assert podman.shell("owner", f"echo {at.OFF4} api.lab.test >>/etc/hosts").returncode == 0
    podman.start("joiner", "--network=container:owner", *confined("db tool.internal api.lab.test"))
    assert reaches(podman, "joiner", "db") and reaches(podman, "joiner", "tool.internal")
    assert not reaches(podman, "joiner", at.OFF4) and witness.packets(at.OFF4) == []


def test_a_link_connects(docker):
    docker.start("db", command=serve_echo())
    docker.start("agent", "--link=db:store", *confined("store"))
    assert reaches(docker, "agent", "store")


def test_siblings_resolve_through_aardvark_of_any_version(podman, tmp_path, witness, upstream):
    """Debian 12's has no TCP."""
    other = Podman.__new__(Podman)
    other.client = ("podman", "--network-backend=netavark", f"--root={STATE}/netavark",
                    f"--runroot={STATE}/netavark-run", f"--tmpdir={STATE}/netavark-tmp",
                    f"--network-config-dir={tmp_path}")
    other.import_image(IMAGE, rootfs())
    other("network", "create", "--subnet=10.77.0.0/24", "team")
    try:
        other.start("db", "--network=team", command=serve_echo())
        other.start("agent", "--network=team", *confined("db api.lab.test"))
        assert reaches(other, "agent", "db")
        assert_confined(other, "agent", witness, upstream)
    finally:
        other.remove_containers()


@pytest.mark.parametrize("shares", ["host", "container:owner"])
def test_a_user_namespace_may_share_a_network(podman, shares, witness):
    podman.start("owner")
    result = podman.run("--uidmap=0:100000:65536", f"--network={shares}", *confined("api.lab.test"),
                        IMAGE, "sh", "-c", f"{echo('api.lab.test')} && ! {{ {echo(at.OFF4)}; }}")
    assert result.returncode == 0 and witness.packets(at.OFF4) == [], result
    result = podman.run("--volume=/sys:/sys:ro", *confined(), IMAGE, "true")
    assert result.returncode and "could undo enforcement" in result.stderr


def test_the_stand_in_has_the_containers_label(tmp_path):
    label = "system_u:object_r:container_file_t:s0:c1,c2"
    (policy := tmp_path / "policy").write_text("api.lab.test\n")
    run("runc", "spec", "--bundle", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["root"]["path"] = str(rootfs())
    config["linux"]["mountLabel"] = label
    config["mounts"].append({"destination": POLICY_FILE, "source": str(policy), "type": "bind",
                             "options": ["bind", "ro"]})
    (tmp_path / "config.json").write_text(json.dumps(config))
    (idle := tmp_path / "idle").write_text("#!/bin/sh\necho runc version 1\n")
    idle.chmod(0o755)
    CONFIG.write_text(f"runtime = {idle}\n")
    subprocess.run([RUNTIME, "run", "--bundle", tmp_path, "job"], check=True)
    added = [mount["source"]
             for mount in json.loads((tmp_path / "config.json").read_text())["mounts"]
             if mount not in config["mounts"]]
    assert [os.getxattr(path, "security.selinux") for path in added] == 2 * [
        f"{label}\0".encode()]


def test_a_started_or_deleted_container_leaves_no_link(engine):
    engine.start("agent", *confined())
    assert engine.run(*confined("1.2.3.4"), IMAGE, "sh", "-c", echo("off.lab.test")).returncode
    assert list(Path("/run/postern/created").iterdir()) == []
