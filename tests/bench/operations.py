"""What Postern's own commands and processes cost."""

import contextlib
import functools
import ipaddress
import time
from pathlib import Path
from typing import Callable, Iterator

from lab.box import Box
from lab.product import end_process, postern
from lab.system import STATE

from . import memory
from .results import BASELINE, POSTERN, Result, median_of, paired
from .rig import POLICY, Rig, cpu_ns, dnsmasq_of, pick, progress, set_up_baseline, set_up_postern
from .rig import timed
from .traffic import AT_A_TIME, CONNECT, SOCKET_LOADS, dns_load, race_sockets

IDLE_SECONDS = 5
SMALL, LARGE = "6,000 entries", "60,000 entries"


def idle(rig: Rig) -> None:
    """Comes first, while there is no sandbox."""
    progress(f"Idle: {IDLE_SECONDS} seconds")
    pids = rig.all_postern_pids()
    time.sleep(0.5)
    before = cpu_ns(pids)
    time.sleep(IDLE_SECONDS)
    busy = [(cpu_ns(pids) - before) / 1e6]
    size = [(memory.of_processes(pids, "Rss") + memory.of_bpf_objects(rig.daemon.pid)) / 1024]
    rig.findings.results += [
        Result("All processes with no sandbox, maps included", "MiB", {POSTERN: size},
               median_of(size), " MiB", at_most=16),
        Result(f"Their CPU time in {IDLE_SECONDS} idle seconds", "ms", {POSTERN: busy},
               median_of(busy), " ms", at_most=0)]


@contextlib.contextmanager
def setting_up(rig: Rig, contestant: str, usual_rounds: int) -> Iterator[Callable[[], float]]:
    """Each call confines and checks a new box. None is made or removed between the calls."""
    def set_up() -> float:
        box = next(fresh)
        time.sleep(0.02)
        took = (set_up_baseline if contestant == BASELINE else set_up_postern)(box)
        rig.check(box)
        return took

    boxes = [Box() for _ in range(1 + rig.rounds(usual_rounds))]
    fresh = iter(boxes)
    yield set_up
    for box in boxes:
        if contestant == BASELINE:
            end_process(dnsmasq_of(box))
        box.remove()


def attach(rig: Rig) -> None:
    with setting_up(rig, BASELINE, 30) as baseline, setting_up(rig, POSTERN, 30) as ours:
        samples = rig.interleave("Set-up", 30, {BASELINE: baseline, POSTERN: ours})
    rig.findings.results.append(Result(
        "`postern attach --cgroup`, the whole command", "ms", samples,
        median_of(paired(samples, POSTERN, BASELINE)), "× baseline", at_most=0.05))


def write_policy(entries: int, variant: int = 0) -> Path:
    """Names, wildcards and ranges in equal parts, beside the entries that the loads use."""
    lines = POLICY.split()
    for number in range(variant * entries, (variant + 1) * entries - len(lines)):
        lines.append((f"host{number}.site{number % 97}.lab.test:443", f"*.zone{number}.lab.test",
                      f"{ipaddress.ip_address('198.20.0.0') + 4 * number}/30")[number % 3])
    path = STATE / f"policy-{entries}-{variant}.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


def policies(rig: Rig) -> None:
    def load(name: str) -> float:
        box = contestants[name].box
        postern("update", box.name, "--allow", POLICY)
        time.sleep(0.2)  # for the daemon to delete the old rules
        took = timed("postern", "update", box.name, "--policy", files[name])
        rig.check(box)
        return took

    contestants = rig.contestants(SMALL, LARGE)
    files = {SMALL: write_policy(6000), LARGE: write_policy(60000)}
    loading = rig.interleave("Loading policies", 9,
                             {name: functools.partial(load, name) for name in files})
    connecting = race_sockets(rig, "Connecting under them", SOCKET_LOADS[CONNECT][0], *files)
    resolving = pick(rig.race("Resolving under them", 40, contestants, dns_load(True, AT_A_TIME)),
                     lambda burst: burst.cpu_each_ns / 1000)
    for what, unit, samples, at_most in (("`postern update`", "ms", loading, 12),
                                         (CONNECT, "µs", connecting, 1.2),
                                         ("CPU per cached DNS answer", "µs", resolving, 1.2)):
        rig.findings.results.append(Result(
            f"{what}, {LARGE}", unit, {POSTERN: samples[LARGE], SMALL: samples[SMALL]},
            median_of(paired(samples, LARGE, SMALL)), f"× {SMALL}", at_most=at_most))
    for contestant in contestants.values():
        postern("detach", contestant.box.name)
