"""What `postern top` costs beside a crowd in which every sandbox is refused without pause."""

import contextlib
import itertools
import re
import resource
import socket
import time
from pathlib import Path

from lab import addresses as at
from lab.process import Process
from lab.terminal import Terminal

from . import crowd
from .results import POSTERN, Result, median_of
from .rig import Rig, cpu_ns, progress

WINDOW_S, WINDOWS = 6, 5
FLOOD_MAX = 20_000_000


def _flood(socks: list[socket.socket], seconds: float) -> int:
    """To ever new ports, so that nearly each refusal asks for a row of its own."""
    end, count = time.monotonic() + seconds, 0
    for count, sock in zip(range(FLOOD_MAX), itertools.cycle(socks)):
        with contextlib.suppress(PermissionError):
            sock.sendto(b"", (at.OFF4, 1024 + count % 60_001))
        if time.monotonic() > end:
            break
    return count


def _percent_of_a_cpu(pid: int) -> float:
    before = cpu_ns([pid])
    time.sleep(WINDOW_S)
    return (cpu_ns([pid]) - before) / (WINDOW_S * 1e7)


def top(rig: Rig, members: list[crowd.Member]) -> None:
    def report(title: str, unit: str, samples: list[float], **target: float) -> None:
        rig.findings.results.append(Result(title, unit, {POSTERN: samples}, median_of(samples),
                                           unit if unit == "%" else f" {unit}", **target))

    progress("Watching the crowd")
    for _ in range(20):  # it has just restarted, and looks at each sandbox's connections
        if (unwatched := _percent_of_a_cpu(rig.daemon.pid)) < 1:
            break
    with Process(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))) as flooder, \
            contextlib.closing(Terminal("postern", "top")) as terminal:
        socks = flooder.keep(crowd.open_sockets, members)
        terminal.shows("Standing refusals")
        asked = [_percent_of_a_cpu(rig.daemon.pid) - unwatched for _ in range(2)]
        flooder.start(_flood, socks, WINDOW_S * WINDOWS)
        used = [_percent_of_a_cpu(terminal.pid) for _ in range(WINDOWS)]
        progress(f"{flooder.result() / WINDOW_S / WINDOWS:.0f} refusals a second\n")
        assert int(re.search(r"refusals: 1-\d+ of (\d+)", terminal.screen())[1]) > len(members) / 2
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{terminal.pid}/status").read_text())
    beside = f"with {len(members):,} sandboxes"
    report(f"CPU of `postern top`, {beside} and a flood of refusals", "%", used, at_most=5)
    report("Its peak resident memory", "MiB", [int(peak[1]) / 1024], at_most=32)
    report(f"The daemon's CPU for one `postern top`, {beside}", "%", asked)
