"""From a restart until it is attached again, nothing of an attached container leaves."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

import pytest

from containers import CONFIG
from lab import addresses as at, probes, ways
from lab.kernel import PINS, programs_on
from lab.product import daemon_pid, end_process, postern
from lab.stand_in import RECORDS, TOP, StandIn
from lab.system import CGROUPS, Cgroup, wait_for

SENDS = (ways.tcp, ways.tcp6, ways.udp, ways.udp6, ways.fast_open, ways.ping, ways.mptcp, ways.raw)


@pytest.fixture
def container(internet, clean_slate):
    made = []
    yield lambda place="docker-{}.scope": made.append(StandIn(place)) or made[-1]
    for each in made:
        each.remove()
    shutil.rmtree(RECORDS, ignore_errors=True)
    for directory, _, _ in os.walk(CGROUPS / TOP, topdown=False):
        os.rmdir(directory)


def try_every_way():
    probes.TIMEOUT = ways.TIMEOUT = 0.01
    socket.setdefaulttimeout(0.01)
    for send in SENDS:
        with contextlib.suppress(OSError):
            send(at.OFF4, at.OFF6)


@pytest.mark.parametrize("place", ["docker-{}.scope", "{}", "pod/libpod-{}"])
def test_only_the_followed_container_is_held(container, witness, place):
    followed, neighbour = container(place), container(place)
    followed.follow()
    assert followed.call(probes.tcp_echo, at.API4)
    followed.restart()
    followed.call(try_every_way)
    followed.cgroup = Cgroup(f"{followed.place}/below")
    followed.call(try_every_way)
    assert witness.packets(at.OFF4, at.OFF6) == []
    neighbour.call(try_every_way)
    assert {packet.protocol for packet in witness.packets(at.OFF4)} == {1, 6, 17, 253}
    wait_for(lambda: neighbour.call(ways.udp6, at.OFF4, at.OFF6) or witness.packets(at.OFF6))
    followed.cgroup.remove()
    followed.cgroup.path = CGROUPS / followed.place


def test_a_server_starts_and_a_connection_waits_for_the_policy(container, witness):
    def begin(address):
        sock = socket.socket()
        sock.setblocking(False)
        sock.connect_ex((address, at.ECHO_PORT))
        sock.settimeout(probes.TIMEOUT)
        return sock

    followed = container()
    followed.follow()
    followed.restart()
    with followed.process() as process:
        listener = process.keep(socket.create_server, ("", 8080))
        listed, _ = process.keep(begin, at.API4), process.keep(begin, at.OFF4)
        assert witness.packets(at.API4, at.OFF4) == []
        followed.follow(again=True, fresh=False)
        assert process.call(probes.echoes, listed) and witness.packets(at.OFF4) == []
        with probes.connect(followed.address4, 8080):
            assert process.call(lambda sock: sock.accept()[1][0], listener) == at.GATEWAY4
    postern("detach", followed.name)
    assert programs_on(CGROUPS / TOP) == {} and not Path("/var/lib/postern/held").exists()
    followed.restart()
    assert followed.call(probes.tcp_echo, at.OFF4)


def test_it_stays_held_while_its_record_cannot_be_looked_at(container, sandbox, witness):
    followed, neighbour = container(), container()
    followed.follow()
    record, = RECORDS.iterdir()
    record.unlink()
    record.symlink_to(record)
    postern("detach", sandbox().name)  # after which the daemon looks which records are gone
    followed.restart()
    followed.call(try_every_way)
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert neighbour.call(probes.tcp_echo, at.OFF4)


def reboot(*containers):
    """Takes away all that a reboot would, and leaves the daemon down."""
    end_process(daemon_pid())
    for each in containers:
        each.cgroup.remove()
    (CGROUPS / TOP).rmdir()
    shutil.rmtree(PINS.parent)
    shutil.rmtree("/run/postern")


@pytest.mark.host_only
def test_it_is_held_after_a_reboot_though_the_daemon_cannot_start(container, witness):
    followed, neighbour = container(), container()
    followed.follow()
    reboot(followed, neighbour)
    CONFIG.write_text("no such key = 1\n")
    assert postern("daemon", check=False).returncode == 2
    followed.restart()
    neighbour.restart()
    followed.call(try_every_way)
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert wait_for(lambda: neighbour.call(probes.tcp_echo, at.OFF4), "the neighbour")


@pytest.mark.host_only
def test_all_are_held_after_a_reboot_until_the_records_can_be_listed(container, sandbox, witness):
    followed, neighbour = container(), container()
    followed.follow()
    reboot(followed, neighbour)
    aside = RECORDS.rename(RECORDS.with_name("aside"))
    RECORDS.symlink_to(RECORDS)
    try:
        CONFIG.write_text("no such key = 1\n")
        assert f"cannot list {RECORDS}" in postern("daemon", check=False).stderr
        CONFIG.unlink()
        followed.restart()
        neighbour.restart()
        postern("detach", sandbox().name)  # after which the daemon looks which records are gone
        for each in followed, neighbour:
            each.call(try_every_way)
        assert witness.packets(at.OFF4, at.OFF6) == []
    finally:
        RECORDS.unlink()
        aside.rename(RECORDS)
    end_process(daemon_pid())
    sandbox()
    followed.call(try_every_way)
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert wait_for(lambda: neighbour.call(probes.tcp_echo, at.OFF4), "the neighbour")
