"""`postern attach` on running containers."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from containers import (assert_confined, echo, inside, reaches, rules, sandboxes, serve_echo,
                        wait_until_attached_again)
from lab import addresses as at
from lab import frames, probes
from lab.box import NOBODY
from lab.engines import IMAGE, Podman, rootfs
from lab.kernel import filters, programs_on
from lab.product import children, postern_json
from lab.system import CGROUPS, wait_for
from lab.witness import TCP_SYN

RECORDS = Path("/var/lib/postern/attached")


@pytest.mark.parametrize("name", ["bridge", "custom"])
def test_a_listed_name_works_and_nothing_else_leaves(docker, postern, witness, upstream, name):
    docker("network", "create", "custom")
    docker.start("agent", f"--network={name}")
    assert reaches(docker, "agent", "off.lab.test")
    assert witness.packets(at.OFF4) and "off.lab.test" in upstream.names()
    upstream.reset()

    postern("attach", "agent", "--allow", "api.lab.test")
    assert_confined(docker, "agent", witness, upstream)
    postern("detach", docker.inspect("agent")["Id"][:12])
    assert reaches(docker, "agent", at.OFF4)
    assert list(RECORDS.iterdir()) == []


def test_ipv6_works_and_is_confined(docker, postern, witness):
    docker("network", "create", "--ipv6", "--subnet=fd00:d0c::/64", "dual")
    docker.start("agent", "--network=dual", image=docker.tools_image)
    wait_for(lambda: reaches(docker, "agent", at.OFF6), "IPv6 to come up")
    postern("attach", "agent", "--allow", "api.lab.test")
    witness.clear()
    assert docker.shell("agent", "getent ahostsv6 api.lab.test").stdout.startswith(at.API6)
    assert reaches(docker, "agent", at.API6)
    assert not reaches(docker, "agent", at.OFF6)
    assert witness.packets(at.OFF6) == []


def test_an_open_connection_to_a_listed_name_survives(docker, postern):
    script = "".join(f"mkfifo /tmp/{host}; nc {host}.lab.test 7 <>/tmp/{host} >/tmp/{host}.out &"
                     for host in ("api", "off"))
    docker.start("agent", command=("sh", "-c", script + "sleep 600"))

    def echoed(word):
        return docker.shell("agent", f"for h in api off; do echo {word} 1<>/tmp/$h; done; "
                            f"sleep 0.1; grep -l {word} /tmp/*.out").stdout.split()

    wait_for(lambda: len(echoed("before")) == 2, "both connections")
    postern("attach", "agent", "--allow", "api.lab.test")
    assert wait_for(lambda: echoed("after"), "the listed connection") == ["/tmp/api.out"]


def test_edits_to_hosts_and_resolv_conf_gain_nothing(docker, postern, witness):
    docker.start("agent", f"--add-host=extra.lab.test:{at.WWW4}", "--add-host=host:host-gateway")
    edit = (f"echo {at.OFF4} api.lab.test extra.lab.test localhost >>/etc/hosts; "
            f"echo nameserver {at.OFF4} >/etc/resolv.conf")
    assert docker.shell("agent", edit).returncode == 0
    postern("attach", "agent", "--allow", "api.lab.test extra.lab.test localhost host:*")
    assert docker.shell("agent", edit).returncode == 0
    assert reaches(docker, "agent", at.WWW4)
    assert not reaches(docker, "agent", "api.lab.test")
    assert at.API4 in docker.shell("agent", "nslookup api.lab.test").stdout
    assert witness.packets(at.OFF4) == []
    gateway = docker.inspect("agent")["NetworkSettings"]["Gateway"]
    assert gateway in [grant["address"] for grant in postern_json("show", "agent")["grants"]]


def test_the_high_port_of_dockers_dns_is_closed(docker, postern, upstream):
    docker("network", "create", "custom")
    docker.start("db", "--network=custom", command=serve_echo())
    docker.start("agent", "--network=custom")
    listening = docker.shell("agent", "netstat -lun").stdout
    port = listening.split("127.0.0.11:")[1].split()[0]
    ask = f"nslookup -timeout=1 -port={port} off.lab.test 127.0.0.11"
    assert at.OFF4 in docker.shell("agent", ask).stdout
    upstream.reset()
    postern("attach", "agent", "--allow", "db")
    assert at.OFF4 not in docker.shell("agent", ask).stdout
    assert reaches(docker, "agent", "db")
    assert upstream.names() == []


@contextlib.contextmanager
def serving(engine):
    """Podman has an API only while its service runs."""
    service = engine.start_service() if isinstance(engine, Podman) else None
    try:
        yield
    finally:
        if service:
            service.terminate()
            service.wait()


@pytest.fixture(params=["default", "team"])
def network(request, engine):
    """The options of a container on it that may have packet sockets, as Docker's does anyway."""
    if request.param == "team":
        engine("network", "create", "team")
    with serving(engine):
        yield ["--cap-add=NET_RAW"] + ["--network=team"] * (request.param == "team")
        engine.remove_containers()
    engine("network", "rm", "team", check=False)


def test_no_frame_of_a_default_container_leaves(engine, network, postern, witness):
    engine.start("agent", *network)
    assert reaches(engine, "agent", at.API4)
    with inside(engine, "agent") as root:
        older = root.keep(frames.packet_socket)
        assert postern("attach", "agent", "--allow", at.API4).stderr == ""
        assert not sandboxes()["agent"]["weak"] and reaches(engine, "agent", at.API4)
        root.call(frames.plain, at.OFF4, older)
        for send in frames.ALL:
            root.call(send, at.OFF4)
        assert witness.packets(at.OFF4) == []
        assert "packet-socket" in postern("log", "agent").stdout
        postern("detach", "agent")
        wait_for(lambda: root.call(frames.plain, at.OFF4, older) or witness.packets(at.OFF4),
                 "the control's frame")
    assert filters() == [] and not any(map(programs_on, CGROUPS.glob("*/")))


def test_nothing_leaves_between_a_restart_and_the_attach(engine, network, daemon, postern, witness,
                                                         upstream):
    def restart(name):
        engine("restart", "--time=0", name)

    def tried(name):
        return engine("logs", name).stdout.count("tried")

    first = f"nslookup off.lab.test & nc {at.OFF4} 7 & sleep 0.2; echo tried; exec sleep 600"
    running = daemon()
    engine.start("agent", *network, command=("sh", "-c", first))
    wait_for(lambda: witness.packets(at.OFF4) and "off.lab.test" in upstream.names(), "the control")
    wait_for(lambda: tried("agent"), "the rest of its first commands")
    postern("attach", "agent", "--allow", "api.lab.test")
    witness.clear()
    upstream.reset()
    for starts, is_daemon_dead in (2, False), (3, True):
        before = sandboxes()["agent"]
        if is_daemon_dead:
            running.kill()
        restart("agent")
        wait_for(lambda: tried("agent") == starts, "its first commands")
        if is_daemon_dead:
            assert engine.run(*network, IMAGE, "sh", "-c", echo(at.WWW4)).returncode == 0
            running.start()
        wait_until_attached_again("agent", before)
    assert not any(packet.tcp_flags & TCP_SYN for packet in witness.packets(at.OFF4))
    assert "off.lab.test" not in upstream.names()
    assert_confined(engine, "agent", witness, upstream)
    with inside(engine, "agent") as root:
        root.call(frames.plain, at.OFF4)
    assert witness.packets(at.OFF4) == []


def test_a_network_that_is_connected_later_is_guarded(docker, postern, witness):
    docker("network", "create", "--subnet=10.78.0.0/24", "later")
    docker.start("db", "--network=later", "--ip=10.78.0.9", command=serve_echo())
    docker.start("agent")
    postern("attach", "agent", "--allow", "10.78.0.9")
    docker("network", "connect", "later", "agent")
    with inside(docker, "agent") as root:
        wait_for(lambda: ("eth1", "egress", 1) in root.call(filters), "the daemon to hear of it")
    wait_for(lambda: [each[1] for each in filters()].count("ingress") == 2, "both far ends")
    assert reaches(docker, "agent", "10.78.0.9")


def test_what_attach_cannot_hold_is_refused(docker, postern):
    causes = {
        "CAP_NET_ADMIN": ["--cap-add=NET_ADMIN"],
        "host's network": ["--network=host"],
        "restart policy": ["--restart=on-failure"],
        "handle": ["-eKEY=postern_handle_" + "0" * 32],
        "below the root": ["--cgroup-parent=/"],
    }
    for number, (cause, options) in enumerate(causes.items()):
        result = postern("attach", docker.start(f"agent{number}", *options), check=False)
        assert result.returncode == 1 and cause in result.stderr and "--weak" in result.stderr
    assert sandboxes() == {} and list(RECORDS.iterdir()) == []
    assert programs_on(CGROUPS / "docker") == {}

    docker.start("tight", "--cap-drop=NET_RAW", "--network=host", "--restart=always")
    docker.start("loose", "--pid=host", "--cgroupns=host", "--cap-add=SYS_ADMIN", "-v/run:/host",
                 "--security-opt=systempaths=unconfined")
    assert postern("attach", "tight").stderr == ""
    warnings = postern("attach", "loose", "--weak", "--allow", "api.lab.test").stderr
    for expected in ("CAP_SYS_ADMIN", "PID namespace", "docker.sock", "/proc/sys", "cgroups"):
        assert expected in warnings
    assert {name: sandbox["weak"] for name, sandbox in sandboxes().items()} == {
        "tight": False, "loose": True}
    assert "weak" in postern("list").stdout
    before = sandboxes()["loose"]
    docker("restart", "loose")
    wait_until_attached_again("loose", before)
    assert rules("loose") == ["api.lab.test"], "--weak lasts"


def test_a_container_cannot_hide_its_capabilities(engine, postern, witness):
    """Its first process drops them, and every other can still have them."""
    hiding = ("/bin/setpriv", "--bounding-set=-net_raw,-net_admin", "sleep", "600")
    image = engine.import_image("hiding", rootfs("hiding", "setpriv"))
    with serving(engine):
        for name in "NET_RAW", "NET_ADMIN":
            engine.start(name, f"--cap-add={name}", image=image, command=hiding)
            pid = engine.inspect(name)["State"]["Pid"]
            wait_for(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n", "it to drop them")
        assert "CAP_NET_ADMIN" in postern("attach", "NET_ADMIN", check=False).stderr
        assert reaches(engine, "NET_RAW", at.API4)
        postern("attach", "NET_RAW")
    with inside(engine, "NET_RAW") as root:
        root.call(frames.plain, at.OFF4)
    assert witness.packets(at.OFF4) == []


def test_a_restart_policy_that_comes_later_is_not_accepted(docker, postern):
    postern("attach", docker.start("agent"), "--allow", "api.lab.test")
    docker("update", "--restart=always", "agent")
    wait_for(lambda: sandboxes()["agent"]["weak"], "the daemon to hear of it")
    before = sandboxes()["agent"]
    docker("restart", "agent")
    wait_until_attached_again("agent", before)
    assert rules("agent") == []


def test_a_restarted_container_is_attached_again(docker, daemon, postern, witness, upstream):
    running = daemon()
    docker.start("agent")
    postern("attach", "agent", "--allow", "www.lab.test")
    postern("update", "agent", "--allow", "api.lab.test")
    assert postern("attach", "agent", "--allow", "*", check=False).returncode == 1
    docker("rename", "agent", "renamed")
    before = postern_json("show", "renamed")
    docker("restart", "renamed")
    wait_until_attached_again("renamed", before)
    assert_confined(docker, "renamed", witness, upstream)

    docker("rm", "--force", "renamed")
    wait_for(lambda: not list(RECORDS.iterdir()), "the record to go")
    wait_for(lambda: programs_on(CGROUPS / "docker") == {}, "the hold to go")
    wait_for(lambda: "postern" not in children(running.pid).values(), "the watcher to end")


def test_restarts_of_the_engine_and_the_daemon_are_survived(docker, daemon, postern, witness,
                                                            upstream):
    running = daemon()
    docker.start("agent", "--restart=always", "--cap-drop=NET_RAW")
    postern("attach", "agent", "--allow", "api.lab.test")
    before = sandboxes()["agent"]
    docker.stop_daemon()
    docker.start_daemon()
    wait_until_attached_again("agent", before)

    before = sandboxes()["agent"]
    running.stop()
    docker("restart", "agent")
    running.start()
    wait_until_attached_again("agent", before)
    assert_confined(docker, "agent", witness, upstream)


@pytest.mark.parametrize("trouble", ["ceiling", "damage"])
def test_a_policy_that_cannot_be_applied_again_becomes_deny_all(docker, daemon, postern, tmp_path,
                                                                trouble):
    running = daemon()
    docker.start("agent")
    postern("attach", "agent", "--allow", "api.lab.test")
    before = sandboxes()["agent"]
    (tmp_path / "ceiling").write_text("www.lab.test" if trouble == "ceiling" else ".lab.test")
    if trouble == "damage":
        next(RECORDS.iterdir()).write_text("")
    running.restart(ceiling=tmp_path / "ceiling")
    docker("restart", "agent")
    wait_until_attached_again("agent", before)
    assert postern_json("show", "agent")["rules"] == []
    assert not reaches(docker, "agent", at.API4)


def test_a_stopped_container_can_be_detached(docker, postern):
    docker.start("agent")
    postern("attach", "agent")
    docker("stop", "agent")
    wait_for(lambda: sandboxes() == {}, "the sandbox to end")
    assert list(RECORDS.iterdir())
    postern("detach", "agent")
    assert list(RECORDS.iterdir()) == []


def test_published_ports_answer(docker, postern, internet):
    docker.start("agent", "--publish=8007:7", command=serve_echo())
    postern("attach", "agent")
    with internet.netns.entered():
        assert probes.tcp_echo(at.HOST4, 8007)
    assert docker.shell("agent", echo(at.ROUTER4)).returncode != 0


def test_what_cannot_be_attached_is_explained(docker, postern, control, tmp_path):
    def refusal(container, host=""):
        result = postern("attach", container, check=False, env={**os.environ, "DOCKER_HOST": host})
        assert result.returncode == 1
        return result.stderr

    def listen(path):
        server = socket.socket(socket.AF_UNIX)
        server.bind(path)
        server.listen()
        return server

    docker("create", "--name=stopped", IMAGE, "true")
    assert "no container is called 'nobody'" in refusal("nobody")
    assert "not a container's name" in refusal("../info?")
    assert "not running" in refusal("stopped", "unix:///run/docker.sock")
    assert "must be on this host" in refusal("stopped", f"tcp://{at.API4}:2375")
    assert "cannot reach the engine" in refusal("stopped", f"unix://{tmp_path}/none")
    tmp_path.chmod(0o777)
    control("host").process(NOBODY).keep(listen, f"{tmp_path}/docker.sock")
    assert "rootless" in refusal("stopped", f"unix://{tmp_path}/docker.sock")
    assert sandboxes() == {}
