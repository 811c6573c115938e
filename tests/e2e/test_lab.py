"""The lab itself: every other test relies on unconfined traffic arriving, and being seen to."""

import os
import signal
import socket
import struct

import dns.message
import pytest

from lab import addresses as at
from lab import probes, product
from lab.box import NOBODY
from lab.sanitizers import SANITIZED
from lab.system import run, wait_for
from lab.witness import TCP_FIN, TCP_SYN

TCP_ACK = 16
TCP_FIN_WAIT2, TCP_CLOSE = 5, 7


def test_no_link_leaves_the_lab(internet):
    with internet.netns.entered():
        assert [name for _, name in socket.if_nameindex() if name.startswith("eth")] == ["eth0"]
        assert run("cat", "/proc/sys/net/ipv4/ip_forward").stdout == "0\n"


@pytest.mark.parametrize("netns", ["own", "host"])
@pytest.mark.parametrize("address", [at.OFF4, at.OFF6, at.PRIVATE4, at.PRIVATE6, "198.18.7.7"])
def test_whole_ranges_answer_and_the_witness_sees_it(control, witness, netns, address):
    box = control(netns)
    assert witness.packets(address) == []
    assert box.call(probes.udp_echo, address, user=NOBODY)
    assert [packet.port for packet in witness.packets(address)] == [at.ECHO_PORT]
    assert box.call(probes.tcp_echo, address)


def test_the_witness_forgets_the_last_ack_of_a_closed_connection_alone(control, internet, witness):
    process = control().process()
    with internet.netns.entered():
        listener = socket.create_server((at.API4, 0))
    port = listener.getsockname()[1]
    with listener:
        closed, _ = (process.keep(probes.connect, at.API4, port) for _ in range(2))
        far_ends = [listener.accept()[0] for _ in range(2)]
    process.call(socket.socket.shutdown, closed, socket.SHUT_WR)
    witness.clear()
    for far, is_seen in zip(far_ends, (False, True)):
        far.shutdown(socket.SHUT_WR)
        wait_for(lambda: far.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
                 in (TCP_FIN_WAIT2, TCP_CLOSE), "the ACK")
        assert bool(witness.packets(at.API4)) == is_seen
        far.close()


@pytest.mark.parametrize("flags, payload", [(TCP_SYN, b""), (TCP_ACK, b"late")])
def test_the_witness_sees_an_opening_or_data_after_a_close(control, witness, flags, payload):
    def send(flags, payload=b""):
        header = struct.pack("!HH8xBB6x", 40000, at.ECHO_PORT, 5 << 4, flags)
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as sock:
            sock.sendto(header + payload, (at.API4, 0))

    box = control()
    box.call(send, TCP_FIN)
    witness.clear()
    box.call(send, TCP_ACK)
    box.call(send, flags, payload)
    assert [(packet.tcp_flags, packet.data[20:])
            for packet in witness.packets(at.API4)] == [(flags, payload)]


def test_a_process_keeps_sockets_and_returns_exceptions(control):
    process = control().process()
    sock = process.keep(probes.connect, at.API6)
    assert process.call(probes.echoes, sock)
    assert process.call(lambda: sock.getpeername()[0]) == at.API6
    with pytest.raises(ConnectionRefusedError):
        process.call(probes.connect, at.API4, 1)


def test_upstream_records_and_obeys(control, upstream):
    box = control()
    upstream.set("new.lab.test", "CNAME", "alias.lab.test")
    assert sorted(box.call(probes.resolve, "new.lab.test")) == [at.CDN4, at.CDN6]
    assert upstream.names() == ["new.lab.test"]
    many = [f"198.18.0.{n}" for n in range(1, 101)]
    upstream.set("big.lab.test", "A", *many)
    assert set(box.call(probes.resolve, "big.lab.test", socket.AF_INET)) == set(many)
    assert upstream.queries[-1].tcp
    upstream.handler = lambda query: dns.message.make_response(query.message)
    assert box.run("dig", "+short", "api.lab.test", check=True).stdout == ""


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_web_serves_a_trusted_certificate(control, web, family):
    web.redirects["api.lab.test/old"] = "http://www.lab.test/"
    fetched = control().run("curl", "-sSL", family, "https://api.lab.test/old", check=True)
    assert fetched.stdout == "hello from www.lab.test\n"


def test_a_docker_container_reaches_the_internet(docker, web):
    fetched = docker.run(docker.tools_image, "curl", "-sS", "https://off.lab.test", check=True)
    assert fetched.stdout == "hello from off.lab.test\n"


def test_a_spare_daemon_shows_nothing_of_its_last_test(spares, sandbox, upstream):
    daemons = set()
    for _ in range(2):
        assert not any(directory.exists() for directory in product.DIRECTORIES)
        upstream.reset()
        box = sandbox("api.lab.test", name="job")
        assert product.events() == [] and len(product.postern_json("list")) == 1
        assert box.call(probes.tcp_echo, "api.lab.test") and upstream.names() == ["api.lab.test"]
        assert not box.call(probes.passes, at.OFF4)
        daemons.add(product.find_daemon())
        box.remove()
        spares.take_back()
    assert len(daemons) == 1

    assert product.daemon_pid() is None
    sandbox()
    assert product.daemon_pid() not in daemons, "a test that asks gets a daemon of its own"


def test_a_report_is_seen_from_another_user_under_seccomp(daemon, sandbox, reports):
    resolver = daemon(program=SANITIZED / "postern").resolver_pid()
    assert sandbox("api.lab.test").call(probes.tcp_echo, "api.lab.test")
    status = run("cat", f"/proc/{resolver}/status").stdout
    assert "Seccomp:\t2" in status and os.stat(f"/proc/{resolver}").st_uid != 0
    assert reports.take() == ""
    product.end_process(resolver, signal.SIGSEGV)
    report = reports.take()
    assert "AddressSanitizer: SEGV" in report, report
