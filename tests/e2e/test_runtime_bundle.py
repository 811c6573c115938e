"""postern-runc called directly, as an engine calls it."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from containers import CONFIG, NET_RAW, POLICY_FILE, STATUS, Bundle, capabilities, echo
from lab import addresses as at
from lab.box import NOBODY
from lab.engines import RUNTIME, rootfs
from lab.product import postern_json
from lab.system import CGROUPS, run, wait_for


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "bundle").mkdir()
    yield Bundle(tmp_path / "bundle")
    run("runc", "delete", "--force", "job", check=False)


def test_the_rest_of_the_config_passes_through(bundle):
    bundle.config["process"]["rlimits"].append(
        {"type": "RLIMIT_FSIZE", "hard": 2**64 - 1, "soft": 2**64 - 2})
    bundle.config["future"] = {"a/b": [None, -2**63, 0.1, "\u00e9\0\U0001f600", {}]}
    bundle.config["annotations"] = {"theirs": "kept"}
    assert bundle.run("echo ran").stdout == "ran\n"
    after = bundle.saved()
    assert after.pop("hooks")["createRuntime"][0]["path"] == str(RUNTIME)
    assert after["annotations"].pop("postern.sources") == "[]"
    assert after["mounts"].pop()["destination"] == "/dev/postern"
    assert after["process"]["env"].pop() == "POSTERN_INFO=/dev/postern"
    assert after["process"]["env"].pop().startswith("AGENT_ALLOWED_EGRESS_NOTE=Postern enforces")
    assert after["process"]["env"].pop() == "AGENT_ALLOWED_EGRESS=*"
    after["process"]["capabilities"]["bounding"].append("CAP_NET_RAW")
    assert after == bundle.config


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_bundle_that_is_created_again_keeps_its_policy(bundle, tmp_path, witness, source):
    CONFIG.write_text("info = off\n")  # that directory is new at each start
    if source == "file":
        (file := tmp_path / "project/conf/list").parent.mkdir(parents=True)
        file.write_text("api.lab.test")
        bundle.bind(file, POLICY_FILE)
        bundle.bind(tmp_path / "project", "/tmp", "rw")
    else:
        bundle.config["process"]["env"].append("AGENT_ALLOWED_EGRESS=api.lab.test")
    assert bundle.run(f"{echo('api.lab.test')} && ! {{ {echo(at.OFF4)}; }}").returncode == 0
    first = bundle.saved()
    assert bundle.run().returncode == 0
    assert bundle.saved() == first
    assert bundle.run(runtime="/usr/sbin/runc").returncode == 0
    assert witness.packets(at.OFF4) == []


def test_an_image_cannot_lead_the_read_only_mount_of_its_policy_astray(bundle, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "list").write_text("api.lab.test")
    # Once the project is mounted, the image's link leads through it to another place.
    root = shutil.copytree(rootfs(), tmp_path / "root", symlinks=True)
    (root / "work").symlink_to("x/turn/..")
    (project / "turn").symlink_to("/tmp/elsewhere")
    bundle.config["root"]["path"] = str(root)
    bundle.bind(project / "list", POLICY_FILE)
    bundle.bind(project, "/work", "rw")
    bundle.save("echo '*' >/x/list")
    run("sh", "-c", f"{RUNTIME} create job >/dev/null 2>&1", cwd=bundle.path)
    assert "did not become read-only" in run(RUNTIME, "start", "job", check=False).stderr
    run("runc", "start", "job")
    wait_for(lambda: (project / "list").read_text() == "*\n", "the control to write it")


def test_exec_by_options(bundle):
    bundle.save("sleep 60")
    run("sh", "-c", f"{RUNTIME} run --detach job >/dev/null 2>&1", cwd=bundle.path)
    assert postern_json("show", "job")["kind"] == "runtime"
    assert capabilities(run(RUNTIME, "exec", "job", "sh", "-c", STATUS).stdout) & NET_RAW == 0
    for option in ("--cap=CAP_NET_RAW", "-cap=CAP_SYS_ADMIN"):
        refused = run(RUNTIME, "exec", option, "job", "echo", "ran", check=False)
        assert refused.stdout == "" and option.split("=")[1] in refused.stderr


def test_a_refusal_goes_to_the_log_and_changes_nothing(bundle, tmp_path):
    [cgroups] = [mount for mount in bundle.config["mounts"] if mount.get("type") == "cgroup"]
    cgroups["options"].remove("ro")
    bundle.save("echo ran")
    for command, cause in (("create", "cgroups"), ("restore", "checkpoint"), ("new", "unknown")):
        result = run(RUNTIME, "--log", tmp_path / "log", "--log-format=json", command, "job",
                     cwd=bundle.path, check=False)
        last = json.loads((tmp_path / "log").read_text().splitlines()[-1])
        assert result.returncode == 1 and cause in result.stderr
        assert (last["level"], last["msg"]) == ("error", result.stderr.strip())
    assert bundle.saved() == bundle.config


def test_a_failed_attach_keeps_the_workload_from_running(bundle, daemon, sandbox):
    daemon(max_sandboxes=1)
    sandbox()
    result = bundle.run("echo ran")
    assert result.stdout == "" and "max-sandboxes" in result.stderr


def test_a_cgroup_with_other_processes_is_not_confined(bundle, control):
    box = control("host")
    box.process()
    bundle.config["linux"]["cgroupsPath"] = "/" + str(box.cgroup.path.relative_to(CGROUPS))
    result = bundle.run("echo ran")
    assert result.stdout == "" and "its alone" in result.stderr


def test_only_an_engines_socket_is_refused(bundle, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    bundle.bind(shared, "/tmp", "rw")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{shared}/anything")
        server.listen()
        assert bundle.run("echo ran").stdout == "ran\n"
        name = Path("/proc/self/comm").read_text().strip()
        Path("/proc/self/comm").write_text("dockerd")
        try:
            assert f"the socket {shared}/anything" in bundle.run("echo ran").stderr
        finally:
            Path("/proc/self/comm").write_text(name)


@pytest.mark.parametrize("source, mode, cause", [
    ("/", "ro", "docker.sock"),
    ("/proc", "ro", "host's /proc"),
    ("/sys/fs/cgroup", "ro", "host's cgroups"),
    ("/sys/fs/bpf", "ro", "BPF"),
    ("/run/postern", "ro", "control.sock"),
    ("/etc/postern", "rw", "postern.conf, writable"),
])
def test_mounts_that_undo_enforcement(bundle, source, mode, cause):
    Path(source).mkdir(exist_ok=True)
    bundle.bind(source, "/tmp", mode)
    result = bundle.run("echo ran")
    assert result.stdout == "" and cause in result.stderr


def test_rootless_use_is_refused(bundle, control, tmp_path):
    bundle.save("echo ran")
    run("cp", RUNTIME, tmp_path)
    for box_user, prefix in ((NOBODY, ()), (None, ("unshare", "--map-root-user"))):
        result = control("host").run(*prefix, tmp_path / RUNTIME.name, "run", "job", user=box_user,
                                     cwd=bundle.path)
        assert result.stdout == "" and "rootless" in result.stderr


def test_the_wrapped_runtime_is_configurable(bundle):
    config = Path("/etc/postern/postern.conf")
    config.write_text("runtime = /bin/echo\n")
    assert run(RUNTIME, "--root", "/r", "state", "job").stdout == "--root /r state job\n"
    config.write_text(f"runtime = {RUNTIME}\n")
    assert "cannot find" in run(RUNTIME, "state", "job", check=False).stderr


def test_a_default_restores_dnsmasqs_reading_of_bare_names(bundle, daemon):
    bundle.config["process"]["env"].append("AGENT_ALLOWED_EGRESS=cdn.lab.test")
    running = daemon()
    assert "bad address" in bundle.run(echo("eu.cdn.lab.test")).stderr
    running.restart(defaults="bare-names=subtree")
    assert bundle.run().returncode == 0
