"""Real Docker containers."""

import concurrent.futures
import functools
import socket
import time

from lab import addresses as at
from lab.engines import IMAGE, Docker
from lab.product import postern, postern_json
from lab.system import wait_for

from .operations import setting_up
from .results import BASELINE, POSTERN, UNFILTERED, Result, median_of, paired
from .rig import Rig, progress, timed

CROWD = 100
RESTARTED = 30
CONFINED = ("--runtime", "postern", "--env", "AGENT_ALLOWED_EGRESS=api.lab.test")
REACH = "nc {} 7 -e true 2>/dev/null"
CHECK = f"{REACH.format('api.lab.test')} && ! {REACH.format(at.OFF4)}"


def _run(rig: Rig, docker: Docker) -> None:
    """The command is the check: plain runc must reach the off-list host, and Postern must not."""
    def run(*options: str, script: str) -> float:
        return timed("docker", "run", "--rm", *options, IMAGE, "sh", "-c", script)

    reach = REACH.format(at.OFF4)
    samples = rig.interleave("docker run", 50, {
        UNFILTERED: functools.partial(run, script=f"{reach}; [ $? = 0 ]"),
        POSTERN: functools.partial(run, *CONFINED, script=f"{reach}; [ $? = 1 ]")})
    rig.findings.results.append(Result(
        "`docker run` with the runtime", "ms", samples,
        median_of(paired(samples, POSTERN, UNFILTERED)), "× plain runc", at_most=1.05))


def _attach(rig: Rig, docker: Docker) -> None:
    def engines_reply() -> float:
        time.sleep(0.03)
        with socket.socket(socket.AF_UNIX) as sock:
            start = time.perf_counter()
            sock.connect("/var/run/docker.sock")
            sock.sendall(b"GET /containers/running/json HTTP/1.0\r\n\r\n")
            assert b" 200 " in b"".join(iter(lambda: sock.recv(1 << 16), b""))
            return (time.perf_counter() - start) * 1000

    def attach() -> float:
        time.sleep(0.03)
        took = timed("postern", "attach", "running", "--allow", "api.lab.test")
        took -= engines_reply()
        assert docker.shell("running", CHECK).returncode == 0, "the container is not confined"
        postern("detach", "running")
        return took

    docker.start("running", "--cap-drop=ALL")
    with setting_up(rig, BASELINE, 15) as baseline:
        samples = rig.interleave("Attaching a container", 15, {BASELINE: baseline, POSTERN: attach})
    rig.findings.results.append(Result(
        "`postern attach CONTAINER`, less the engine's reply", "ms", samples,
        median_of(paired(samples, POSTERN, BASELINE)), "× baseline", at_most=0.05))


def _gap(rig: Rig, docker: Docker) -> None:
    """From a restarted container's first command until it can look a listed name up."""
    script = ("read from _ </proc/uptime; until nslookup -type=a api.lab.test >/dev/null 2>&1; "
              "do usleep 10000; done; read to _ </proc/uptime; echo $from $to; exec sleep 600")
    names = [docker.start(f"again{number}", "--cap-drop=ALL", command=("sh", "-c", script))
             for number in range(RESTARTED)]
    for name in names:
        postern("attach", name, "--allow", "api.lab.test")

    def longest(chosen: list[str]) -> float:
        docker("stop", *chosen)
        seen = {name: len(docker("logs", name).stdout) for name in chosen}
        with concurrent.futures.ThreadPoolExecutor(len(chosen)) as pool:
            list(pool.map(functools.partial(docker, "start"), chosen))
        times = [wait_for(lambda: docker("logs", name).stdout[seen[name]:].split(), "an answer", 60)
                 for name in chosen]
        return max(float(to) - float(start) for start, to in times) * 1000

    cases = {"alone": names[:1], f"the longest of {RESTARTED} started at once": names}
    for title, chosen in cases.items():
        samples = rig.interleave("Restarts", 5, {POSTERN: functools.partial(longest, chosen)})
        rig.findings.results.append(Result(
            f"An attached container held after a restart, {title}", "ms", samples,
            median_of(samples[POSTERN]), " ms"))


def _crowd(rig: Rig, docker: Docker) -> None:
    """A container stays up only if it reaches the listed name and is refused the other host."""
    def start(number: int) -> str:
        return docker.start(f"agent{number}", *CONFINED,
                            command=("sh", "-c", f"{CHECK} && exec sleep 600"))

    def checked() -> int:
        return sum(sandbox["kind"] == "runtime" and sandbox["grants"] > 0 and sandbox["refused"] > 0
                   for sandbox in postern_json("list") if sandbox["name"].startswith("agent"))

    progress(f"{CROWD} containers")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(CROWD)))
    wait_for(lambda: checked() == CROWD, "the containers' checks", timeout=30)
    running = [len(docker("ps", "--quiet", "--filter", "name=agent").stdout.split())]
    rig.findings.results.append(Result(
        "Docker containers confined at once", "", {POSTERN: running}, median_of(running), "",
        at_least=CROWD))


def containers(rig: Rig) -> None:
    docker = Docker()
    for part in (_run, _attach, _gap, _crowd):
        part(rig, docker)
        docker.remove_containers()
    docker.stop_daemon()
