"""postern-runc under Docker, in each network mode."""

import contextlib
import subprocess

import pytest

from containers import address_of, assert_confined, confined, echo, reaches, sandboxes, serve_echo
from lab import addresses as at
from lab import probes
from lab.engines import IMAGE
from lab.product import postern_json
from lab.servers import Echo
from lab.system import run, wait_for

PROXY = "192.0.2.80"


@pytest.mark.parametrize("network", ["bridge", "custom", "host"])
def test_a_listed_name_works_and_nothing_else_leaves(docker, witness, upstream, network):
    docker("network", "create", "custom")
    docker.start("agent", *confined("api.lab.test"), f"--network={network}")
    assert_confined(docker, "agent", witness, upstream)
    docker.run(f"--network={network}", IMAGE, "sh", "-c", echo("off.lab.test"), check=True)
    assert witness.packets(at.OFF4, at.OFF6) and "off.lab.test" in upstream.names()


@pytest.mark.parametrize("network", ["host", "none"])
def test_an_edited_hosts_file_does_not_survive_into_the_next_start(docker, network):
    docker.start("agent", *confined("api.lab.test"), f"--network={network}")
    assert docker.shell("agent", f"echo {at.OFF4} api.lab.test >>/etc/hosts").returncode == 0
    docker("restart", "agent")
    assert postern_json("show", "agent")["grants"] == []


def test_loopback_is_its_own_without_a_network_and_closed_on_the_hosts(docker):
    docker.start("alone", *confined(), "--network=none", command=serve_echo())
    assert reaches(docker, "alone", "127.0.0.1")
    with contextlib.closing(Echo(None, 7100)), contextlib.closing(Echo(None, 7101)):
        docker.start("agent", *confined("localhost:7100"), "--network=host")
        assert reaches(docker, "agent", "localhost", 7100)
        assert not reaches(docker, "agent", "localhost", 7101)


@pytest.mark.parametrize("options", [[], ["--internal"]])
def test_only_the_listed_sibling_resolves_and_connects(docker, upstream, options):
    docker("network", "create", *options, "custom")
    for name in ("db", "cache"):
        docker.start(name, "--network=custom", command=serve_echo())
    docker.start("agent", *confined("db"), "--network=custom")
    assert reaches(docker, "agent", "db")
    assert "bad address" in docker.shell("agent", echo("cache")).stderr
    assert not reaches(docker, "agent", address_of(docker, "cache"))
    assert upstream.names() == []
    assert reaches(docker, "db", "cache")


def test_a_recreated_sibling_takes_its_grant_along(docker):
    docker("network", "create", "--subnet=172.30.0.0/24", "custom")
    old, new = "172.30.0.10", "172.30.0.11"
    docker.start("db", "--network=custom", f"--ip={old}", command=serve_echo())
    docker.start("agent", *confined("db"), "--network=custom")
    assert reaches(docker, "agent", "db")
    docker("rm", "--force", "db")
    docker.start("db", "--network=custom", f"--ip={new}", command=serve_echo())
    docker.start("squatter", "--network=custom", f"--ip={old}", command=serve_echo())
    assert reaches(docker, "agent", "db")
    assert "Operation not permitted" in docker.shell("agent", echo(old)).stderr
    assert reaches(docker, "db", old)


def test_containers_that_share_a_namespace_keep_their_own_policies(docker, witness, upstream):
    docker("network", "create", "custom")
    docker.start("owner", *confined("www.lab.test"), "--network=custom",
                 f"--add-host=extra.test:{at.CDN4}")
    assert docker.shell("owner", f"echo {at.OFF4} planted.test >>/etc/hosts").returncode == 0
    docker.start("guest", *confined("api.lab.test planted.test extra.test"),
                 "--network=container:owner")
    assert_confined(docker, "guest", witness, upstream)
    assert reaches(docker, "owner", "www.lab.test") and not reaches(docker, "guest", at.WWW4)
    assert reaches(docker, "guest", "extra.test") and not reaches(docker, "owner", at.API4)
    assert "Read-only" in docker.shell("guest", "echo >>/etc/hosts").stderr
    assert set(sandboxes()) == {"owner", "guest"}


def test_added_hosts_and_published_ports(docker, internet):
    with contextlib.closing(Echo(None, 7100)):
        docker.start("agent", *confined("host.docker.internal:7100 extra.test"), "-p8007:7",
                     "--add-host=host.docker.internal:host-gateway",
                     f"--add-host=extra.test:{at.WWW4}", f"--add-host=unlisted.test:{at.OFF4}",
                     command=serve_echo())
        assert reaches(docker, "agent", "host.docker.internal", 7100)
    assert reaches(docker, "agent", "extra.test")
    assert not reaches(docker, "agent", "unlisted.test")
    assert probes.tcp_echo("127.0.0.1", 8007)
    with internet.netns.entered():
        assert probes.tcp_echo(at.HOST4, 8007)


@pytest.fixture
def proxy(internet, tmp_path):
    config = tmp_path / "tinyproxy.conf"
    config.write_text(f"Port 3128\nListen {PROXY}\nBind {PROXY}\nLogLevel Critical\n")
    with internet.netns.entered():
        server = subprocess.Popen(["tinyproxy", "-d", "-c", config])
        wait_for(lambda: ":3128" in run("ss", "-ltn").stdout, "the proxy")
    yield
    server.kill()
    server.wait()


@pytest.mark.parametrize("host, entry", [(PROXY, f"{PROXY}:3128"),
                                         ("proxy.lab.test", "proxy.lab.test:3128+unchecked")])
def test_a_policy_of_only_a_proxy_leaves_no_other_way_out(docker, proxy, web, witness, upstream,
                                                          host, entry):
    upstream.set("proxy.lab.test", "A", PROXY)
    docker.start("agent", *confined(entry), f"-eALL_PROXY=http://{host}:3128",
                 image=docker.tools_image)
    for scheme in ("http", "https"):
        assert docker.shell("agent", f"curl -sS {scheme}://www.lab.test").stdout.startswith("hello")
    for attempt in ("curl -sS --noproxy '*' https://www.lab.test", echo(at.WWW4), echo(host),
                    f"nslookup -timeout=1 www.lab.test {at.NSD4}"):
        assert docker.shell("agent", attempt).returncode != 0
    sent = [packet for packet in witness.packets() if packet.destination != at.UPSTREAM4]
    assert {(packet.destination, packet.port) for packet in sent if packet.port} == {(PROXY, 3128)}


def test_compose_with_an_agent_and_a_database(docker, tmp_path, witness, upstream):
    (tmp_path / "allowlist.txt").write_text("api.lab.test\ndb:5432\n")
    (tmp_path / "docker-compose.yml").write_text(f"""
services:
  agent:
    image: {IMAGE}
    container_name: agent
    command: sleep 600
    runtime: postern
    volumes: [./allowlist.txt:/etc/agent/egress-allowlist.txt:ro]
  db:
    image: {IMAGE}
    command: {" ".join(serve_echo(5432))}
""")
    run("docker-compose", "--project-name=work", "up", "--detach", cwd=tmp_path)
    assert reaches(docker, "agent", "db", 5432)
    assert "Operation not permitted" in docker.shell("agent", echo("db", 22)).stderr
    assert_confined(docker, "agent", witness, upstream)


def test_nothing_depends_on_netfilter(docker, witness, upstream):
    with docker.restarted_with("--iptables=false"):
        for table in ("filter", "nat"):
            run("iptables", "--table", table, "--flush")
            run("iptables", "--table", table, "--delete-chain")
        docker.start("agent", *confined("api.lab.test"))
        assert_confined(docker, "agent", witness, upstream)
        docker.run(IMAGE, "sh", "-c", echo(at.OFF4), check=True)
        pid = docker.inspect("agent")["State"]["Pid"]
        for place in ((), ("nsenter", "--net", f"--target={pid}")):
            assert "\n-A" not in run(*place, "iptables-save").stdout
