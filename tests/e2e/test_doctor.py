"""`postern doctor`, on a sound host and on ones that lack something."""

import json
import shutil
from pathlib import Path

import dns.message
import dns.rcode
import pytest

from lab import addresses as at
from lab.engines import RUNTIME, Podman
from lab.product import SANDBOX_STATE, daemon_pid, postern, postern_json
from lab.system import BUILD, run


def doctor(*wrapper, program="postern"):
    """Returns what did not pass, by name. Only a failure may show in the exit status."""
    result = run(*wrapper, program, "doctor", "--json", check=False)
    report = json.loads(result.stdout)
    troubles = [check for check in report["checks"] if check["status"] != "pass"]
    failed = any(check["status"] == "fail" for check in troubles)
    assert (result.returncode, report["can_enforce"]) == (failed, not failed)
    assert all(check["fix"] for check in troubles)
    found = {}
    for check in troubles:
        found.setdefault(check["name"], []).append("{status}: {detail}; {fix}".format(**check))
    return found


@pytest.fixture(autouse=True)
def config():
    path = Path("/etc/postern/postern.conf")
    path.write_text("max-sandboxes = 100\n")
    return path


def test_a_sound_host_passes_and_is_left_unchanged(docker, upstream):
    with docker.set_up("--default", "--builds"):
        assert doctor() == {}
        assert postern("doctor").stdout.endswith("This host can enforce.\n")
    assert {query.type for query in upstream.queries} == {"SOA"}
    assert daemon_pid() is None and not Path("/sys/fs/bpf/postern").exists()


@pytest.mark.parametrize("given, detail, fix", [
    ([], "steps are", "--default --builds`"), (["--default"], "of BuildKit", "docker --builds`"),
    (["--builds"], "of the classic builder", "docker --default`")])
def test_builds_that_are_not_confined_are_a_warning(docker, config, given, detail, fix):
    with docker.set_up(*given):
        (text,) = doctor()["builds"]
        config.write_text(config.read_text() + "build-policy = api.lab.test\n")
        assert doctor() == {}
    assert text.startswith("warn") and detail in text and fix in text


@pytest.mark.parametrize("wrapper, name, text", [
    (("unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup; exec "$@"', "-"),
     "cgroup v2", "fail: not mounted"),
    (("setpriv", "--bounding-set=-bpf,-sys_admin"), "BPF programs", "fail: not permitted"),
    (("setpriv", "--bounding-set=-net_admin"), "socket abort", "warn: refused connections"),
    (("prlimit", "--nofile=400", "setpriv", "--bounding-set=-sys_resource"), "descriptor limit",
     "warn: 400 holds"),
    (("env", "DOCKER_HOST=unix:///run/lab/none"), "runtime", "warn: cannot reach"),
])
def test_what_is_missing_is_named(wrapper, name, text):
    assert doctor(*wrapper)[name][0].startswith(text)


def test_a_bad_configuration_fails(config):
    config.write_text("\nmax-grant = 1\n")
    assert doctor()["configuration"][0].startswith(f"fail: {config}:2: 'max-grant = 1'")
    assert "CANNOT enforce" in postern("doctor", check=False).stdout


def test_half_an_installation_fails(tmp_path):
    assert "installation" in doctor(program=shutil.copy(BUILD / "postern", tmp_path))


def test_each_upstream_of_the_running_daemon_is_asked(daemon, upstream):
    def refuse(query):
        reply = dns.message.make_response(query.message)
        reply.set_rcode(dns.rcode.REFUSED)
        return reply

    upstream.handler = refuse
    daemon(upstream=f"{at.NSD4} {at.UPSTREAM6} {at.NSD4}:54")
    refusing, closed = doctor()["upstream DNS"]
    assert refusing.startswith(f"warn: [{at.UPSTREAM6}]:53 answers with error code 5")
    assert closed.startswith(f"warn: {at.NSD4}:54: Connection refused")


def test_sandboxes_without_a_daemon_are_a_warning(daemon, sandbox):
    running = daemon()
    sandbox()
    running.stop()
    assert "have no DNS" in doctor()["daemon"][0]


def test_containers_that_are_not_well_confined_are_named(docker):
    docker.start("good", "--runtime=postern")
    docker.start("open", "--runtime=postern", "-eAGENT_ALLOWED_EGRESS=*")
    docker.start("plain")
    postern("attach", docker.start("late", "--cap-add=NET_ADMIN"), "--weak")
    assert sorted(text.split(";")[0] for text in doctor()["containers"]) == [
        "warn: late could get past Postern", "warn: open is in unrestricted mode",
        "warn: plain is not confined"]


def test_a_damaged_container_is_named_with_a_fix_that_works(daemon, docker):
    running = daemon()
    docker.start("agent", "--runtime=postern")
    [listed] = postern_json("list")
    running.kill()
    state = SANDBOX_STATE / f"{listed['id']}.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "format": 1, "policy": "1.2"}))
    running.start()
    (text,) = doctor()["containers"]
    assert text.startswith("warn: agent is damaged")
    fix = text.rpartition("; ")[2].replace("POLICY", "--allow api.lab.test")
    for command in fix.split("`")[1::2]:
        run(*command.split())
    assert "damaged" not in postern_json("show", "agent")


def test_a_runtime_entry_that_leads_nowhere_is_a_warning(docker):
    hidden = ("unshare", "-m", "sh", "-c", f'mount --bind /dev/null {RUNTIME}; exec "$@"', "-")
    (text,) = doctor(*hidden)["runtime"]
    assert "cannot be run" in text and "postern setup docker" in text


def doctor_of(podman):
    service = podman.start_service()
    try:
        return doctor("env", f"DOCKER_HOST=unix://{podman.socket}")
    finally:
        service.terminate()
        service.wait()


def test_podman_is_checked_too():
    podman = Podman()
    assert "ignores a container's policy" in doctor_of(podman)["runtime"][0]
    with podman.set_up():
        assert "runtime" not in doctor_of(podman)
