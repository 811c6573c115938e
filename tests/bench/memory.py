"""Reading memory use, in KiB."""

import contextlib
import os
import re
import time
from pathlib import Path

from lab.system import run

# The machine's totals, since cgroup v2 may have no memory controller. Stacks are in VmallocUsed.
KERNEL = ("Slab", "Percpu", "VmallocUsed", "PageTables")


def _fields(path: str) -> dict[str, list[str]]:
    lines = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {key: value.split() for key, _, value in lines}


def of_processes(pids: list[int], field: str) -> int:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, KeyError):  # a compiler may have just ended
            total += int(_fields(f"/proc/{pid}/smaps_rollup")[field][0])
    return total


def of_bpf_objects(pid: int) -> float:
    """The maps and programs that a process holds, less what its resident size counts already."""
    sizes = {}
    for fd in os.listdir(f"/proc/{pid}/fdinfo"):
        info = _fields(f"/proc/{pid}/fdinfo/{fd}")
        if "memlock" in info:
            sizes[str(info.get("map_id")), str(info.get("prog_id"))] = int(info["memlock"][0])
    mapped = re.findall(r"bpf-map\n(?:.*\n)*?Rss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text())
    return sum(sizes.values()) / 1024 - sum(map(int, mapped))


def _cached_proc_entries() -> int:
    """Anything that lists a process's descriptors leaves one for each, until memory is wanted."""
    found = re.search(r"^proc_inode_cache +\d+ +(\d+) +(\d+)", Path("/proc/slabinfo").read_text(),
                      re.MULTILINE)
    return int(found[1]) * int(found[2]) // 1024 if found else 0


def in_all(pids: list[int]) -> int:
    """Only differences mean anything. The pause lets the kernel finish its deferred frees."""
    time.sleep(0.3)
    files = run("du", "--summarize", "/run/postern").stdout
    kernel = _fields("/proc/meminfo")
    return (sum(int(kernel[key][0]) for key in KERNEL) + of_processes(pids, "Pss")
            + int(files.split()[0]) - _cached_proc_entries())
