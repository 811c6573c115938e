"""`postern setup`, with each engine as the judge of what it wrote."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from containers import assert_confined
from lab.engines import DOCKER_CONFIG, DOCKER_DROP_IN, RUNTIME
from lab.product import postern
from lab.system import run

CONTAINERD = Path("/etc/containerd/config.toml")
PODMAN = Path("/etc/containers/containers.conf.d/50-postern.conf")
CRIO = Path("/etc/crio/crio.conf.d/50-postern.conf")
OWN = {"log-opts": {"max-size": "10m"}, "default-runtime": "nvidia", "mtu": 1400, "dns": [],
       "labels": ["caf\u00e9=a/b: \"c\""], "runtimes": {"nvidia": {"path": "nvidia-runtime"}}}


@pytest.fixture(autouse=True)
def no_files():
    yield
    for path in DOCKER_CONFIG, DOCKER_DROP_IN, CONTAINERD, PODMAN, CRIO:
        path.unlink(missing_ok=True)


def files():
    return {path: path.read_bytes() for top in ("docker", "containerd", "containers", "crio",
                                                "postern", "systemd/system/docker.service.d")
            for path in Path("/etc", top).rglob("*") if path.is_file()}


@pytest.mark.parametrize("engine_name", ["docker", "podman", "containerd", "cri-o"])
def test_dry_run_twice_and_undo(engine_name):
    DOCKER_CONFIG.write_text(json.dumps(OWN))
    CONTAINERD.parent.mkdir(exist_ok=True)
    CONTAINERD.write_text("# mine\nversion = 2\n")
    options = ("--default", *["--builds"] * (engine_name == "docker"))
    before = files()
    assert str(RUNTIME) in postern("setup", engine_name, "--dry-run", *options).stdout
    assert files() == before
    assert "now run `systemctl" in postern("setup", engine_name, *options).stderr
    once = files()
    for again in options, ():
        assert "nothing to change" in postern("setup", engine_name, *again).stderr
        assert files() == once != before
    postern("setup", engine_name, "--undo", "--default")
    assert files() != once and str(RUNTIME).encode() in b"".join(files().values())
    postern("setup", engine_name, "--undo")
    assert json.loads(DOCKER_CONFIG.read_text()) == OWN
    assert files() | {DOCKER_CONFIG: ""} == before | {DOCKER_CONFIG: ""}
    assert "nothing to change" in postern("setup", engine_name, "--undo").stderr


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_dockers_file_keeps_all_else(encoding, newline, tmp_path):
    (real := tmp_path / "daemon.json").write_text(json.dumps(OWN, indent="\t", ensure_ascii=False),
                                                  encoding, newline=newline)
    real.chmod(0o640)
    shutil.chown(real, 12, 34)
    DOCKER_CONFIG.symlink_to(real)
    postern("setup", "docker")
    written = json.loads(real.read_text())
    assert written["runtimes"].pop("postern") == {"path": str(RUNTIME)}
    assert written["runtimes"].pop(written["default-runtime"])["path"].startswith("/etc/postern/")
    written["default-runtime"] = Path("/etc/postern/docker-default-runtime").read_text()
    assert list(written.items()) == list(OWN.items()) and DOCKER_CONFIG.is_symlink()
    assert (real.stat().st_mode & 0o777, real.stat().st_uid, real.stat().st_gid) == (0o640, 12, 34)


@pytest.mark.parametrize("engine_name, path, text, cause", [
    ("docker", DOCKER_CONFIG, '{\n"debug": true,\n}', "daemon.json:3: not JSON"),
    ("docker", DOCKER_CONFIG, '{"debug": true // why\n}', "not JSON"),
    ("docker", DOCKER_CONFIG, '{"debug": true} {"mtu": 1}', "not JSON"),
    ("docker", DOCKER_CONFIG, '{"debug": tr', "not JSON"),
    ("docker", DOCKER_CONFIG, '{"dns": ["a"], "dns": ["b"]}', "a key twice"),
    ("docker", DOCKER_CONFIG, '{"runtimes": []}', "not a JSON object"),
    ("docker", DOCKER_CONFIG, "{}".encode("utf-16"), "save it as UTF-8"),
    ("containerd", CONTAINERD, "version = 2\n".encode("utf-16"), "save it as UTF-8"),
    ("docker", DOCKER_CONFIG, "[]", "not a JSON object"),
    ("containerd", CONTAINERD, "version = 2\n[plugins\n", "cannot read"),
    ("containerd", CONTAINERD, "version = 2\n[a] # postern setup\nb = 1\n", "lines of yours"),
    ("podman", PODMAN, "[engine]\n", "not the file that Postern wrote"),
])
def test_a_file_that_cannot_be_read_is_left_with_the_lines_to_paste(engine_name, path, text, cause):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    before = files()
    result = postern("setup", engine_name, "--default", check=False)
    assert result.returncode == 1 and cause in result.stderr and files() == before
    pasted = (json.loads(f"{{{result.stdout}}}") if engine_name == "docker"
              else tomllib.loads(result.stdout))
    assert str(RUNTIME) in str(pasted)


def test_nothing_is_half_applied(mount):
    DOCKER_CONFIG.write_text(text := json.dumps(OWN))
    DOCKER_DROP_IN.parent.mkdir(exist_ok=True)
    mount("-t", "tmpfs", "-o", "ro", "none", DOCKER_DROP_IN.parent)
    before = files()
    result = postern("setup", "docker", "--default", "--builds", check=False)
    assert result.returncode == 1 and "Read-only" in result.stderr
    assert DOCKER_CONFIG.read_text() == text and files() == before


def test_docker_takes_it(docker, witness, upstream):
    DOCKER_CONFIG.write_text("")
    with docker.set_up("--default"):
        docker.start("agent", "-eAGENT_ALLOWED_EGRESS=api.lab.test")
        assert_confined(docker, "agent", witness, upstream)
        docker.remove_containers()


def test_podman_takes_it(podman, witness, upstream):
    postern("setup", "podman", "--default")
    podman.start("agent", "-eAGENT_ALLOWED_EGRESS=api.lab.test")
    assert_confined(podman, "agent", witness, upstream)


def test_crios_file_is_toml():
    postern("setup", "cri-o", "--default")
    assert tomllib.loads(CRIO.read_text())["crio"]["runtime"] == {
        "default_runtime": "postern",
        "runtimes": {"postern": {"runtime_path": str(RUNTIME), "runtime_type": "oci"}}}


@pytest.mark.parametrize("text", [
    '[crio.runtime]\ndefault_runtime = "own"\n[crio.runtime.runtimes.crun]\nmonitor_path = "/no"\n'
    '[crio.runtime.runtimes.own]\nruntime_path = "/bin/echo"\n# monitor_path = "/no"\n'
    'monitor_env = [\n  "A=]#", # why\n]\nmonitor_path = "/opt/conmon" # its own\n',
    '\ufeff[ crio.runtime.runtimes."crun" ] # usual\r\n  monitor_path=\'/opt/conmon\'\r\n'
    '  monitor_env=["A=]#"]\r\n  runtime_path="/bin/echo"',
    '[crio]\nruntime.runtimes.runc = {monitor_env = ["A=]#"], runtime_path = "/bin/echo", '
    'monitor_path = "/opt/conmon"}\n'])
def test_crio_gets_the_monitor_and_the_runtime_of_its_default_handler(text, mount):
    CRIO.parent.mkdir(parents=True, exist_ok=True)
    mount("-ttmpfs", "none", CRIO.parent)
    (CRIO.parent / "10-crio.conf").write_bytes(text.encode())
    postern("setup", "cri-o")
    assert tomllib.loads(CRIO.read_text())["crio"]["runtime"]["runtimes"]["postern"] == {
        "runtime_path": str(RUNTIME), "runtime_type": "oci", "monitor_path": "/opt/conmon",
        "monitor_env": ["A=]#"]}
    hide = 'for name in runc crun; do mount --bind /dev/null "$(command -v $name)"; done; exec "$@"'
    assert run("unshare", "-m", "sh", "-c", hide, "-", RUNTIME, "state", "x").stdout == "state x\n"


def test_a_default_that_cannot_be_replaced_is_named(mount):
    PODMAN.parent.mkdir(exist_ok=True)
    mount("-ttmpfs", "none", PODMAN.parent)
    (PODMAN.parent / "90-own.conf").write_text('[engine]\nruntime = "crun"\n')
    DOCKER_CONFIG.write_text('{"default-runtime": "io.containerd.kata.v2"}')
    before = files()
    for engine_name, cause in ("podman", "90-own.conf"), ("docker", "use --default"):
        result = postern("setup", engine_name, check=False)
        assert result.returncode == 1 and cause in result.stderr and files() == before


def with_systemd():
    return run("containerd", "config", "default").stdout.replace("SystemdCgroup = false",
                                                                 "SystemdCgroup = true")


def containerds_view():
    dump = run("containerd", "--config", CONTAINERD, "config", "dump").stdout
    [cri] = [plugin["containerd"] for plugin in tomllib.loads(dump)["plugins"].values()
             if "runtimes" in plugin.get("containerd", {})]
    return dump, cri


@pytest.mark.parametrize("as_default", [False, True])
@pytest.mark.parametrize("make", [
    lambda: None, lambda: "# nothing yet\n", lambda: 'oom_score = -7\r\n', with_systemd,
    lambda: 'version = 2\n[plugins."io.containerd.grpc.v1.cri".containerd]\n'
            'snapshotter = "native"\n',
])
def test_containerd_takes_it(make, as_default):
    CONTAINERD.parent.mkdir(exist_ok=True)
    CONTAINERD.unlink(missing_ok=True)
    if text := make():
        CONTAINERD.write_bytes(text.encode())
    postern("setup", "containerd", *["--default"] * as_default)
    dump, cri = containerds_view()
    assert cri["default_runtime_name"] == ("postern" if as_default else "runc")
    assert cri["runtimes"]["runc"]["runtime_type"] == "io.containerd.runc.v2"
    assert cri["runtimes"]["postern"]["options"] == {
        "BinaryName": str(RUNTIME), "SystemdCgroup": "SystemdCgroup = true" in (text or "")}
    assert ("oom_score = -7" in dump) == ("-7" in (text or ""))
    postern("setup", "containerd", "--undo")
    assert CONTAINERD.read_bytes() == (text or "").encode()


@pytest.mark.parametrize("name", ["conf.d/10.toml", "/etc/containerd/conf.d/*.toml"])
@pytest.mark.parametrize("imported", [with_systemd, lambda: "version = 2\noom_score = -7\n"])
def test_containerd_takes_it_beside_an_import(name, imported, mount):
    CONTAINERD.parent.mkdir(exist_ok=True)
    mount("-ttmpfs", "none", CONTAINERD.parent)
    CONTAINERD.write_text(f'version = 2\nimports = ["{name}"]\n')
    (CONTAINERD.parent / "conf.d").mkdir()
    (CONTAINERD.parent / "conf.d/10.toml").write_text(text := imported())
    before = files()
    postern("setup", "containerd", "--default")
    assert "nothing to change" in postern("setup", "containerd").stderr
    cri = containerds_view()[1]
    assert cri["default_runtime_name"] == "postern"
    assert cri["runtimes"]["postern"]["options"]["SystemdCgroup"] == ("SystemdCgroup" in text)
    postern("setup", "containerd", "--undo")
    assert files() == before


@pytest.mark.parametrize("words", [[], ["lxc"], ["docker", "podman"], ["podman", "--builds"]])
def test_bad_usage(words):
    result = postern("setup", *words, check=False)
    assert result.returncode == 2 and re.search("[Dd]ocker", result.stderr)
