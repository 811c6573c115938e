"""What a policy opens and closes, on the real kernel."""

import contextlib
import errno
import random
import socket
import time

import pytest

from lab import addresses as at, probes
from lab.box import NOBODY
from lab.probes import is_aborted, passes
from lab.product import events, postern, postern_json
from lab.servers import Echo
from lab.system import Cgroup, run, wait_for


@pytest.mark.parametrize("netns", ["own", "host"])
@pytest.mark.parametrize("family, off", [(socket.AF_INET, at.OFF4), (socket.AF_INET6, at.OFF6)])
def test_a_listed_name_and_nothing_else(sandbox, control, witness, upstream, netns, family, off):
    process = sandbox("api.lab.test", netns).process(user=NOBODY)
    assert process.call(probes.tcp_echo, "api.lab.test", family=family)
    assert process.call(probes.udp_echo, "api.lab.test", family=family)
    with pytest.raises(socket.gaierror):
        process.call(probes.resolve, "off.lab.test")
    with pytest.raises(PermissionError):
        process.call(probes.tcp_echo, off)
    assert witness.packets(off) == []
    assert not any("off" in str(name) for name in upstream.names())
    assert control(netns).call(probes.tcp_echo, "off.lab.test", family=family)
    assert witness.packets(off)


def test_no_policy_refuses_all(sandbox):
    process = sandbox().process()
    assert not process.call(passes, at.API4) and not process.call(passes, at.API6)


def test_a_child_cgroup_is_confined_too(sandbox, witness):
    box = sandbox("api.lab.test")
    child = Cgroup(f"{box.cgroup.path.name}/child")
    process = box.process()
    process.call(child.join)
    assert process.call(probes.tcp_echo, "api.lab.test")
    assert not process.call(passes, at.OFF4)
    assert witness.packets(at.OFF4) == []


def test_the_order_of_rules(sandbox):
    process = sandbox(f"api.lab.test, !{at.API4}, 198.51.100.0/24:7000, !198.51.100.128/25, "
                      f"198.51.100.200, ::/0:7001").process()
    process.call(probes.resolve, "api.lab.test")
    expected = {(at.API4, 7): False, (at.API4, 7000): False, (at.API6, 7): True,
                (at.WWW4, 7000): True, (at.WWW4, 7): False, ("198.51.100.200", 7000): False,
                (at.OFF6, 7001): True, (at.OFF4, 7001): False, (f"::ffff:{at.OFF4}", 7001): False,
                (f"::ffff:{at.WWW4}", 7000): True}
    assert {target: process.call(passes, *target) for target in expected} == expected


def test_a_star_opens_all_but_denials(sandbox, control, witness):
    box = control()
    assert "UNRESTRICTED" in box.attach(f"*, !{at.WWW4}, !*:7001").stderr
    process = box.process()
    assert process.call(probes.tcp_echo, "off.lab.test")
    assert not process.call(passes, at.WWW4) and not process.call(passes, at.OFF4, 7001)
    assert witness.packets(at.WWW4) == witness.packets(port=7001) == []


def test_ping_needs_an_entry_without_ports(sandbox):
    box = sandbox(f"api.lab.test, www.lab.test:7, {at.CDN6}")
    pinged = {host: box.run("ping", "-c1", "-W5", "-n", host, user=NOBODY).returncode == 0
              for host in ("api.lab.test", "www.lab.test", at.CDN6)}
    assert pinged == {"api.lab.test": True, "www.lab.test": False, at.CDN6: True}


def test_the_kernel_agrees_with_check(sandbox, upstream):
    """Seeded policies, in a world so small that their entries overlap."""
    names = ["p.test", "a.p.test", "ab.p.test", "b-a.p.test", "x.a.p.test", "x.ab.p.test",
             "ap.test", "aba.p.test"]
    address_of = {name: f"198.18.1.{number}" for number, name in enumerate(names, 1)}
    addresses = ["198.18.0.1", "198.18.0.2", "198.18.0.129", "2001:db8:5::1", "2001:db8:6::1"]
    hosts = names + [".p.test", "*.p.test", ".a.p.test", "*.ab.p.test", "a*.p.test", "*a.p.test",
                     "*b*a.p.test", "a*a.p.test", "198.18.0.0/24", "198.18.0.0/25", "198.18.0.1",
                     "[2001:db8:5::/48]", "[2001:db8:4::/46]", "[2001:db8:6::1]"]
    ports = ["", "", ":7", ":7000-7001", ":7001/udp", ":7-7000/tcp"]
    for name, address in address_of.items():
        upstream.set(name, "A", address)
    box = sandbox("*")
    process = box.process()
    for name in names:
        process.call(probes.resolve, name, socket.AF_INET)
    rng, seen = random.Random(20), set()
    for _ in range(12):
        policy = " ".join(rng.choice(["", "", "", "!"]) + rng.choice(hosts) + rng.choice(ports)
                          for _ in range(rng.randint(4, 14)))
        policy += rng.choice(["", "", " bare-names=subtree"])
        postern("update", box.name, "--allow", policy)
        for host in rng.sample(names + addresses, 8):
            port, protocol = rng.choice([7, 7000, 7001]), rng.choice(["tcp", "udp"])
            target = f"[{host}]" if ":" in host else host
            said = postern("check", "--allow", policy, f"{target}:{port}/{protocol}", check=False)
            kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
            assert said.returncode in (0, 1), said.stderr
            assert process.call(passes, address_of.get(host, host), port, kind) == (
                said.returncode == 0), (policy, host, port, protocol)
            seen.add(said.returncode)
    assert seen == {0, 1}


def test_the_longest_names(sandbox, upstream):
    """The kernel's key ends at 125 characters, and a rule holds the rest."""
    box = sandbox("*")
    process = box.process()
    for length in (124, 125, 126, 127, 128, 249):
        exact = "a.c" + (("b" * 45 + ".test.") * 6)[-length + 2:-1]
        hosts = (exact, "z" + exact[1:], "z" + exact, "eu." + exact, "e.u." + exact)
        for number, host in enumerate(hosts, 1):
            upstream.set(host, "A", f"198.18.{length}.{number}")
            process.call(probes.resolve, host, socket.AF_INET)
        for entry, expected in ((exact, [1]), ("*." + exact, [4, 5]), ("." + exact, [1, 4, 5]),
                                ("e*." + exact, [4]), (f"z*{exact[1:]} {exact}", [1, 2, 3])):
            postern("update", box.name, "--allow", entry)
            assert process.call(lambda: [number for number in range(1, 6) if passes(
                f"198.18.{length}.{number}", 9, socket.SOCK_DGRAM)]) == expected, (length, entry)
        postern("update", box.name, "--allow", "*")


def test_many_ports_on_one_target(sandbox):
    listed = range(1001, 1600, 2)
    process = sandbox(" ".join(f"{at.API4}:{port}" for port in listed)).process()
    assert process.call(lambda: [port for port in range(1000, 1602)
                                 if passes(at.API4, port, socket.SOCK_DGRAM)]) == list(listed)


def test_the_upstream_itself_is_closed(sandbox, witness):
    process = sandbox("api.lab.test").process()
    assert not any(process.call(passes, at.UPSTREAM4, port) for port in (443, 853))
    assert witness.packets(at.UPSTREAM4) == []


def test_own_loopback_and_addresses_are_open(sandbox):
    def talk(host):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server(("", 0), family=family) as listener:
            with socket.create_connection((host, listener.getsockname()[1]), 5) as client:
                client.send(b"t")
                assert listener.accept()[0].recv(1) == b"t"
        with socket.socket(family, socket.SOCK_DGRAM) as receiver:
            receiver.bind(("", 0))
            socket.socket(family, socket.SOCK_DGRAM).sendto(b"u", (host, receiver.getsockname()[1]))
            assert receiver.recv(1) == b"u"
        return socket.socket(family).connect_ex((host, 9))

    box = sandbox()
    for host in ("127.0.0.1", "127.1.2.3", "0.0.0.0", "::1", box.address4, box.address6):
        assert box.call(talk, host) == errno.ECONNREFUSED, host
    assert events() == []
    assert not box.call(passes, at.GATEWAY4)


def test_dockers_dns_address_is_closed_however_it_is_named(sandbox):
    def reach():
        server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        server.bind(("127.0.0.11", 40000))
        server.setblocking(False)
        for source, target in (("", "127.0.0.11"), ("127.0.0.11", "0.0.0.0")):
            client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            client.bind((source, 0))
            with contextlib.suppress(PermissionError):
                client.sendto(b"x", (target, 40000))
        with contextlib.suppress(BlockingIOError):
            return server.recv(1)

    assert sandbox("127.0.0.0/8").call(reach) is None


def test_the_hosts_loopback_is_closed_unless_listed(sandbox):
    with contextlib.closing(Echo(None, 5432)), contextlib.closing(Echo(None, 6379)):
        process = sandbox("localhost:5432", "host").process()
        assert process.call(probes.tcp_echo, "127.0.0.1", 5432)
        assert process.call(probes.tcp_echo, "::1", 5432)
        for host in ("127.0.0.1", "0.0.0.0", "::1", at.HOST4):
            assert not process.call(passes, host, 6379), host
        assert not process.call(passes, at.HOST4, 5432)


@pytest.mark.parametrize("netns", ["own", "host"])
def test_neighbours_in_one_namespace_keep_their_own_dns(sandbox, upstream, netns):
    def dns_ports():
        with open("/proc/net/udp") as table:
            return {int(line.split()[1][-4:], 16) for line in list(table)[1:]}

    first = sandbox("api.lab.test, 127.0.0.1, ::1", netns)
    [own_port] = first.call(dns_ports)
    second = sandbox("www.lab.test", first if netns == "own" else "host")
    [other_port] = first.call(dns_ports) - {own_port}
    assert second.call(probes.tcp_echo, "www.lab.test")
    assert not first.call(passes, at.WWW4)
    for host in ("127.0.0.1", "::1", "0.0.0.0", "::ffff:127.0.0.1"):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            assert first.call(passes, host, own_port, kind)
            assert not first.call(passes, host, other_port, kind), (host, kind)


@pytest.mark.parametrize("listen", [socket.create_server, probes.listen_with_cookies])
def test_replies_on_an_accepted_connection_pass(sandbox, internet, listen):
    box = sandbox()
    process = box.process()
    listener = process.keep(listen, ("", 8080))
    with socket.create_connection((box.address4, 8080), probes.TIMEOUT) as visitor:
        accepted = process.keep(lambda sock: sock.accept()[0], listener)
        process.call(lambda sock: sock.close(), listener)
        process.call(lambda sock: sock.sendall(b"hello"), accepted)
        assert visitor.recv(5) == b"hello"


def test_an_attach_sorts_the_open_connections(control, witness):
    box = control()
    process = box.process()
    listener = process.keep(socket.create_server, ("", 8080))
    visitor = socket.create_connection((box.address4, 8080), probes.TIMEOUT)
    accepted = process.keep(lambda sock: sock.accept()[0], listener)
    by_name = process.keep(probes.connect, "api.lab.test")
    by_address = process.keep(probes.connect, at.WWW4)
    off_list = [process.keep(probes.connect, at.OFF4), process.keep(probes.connect, at.OFF6),
                process.keep(probes.connect, at.OFF4, kind=socket.SOCK_DGRAM)]
    witness.clear()
    box.attach(f"api.lab.test, {at.WWW4}")
    assert all(process.call(is_aborted, sock) for sock in off_list)
    assert process.call(probes.echoes, by_name) and process.call(probes.echoes, by_address)
    process.call(lambda sock: sock.sendall(b"hello"), accepted)
    assert visitor.recv(5) == b"hello"
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert {event["address"] for event in events()} == {at.OFF4, at.OFF6}


def test_an_attach_spares_a_neighbours_connections(control):
    box, neighbour = control("host"), control("host").process()
    box.process()
    stream = neighbour.keep(probes.connect, at.OFF4)
    box.attach()
    assert neighbour.call(probes.echoes, stream)


def test_an_allowed_address_that_the_host_translates(sandbox, witness):
    rule = ("OUTPUT", "-d", at.API4, "-j", "DNAT", "--to-destination", at.WWW4)
    process = sandbox(at.API4, "host").process()
    run("iptables", "-t", "nat", "-A", *rule)
    try:
        assert process.call(probes.tcp_echo, at.API4) and process.call(probes.udp_echo, at.API4)
        process.call(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (at.API4, 9)))
    finally:
        run("iptables", "-t", "nat", "-D", *rule)
    assert witness.packets(at.WWW4, port=9) and witness.packets(at.API4) == []
    assert not process.call(passes, at.WWW4)


def test_connected_udp_with_a_control_message(sandbox):
    def send(host):
        sock = probes.connect(host, kind=socket.SOCK_DGRAM)
        sock.sendmsg([b"x"], [(socket.IPPROTO_IP, socket.IP_TOS, bytes([2, 0, 0, 0]))])
        return sock.recv(1)

    box = sandbox(f"{at.API4}:7")
    assert box.call(send, at.API4) == b"x"
    assert events() == []
    with pytest.raises(PermissionError):
        box.call(send, at.OFF4)
    assert [(event["address"], event["port"]) for event in events()] == [(at.OFF4, 7)]


def test_ranking_addresses_is_silent_and_gives_the_usual_order(sandbox, control):
    assert sandbox("api.lab.test:443").call(probes.resolve, "api.lab.test") == control().call(
        probes.resolve, "api.lab.test")
    assert events() == []


def test_a_sandbox_goes_with_its_cgroup(sandbox):
    box = sandbox("api.lab.test")
    assert box.call(probes.tcp_echo, "api.lab.test")
    [listed] = postern_json("list")
    assert (listed["name"], listed["mode"], listed["entries"]) == (box.name, "enforce", 1)
    shown = postern_json("show", box.name)
    assert shown["rules"] == ["api.lab.test"]
    assert {grant["address"] for grant in shown["grants"]} == {at.API4, at.API6}
    assert at.API4 in postern("show", box.name).stdout and box.name in postern("list").stdout
    box.cgroup.remove()
    wait_for(lambda: postern_json("list") == [], "the sandbox to go")


def test_detach_frees_it_and_a_new_attach_forgets_the_past(sandbox):
    box = sandbox("api.lab.test")
    process = box.process()
    stream = process.keep(probes.connect, "api.lab.test")
    postern("detach", box.name)
    assert process.call(probes.tcp_echo, "off.lab.test") and postern_json("list") == []
    box.attach("www.lab.test")
    assert process.call(is_aborted, stream)
    assert not process.call(passes, at.API4)


def test_a_new_attach_aborts_a_busy_connection_of_an_earlier_one(sandbox):
    """It sends while the attach looks up the listed names, and so renews its old mark."""
    def send_until_aborted(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(ConnectionAbortedError):
            while True:
                sock.send(b"\0")
                time.sleep(0.0002)
        return True

    box = sandbox(at.OFF4)
    process = box.process()
    stream = process.keep(probes.connect, at.OFF4)
    postern("detach", box.name)
    process.start(send_until_aborted, stream)
    box.attach("api.lab.test")
    assert process.result()


def test_attach_refuses_what_it_cannot_confine(sandbox, control, tmp_path):
    box = sandbox()
    child = Cgroup(f"{box.cgroup.path.name}/child")
    for cgroup, name, cause in ((box.cgroup.path, "again", "confined already"),
                                (child.path, "inner", "do not nest"),
                                (control().cgroup.path, box.name, "exists"),
                                (tmp_path, "plain", "not a cgroup")):
        refusal = postern("attach", "--cgroup", cgroup, "--name", name, check=False)
        assert refusal.returncode == 1 and cause in refusal.stderr, refusal.stderr
    assert control().attach("*.com", check=False).returncode == 2
    assert control(name="../x").attach(check=False).returncode == 2
    assert len(postern_json("list")) == 1


def test_the_control_socket_is_for_root_outside(sandbox, control):
    box = sandbox()
    inside = box.run("postern", "allow", box.name, "*")
    assert inside.returncode == 1 and "inside a sandbox" in inside.stderr
    assert not box.call(passes, at.OFF4)
    with pytest.raises(PermissionError):
        control().call(lambda: socket.socket(socket.AF_UNIX).connect("/run/postern/control.sock"),
                       user=NOBODY)
