"""postern-compiler: what it may do, and what is left when it dies or hangs."""

import concurrent.futures
import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from lab import addresses as at, probes
from lab.product import compilers, end_process, postern, postern_json
from lab.system import wait_for

COMPILER_ID = 60918


def status_of(pid):
    with contextlib.suppress(OSError):
        return dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    return {}


def ticks_of(pid):
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().split()[13])
    return 0


def waiting_compilers(running):
    def settled():
        found = compilers(running.pid)
        filters = [int(status_of(pid).get("Seccomp_filters", 0)) for pid in found]
        return len(found) == 2 and filters[1] > filters[0] and found

    return wait_for(settled, "a compiler to wait for the next request")


def test_each_request_has_a_process_of_its_own_without_privilege(daemon, sandbox):
    running = daemon()
    assert compilers(running.pid) == []
    box = sandbox("api.lab.test")
    server, first = waiting_compilers(running)
    for status in map(status_of, (server, first)):
        assert status["Uid"].split() == status["Gid"].split() == [str(COMPILER_ID)] * 4
        assert status["Groups"].split() == []
        assert {int(status[f"Cap{each}"], 16) for each in ("Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (int(status["Seccomp"]), int(status["NoNewPrivs"])) == (2, 1)
    assert sorted(os.listdir(f"/proc/{first}/fd")) == ["0", "1", "2", "3"]
    postern("allow", box.name, "www.lab.test")
    wait_for(lambda: first not in compilers(running.pid), "the first to end with its request")
    assert waiting_compilers(running)[0] == server
    assert int(status_of(running.pid)["Threads"]) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_compilers_that_are_gone_are_replaced(daemon, sandbox, witness, how):
    running, box = daemon(), sandbox("api.lab.test www.lab.test")
    for pid in reversed(gone := waiting_compilers(running)):
        os.kill(pid, how)
    neighbour = sandbox("www.lab.test")
    postern("revoke", box.name, "api.lab.test")
    assert not box.call(probes.passes, at.API4) and witness.packets(at.API4) == []
    assert neighbour.call(probes.tcp_echo, "www.lab.test")
    wait_for(lambda: not set(gone) & set(compilers(running.pid)), "the old ones to end")


def test_a_request_that_hangs_or_dies_opens_nothing_and_holds_up_nobody(daemon, sandbox, witness,
                                                                        tmp_path):
    # Each of these is tried against each of the ceiling's, which takes many seconds.
    patterns = "".join(f"*{number}*.cdn.lab.test\n" for number in range(60000))
    (ceiling := tmp_path / "ceiling").write_text(patterns + f"*.lab.test\n{at.OFF4}\n")
    (wider := tmp_path / "wider").write_text(patterns + at.OFF4)
    running, box = daemon(ceiling=ceiling), sandbox("api.lab.test")

    def busy():
        return [pid for pid in compilers(running.pid)[1:] if ticks_of(pid) > 150]

    with subprocess.Popen(["postern", "update", box.name, "--policy", wider], text=True,
                          stderr=subprocess.PIPE) as update:
        [first] = wait_for(busy, "the compiler to be at work", timeout=60)
        os.kill(first, signal.SIGSTOP)
        neighbour = sandbox("www.lab.test")
        postern("allow", neighbour.name, "api.lab.test")
        assert neighbour.call(probes.tcp_echo, "api.lab.test") and update.poll() is None
        ended = {first}
        end_process(first)
        while update.poll() is None:
            for pid in set(compilers(running.pid)[1:]) - ended:
                if ticks_of(pid) > 5:
                    ended.add(pid)
                    end_process(pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                update.wait(0.02)
        assert update.returncode == 1 and "nothing was changed" in update.stderr.read()
    assert postern_json("show", box.name)["rules"] == ["api.lab.test"]
    assert not box.call(probes.passes, at.OFF4) and witness.packets(at.OFF4) == []
    postern("allow", box.name, at.OFF4)
    assert box.call(probes.tcp_echo, at.OFF4) and witness.packets(at.OFF4)


def test_edits_of_one_sandbox_at_once_all_count(daemon, sandbox):
    running, box = daemon(), sandbox("api.lab.test")
    names = [f"n{number}.cdn.lab.test" for number in range(24)]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda name: postern("allow", box.name, name), names))
    running.restart()
    assert sorted(postern_json("show", box.name)["rules"]) == sorted(["api.lab.test", *names])
