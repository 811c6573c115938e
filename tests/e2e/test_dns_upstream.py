"""Upstream servers that are slow, dead, old or forged."""

import contextlib
import itertools
import socket
import time
from pathlib import Path

import dns.message
import dns.rcode
import pytest

from lab import addresses as at, probes, queries
from lab.queries import NOERROR, NXDOMAIN, SERVFAIL, addresses, ask, quick_reply
from lab.system import short_of_descriptors, wait_for
from lab.upstream import Upstream

SECOND = "192.0.2.55"
CLOSED = "192.0.2.56"  # nothing listens, so it answers with ICMP


@pytest.fixture
def second(internet):
    with contextlib.closing(Upstream(internet.netns, (SECOND,))) as server:
        yield server


def failure(query, rcode):
    reply = dns.message.make_response(query.message)
    reply.set_rcode(rcode)
    return reply


def test_ports_and_ids_are_random(sandbox, upstream):
    upstream.handler = lambda query: quick_reply(query.wire, [at.CDN4])
    names = [f"n{number}.cdn.lab.test" for number in range(200)]
    assert set(sandbox("*.cdn.lab.test").call(queries.rcodes, names)) == {NOERROR}
    for values in ([query.peer[1] for query in upstream.queries],
                   [query.message.id for query in upstream.queries]):
        assert len({after - before for before, after in zip(values, values[1:])}) > 180


def test_truncated_reply_is_asked_again_over_tcp(sandbox, upstream):
    upstream.set("api.lab.test", "A", *(f"198.18.1.{number}" for number in range(200)))
    assert len(addresses(sandbox("api.lab.test").call(ask, "api.lab.test", tcp=True))) == 200
    assert [query.tcp for query in upstream.queries] == [False, True]


def test_server_without_edns(sandbox, upstream):
    def handler(query):
        bare_formerr = query.wire[:2] + b"\x81\x01" + bytes(8)
        return bare_formerr if query.message.edns == 0 else upstream.answer(query)

    upstream.handler = handler
    assert addresses(sandbox("api.lab.test").call(ask, "api.lab.test")) == [at.API4]


def test_forged_replies_are_ignored(sandbox, upstream):
    def handler(query):
        forged = quick_reply(query.wire, [at.OFF4])
        for source in ((SECOND, 53), (at.UPSTREAM4, 5353)):
            with upstream.bind(socket.SOCK_DGRAM, *source) as sock:
                sock.sendto(forged, query.peer)
        query.send(bytes([forged[0] ^ 1]) + forged[1:])
        query.send(forged.replace(b"api", b"www"))
        query.send(forged[:5])
        return upstream.answer(query)

    upstream.handler = handler
    box = sandbox("api.lab.test")
    assert addresses(box.call(ask, "api.lab.test")) == [at.API4]
    with pytest.raises(PermissionError):
        box.call(probes.tcp_echo, at.OFF4)


def test_silent_first_server_is_passed_over(daemon, sandbox, upstream, second):
    daemon(upstream=f"{at.UPSTREAM4} {SECOND}")
    upstream.handler = lambda query: None
    box = sandbox("api.lab.test www.lab.test")
    assert box.call(queries.rcodes, ["api.lab.test", "www.lab.test"]) == [NOERROR, NOERROR]
    assert upstream.names() == ["api.lab.test"]


def test_closed_or_failing_server_is_passed_over(daemon, sandbox, upstream, second):
    daemon(upstream=f"{CLOSED} {at.UPSTREAM4} {SECOND}")
    upstream.handler = lambda query: failure(query, dns.rcode.REFUSED)
    box = sandbox("api.lab.test www.lab.test")
    assert box.call(queries.rcodes, ["api.lab.test"]) == [NOERROR]
    second.handler = lambda query: quick_reply(query.wire, [at.WWW4])[:-1]
    assert box.call(queries.rcodes, ["www.lab.test"]) == [SERVFAIL]


def test_slow_lossy_and_dead_names_side_by_side(sandbox, upstream):
    def handler(query):
        tries = sum(other.name == query.name for other in upstream.queries)
        if query.name == "api.lab.test" and tries == 1:
            time.sleep(2)
            return upstream.answer(query)
        return upstream.answer(query) if query.name == "www.lab.test" and tries > 1 else None

    upstream.handler = handler
    box = sandbox(".lab.test")
    askers = {host: box.process() for host in ("api", "www", "cdn")}
    for host, process in askers.items():
        process.start(ask, f"{host}.lab.test")
    slow, lossy, dead = (process.result() for process in askers.values())
    assert (addresses(slow), addresses(lossy)) == ([at.API4], [at.WWW4])
    assert dead.rcode() == SERVFAIL and "upstream" in queries.excuse(dead)


def test_start_while_upstream_is_down(daemon, sandbox, internet):
    daemon(upstream=SECOND)
    box = sandbox("api.lab.test gone.lab.test")
    assert box.call(queries.rcodes, ["api.lab.test", "off.lab.test"]) == [SERVFAIL, NXDOMAIN]
    with contextlib.closing(Upstream(internet.netns, (SECOND,))):
        assert box.call(queries.rcodes, ["gone.lab.test"]) == [NXDOMAIN]
        assert box.call(probes.tcp_echo, "api.lab.test")


def test_name_revoked_during_its_lookup_is_refused(sandbox, upstream, postern):
    def handler(query):
        if len(upstream.queries) == 1:
            postern("revoke", box.name, "api.lab.test")
            return upstream.answer(query)
        return None

    box = sandbox("api.lab.test")
    upstream.handler = handler
    assert box.call(ask, "api.lab.test").rcode() == NXDOMAIN


def test_sandbox_ends_during_its_lookups(daemon, sandbox, upstream, postern):
    def leave_waiting():
        over_udp, over_tcp = queries.udp_socket(), queries.tcp_socket()
        over_udp.send(queries.quick_wire("api.lab.test"))
        over_tcp.send(queries.framed(queries.quick_wire("www.lab.test")))
        return over_udp, over_tcp

    started = daemon()
    resolver = started.resolver_pid()
    upstream.handler = lambda query: None
    box = sandbox(".lab.test")
    box.process().keep(leave_waiting)
    wait_for(lambda: len(upstream.names()) == 2)
    postern("detach", box.name)
    upstream.handler = None
    for query in upstream.queries:
        query.send(quick_reply(query.wire, [at.OFF4]))
    assert sandbox("api.lab.test").call(probes.resolve, "api.lab.test", socket.AF_INET) == [at.API4]
    assert started.resolver_pid() == resolver


@pytest.mark.parametrize("by_renaming, is_short", [(False, False), (True, False), (True, True)])
def test_the_hosts_resolv_conf_is_followed(daemon, sandbox, second, by_renaming, is_short):
    def resolve():
        return process.call(probes.resolve, f"n{next(numbers)}.cdn.lab.test")

    def is_answered_by_second():
        with contextlib.suppress(socket.gaierror):
            resolve()
        return second.queries

    file, numbers = Path("/etc/resolv.conf"), itertools.count()
    original, running = file.read_text(), daemon()
    process = sandbox("*.cdn.lab.test").process()
    assert not is_answered_by_second()
    try:
        written = file.with_suffix(".new") if by_renaming else file
        with short_of_descriptors(running.pid) if is_short else contextlib.nullcontext():
            written.write_text(f"nameserver {SECOND}\n")
            written.rename(file)
            assert not is_short or all(resolve() for _ in range(20))
        wait_for(is_answered_by_second, "a query at the new server")
    finally:
        file.write_text(original)
