"""A connection gets the right verdict while the resolver rewrites the grant of its address."""

import itertools

import pytest

from lab import addresses as at, probes, queries
from lab.product import postern_json
from lab.queries import NOERROR
from lab.system import SLOWDOWN

LOOK_UPS = int(30000 / SLOWDOWN)
IN_FLIGHT = 20
NAMES = [f"n{n}.cdn.lab.test" for n in range(15)]


@pytest.fixture(autouse=True)
def no_rate_limit(daemon):
    daemon(dns_queries_per_second=1_000_000)


def look_up(names, done):
    """Keeps the resolver busy, and returns the codes of its replies."""
    wires, codes = itertools.cycle(map(queries.quick_wire, names)), set()
    try:
        with queries.udp_socket() as sock:
            for number in range(LOOK_UPS):
                sock.send(next(wires))
                if number >= IN_FLIGHT:
                    codes.add(sock.recv(512)[3] & 15)
    finally:
        done.touch()
    return codes


@pytest.fixture
def while_looking_up(tmp_path):
    """Returns all that an attempt gave, on each of its targets, until the look-ups were over."""
    done = tmp_path / "done"

    def repeat(attempt, targets):
        outcomes = set(map(attempt, targets))
        while not done.exists():
            outcomes.update(map(attempt, targets))
        return outcomes

    def race(box, names, attempt, targets):
        assert set(box.call(queries.rcodes, names)) == {NOERROR}
        asker, client = box.process(), box.process()
        asker.start(look_up, names, done)
        outcomes = client.call(repeat, attempt, targets)
        assert asker.result() == {NOERROR}
        return outcomes

    return race


def is_open(port):
    return probes.passes(at.CDN4, port)


def test_names_that_take_turns_keep_their_ports_open(sandbox, while_looking_up):
    ports = range(7300, 7300 + len(NAMES))
    box = sandbox(" ".join(f"{name}:{port}" for name, port in zip(NAMES, ports)))
    assert while_looking_up(box, NAMES, is_open, ports) == {True}
    assert sorted(grant["name"] for grant in postern_json("show", box.name)["grants"]) == sorted(
        NAMES)


@pytest.mark.host_only
def test_names_that_push_each_other_out_keep_their_port_open(sandbox, while_looking_up):
    box = sandbox("*.cdn.lab.test:7300 !bad.lab.test")
    names = [f"n{n}.cdn.lab.test" for n in range(100)]
    assert while_looking_up(box, names, is_open, [7300]) == {True}


def test_a_denied_name_keeps_its_address_shut(sandbox, witness, while_looking_up):
    box = sandbox(f"* !{NAMES[0]}:7300")
    assert box.call(is_open, 7300) and witness.packets(port=7300)
    witness.clear()
    assert while_looking_up(box, NAMES, is_open, [7300]) == {False}
    assert witness.packets(port=7300) == []


@pytest.mark.host_only
def test_the_broker_finds_each_plain_name_beside_a_brokered_one(sandbox, web, while_looking_up):
    def status(name):
        with probes.connect(at.CDN4, 80) as sock:
            sock.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
            return sock.recv(12)[9:]

    box = sandbox("http://cdn.lab.test/v1 *.cdn.lab.test")
    names = [f"n{n}.cdn.lab.test" for n in range(40)]
    assert while_looking_up(box, ["cdn.lab.test", *names], status, names) == {b"200"}
