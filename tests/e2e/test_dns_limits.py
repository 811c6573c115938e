"""Each DNS and grant limit, at and past its value, while a neighbour goes on working."""

import contextlib
import ipaddress
import resource
import select
import socket
import time

import pytest

from lab import probes, queries
from lab.product import events, postern_json
from lab.queries import NOERROR, SERVFAIL, addresses, ask, leave_pending, quick_reply, quick_wire
from lab.sanitizers import memory_limit
from lab.system import wait_for

MEMORY_CAP = 64 << 20  # for the daemon and the resolver, each
POOL = ipaddress.ip_address("198.18.0.1")
GRANT_BUDGET = 262144 - 16384


@pytest.fixture
def start(daemon, sandbox, upstream):
    """Starts a capped daemon, and returns a box to misbehave in and a check of its neighbour."""
    seen = []

    def start_capped(descriptors=None, **settings):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, memory_limit(MEMORY_CAP))
            if descriptors:
                resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

        def neighbour_works():
            name = f"new{len(upstream.queries)}.lab.test"
            upstream.set(name, "A", f"192.0.2.{len(upstream.queries) % 50 + 100}")
            found = addresses(neighbour.call(ask, name, tcp=True))
            return neighbour.call(probes.tcp_echo, found[0])

        started = daemon(**settings)
        started.kill()
        started.start(preexec_fn=cap)
        seen.append((started, started.resolver_pid()))
        neighbour = sandbox("*.lab.test")
        return sandbox("*.cdn.lab.test api.lab.test"), neighbour_works

    yield start_capped
    assert all(started.resolver_pid() == pid for started, pid in seen), "the resolver ended"


def script(upstream, for_cdn):
    upstream.handler = lambda query: (for_cdn if ".cdn." in query.name else upstream.answer)(query)


def names(first, end):
    return [f"n{number}.cdn.lab.test" for number in range(first, end)]


def number_of(query):
    return int(query.name.split(".")[0][1:])


def counters(box):
    return postern_json("show", box.name)["counters"]


def reasons(box):
    return {event["reason"] for event in events(box.name) if event["verdict"] == "deny"}


def test_queries_per_second(start):
    def burst():
        began = time.monotonic()
        return queries.rcodes(["api.lab.test"] * 101), time.monotonic() - began

    box, neighbour_works = start(dns_queries_per_second=100)
    codes, took = box.call(burst)
    assert codes[:100] == [NOERROR] * 100
    assert codes[100] == SERVFAIL or took > 1
    assert neighbour_works()
    wait_for(lambda: box.call(queries.rcodes, ["api.lab.test"]) == [NOERROR])


def test_query_flood(start):
    def flood():
        wires = [quick_wire(name) for name in ("api.lab.test", "off.lab.test", "www.lab.test")]
        with queries.udp_socket() as sock:
            for number in range(200_000):
                sock.send(wires[number % 3])

    box, neighbour_works = start()
    flooder = box.process()
    flooder.start(flood)
    assert all(neighbour_works() for _ in range(5))
    flooder.result()
    assert counters(box)["dns_over_rate"] > 0 and counters(box)["events_dropped"] > 0


def test_new_names_per_minute(start, upstream):
    box, neighbour_works = start()
    script(upstream, lambda query: quick_reply(query.wire, []))
    assert box.call(queries.rcodes, names(0, 601)) == [NOERROR] * 600 + [SERVFAIL]
    assert "dns-new-names-per-minute" in queries.excuse(box.call(ask, "more.cdn.lab.test"))
    assert len(upstream.names()) == 600
    assert box.call(queries.rcodes, ["n0.cdn.lab.test", "api.lab.test"]) == [NOERROR] * 2
    assert neighbour_works()
    assert counters(box)["dns_over_new_names"] == 2 and reasons(box) == {"dns-new-names"}


def test_pending(start, upstream):
    box, neighbour_works = start()
    script(upstream, lambda query: None)
    assert box.call(leave_pending, names(0, 257)) == names(256, 257)
    assert neighbour_works()
    assert counters(box)["dns_over_pending"] == 1


def test_tcp_connections(start):
    def use(sock):
        sock.sendall(queries.framed(quick_wire("api.lab.test")))
        return queries.read_framed(sock).rcode() == NOERROR

    def crowd():
        socks = [queries.tcp_socket() for _ in range(32)]
        assert all(use(sock) for sock in socks) and use(socks[0])
        socks.append(queries.tcp_socket())
        assert use(socks[-1]) and socks[1].recv(1) == b""
        assert select.select(socks, [], [], 0)[0] == [socks[1]]
        return socks

    box, neighbour_works = start()
    box.process().keep(crowd)
    assert neighbour_works()
    assert counters(box)["dns_tcp_closed"] == 1


def test_tcp_clients_that_never_read(start, upstream):
    def stuff():
        socks = [queries.tcp_socket() for _ in range(32)]
        for sock in socks:
            sock.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                sock.send(queries.framed(quick_wire("n0.cdn.lab.test")) * 2000)
        return socks

    box, neighbour_works = start(dns_queries_per_second=1_000_000)
    script(upstream, lambda query: quick_reply(query.wire, [str(POOL + n) for n in range(1000)])
           if query.tcp else truncated(query))
    assert len(addresses(box.call(ask, "n0.cdn.lab.test", tcp=True))) == 1000
    box.process().keep(stuff)
    assert all(neighbour_works() for _ in range(3))


def test_flooders_share_the_descriptors(start, sandbox, upstream):
    first, neighbour_works = start(descriptors=1024, max_sandboxes=64)
    script(upstream, lambda query: None)
    for number, box in enumerate([first, *(sandbox("*.cdn.lab.test") for _ in range(5))]):
        process = box.process()
        process.keep(lambda: [queries.tcp_socket() for _ in range(32)])
        assert process.call(leave_pending, names(100 * number, 100 * number + 100))
    assert neighbour_works()


def test_max_grants(start, upstream):
    box, neighbour_works = start()
    script(upstream, lambda query: quick_reply(
        query.wire, [str(POOL + 16 * number_of(query) + offset) for offset in range(16)]))
    assert set(box.call(queries.rcodes, names(0, 256) + names(0, 1))) == {NOERROR}
    assert counters(box)["grants_evicted"] == 0
    assert box.call(queries.rcodes, names(256, 257)) == [NOERROR]
    assert box.call(probes.tcp_echo, str(POOL)) and box.call(probes.tcp_echo, str(POOL + 4096))
    with pytest.raises(PermissionError):
        box.call(probes.tcp_echo, str(POOL + 16))
    assert neighbour_works()
    assert counters(box)["grants_evicted"] == 16


def truncated(query):
    reply = quick_reply(query.wire, [])
    return reply[:2] + b"\x83" + reply[3:]


def test_full_map(start, upstream):
    """The addresses are only granted. Nothing is sent to them."""
    def thousand(query):
        first = 0x0b000000 + 1000 * number_of(query)
        found = [socket.inet_ntoa((first + offset).to_bytes(4, "big")) for offset in range(1000)]
        return quick_reply(query.wire, found) if query.tcp else truncated(query)

    box, neighbour_works = start(max_grants=1_000_000)
    script(upstream, thousand)
    fitting = GRANT_BUDGET // 1000
    assert box.call(queries.rcodes, names(0, fitting + 1)) == [NOERROR] * fitting + [SERVFAIL]
    assert reasons(box) == {"grants-full"}
    assert all(neighbour_works() for _ in range(3))
    assert {summary["name"]: summary["grants"] for summary in postern_json("list")}[
        box.name] == GRANT_BUDGET - 3
