"""Which addresses an answer opens, for whom, and for how long."""

import contextlib
import errno
import ipaddress
import itertools
import socket
import time

import dns.rrset
import pytest

from lab import addresses as at, probes, queries
from lab.product import end_process, events, postern_json
from lab.queries import NOERROR, NXDOMAIN, addresses, ask, quick_reply
from lab.servers import Server
from lab.system import ip, short_of_descriptors, wait_for

POOL = ipaddress.ip_address("198.18.0.1")


def connects(host, port=at.ECHO_PORT):
    try:
        return probes.tcp_echo(host, port)
    except PermissionError:
        return False


def granted(box):
    return sorted(grant["address"] for grant in postern_json("show", box.name)["grants"])


def numbered_addresses(count):
    """A handler that gives n7.cdn.lab.test the seventh run of `count` addresses."""
    def handler(query):
        first = int(query.name.split(".")[0][1:]) * count
        return quick_reply(query.wire, [str(POOL + first + offset) for offset in range(count)])

    return handler


def test_old_and_new_address_both_connect(sandbox, control, upstream, witness):
    box = sandbox("api.lab.test")
    for address in (at.API4, at.WWW4):
        upstream.set("api.lab.test", "A", address, ttl=0)
        assert addresses(box.call(ask, "api.lab.test")) == [address]
    assert [box.call(connects, host) for host in (at.API4, at.WWW4, at.OFF4)] == [True, True, False]
    assert witness.packets(at.OFF4) == []
    assert control().call(connects, at.OFF4) and witness.packets(at.OFF4)


def test_grants_expire_one_by_one_and_streams_go_on(daemon, sandbox, upstream):
    daemon(grant_min_seconds=3)
    upstream.set("api.lab.test", "A", at.API4, ttl=1)
    box = sandbox("api.lab.test")
    process = box.process()
    busy, idle = (process.keep(probes.connect, "api.lab.test", family=socket.AF_INET) for _ in "12")
    time.sleep(2)
    assert process.call(connects, at.API4), "the TTL is over, but not grant-min-seconds"
    upstream.set("api.lab.test", "A", at.WWW4, ttl=60)
    assert addresses(process.call(ask, "api.lab.test")) == [at.WWW4]

    wait_for(lambda: process.call(probes.echoes, busy) and not process.call(connects, at.API4))
    assert process.call(connects, at.WWW4)
    assert process.call(probes.echoes, busy) and process.call(probes.echoes, idle)
    assert [(event["reason"], event["name"]) for event in events(box.name)] == [
        ("grant-expired", "api.lab.test")]


def test_a_thousand_addresses_all_connect(sandbox, upstream):
    neighbour, box = sandbox("api.lab.test"), sandbox("*.cdn.lab.test")
    neighbour.call(ask, "api.lab.test")
    upstream.handler = numbered_addresses(8)
    assert set(box.call(queries.rcodes, [f"n{n}.cdn.lab.test" for n in range(125)])) == {NOERROR}
    assert box.call(lambda: sum(connects(str(POOL + number)) for number in range(1000))) == 1000
    assert neighbour.call(connects, at.API4) and not neighbour.call(connects, str(POOL))


def test_the_grant_comes_before_the_answer(daemon, sandbox, internet):
    def next_address(wire, _, send):
        send(quick_reply(wire, [str(POOL + next(numbers))]))

    def resolve_and_connect():
        with queries.udp_socket() as dns_socket:
            for number in range(10_000):
                dns_socket.send(queries.quick_wire(f"n{number}.cdn.lab.test"))
                address = socket.inet_ntoa(dns_socket.recv(512)[-4:])
                with socket.socket() as sock:
                    # Nothing listens there: the far end's reset shows that the SYN got out.
                    if sock.connect_ex((address, 9)) != errno.ECONNREFUSED:
                        return number
        return None

    numbers = itertools.count()
    daemon(upstream="192.0.2.55", dns_new_names_per_minute=10_000, dns_queries_per_second=100_000)
    with contextlib.closing(Server(internet.netns)) as server:
        server.serve_udp("192.0.2.55", 53, next_address)
        assert sandbox("*.cdn.lab.test").call(resolve_and_connect) is None
    assert next(numbers) >= 10_000


def test_a_cached_answer_is_granted_to_each_asker_alone(sandbox, upstream):
    first = sandbox("api.lab.test")
    second, silent = sandbox("api.lab.test"), sandbox("api.lab.test", netns=first)
    for box in (first, second):
        assert addresses(box.call(ask, "api.lab.test")) == [at.API4]
    assert len(upstream.queries) == 1
    assert [box.call(connects, at.API4) for box in (first, second, silent)] == [True, True, False]


def test_attach_keeps_a_connection_to_a_name_resolved_earlier(control, upstream):
    upstream.set("api.lab.test", "A", at.API4, at.WWW4)
    upstream.set("api.lab.test", "AAAA", at.API6)
    box = control()
    process = box.process()
    streams = [process.keep(probes.connect, address) for address in (at.API4, at.API6)]
    box.attach("api.lab.test")
    assert all(process.call(probes.echoes, stream) for stream in streams)
    assert granted(box) == [at.API4, at.API6]


def test_a_chain_is_followed_and_may_then_be_asked(sandbox, postern):
    box = sandbox("alias.lab.test:7")
    assert box.call(ask, "cdn.lab.test").rcode() == NXDOMAIN
    assert addresses(box.call(ask, "alias.lab.test")) == [at.CDN4]
    assert addresses(box.call(ask, "cdn.lab.test", "AAAA")) == [at.CDN6]
    assert box.call(connects, at.CDN4) and box.call(connects, at.CDN6)
    assert not box.call(connects, at.CDN6, 7000)
    postern("revoke", box.name, "alias.lab.test")
    assert box.call(ask, "cdn.lab.test").rcode() == NXDOMAIN


def test_a_denied_name_on_the_chain_withholds_the_answer(sandbox):
    box = sandbox("alias.lab.test !hop.lab.test")
    assert box.call(ask, "alias.lab.test").rcode() == NXDOMAIN
    assert granted(box) == []
    assert [(event["reason"], event["name"]) for event in events(box.name)] == [
        ("denied", "hop.lab.test")]


def test_two_names_on_one_address_keep_their_own_ports(sandbox, upstream, postern):
    upstream.handler = lambda query: quick_reply(query.wire, [at.API4, at.API4])
    box = sandbox("api.lab.test:7000 www.lab.test:7001 *.cdn.lab.test:443")
    crowd = [f"n{number}.cdn.lab.test" for number in range(40)]
    box.call(queries.rcodes, ["api.lab.test", "www.lab.test", *crowd])
    assert [box.call(connects, at.API4, port) for port in (7, 7000, 7001)] == [False, True, True]
    postern("revoke", box.name, "api.lab.test")
    assert [box.call(connects, at.API4, port) for port in (7000, 7001)] == [False, True]


def test_unrelated_records_are_not_granted(sandbox, upstream):
    def handler(query):
        reply = upstream.answer(query)
        reply.answer.append(dns.rrset.from_text("www.lab.test.", 60, "IN", "A", at.WWW4))
        reply.additional.append(dns.rrset.from_text("api.lab.test.", 60, "IN", "A", at.OFF4))
        return reply

    upstream.handler = handler
    box = sandbox("api.lab.test www.lab.test")
    reply = box.call(ask, "api.lab.test")
    assert addresses(reply) == granted(box) == [at.API4] and reply.additional == []


def test_guarded_addresses_are_removed_and_logged(sandbox, upstream):
    """Nothing is sent to any of them."""
    guarded = {at.PRIVATE4: "private-address", at.HOST4: "private-address",
               "100.64.0.1": "private-address", "127.0.0.1": "special-address",
               "169.254.1.1": "special-address", "224.0.0.1": "special-address",
               "169.254.169.254": "metadata", at.OFF4: "denied"}
    upstream.set("api.lab.test", "A", at.API4, *guarded)
    box = sandbox(f"api.lab.test !{at.OFF4}")
    assert addresses(box.call(ask, "api.lab.test")) == granted(box) == [at.API4]
    assert {event["address"]: event["reason"] for event in events(box.name)} == guarded


def test_a_new_address_of_the_host_is_guarded_after_a_shortage(daemon, sandbox, upstream):
    def answer():
        return sorted(addresses(box.call(ask, "api.lab.test")))

    running, new = daemon(), "198.19.7.7"
    upstream.set("api.lab.test", "A", at.API4, at.HOST4, new)
    box = sandbox("api.lab.test")
    resolver = running.resolver_pid()
    assert answer() == sorted([at.API4, new])
    try:
        with short_of_descriptors(running.pid):
            ip(f"address add {new}/32 dev lo")
            wait_for(lambda: answer() == [at.API4] or "will try again" in running.output())
            assert at.API4 in answer() and at.HOST4 not in answer()
        wait_for(lambda: answer() == [at.API4], "the new address to be guarded")
    finally:
        ip(f"address delete {new}/32 dev lo")
    assert running.resolver_pid() == resolver


@pytest.mark.parametrize("policy, name", [
    ("private.lab.test+private", "private.lab.test"),
    ("private.lab.test 10.99.0.0/16:22", "private.lab.test"),
    ("db.internal", "db.internal"),
    ("*", "private.lab.test"),
])
def test_private_addresses_can_be_allowed(sandbox, upstream, policy, name):
    upstream.set("db.internal", "A", at.PRIVATE4)
    assert sandbox(policy).call(probes.tcp_echo, name, family=socket.AF_INET)


def test_upstreams_own_address_is_not_open(sandbox, witness):
    box = sandbox("api.lab.test")
    box.call(ask, "api.lab.test")
    for port in (443, 853):
        assert not box.call(connects, at.UPSTREAM4, port)
        assert witness.packets(at.UPSTREAM4, port=port) == []


def test_a_new_resolver_takes_over_the_grants(daemon, sandbox, upstream):
    started = daemon(max_grants=2)
    upstream.handler = numbered_addresses(1)
    box = sandbox("*.cdn.lab.test")
    box.call(queries.rcodes, ["n0.cdn.lab.test", "n1.cdn.lab.test"])
    end_process(started.resolver_pid())
    wait_for(lambda: box.run("dig", "+short", "+tries=1", "+time=1", "n1.cdn.lab.test").stdout
             == f"{POOL + 1}\n")
    assert box.call(connects, str(POOL))
    box.call(queries.rcodes, ["n2.cdn.lab.test"])
    assert granted(box) == [str(POOL + 1), str(POOL + 2)]
