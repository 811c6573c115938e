"""RUN steps of BuildKit, Docker's classic builder and `podman build`."""

import contextlib
import io
import json
import os
import signal
import tarfile
import time

import pytest

from containers import CONFIG, echo
from lab import addresses as at
from lab.product import daemon_pid, events
from lab.servers import Server
from lab.system import STATE, run
from lab.upstream import Upstream
from systems import system_image

ASKS = "ARG AGENT_ALLOWED_EGRESS"


class Builder:
    def __init__(self, name, engine):
        self.name, self.engine = name, engine

    def confining(self):
        return self.engine.set_up("--default", *["--builds"] * (self.name != "podman"))

    def build(self, *lines, options=()):
        """Returns whether it succeeded, and its output."""
        context = STATE / "context"
        context.mkdir(exist_ok=True)
        (context / "Dockerfile").write_text("\n".join(["FROM lab", *lines, ""]))
        options += self.engine.build_options
        result = self.engine("build", "--no-cache", "--force-rm", "--tag=built", *options, context,
                             check=False, env=os.environ | {
                                 "DOCKER_BUILDKIT": str(int(self.name == "buildkit")),
                                 "BUILDKIT_PROGRESS": "plain"})
        return result.returncode == 0, result.stdout + result.stderr

    def layers(self):
        """All that the layers above the base hold, but for times."""
        (saved := STATE / "saved.tar").unlink(missing_ok=True)
        self.engine("save", "--output", saved, "built")
        with tarfile.open(saved) as image:
            paths = json.load(image.extractfile("manifest.json"))[0]["Layers"][1:]
            layers = [tarfile.open(fileobj=io.BytesIO(image.extractfile(path).read()))
                      for path in paths]
        return [sorted((file.name, file.type, file.mode, file.uid, file.linkname,
                        sorted(key for key in file.pax_headers if "xattr" in key),
                        file.isfile() and layer.extractfile(file).read()) for file in layer)
                for layer in layers]


@pytest.fixture(params=["buildkit", "classic", "podman"])
def builder(request):
    engine = request.getfixturevalue("podman" if request.param == "podman" else "docker")
    return Builder(request.param, engine)


@pytest.fixture
def ceiling(tmp_path):
    (tmp_path / "ceiling").write_text("*")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling\n")


def test_under_a_ceiling_a_step_has_its_variable_or_nothing(builder, ceiling, witness, upstream):
    tries = f"RUN {echo('off.lab.test')} || {echo(at.OFF4)}"
    with builder.confining():
        succeeded, output = builder.build(f"{ASKS}=api.lab.test", f"RUN {echo('api.lab.test')}")
        assert succeeded and "postern" not in output, output
        succeeded, output = builder.build(f"{ASKS}=api.lab.test", tries)
        assert not succeeded and "add to the policy: off.lab.test" in output, output
        assert f"add to the policy: {at.OFF4}:7/tcp" in output
        assert witness.packets(at.OFF4) == [] and "off.lab.test" not in upstream.names()
        witness.clear()
        assert not builder.build(f"RUN {echo(at.API4)}")[0] and witness.packets(at.API4) == []
        assert {event["sandbox"][:6] for event in events()} == {"build-"}
    assert builder.build(tries)[0] and witness.packets(at.OFF4, at.OFF6)


def test_a_steps_refusals_are_told_though_the_daemon_is_slow(builder, internet):
    def end_the_step_beside_a_stopped_daemon(connection):
        os.kill(pid := daemon_pid(), signal.SIGSTOP)
        try:
            connection.close()
            time.sleep(0.5)
        finally:
            os.kill(pid, signal.SIGCONT)

    CONFIG.write_text(f"build-policy = {at.API4}\n")
    with builder.confining(), contextlib.closing(Server(internet.netns)) as server:
        server.serve_tcp(at.API4, 7100, end_the_step_beside_a_stopped_daemon)
        succeeded, output = builder.build(f"RUN nc {at.OFF4} 7; nc {at.API4} 7100")
    assert succeeded and output.count(f"add to the policy: {at.OFF4}:7/tcp") == 1, output


def test_build_policy_is_the_default_and_the_ceiling(builder, witness, tmp_path):
    (file := tmp_path / "build.txt").write_text("*.lab.test\n!off.lab.test\n")
    with builder.confining():
        for value in "*.lab.test, !off.lab.test", file:
            CONFIG.write_text(f"build-policy = {value}\ndefaults = {at.CDN4}\n")
            succeeded, output = builder.build(f"RUN {echo('www.lab.test')} && {echo(at.CDN4)}")
            assert succeeded, output
        succeeded, output = builder.build(f"{ASKS}=api.lab.test", f"RUN {echo('www.lab.test')}")
        assert not succeeded and "name-not-listed" in output, output
        for wider in "*", "mode=audit", at.OFF4:
            succeeded, output = builder.build(f"ENV AGENT_ALLOWED_EGRESS={wider}",
                                              f"RUN {echo(at.OFF4)}")
            assert not succeeded and "build-policy is a build step's ceiling" in output, output
        assert not builder.build(f"{ASKS}=*.lab.test", f"RUN {echo('off.lab.test')}")[0]
        pointed = (f"--add-host=api.lab.test:{at.OFF4}",)
        assert not builder.build(f"RUN {echo('api.lab.test')}", options=pointed)[0]
        assert witness.packets(at.OFF4, at.OFF6) == []
        CONFIG.write_text(f"build-policy = api.lab.test {at.OFF4}\n")
        succeeded, output = builder.build(f"{ASKS}=api.lab.test", f"RUN {echo('api.lab.test')}",
                                          options=pointed)
        assert succeeded and witness.packets(at.OFF4), output


def test_a_plain_setup_confines_the_steps_that_have_a_policy(builder, witness):
    step = f"RUN {echo(at.OFF4)}"
    with builder.engine.set_up():
        succeeded, output = builder.build(f"{ASKS}=*", step)
        assert not succeeded and "a Dockerfile must not choose" in output, output
        CONFIG.write_text("build-policy = api.lab.test\n")
        assert not builder.build(step)[0] and witness.packets(at.OFF4) == []
        CONFIG.write_text("nonsense\n")
        assert builder.build(step)[0] and witness.packets(at.OFF4)


def test_podman_says_why_a_step_reaches_nothing_before_the_step_runs(podman):
    with podman.set_up():
        succeeded, output = Builder("podman", podman).build(f"{ASKS}=*", "RUN echo ran$((6*7)) >&2")
    before, ran, after = output.partition("ran42")
    assert succeeded and ran and "postern" not in after, output
    assert before.count("a Dockerfile must not choose") == 1, output


def test_build_policy_bounds_a_steps_servers_and_search_list(podman, internet, witness, upstream):
    builder, own = Builder("podman", podman), "192.0.2.55"
    CONFIG.write_text("build-policy = api.lab.test off\n")
    with builder.confining(), contextlib.closing(Upstream(internet.netns, (own,))) as server:
        server.set("api.lab.test", "A", at.OFF4)
        options = (f"--dns={own}", "--dns-search=lab.test")
        step = f"RUN {echo('api.lab.test')} && ! {{ {echo('off')}; }}"
        succeeded, output = builder.build(step, options=options)
        assert succeeded and server.queries == [] and witness.packets(at.OFF4) == [], output
        CONFIG.write_text(f"build-policy = api.lab.test off {own}:53\n")
        assert builder.build(step, options=options)[0] and witness.packets(at.OFF4)


def test_the_layers_are_those_of_an_unconfined_build(builder, ceiling):
    lines = (f"{ASKS}=api.lab.test",
             "RUN mkdir /etc/agent && echo off.lab.test >/etc/agent/egress-allowlist.txt",
             f"RUN {echo('api.lab.test')} && env | grep -v HOSTNAME | sort >/environment && "
             "cat /etc/agent/* >/seen && ls -A / /etc /run >/listing")
    assert builder.build(*lines)[0]
    unconfined = builder.layers()
    with builder.confining():
        succeeded, output = builder.build(*lines)
        assert succeeded and builder.layers() == unconfined, output
    assert b"AGENT_ALLOWED_EGRESS=api.lab.test" in repr(unconfined).encode()


def test_a_step_that_installs_roots_gives_a_layer_without_the_brokers_authority(builder):
    def news():
        """A layer repeats each directory in which something was made, even if that is gone."""
        return [[file for file in layer if file[0] != "etc"] for layer in builder.layers()]

    bundle = "cat *.0 a >ca-certificates.crt; true"
    lines = (f"FROM {system_image(builder.engine, 'slim')}", "RUN touch /other",
             "RUN mkdir -p /etc/ssl/certs /usr/sbin && "
             "cd /etc/ssl/certs && touch /usr/sbin/update-ca-certificates && ln -s a b && "
             f"echo root >a && {bundle} && "
             "grep -c BEGIN ca-certificates.crt | sed s/^/found=/")
    assert "found=0" in builder.build(*lines)[1]
    unconfined = news()
    CONFIG.write_text("build-policy = api.lab.test+inspect\n")
    with builder.confining():
        succeeded, output = builder.build(*lines)
        assert succeeded and "found=1" in output and news() == unconfined, output


def test_a_step_cannot_leave_its_cgroup(builder):
    with builder.confining():
        succeeded, output = builder.build("RUN grep CapBnd /proc/1/status; mkdir /sys/fs/cgroup/x")
    assert not succeeded and "Read-only file system" in output
    assert int(output.split("CapBnd:")[1].split()[0], 16) & 3 << 12 == 0


def test_a_container_that_resembles_a_step_is_none(docker):
    CONFIG.write_text("build-policy = api.lab.test\n")
    for options in ["--no-healthcheck"], ["--log-driver=none", "--no-healthcheck"]:
        result = docker.run("--runtime=postern", *options, "lab", "sh", "-c", echo("api.lab.test"))
        assert "bad address" in result.stderr


def test_a_mistake_in_build_policy_is_named():
    CONFIG.write_text("build-policy = 1.2\n")
    assert "build-policy" in run("postern", "doctor", check=False).stdout
