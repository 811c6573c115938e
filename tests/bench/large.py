"""A thousand sandboxes with long policies, and a log that is full."""

import json
import shutil
from pathlib import Path

from lab.product import attach_as_an_engine_does, postern
from lab.system import STATE, run

from . import crowd, memory
from .density import gather_used, restarts
from .operations import write_policy
from .results import POSTERN, Result, median_of, ratio_of_medians
from .rig import POLICY, Rig, progress, timed

SANDBOXES, ENTRIES, POLICIES = 1000, 2000, 10
FIRST_MEMBER = 3000
LOG = Path("/var/log/postern")
FULL_BYTES, NAMES = 61 << 20, 16


def normal_form(path: Path) -> str:
    return postern("check", "--policy", path).stdout


def large(rig: Rig) -> None:
    def confine(policies: list[str]) -> None:
        progress(f"Confining {SANDBOXES} sandboxes")
        for number, member in enumerate(members):
            attach_as_an_engine_does(member, policies[number % len(policies)])
        crowd.visit(members)

    rig.detach_all()
    members = gather_used(FIRST_MEMBER, FIRST_MEMBER + SANDBOXES)
    policies = [normal_form(write_policy(ENTRIES, variant)) for variant in range(POLICIES)]
    before = memory.in_all(rig.all_postern_pids())
    confine(policies)
    size = [(memory.in_all(rig.all_postern_pids()) - before) / SANDBOXES]
    long = restarts(rig, members)
    postern("detach", "--all")
    confine([POLICY])
    short = restarts(rig, members)
    rig.detach_all()
    which = f"{SANDBOXES:,} sandboxes and {POLICIES} policies of {ENTRIES:,} entries"
    rig.findings.results += [
        Result(f"Memory per idle sandbox, with {which}", "KiB", {POSTERN: size}, median_of(size),
               " KiB", at_most=32),
        Result(f"Restart until all answer DNS, with {which}", "s", {POSTERN: long, "short": short},
               ratio_of_medians(long, short), "× 3 entries", at_most=2)]


def _record(sandbox: str, number: int, **fields: object) -> str:
    return json.dumps({"format": 1,
                       "time": f"2026-01-01T00:00:{number // 10 ** 6:02}.{number % 10 ** 6:06}Z",
                       "sandbox": sandbox, "run": "00000000-1", **fields},
                      separators=(",", ":")) + "\n"


def _refusal(sandbox: str, number: int, host: int) -> str:
    return _record(sandbox, number, verdict="deny", reason="port-not-listed", stage="flow",
                   name=f"h{host}.lab.test",
                   address=f"198.18.{host >> 8 & 255}.{host & 255}", port=80, protocol="tcp",
                   pid=1000, comm="curl",
                   suggest=f"h{host}.lab.test:80/tcp")


def _traffic(name: str, number: int) -> str:
    when = "2026-01-01T00:00:00.000000Z"
    return _record(name, number, rows=[
        {"name": f"h{number}-{row}.lab.test", "address": "192.0.2.1", "port": 443,
         "protocol": "tcp", "connections": 1,
         "sent_bytes": row * number, "received_bytes": 0, "first": when, "last": when}
        for row in range(1024)])


def fill_log(kind: str, times: int) -> None:
    """With 33 different refusals; or as one run, or as traffic, with no host in it twice."""
    shutil.rmtree(LOG / kind)
    (LOG / kind).mkdir()
    share = FULL_BYTES * times // NAMES
    for name in (f"full{number}" for number in range(1 if kind == "runs" else NAMES)):
        if kind == "traffic":
            for number in range(share // len(_traffic(name, 1))):
                (LOG / kind / f"{name}@{number}.json").write_text(_traffic(name, number))
            continue
        count = share // len(_refusal(name, 0, 1000)) // (2 if kind == "runs" else 1)
        tenth = [_refusal(name, number, number if kind == "runs"
                          else number % (2 + (name == "full0")))
                 for number in range(count if kind == "runs" else count // times)]
        (LOG / kind / f"{name}.jsonl").write_text("".join(tenth) * (count // len(tenth)))


def logs(rig: Rig) -> None:
    """The daemon is stopped, or it would trim the log."""
    def measure(kind: str, times: int, *command: str) -> tuple[float, float]:
        fill_log(kind, times)
        took = timed("time", "-f", "%M", "-o", STATE / "peak", "sh", "-c",
                     'exec "$@" >/dev/null', "-",
                     "postern", *command)
        return took / 1000, int((STATE / "peak").read_text()) / 1024

    rig.daemon.stop()
    for kind, *command in ("events", "log"), ("traffic", "traffic"), ("runs", "learn", "full0"):
        progress(f"postern {command[0]}")
        (took, peak), (took_more, peak_more) = (measure(kind, times, *command) for times in (1, 10))
        size, growth = [max(peak, peak_more)], [took_more / took / 10]
        rig.findings.results += [
            Result(f"`postern {command[0]}` on a full log and on ten times that, memory", "MiB",
                   {POSTERN: size},
                   median_of(size), " MiB", at_most=32),
            Result(f"`postern {command[0]}` on ten times a full log, time per byte", "s",
                   {POSTERN: [took_more]},
                   median_of(growth), "× a full log's", at_most=1.5)]
        run("find", LOG / kind, "-type", "f", "-delete")
    rig.daemon.start()
