"""`postern traffic`, to the byte, against the far end."""

import contextlib
import os
import re
import socket
import time

import pytest

from containers import confined, echo
from lab import addresses as at, probes
from lab.kernel import PINS, running_counts
from lab.product import SANDBOX_STATE, ask, events, postern, postern_json
from lab.sink import PORT, Sink, download, reset, upload
from lab.system import ip, run, wait_for

API = ("api.lab.test", PORT, "tcp")
SO_RCVBUFFORCE, ETH_P_IPV6 = 33, 0x86dd


def traffic(*arguments):
    return {(row.get("name") or row["address"], row["port"], row["protocol"]):
            (row["connections"], row["sent_bytes"], row["received_bytes"])
            for row in postern_json("traffic", *arguments)}


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
def test_streams_datagrams_and_files(sandbox, sink, family, tmp_path):
    def work():
        assert upload("api.lab.test", 1_000_003, family)
        with probes.connect("api.lab.test", PORT, family) as sock, file.open("rb") as source:
            asked = download(sock, 2_000_001)
            sock.sendfile(source)
        with probes.connect("www.lab.test", PORT, family, socket.SOCK_DGRAM) as sock:
            for size in 0, 1, 1200, 5000:
                sock.send(bytes(size))
        return asked

    (file := tmp_path / "file").write_bytes(bytes(300_007))
    box = sandbox("api.lab.test www.lab.test")
    sent = 1_000_003 + box.call(work) + 300_007
    sink.wait_for(sent + 6201)
    assert list(traffic(box.name).items()) == [(API, (sink.connections, sent, 2_000_001)),
                                               (("www.lab.test", PORT, "udp"), (1, 6201, 0))]


def test_a_flow_counts_for_the_latest_name_that_allows_its_port(sandbox):
    a, b, c = (f"{letter}.cdn.lab.test" for letter in "abc")
    box = sandbox(f"{a}:{at.ECHO_PORT} {b}:{at.ECHO_PORT} {c}:22")

    def flows_after(*names):
        for name in names:
            box.call(probes.resolve, name, socket.AF_INET)
        assert box.call(probes.tcp_echo, at.CDN4)
        return {name: amounts[0] for (name, _, _), amounts in traffic(box.name).items()}

    assert flows_after(a, b, c) == {b: 1}
    time.sleep(1)  # grants last whole seconds
    assert flows_after(a, c) == {a: 1, b: 1}
    assert flows_after(a, b) == {a: 1, b: 2}


@pytest.fixture
def big_segments():
    """Lets the host's loopback carry them, and gives the longest packet since it was last asked."""
    def longest():
        sizes = [0]
        with contextlib.suppress(BlockingIOError):
            while True:
                sizes.append(tap.recv_into(bytearray(1), 1, socket.MSG_TRUNC | socket.MSG_DONTWAIT))
        return max(sizes)

    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        tap.bind(("lo", ETH_P_IPV6))
        ip("link set lo gso_max_size 262144")
        yield longest
        ip("link set lo gso_max_size 65536")


def test_ipv6_segments_of_over_64_kib(sandbox, big_segments):
    """The kernel gives them an extension header of its own."""
    size = 8_000_003
    with contextlib.closing(Sink(None)) as sink:
        box = sandbox(f"[::1]:{PORT}", netns="host")
        assert box.call(upload, "::1", size) and big_segments() > 65_575
        process = box.process()
        sent = size + process.call(download, process.keep(probes.connect, "::1", PORT), size)
        sink.wait_for(sent)
    assert big_segments() > 65_575
    assert traffic() == {("::1", PORT, "tcp"): (2, sent, size)} and events() == []


def test_bursts_count_alike_wherever_they_are_read(sandbox, sink):
    """Most packets of a burst go to a running count, which each reader must add."""
    def work():
        with probes.connect("api.lab.test", PORT, kind=socket.SOCK_DGRAM) as datagrams:
            for _ in range(100):
                datagrams.send(bytes(3))
        return upload("api.lab.test", 20_000_000)

    def in_all():
        return int(re.search(r'direction="sent"} (\d+)', postern("metrics").stdout)[1])

    box = sandbox("api.lab.test")
    before = in_all()
    assert box.call(work)
    sink.wait_for(sent := 20_000_300)
    assert sum(count["sent"] for count in running_counts()) > 0
    assert traffic() == {API: (1, 20_000_000, 0), ("api.lab.test", PORT, "udp"): (1, 300, 0)}
    assert [each["sent"] for each in ask(b'{"op": "watch"}')["sandboxes"]] == [sent]
    assert in_all() - before == sent
    postern("detach", box.name)
    assert traffic()[API] == (1, 20_000_000, 0) and running_counts() == []


def test_running_counts_that_a_crash_left_are_freed(daemon, sandbox, sink):
    running = daemon()
    gone, staying = sandbox("api.lab.test"), sandbox("api.lab.test")
    assert gone.call(upload, "api.lab.test", 10)
    left = running_counts()
    assert left and staying.call(upload, "api.lab.test", 5_000_000)
    kept = [count for count in running_counts() if count not in left]
    running.kill()
    (SANDBOX_STATE / f"{left[0]['sandbox']}.json").unlink()
    gone.cgroup.remove()
    running.start()
    assert traffic(staying.name) == {API: (1, 5_000_000, 0)}
    assert [count for count in running_counts() if count not in kept] == []


@pytest.mark.host_only
def test_rows_that_want_one_running_count_stay_apart(sandbox):
    """Among 1,000 rows and 4,096 places, some hundred pairs meet."""
    def work():
        for port in ports:
            with probes.connect(at.WWW4, port, kind=socket.SOCK_DGRAM) as sock:
                for _ in range(4):
                    with contextlib.suppress(ConnectionRefusedError):
                        sent[port] += sock.send(bytes(port % 100))
        return sent

    ports = range(20000, 21000)
    sent = dict.fromkeys(ports, 0)
    sent = sandbox(at.WWW4).call(work)
    assert {port: amounts[1] for (_, port, _), amounts in traffic().items()} == sent
    assert 500 < len(running_counts()) < len(ports)


def test_one_socket_to_many_peers(sandbox, sink):
    def work():
        probes.resolve("api.lab.test")
        with probes.connect(at.WWW4, PORT, kind=socket.SOCK_DGRAM) as sock:
            for _ in range(3):
                sock.sendto(bytes(100), (at.API4, PORT))
                sock.send(bytes(7))

    box = sandbox(f"api.lab.test {at.WWW4}")
    box.call(work)
    sink.wait_for(321)
    assert {host: sent for (host, _, _), (_, sent, _) in traffic().items()} == {
        "api.lab.test": 300, at.WWW4: 21}


@pytest.mark.host_only
def test_what_is_sent_again_counts_once(sandbox, sink, internet):
    def work():
        with probes.connect("api.lab.test", PORT) as sock:
            sock.settimeout(60)
            asked = download(sock, 500_000)
            sock.sendall(bytes(500_000))
            sink_has_all = sock.shutdown(socket.SHUT_WR) or sock.recv(1) == b""
            info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
            return asked, sink_has_all, int.from_bytes(info[100:], "little")

    box = sandbox("api.lab.test")
    lose = ("FORWARD", "-p", "tcp", "-m", "length", "--length", "200:65535", "-m", "statistic",
            "--mode", "nth", "--every", "5", "--packet", "0", "-j", "DROP")
    run("iptables", "-I", *lose)
    run("ip6tables", "-I", *lose)
    try:
        asked, is_whole, retransmitted = box.call(work)
    finally:
        run("iptables", "-D", *lose)
        run("ip6tables", "-D", *lose)
    assert is_whole and retransmitted > 0 and sink.received == asked + 500_000
    assert traffic() == {API: (1, sink.received, 500_000)}


def test_open_reset_and_killed_connections_and_a_restart(daemon, sandbox, sink):
    running = daemon()
    box = sandbox("api.lab.test")
    process = box.process()
    first, second = (process.keep(probes.connect, "api.lab.test", PORT) for _ in range(2))
    sent = process.call(download, first, 70_000) + process.call(download, second, 5)
    assert traffic() == {API: (2, sent, 70_005)}
    running.kill()
    process.call(socket.socket.sendall, first, bytes(11))
    sink.wait_for(sent + 11)
    process.call(reset, first)
    assert "may be missing" in postern("traffic").stderr
    running.start()
    assert traffic() == {API: (2, sent + 11, 70_005)}
    sent += 11 + process.call(download, second, 1000)
    running.kill()
    box.cgroup.remove()
    running.start()
    assert postern_json("list") == [] and traffic(box.name) == {API: (2, sent, 71_005)}
    assert sink.received == sent
    metrics = postern("metrics").stdout
    assert f'postern_traffic_bytes_total{{direction="sent"}} {sent}\n' in metrics
    for name in "rows", "row_numbers":
        assert run("bpftool", "--json", "map", "dump", "pinned", PINS / name).stdout.strip() == "[]"
    assert running_counts() == []


def test_a_stream_counts_for_the_name_that_it_shows(sandbox, sink, upstream):
    def work():
        probes.resolve("twin.lab.test"), probes.resolve("api.lab.test")
        with probes.connect(at.API4, PORT) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.sendall(b"POST / HTTP/1.1\r\nA: b\r\n")
            sock.sendall(b"Host: twin.lab.test\r\n\r\n" + bytes(1000))

    upstream.set("twin.lab.test", "A", at.API4)
    sandbox("api.lab.test twin.lab.test").call(work)
    sink.wait_for(1046)
    assert traffic() == {("twin.lab.test", PORT, "tcp"): (1, 1046, 0)}


def test_local_traffic_and_dns_are_left_out_and_inbound_is_not(sandbox, internet):
    def work():
        with socket.create_server(("127.0.0.1", 7300)), probes.connect("127.0.0.1", 7300) as sock:
            sock.sendall(b"local")
        os.system("dig +tcp api.lab.test >/dev/null")
        return socket.create_server(("", 7301))

    def reply(listener):
        connection = listener.accept()[0]
        connection.sendall(connection.recv(100) * 3)

    box = sandbox("api.lab.test")
    process = box.process()
    listener = process.keep(work)
    with probes.connect(box.address4, 7301) as peer:
        peer.sendall(b"hello")
        process.call(reply, listener)
        assert peer.recv(100) == b"hello" * 3
    [row] = postern_json("traffic")
    assert (row["inbound"], row["port"], row["sent_bytes"], row["received_bytes"]) == (
        True, 7301, 15, 5)


@pytest.mark.host_only
def test_a_flood_of_destinations_is_bounded_and_costs_a_neighbour_no_row(sandbox, sink):
    def flood():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            for port in range(20000, 25000):
                sock.sendto(b"abc", (at.WWW4, port))

    box, neighbour = sandbox(at.WWW4), sandbox("api.lab.test")
    box.call(flood)
    assert neighbour.call(upload, "api.lab.test", 10)
    rows = traffic(box.name)
    assert len(rows) <= 1025 and rows["(others)", 0, "any"][1] >= 3 * (5000 - 1024)
    assert sum(sent for _, sent, _ in rows.values()) == 15000
    assert traffic(neighbour.name) == {API: (1, 10, 0)}


@pytest.mark.host_only
def test_it_outlives_a_container_and_its_runs_add_up(docker):
    for _ in range(2):
        docker.run("--name=agent", *confined("*"), "lab", "sh", "-c", echo("api.lab.test"))
    wait_for(lambda: traffic("agent") == {("api.lab.test", 7, "tcp"): (2, 12, 12)})
    assert "api.lab.test:7/tcp" in postern("traffic").stdout
    assert traffic("--since=1h")
    time.sleep(2.1)
    assert traffic("--since=1s") == {}
    assert postern("traffic", "nobody", check=False).returncode == 1


@pytest.mark.host_only
def test_learn_used_gives_what_the_job_passes_under():
    job = ("--", "sh", "-ec", "for host in api.lab.test x.cdn.lab.test private.lab.test "
           f"{at.WWW4}; do echo hi | busybox nc $host 7 | grep -q hi; done")
    postern("run", "--name=job", "--allow", "api.lab.test+upload=1M *.cdn.lab.test ns.lab.test:53 "
            "private.lab.test+private 198.51.100.16/29 !off.lab.test upload=1G", *job)
    learnt = postern("learn", "job", "--used").stdout
    assert sorted(learnt.splitlines()) == [
        "!api.lab.test+upload=1M", "!off.lab.test", "# ns.lab.test:53  # never used",
        f"{at.WWW4}:7/tcp", "api.lab.test:7/tcp", "private.lab.test:7/tcp+private", "upload=1G",
        "x.cdn.lab.test:7/tcp"]
    postern("run", "--allow", learnt, *job)
