"""What the kernel holds for Postern, as bpftool sees it."""

import json
import re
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


def detach_hooks(cgroup: Path, *hooks: str) -> None:
    programs = programs_on(cgroup)
    for hook in hooks:
        run("bpftool", "cgroup", "detach", cgroup, hook, "id", programs[hook][0])


def occupy_hook(cgroup: Path, scratch: Path, section: str = "cgroup_skb/egress",
                hook: str = "cgroup_inet_egress") -> None:
    """With a program that passes everything, and that the kernel lets no other join."""
    source = f'__attribute__((section("{section}"))) int other(void *context) {{ return 1; }}'
    pin = Path("/sys/fs/bpf/other")
    run("clang", "-target", "bpf", "-O2", "-c", "-xc", "-", "-o", scratch / "other.o", input=source)
    run("bpftool", "prog", "load", scratch / "other.o", pin)
    run("bpftool", "cgroup", "attach", cgroup, hook, "pinned", pin)
    pin.unlink()


def map_entries() -> dict[str, int]:
    return {name: len(json.loads(run("bpftool", "--json", "map", "dump", "pinned",
                                     PINS / name).stdout)) for name in COUNTED_MAPS}


def running_counts() -> list[dict]:
    """Those that are taken."""
    entries = json.loads(run("bpftool", "--json", "map", "dump", "pinned",
                             PINS / "running_counts").stdout)
    return [value for entry in entries if (value := entry["formatted"]["value"])["sandbox"]]


def filters() -> list[tuple]:
    """The places for filters on this namespace's devices, and the priorities of those in them."""
    found: list[tuple] = []
    for queue in json.loads(run("tc", "-json", "qdisc", "show").stdout):
        if queue["kind"] == "clsact":
            found.append((queue["dev"], "clsact"))
            for side in "ingress", "egress":
                # The devices of a removed namespace go some moments after it.
                listed = run("tc", "filter", "show", "dev", queue["dev"], side, check=False).stdout
                found += [(queue["dev"], side, int(priority))
                          for priority in sorted(set(re.findall(r"pref (\d+)", listed)))]
    return found
