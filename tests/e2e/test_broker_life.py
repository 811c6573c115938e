"""The broker as a process: when it runs, what it holds, whom it serves, and how it fails."""

import contextlib
import os
import random
import signal
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from brokered import read_all, trust_the_lab
from containers import capabilities
from lab import addresses as at, probes
from lab.origin import drip
from lab.product import BROKERS, broker_pids, end_process, events, postern
from lab.sanitizers import ALL_ARE_SANITIZED
from lab.system import ip, wait_for

API = "https://api.lab.test"
NOTE_LEVEL, LOOPBACK_BITS = 0x7b7b, 0x17f << 16  # as in bpf/abi_state.h


@pytest.mark.host_only
def test_it_starts_at_the_first_connection_without_privilege_and_ends_when_idle(agent, sandbox):
    assert sandbox("api.lab.test").run("curl", API).stdout == "GET /"
    box = agent(f"{API}/v1 www.lab.test")
    assert box.status("https://www.lab.test") == 200 and broker_pids() == []
    assert box.status(f"{API}/v1") == 200
    [pid] = broker_pids()
    status = Path(f"/proc/{pid}/status").read_text()
    assert capabilities(status) == 0 and "Seccomp:\t2" in status and "Uid:\t0" not in status
    assert "268435456" in Path(f"/proc/{pid}/limits").read_text() or ALL_ARE_SANITIZED
    wait_for(lambda: broker_pids() == [], "the broker to end", timeout=30)
    assert box.status(f"{API}/v1") == 200
    box.box.remove()
    wait_for(lambda: not list(BROKERS.glob("[0-9]*")), "its cgroup to go")


def test_its_own_connections_obey_the_sandboxs_rules(agent, witness):
    def as_broker(address):
        (next(BROKERS.glob("[0-9]*")) / "cgroup.procs").write_text("0")
        return probes.passes(address, 443)

    box = agent(f"{API}/v1")
    assert box.status(f"{API}/v1") == 200
    assert box.box.call(as_broker, at.API4) and not box.box.call(as_broker, at.OFF4)
    assert witness.packets(at.OFF4) == []


def test_it_takes_only_what_its_own_sandboxs_hook_has_redirected(agent, sandbox, control, origin):
    def knock(source_port=0):
        with contextlib.suppress(OSError), socket.socket() as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(("127.0.0.1", source_port))
            sock.connect(("127.0.0.1", port))
            sock.sendall(b"GET /v1 HTTP/1.1\r\nHost: api.lab.test\r\nConnection: close\r\n\r\n")
            return read_all(sock)
        return b""

    box = agent("http://api.lab.test/v1")
    used = int(box.curl("-4o/dev/null", "-w%{local_port}", "http://api.lab.test/v1").stdout)
    listening = box.box.run("ss", "-Hltn", "src 127.0.0.1").stdout.splitlines()
    [port] = [int(line.split()[3].split(":")[1]) for line in listening if line.split()[2] == "4096"]
    for other in box.box, sandbox("*", netns=box.box), control(box.box):
        assert other.call(knock) == other.call(knock, used) == b""
    assert origin.asked() == ["GET /v1"]
    neighbour = agent("http://api.lab.test/v2", netns=box.box)
    assert [one.status("http://api.lab.test/v2") for one in (box, neighbour)] == [403, 200]
    assert len(broker_pids()) == 2


def test_it_can_neither_see_nor_spoil_where_a_neighbours_connections_go(agent, origin):
    def take_note(cgroup, port):
        (cgroup / "cgroup.procs").write_text("0")
        with contextlib.suppress(OSError), socket.socket() as sock:
            return socket.inet_ntoa(sock.getsockopt(NOTE_LEVEL, LOOPBACK_BITS | port, 304)[28:32])

    boxes, cgroups = [agent("http://api.lab.test/v1") for _ in range(2)], []
    for box in boxes:
        assert box.status("http://api.lab.test/v1") == 200
        cgroups.append(BROKERS / str(box.box.cgroup.path.stat().st_ino))
    for pid in broker_pids():
        maps = [info for info in map(Path.read_text, Path(f"/proc/{pid}/fdinfo").iterdir())
                if "map_type" in info]
        assert len(maps) == 1 and "map_type:\t24\n" in maps[0], "only storage for its own sockets"
        os.kill(pid, signal.SIGSTOP)
    process = boxes[0].box.process()
    waiting = process.keep(probes.connect, "api.lab.test", 80, socket.AF_INET)
    _, port = process.call(socket.socket.getsockname, waiting)
    assert [boxes[0].box.call(take_note, cgroups[which], port) for which in (1, 0, 0)] == [
        None, at.API4, None]


def test_a_restart_of_the_daemon_breaks_no_stream_and_a_revoke_then_holds(daemon, agent, origin):
    trust_the_lab()
    last, running = [0], daemon()
    origin.answer = lambda _: (200, [], drip(lambda number: number <= last[0], 4))
    box = agent(f"{API}/v1 {API}/v2")
    curl = box.box.popen("curl", "-sN", "--cacert", box.ca, f"{API}/v1", stdout=-1)
    for step in running.stop, running.start, None:
        assert curl.stdout.readline() + curl.stdout.readline() == b"data: %d\n\n" % last[0]
        if step:
            step()
            last[0] += 1
    postern("revoke", box.name, f"{API}/v1")
    assert curl.wait(20) != 0
    end_process(*broker_pids())
    last[0] = 9
    assert [box.status(f"{API}/v{n}") for n in (1, 2)] == [403, 200]


def test_with_both_dead_it_is_refused_at_once(daemon, agent, origin, witness):
    trust_the_lab()
    running, box = daemon(), agent(f"{API}/v1")
    assert box.status(f"{API}/v1") == 200
    running.kill()
    end_process(*broker_pids())
    wait_for(lambda: "TIME-WAIT" in box.box.run("ss", "-Htan", "dport = 443").stdout
             or not box.box.run("ss", "-Htan", "dport = 443").stdout)
    witness.clear()
    assert not box.box.call(probes.passes, at.API4, 443) and witness.packets(at.API4) == []
    running.start()
    assert [row["reason"] for row in events()] == ["broker-down"] and box.status(f"{API}/v1") == 200


@pytest.mark.host_only
def test_one_that_is_stuck_is_killed_by_an_edit(agent, origin):
    box = agent(f"{API}/v1 {API}/v2")
    assert box.status(f"{API}/v1") == 200
    os.kill(*broker_pids(), signal.SIGSTOP)
    postern("revoke", box.name, f"{API}/v1")
    assert [box.status(f"{API}/v{n}") for n in (1, 2)] == [403, 200]


@pytest.mark.host_only
def test_killing_either_at_random_moments_opens_nothing(daemon, agent, origin):
    trust_the_lab()
    running, chance = daemon(), random.Random(15)
    box = agent(f"* !{API}/never")
    assert box.status(f"{API}/v1") == 200
    loop = box.box.popen("sh", "-c", f"while :; do curl -skm2 --resolve api.lab.test:443:{at.API4} "
                         f"{API}/never {API}/v1 {API}/never; done >/dev/null")
    for _ in range(25):
        time.sleep(chance.random() / 5)
        victims = chance.choice(["broker", "daemon", "daemon broker"])
        if "daemon" in victims:
            running.kill()
        for pid in broker_pids() if "broker" in victims else []:
            end_process(pid)
        if "daemon" in victims:
            time.sleep(chance.random() / 10)
            running.start()
    loop.kill()
    loop.wait()
    assert set(origin.asked()) == {"GET /v1"} and len(origin.requests) > 10
    assert box.status(f"{API}/v1") == 200


@pytest.mark.parametrize("way", ["unreachable", "silent"])
def test_it_goes_on_to_ipv4_as_the_client_would_have(agent, origin, way):
    box = agent(f"{API}/v1")
    with box.box.netns.entered():
        ip(f"route add unreachable {at.API6}" if way == "unreachable" else
           f"neighbour replace {at.GATEWAY6} lladdr 02:00:00:00:00:99 dev eth0")
    assert box.curl("-6dx", f"{API}/v1").stdout == "POST /v1" and origin.requests[0].body == b"x"


@pytest.mark.host_only
def test_a_client_may_leave_while_another_address_is_sought(agent, origin, upstream):
    def answer_late(query):
        if (query.name.lower(), query.type) == ("api.lab.test", "A"):
            asked.set()
            served.wait(30)
        return upstream.answer(query)

    def ask():
        sock = probes.connect("api.lab.test", 80, socket.AF_INET6)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.sendall(b"GET /v1 HTTP/1.1\r\nHost: api.lab.test\r\n\r\n")
        return sock

    asked, served = threading.Event(), threading.Event()
    upstream.handler = answer_late
    box = agent("http://api.lab.test/v1 http://www.lab.test/v1")
    with box.box.netns.entered():
        ip(f"route add unreachable {at.API6}")
    process = box.box.process()
    client = process.keep(ask)
    wait_for(asked.is_set, "the broker's look-up")
    process.call(socket.socket.close, client)
    assert box.status("-4", "http://www.lab.test/v1") == 200
    served.set()
    assert box.curl("-6", "http://api.lab.test/v1").stdout == "GET /v1"
