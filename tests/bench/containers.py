"""Real Docker containers."""

import concurrent.futures
import functools
import time

from lab import addresses as at
from lab.engines import IMAGE, Docker
from lab.product import postern, postern_json
from lab.system import wait_for

from .operations import setting_up
from .results import BASELINE, POSTERN, UNFILTERED, Result, median_of, paired
from .rig import Rig, progress, timed

CROWD = 100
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
    def attach() -> float:
        time.sleep(0.03)
        took = timed("postern", "attach", "running", "--allow", "api.lab.test")
        assert docker.shell("running", CHECK).returncode == 0, "the container is not confined"
        postern("detach", "running")
        return took

    docker.start("running", "--cap-drop=ALL")
    with setting_up(rig, BASELINE, 15) as baseline:
        samples = rig.interleave("Attaching a container", 15, {BASELINE: baseline, POSTERN: attach})
    rig.findings.results.append(Result(
        "`postern attach CONTAINER`, the whole command", "ms", samples,
        median_of(paired(samples, POSTERN, BASELINE)), "× baseline", at_most=0.05))


def _crowd(rig: Rig, docker: Docker) -> None:
    """A container stays up only if it reaches the listed name and is refused the other host."""
    def start(number: int) -> str:
        return docker.start(f"agent{number}", *CONFINED,
                            command=("sh", "-c", f"{CHECK} && exec sleep 600"))

    def checked() -> int:
        return sum(sandbox["kind"] == "runtime" and sandbox["grants"] > 0 and sandbox["refused"] > 0
                   for sandbox in postern_json("list"))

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
    for part in (_run, _attach, _crowd):
        part(rig, docker)
        docker.remove_containers()
    docker.stop_daemon()
