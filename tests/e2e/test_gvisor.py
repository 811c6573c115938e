"""Docker's containers under gVisor, with its own stack. on-systemd has runsc make the cgroups."""

import contextlib
import json
from pathlib import Path

import pytest

from brokered import KEY, add_secret
from containers import POLICY_FILE, address_of, echo, reaches, sandboxes, serve_echo
from lab import addresses as at, probes
from lab.engines import DOCKER_CONFIG, IMAGE
from lab.product import end_process, postern, postern_json, will_attach
from lab.system import TOP, run, wait_for

RUNSC = {"path": str(TOP / "tests/lab/runsc"), "runtimeArgs": ["--platform=ptrace"]}
COMPOSE = f"""
version: "2.4"
services:
  agent:
    image: {IMAGE}
    container_name: agent
    runtime: postern-gvisor
    command: {json.dumps(serve_echo(80))}
    stop_signal: SIGKILL
    ports: ["127.0.0.1:8080:80"]
    environment:
      AGENT_ALLOWED_EGRESS: "api.lab.test www.lab.test db:7"
  db: {{image: {IMAGE}, container_name: db, command: {json.dumps(serve_echo())}}}
  other: {{image: {IMAGE}, container_name: other, command: {json.dumps(serve_echo())}}}
"""


@pytest.fixture(scope="module")
def set_up(dockerd):
    DOCKER_CONFIG.write_text(json.dumps({"runtimes": {"runsc": RUNSC}}))
    run("postern", "setup", "docker", "--gvisor")
    script = Path("/etc/postern/runtimes/gvisor").read_text()
    # The lab empties /etc/postern after each test.
    (kept := Path("/run/lab/gvisor")).write_text(script)
    kept.chmod(0o755)
    config = json.loads(DOCKER_CONFIG.read_text())
    config["runtimes"]["postern-gvisor"]["path"] = str(kept)
    del config["default-runtime"], config["runtimes"]["postern-auto"]
    DOCKER_CONFIG.write_text(json.dumps(config))
    dockerd.stop_daemon()
    dockerd.start_daemon()


@pytest.fixture
def gvisor(set_up, docker):
    def options(policy=""):
        will_attach()
        return "--runtime=postern-gvisor", f"-eAGENT_ALLOWED_EGRESS={policy}"

    return options


def translators_of(name):
    pids = Path(sandboxes()[name]["cgroup"], "cgroup.procs").read_text().split()
    return [int(pid) for pid in pids
            if Path(f"/proc/{pid}/comm").read_text() == "postern-transla\n"]


def comes_in(port):
    try:
        return probes.tcp_echo("127.0.0.1", port)
    except ConnectionError:  # its server has yet to listen
        return False


def test_it_reaches_what_is_listed_and_nothing_else(docker, gvisor, postern, witness, upstream):
    docker("network", "create", "--ipv6", "--subnet=fd00:24::/64", "both")
    docker.start("agent", "--network=both", *gvisor("api.lab.test"), image=docker.tools_image)
    assert "gVisor" in docker.shell("agent", "dmesg").stdout
    own = address_of(docker, "agent")
    assert own in docker.shell("agent", "hostname -i").stdout and own in docker.shell(
        "agent", "ip address").stdout
    for family, address in ("-4", at.API4), ("-6", at.API6):
        fetched = docker.shell("agent", f"curl -sS {family} http://api.lab.test:7 --http0.9 -m1")
        assert "GET /" in fetched.stdout and witness.packets(address), fetched
    attempts = (f"{echo('off.lab.test')}; {echo(at.OFF4)}; {echo(at.OFF6)}; "
                f"nslookup -timeout=1 off.lab.test {at.UPSTREAM4}")
    assert docker.shell("agent", attempts).stderr.count("Connection refused") == 2
    assert witness.packets(at.OFF4, at.OFF6) == [] and "off.lab.test" not in upstream.names()
    assert {row["name"] for row in postern_json("traffic", "agent")} == {"api.lab.test"}

    postern("detach", "agent")
    docker.shell("agent", f"{echo(at.OFF4)}; {echo(at.OFF6)}; nslookup off.lab.test {at.UPSTREAM4}")
    assert witness.packets(at.OFF4) and witness.packets(at.OFF6)
    assert "off.lab.test" in upstream.names()


def test_compose_with_a_sibling_a_port_and_a_restart(docker, gvisor, postern, witness, tmp_path):
    (tmp_path / "docker-compose.yml").write_text(COMPOSE)
    gvisor()
    run("docker-compose", "up", "--detach", cwd=tmp_path)
    postern("revoke", "agent", "www.lab.test")
    for _ in range(2):
        assert reaches(docker, "agent", "db") and reaches(docker, "agent", "api.lab.test")
        for host in "other", address_of(docker, "other"), "www.lab.test", at.WWW4:
            assert not reaches(docker, "agent", host)
        assert wait_for(lambda: comes_in(8080)) and reaches(docker, "db", "agent", 80)
        docker("restart", "agent")
    assert reaches(docker, "db", "other") and witness.packets(at.WWW4) == []


def test_a_secret_and_the_stores_of_roots(docker, gvisor, origin):
    script = ('echo "$K"; for clean in "" "env -i"; do $clean /bin/curl -sS -o /dev/null '
              '-H "Authorization: Bearer $K" https://api.lab.test/; done')
    result = docker.run(*gvisor("api.lab.test"), f"-eK={add_secret()}", docker.tools_image, "sh",
                        "-c", script)
    assert result.returncode == 0 and KEY not in result.stdout, result
    assert [request.header("authorization") for request in origin.requests] == [f"Bearer {KEY}"] * 2


def test_it_ends_as_its_command_does_and_leaves_nothing(docker, gvisor):
    result = docker.run(*gvisor(), IMAGE, "sh", "-c", "exit 42")
    assert (result.returncode, result.stderr) == (42, "")
    result = docker.run("--tty", *gvisor("api.lab.test"), IMAGE, "sh", "-c", echo("api.lab.test"))
    assert result.returncode == 0, result
    wait_for(lambda: not sandboxes(), "the sandboxes to end")
    assert "postern-transla" not in run("ps", "-eo", "comm").stdout


def test_without_its_translator_it_has_no_network(docker, gvisor, witness):
    docker.start("agent", *gvisor(at.API4))
    assert reaches(docker, "agent", at.API4)
    [translator] = translators_of("agent")
    end_process(translator)
    witness.clear()
    docker.shell("agent", f"nc -w 1 {at.API4} 7 & nc -w 1 {at.OFF4} 7; wait")
    assert witness.packets(at.API4, at.OFF4) == []
    assert "postern-translator has died" in docker("logs", "agent").stderr


def test_without_a_network_it_has_no_translator(docker, gvisor, postern):
    docker.start("agent", "--network=none", *gvisor(), command=serve_echo())
    assert translators_of("agent") == [] and wait_for(lambda: reaches(docker, "agent", "127.0.0.1"))
    result = postern("assess", "agent", check=False)
    assert result.returncode == 1 and "cannot be looked into" in result.stderr


def test_it_has_a_policy_file_and_cannot_write_it(docker, gvisor, tmp_path):
    (policy := tmp_path / "policy.txt").write_text("api.lab.test\n")
    assert docker.run(*gvisor(), f"-v{policy}:{POLICY_FILE}:ro", IMAGE, "sh", "-c",
                      echo("api.lab.test")).returncode == 0
    result = docker.run(*gvisor(), f"-v{policy}:{POLICY_FILE}:ro", f"-v{tmp_path}:/work", IMAGE,
                        "sh", "-c", "echo '*' >/work/policy.txt; rm /work/policy.txt; "
                        f"touch /work/beside && {echo('api.lab.test')}")
    assert policy.read_text() == "api.lab.test\n"
    # Some versions keep a mount read-only only inside, where the host cannot see that.
    assert result.returncode == 0 or "keep the policy outside them" in result.stderr, result


@pytest.mark.parametrize("option, complaint", [
    ("--network=host", "a network of its own"), ("--privileged", "could undo enforcement"),
    ("--expose=1000-3000", "at most 1024")])
def test_what_is_refused(docker, gvisor, option, complaint):
    result = docker.run(option, *gvisor(), IMAGE, "echo", "ran")
    assert result.returncode and complaint in result.stderr and not result.stdout


def test_setup_adds_and_removes_only_its_own(postern):
    before = DOCKER_CONFIG.read_text() if DOCKER_CONFIG.exists() else "{}"
    script = Path("/etc/postern/runtimes/gvisor")

    def runtimes_after(*options):
        postern("setup", "docker", *options)
        return set(json.loads(DOCKER_CONFIG.read_text())["runtimes"])

    try:
        DOCKER_CONFIG.write_text(json.dumps({"runtimes": {"runsc": {"path": "/absent"}}}))
        result = postern("setup", "docker", "--gvisor", check=False)
        assert result.returncode == 1 and "install gVisor" in result.stderr
        DOCKER_CONFIG.write_text(json.dumps({"runtimes": {"runsc": RUNSC}}))
        usual = {"runsc", "postern", "postern-auto"}
        assert runtimes_after("--gvisor") == runtimes_after() == usual | {"postern-gvisor"}
        assert "'--platform=ptrace'" in script.read_text()
        assert "runsc version" in run(script, "--version").stdout
        assert runtimes_after("--undo", "--gvisor") == usual and not script.exists()
        runtimes_after("--gvisor")
        assert runtimes_after("--undo") == {"runsc"} and not script.exists()
        assert postern("setup", "podman", "--gvisor", check=False).returncode == 2
    finally:
        DOCKER_CONFIG.write_text(before)


def test_a_quarantine_closes_its_way_out_and_its_published_port(docker, gvisor, witness):
    docker.start("job", *gvisor("api.lab.test"), "-p127.0.0.1:8081:7", command=serve_echo())
    wait_for(lambda: reaches(docker, "job", "api.lab.test"), "its start")
    with probes.connect("127.0.0.1", 8081) as visitor:
        assert probes.echoes(visitor)
        postern("quarantine", "job")
        witness.clear()
        assert not reaches(docker, "job", at.API4) and witness.packets(at.API4) == []
        with contextlib.suppress(ConnectionError):
            assert not probes.echoes(visitor)
    postern("quarantine", "job", "--undo")
    assert reaches(docker, "job", "api.lab.test") and probes.tcp_echo("127.0.0.1", 8081)
