"""The lab as the benchmark sets it up: the contestants, their loads, and the checks on both."""

import contextlib
import functools
import ipaddress
import itertools
import os
import random
import select
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Optional

from lab import addresses as at, probes
from lab.box import Box
from lab.internet import Internet
from lab.product import Daemon, attach_as_an_engine_does, children, postern
from lab.servers import Server
from lab.stand_in import TOP, StandIn
from lab.system import BUILD, STATE, Cgroup
from lab.upstream import Upstream

from .results import BASELINE, CONTROL, UNFILTERED, Findings, Samples

POLICY = "api.lab.test *.cdn.lab.test *.pool.lab.test"
BASELINE_NAMES = ("api.lab.test", "cdn.lab.test", "pool.lab.test")
GUARDED, NEIGHBOUR = "guarded", "neighbour"  # two more contestants
POOL_NAMES = 100  # n0.pool.lab.test and on, each at its own address; all.pool.lab.test has all
PROBE_PORT = 9999
UNLIMITED = 1_000_000_000
CPUS = sorted(os.sched_getaffinity(0))
LOAD_CPU, FILTER_CPU = CPUS[-1], CPUS[0]


def progress(text: str) -> None:
    print(f"\r\x1b[K{text}" if sys.stderr.isatty() else text, file=sys.stderr, flush=True,
          end="" if sys.stderr.isatty() else "\n")


def timed(*command: Any) -> float:
    """Runs a command that must succeed, and returns its milliseconds."""
    words = [str(word) for word in command]
    said = STATE / "timed.log"
    quiet = [(os.POSIX_SPAWN_OPEN, 1, said, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644),
             (os.POSIX_SPAWN_DUP2, 1, 2)]
    start = time.perf_counter()
    status = os.waitpid(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)[1]
    took = time.perf_counter() - start
    assert status == 0, f"{' '.join(words)} has failed: {said.read_text()}"
    return took * 1000


def cpu_ns(pids: list[int]) -> int:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids)


def set_up_baseline(box: Box) -> float:
    with box.netns.entered():
        return timed(Path(__file__).with_name("baseline"), STATE / f"{box.name}.pid", at.NSD4,
                     *BASELINE_NAMES)


def dnsmasq_of(box: Box) -> int:
    return int((STATE / f"{box.name}.pid").read_text())


def set_up_postern(box: Box) -> float:
    return timed("postern", *box.attach_arguments(), "--allow", POLICY)


def set_up_as_the_runtime_does(box: Box) -> None:
    """With no guard on its devices, which `attach --cgroup` always gives."""
    attach_as_an_engine_does(box, postern("check", "--allow", POLICY).stdout, kind="runtime")


def put_beside_a_followed_container(box: Box) -> None:
    followed = StandIn("docker-{}.scope")
    followed.follow()
    box.cgroup = Cgroup(f"{TOP}/docker-{os.urandom(32).hex()}.scope")


def send_probe() -> int:
    """What bench-load does after a burst."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock, contextlib.suppress(PermissionError):
        sock.sendto(os.getpid().to_bytes(4, sys.byteorder), (at.OFF4, PROBE_PORT))
    return os.getpid()


class Contestant(NamedTuple):
    box: Box
    filters: bool
    pids: list[int]  # that answer its DNS


class Burst(NamedTuple):
    each_ns: float
    p99_ns: float
    cpu_each_ns: float  # spent by the contestant's own processes


class Rig:
    def __init__(self, effort: float) -> None:
        pool = [ipaddress.ip_address("198.18.0.1") + number for number in range(POOL_NAMES)]
        with self.pinned(LOAD_CPU):
            self.internet = Internet("".join(f"n{number}.pool A {address}\nall.pool A {address}\n"
                                             for number, address in enumerate(pool)))
        # Clients name this server, and the filters forward to nsd. With one address for both,
        # conntrack would now and then take a query of dnsmasq's for a client's, and redirect it.
        Upstream(self.internet.netns)
        self.effort = effort
        self.findings = Findings()
        self.daemon = Daemon(upstream=at.NSD4, dns_queries_per_second=UNLIMITED,
                             dns_new_names_per_minute=UNLIMITED)
        self._off_list = self.far_end(socket.SOCK_DGRAM, PROBE_PORT, at.OFF4)
        self._contestants: dict[str, Contestant] = {}

    @staticmethod
    @contextlib.contextmanager
    def pinned(cpu: int, *others: int) -> Iterator[None]:
        """Holds this process, what it starts, and `others` to one CPU."""
        for pid in (0, *others):
            os.sched_setaffinity(pid, {cpu})
        yield
        for pid in (0, *others):
            os.sched_setaffinity(pid, CPUS)

    @functools.cache
    def far_end(self, kind: int, port: int, address: str = at.API4) -> socket.socket:
        sock = Server(self.internet.netns).bind(kind, address, port)
        if kind == socket.SOCK_STREAM:
            sock.listen(1024)
        return sock

    def postern_pids(self) -> list[int]:
        return [self.daemon.pid, self.daemon.resolver_pid()]

    def all_postern_pids(self) -> list[int]:
        """With the compilers and the recorder, which come and go."""
        found = [self.daemon.pid]
        for pid in found:
            found += children(pid)
        return found

    def contestants(self, *names: str) -> dict[str, Contestant]:
        """CONTROL is a second unfiltered box, which shows what the method can tell apart."""
        for name in names:
            if name not in self._contestants:
                self._contestants[name] = self._new_contestant(name)
        return {name: self._contestants[name] for name in names}

    def detach_all(self) -> None:
        """And starts a new daemon, so that memory which the old one has freed hides no growth."""
        postern("detach", "--all")
        self._contestants.clear()
        self.daemon.restart()

    def _new_contestant(self, name: str) -> Contestant:
        box, pids = Box(), []
        if name == BASELINE:
            set_up_baseline(box)
            pids = [dnsmasq_of(box)]
        elif name == NEIGHBOUR:
            put_beside_a_followed_container(box)
        elif name not in (UNFILTERED, CONTROL):
            (set_up_postern if name == GUARDED else set_up_as_the_runtime_does)(box)
            pids = self.postern_pids()
        self.check(box, bool(pids))
        return Contestant(box, bool(pids), pids)

    def check_probe(self, pid: int, filters: bool) -> None:
        """Fails unless the off-list host got that process's datagram just when it should."""
        arrived = select.select([self._off_list], [], [], 0 if filters else 5)[0]
        sender = int.from_bytes(self._off_list.recv(4), sys.byteorder) if arrived else None
        assert sender == (None if filters else pid), \
            "a filter let a packet through" if arrived else "the off-list host is out of reach"

    def check(self, box: Box, filters: bool = True) -> None:
        with box.process() as process:
            assert process.call(probes.tcp_echo, "api.lab.test", family=socket.AF_INET)
            self.check_probe(process.call(send_probe), filters)

    def rounds(self, usual: int) -> int:
        return max(3, round(usual * self.effort))

    def interleave(self, title: str, usual_rounds: int,
                   runners: dict[str, Callable[[], Any]]) -> dict[str, list]:
        """Runs each once a round, in an order drawn anew, after a round that is not counted."""
        progress(f"{title}: {self.rounds(usual_rounds)} rounds")
        dice = random.Random(title)
        samples: dict[str, list] = {name: [] for name in runners}
        for _ in range(1 + self.rounds(usual_rounds)):
            for name in dice.sample(list(runners), len(runners)):
                samples[name].append(runners[name]())
        return {name: each[1:] for name, each in samples.items()}

    def race(self, title: str, usual_rounds: int, contestants: dict[str, Contestant],
             load: "Load") -> dict[str, list[Burst]]:
        serving = set(itertools.chain(*(each.pids for each in contestants.values())))
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.pinned(FILTER_CPU, *serving))
            runners = {name: stack.enter_context(load.running(self, contestant))
                       for name, contestant in contestants.items()}
            return self.interleave(title, usual_rounds, runners)


class Load(NamedTuple):
    measure: str
    count: int
    port: int
    kind: Optional[int]  # of the far end's socket; None for DNS
    arguments: tuple = ()
    warm_up: int = 0  # operations before each burst

    def _ask(self, rig: Rig, process: subprocess.Popen, filters: bool, count: int) -> list[int]:
        process.stdin.write(f"{count}\n")
        assert select.select([process.stdout], [], [], 60)[0], "the load generator is stuck"
        *times, off_list_resolved = map(int, process.stdout.readline().split())
        assert not (filters and off_list_resolved), "a filter let a name through"
        rig.check_probe(process.pid, filters)
        return times

    @contextlib.contextmanager
    def running(self, rig: Rig, contestant: Contestant) -> Iterator[Callable[[], Burst]]:
        def burst() -> Burst:
            if self.warm_up:
                self._ask(rig, process, contestant.filters, self.warm_up)
            before = cpu_ns(contestant.pids)
            took, p99 = self._ask(rig, process, contestant.filters, self.count)
            return Burst(took / self.count, p99, (cpu_ns(contestant.pids) - before) / self.count)

        fds = [rig.far_end(self.kind, self.port).fileno()] if self.kind else []
        with contestant.box.popen(
                BUILD / "bench-load", self.measure, at.API4 if fds else at.UPSTREAM4, self.port,
                fds[0] if fds else -1, at.OFF4, *self.arguments, pass_fds=fds, text=True, bufsize=1,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            os.sched_setaffinity(process.pid, {LOAD_CPU})
            try:
                yield burst
            finally:
                process.kill()


def pick(bursts: dict[str, list[Burst]], value: Callable[[Burst], float]) -> Samples:
    return {name: [value(burst) for burst in each] for name, each in bursts.items()}
