"""What Postern's own commands and processes cost."""

import functools
import ipaddress
import time
from pathlib import Path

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
    pids = rig.postern_pids()
    time.sleep(0.5)
    before = cpu_ns(pids)
    time.sleep(IDLE_SECONDS)
    busy = [(cpu_ns(pids) - before) / 1e6]
    size = [(memory.of_processes(pids, "Rss") + memory.of_bpf_objects(rig.daemon.pid)) / 1024]
    rig.findings.results += [
        Result("Daemon and resolver with no sandbox, maps included", "MiB", {POSTERN: size},
               median_of(size), " MiB", at_most=16),
        Result(f"Their CPU time in {IDLE_SECONDS} idle seconds", "ms", {POSTERN: busy},
               median_of(busy), " ms", at_most=0)]


def time_set_up(rig: Rig, contestant: str) -> float:
    """In a new box, which it checks and removes."""
    box = Box()
    time.sleep(0.03)  # for the kernel to finish with this box's links, and the last one's
    took = (set_up_baseline if contestant == BASELINE else set_up_postern)(box)
    rig.check(box)
    if contestant == BASELINE:
        end_process(dnsmasq_of(box))
    else:
        postern("detach", box.name)
    box.remove()
    return took


def attach(rig: Rig) -> None:
    samples = rig.interleave("Set-up", 30, {name: functools.partial(time_set_up, rig, name)
                                            for name in (BASELINE, POSTERN)})
    rig.findings.results.append(Result(
        "`postern attach --cgroup`, the whole command", "ms", samples,
        median_of(paired(samples, POSTERN, BASELINE)), "× baseline", at_most=0.05))


def _write_policy(entries: int) -> Path:
    """Names, wildcards and ranges in equal parts, beside the entries that the loads use."""
    lines = POLICY.split()
    for number in range(entries - len(lines)):
        lines.append((f"host{number}.site{number % 97}.lab.test:443", f"*.zone{number}.lab.test",
                      f"{ipaddress.ip_address('198.20.0.0') + 4 * number}/30")[number % 3])
    path = STATE / f"policy-{entries}.txt"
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
    files = {SMALL: _write_policy(6000), LARGE: _write_policy(60000)}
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
