"""How the costs grow with the number of sandboxes. It comes last, and leaves its crowd behind."""

import resource
import statistics
import time
from typing import Callable

from lab.process import Process
from lab.product import end_process, postern, postern_json

from . import crowd, memory, watching
from .results import BASELINE, POSTERN, UNFILTERED, Result, Samples
from .results import median_of, paired, ratio_of_medians
from .rig import POOL_NAMES, Rig, dnsmasq_of, progress, set_up_as_the_runtime_does
from .rig import set_up_baseline, set_up_postern, timed
from .traffic import CONNECT, SOCKET_LOADS, race_sockets

SANDBOXES, WEIGHED_AT, BASELINES = 2000, 1000, 100
STEPS = 10
FIRST_UNGUARDED = 8000  # past the members of the other groups
MEMORY, SET_UP = "Memory of all sandboxes (MiB)", "Setting up one more (ms)"
CONNECTING = "TCP connect and close (× unfiltered)"


def _socket_costs(rig: Rig) -> dict[str, Samples]:
    return {title: race_sockets(rig, title, load, UNFILTERED, POSTERN)
            for title, (load, _) in SOCKET_LOADS.items()}


def _attach_costs(rig: Rig, spare: crowd.Member) -> Samples:
    """Beside a command that only starts, to cancel changes of the machine's speed."""
    def attach() -> float:
        time.sleep(0.01)
        took = set_up_postern(spare)
        crowd.visit([spare])
        postern("detach", spare.name)
        return took

    def start() -> float:
        time.sleep(0.01)
        return timed("postern", "--version")

    return rig.interleave("One more", 80, {POSTERN: attach, "start": start})


def _plot_connect(rig: Rig, contestant: str, count: int) -> None:
    samples = race_sockets(rig, f"{CONNECT} beside {count} sandboxes", SOCKET_LOADS[CONNECT][0],
                           UNFILTERED, contestant, rounds=150)
    rig.findings.plot(CONNECTING, contestant, count,
                      statistics.median(paired(samples, contestant, UNFILTERED)))


def _confine(rig: Rig, contestant: str, members: list[crowd.Member], step: int,
             pids: Callable[[int], list[int]]) -> list[float]:
    """Confines and uses them, `step` at a time. Returns the KiB per sandbox of each step."""
    set_up = set_up_baseline if contestant == BASELINE else set_up_postern
    sizes = []
    for done in range(0, len(members), step):
        progress(f"Confining with {contestant}: {done} of {len(members)}")
        before = memory.in_all(pids(done))
        times = [set_up(each) for each in members[done:done + step]]
        crowd.visit(members[done:done + step])
        sizes.append((memory.in_all(pids(done + step)) - before) / step)
        rig.findings.plot(MEMORY, contestant, done + step, sum(sizes) * step / 1024)
        rig.findings.plot(SET_UP, contestant, done + step, statistics.median(times))
        if len(sizes) % 5 == 0:
            _plot_connect(rig, contestant, done + step)
    return sizes


def gather_used(first: int, end: int) -> list[crowd.Member]:
    """Namespaces and cgroups are a container's cost, so they are made and used beforehand."""
    members = []
    for start in range(first, end, 250):
        progress(f"Making namespaces: {start - first} of {end - first}")
        members += crowd.gather(start, min(start + 250, end))
    crowd.visit(members, confined=False)
    return members


def _weigh_baseline(rig: Rig) -> list[float]:
    """They stay, since memory that they freed would hide what Postern takes next."""
    members = gather_used(1 + SANDBOXES, 1 + SANDBOXES + BASELINES)
    _plot_connect(rig, BASELINE, 1)
    return _confine(rig, BASELINE, members, BASELINES // STEPS,
                    lambda done: [dnsmasq_of(each) for each in members[:done]])


def _weigh_unguarded(rig: Rig) -> Result:
    """They are members of their own, since a detached one would keep some of what is weighed."""
    members = gather_used(FIRST_UNGUARDED, FIRST_UNGUARDED + WEIGHED_AT)
    step, sizes = WEIGHED_AT // STEPS, []
    for done in range(0, WEIGHED_AT, step):
        progress(f"Confining with no guard: {done} of {WEIGHED_AT}")
        before = memory.in_all(rig.all_postern_pids())
        for each in members[done:done + step]:
            set_up_as_the_runtime_does(each)
        crowd.visit(members[done:done + step])
        sizes.append((memory.in_all(rig.all_postern_pids()) - before) / step)
    rig.detach_all()
    return Result(f"Memory per idle sandbox of the runtime, kernel included, at {WEIGHED_AT:,}",
                  "KiB", {POSTERN: sizes}, median_of(sizes), " KiB", at_most=32)


def restarts(rig: Rig, members: list[crowd.Member]) -> list[float]:
    def restart() -> float:
        resolver = rig.daemon.resolver_pid()
        rig.daemon.kill()
        end_process(resolver)
        time.sleep(0.5)
        start = time.monotonic()
        rig.daemon.start(wait=False)
        took = asker.call(crowd.await_answers, socks) - start
        rig.daemon.await_ready()
        crowd.visit(members[::100])
        return took

    with Process(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))) as asker:
        socks = asker.keep(crowd.open_sockets, members)
        return rig.interleave("Restarts", 5, {POSTERN: restart})[POSTERN]


def density(rig: Rig) -> None:
    results = rig.findings.results
    results.append(_weigh_unguarded(rig))
    spare, *members = gather_used(0, 1 + SANDBOXES)
    alone, first_attach = _socket_costs(rig), _attach_costs(rig, spare)
    baseline_sizes = _weigh_baseline(rig)
    _plot_connect(rig, POSTERN, 1)
    sizes = _confine(rig, POSTERN, members, WEIGHED_AT // STEPS, lambda _: rig.all_postern_pids())
    results.append(Result(
        f"Memory per idle sandbox, kernel included, at {WEIGHED_AT:,}", "KiB",
        {BASELINE: baseline_sizes, POSTERN: sizes[:STEPS]}, median_of(sizes[:STEPS]), " KiB",
        at_most=32))

    progress("Filling the grants")
    crowd.visit(members, "all.pool.lab.test")
    grants = sum(sandbox["grants"] for sandbox in postern_json("list"))
    assert grants >= SANDBOXES * POOL_NAMES, f"only {grants} grants"
    crowded = f"with {SANDBOXES:,} sandboxes and {SANDBOXES * POOL_NAMES:,} grants"
    for title, samples in _socket_costs(rig).items():
        figure = ratio_of_medians(*(paired(each, POSTERN, UNFILTERED)
                                    for each in (samples, alone[title])))
        results.append(Result(f"{title}, {crowded}", "µs", samples, figure, "× one sandbox",
                              at_most=1.05))
    last_attach = _attach_costs(rig, spare)
    figure = ratio_of_medians(*(paired(each, POSTERN, "start")
                                for each in (last_attach, first_attach)))
    results.append(Result(f"`postern attach --cgroup`, {crowded}", "ms", last_attach, figure,
                          "× the first", at_most=1.1))
    times = restarts(rig, members)
    results.append(Result(f"Restart until all answer DNS, {crowded}", "s", {POSTERN: times},
                          median_of(times), " s", at_most=1.0))
    watching.top(rig, members)
