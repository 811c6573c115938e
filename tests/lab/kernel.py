"""What the kernel holds for Postern, as bpftool sees it."""

import json
from pathlib import Path

from .system import run

PINS = Path("/sys/fs/bpf/postern/v1")
COUNTED_MAPS = ("address_rules", "name_rules", "more_rules", "tallies", "grants", "names")


def programs_on(cgroup: Path) -> dict[str, list[int]]:
    """The ids of the programs on each hook."""
    found: dict[str, list[int]] = {}
    for program in json.loads(run("bpftool", "--json", "cgroup", "show", cgroup).stdout.strip()
                              or "[]"):
        found.setdefault(program["attach_type"], []).append(program["id"])
    return found


def map_entries() -> dict[str, int]:
    return {name: len(json.loads(run("bpftool", "--json", "map", "dump", "pinned",
                                     PINS / name).stdout)) for name in COUNTED_MAPS}
