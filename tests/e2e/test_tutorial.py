"""
The commands of the README and of docs/tutorial.md, taken from their text and run in their order.

The lab stands in for what a reader has: its hosts for the real ones, its image for the one that
Docker would fetch, the build for an installation, and a signal to dockerd for systemd's reload.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from lab import addresses as at
from lab.engines import DOCKER_CONFIG, TOOLS, TOOLS_IMAGE, rootfs
from lab.origin import text
from lab.system import BUILD, SLOWDOWN, TOP, run

KEY = "made-up-key-0123456789"
HOSTS = {"api.anthropic.com": "api.lab.test", "example.com": "www.lab.test",
         "example.org": "off.lab.test"}
IMAGE = "buildpack-deps:curl"
END = "-- status"
# Until `make install` has run, the shell cannot find postern.
PRELUDE = """
sudo() {{ "$@"; }}
apt() {{ [ "$1" = update ] || [ "$1" = install ]; }}
tests/install-packages() {{ grep -qxF "[$1]" {top}/tests/packages.txt; }}
make() {{ [ $# = 0 ] || {{ [ "$*" = install ] && PATH={build}:$PATH; }}; }}
systemctl() {{
    [ "$*" = "reload docker" ] && kill -HUP {dockerd} || return
    for _ in $(seq {tries}); do
        docker info --format '{{{{.Runtimes}}}}' | grep -q postern && return
        sleep 0.1
    done
    return 1
}}
"""
COMMAND = r"(?:.*\\\n)*.+"  # a line, and those that continue it
# The time of a refusal; and the bytes sent, the bytes received and the time of a row of traffic.
VARYING = r"\d\d-\d\d [\d:]{8}|\S+ \S+ \d{4}-\d\d-\d\dT[\d:]{8}Z"


def steps_of(page):
    """Each command, with the output that a `console` block shows for it, or None."""
    words = (TOP / page).read_text()
    for real, ours in HOSTS.items():
        words = words.replace(real, ours)
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", words, re.MULTILINE | re.DOTALL):
        if kind == "sh":
            yield from ((command, None) for command in re.findall(COMMAND, block))
        else:
            yield from re.findall(rf"\$ ({COMMAND})\n((?:[^$].*\n)*)", block)


def outline(output):
    """Without what differs from run to run, which includes the order of a table's rows."""
    return "\n".join(sorted(re.sub(VARYING, "~", " ".join(line.split()))
                            for line in output.splitlines()))


@pytest.fixture(scope="module")
def image(dockerd):
    yield dockerd.import_image(IMAGE, rootfs(TOOLS_IMAGE, *TOOLS))
    dockerd.stop_daemon()
    DOCKER_CONFIG.unlink(missing_ok=True)
    dockerd.start_daemon()


@pytest.fixture
def follow(image, docker, origin, tmp_path):
    """Runs a page in one shell, beside a Docker that has never heard of Postern."""
    def run_page(page):
        steps = list(steps_of(page))
        script = PRELUDE.format(top=TOP, build=BUILD, dockerd=docker.process.pid,
                                tries=int(100 * SLOWDOWN))
        script += "".join(f'{command}\necho "{END} $?"\n' for command, _ in steps)
        path = ":".join(each for each in os.get_exec_path() if not Path(each, "postern").exists())
        printed = subprocess.run(
            ["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            timeout=120 * SLOWDOWN).stdout
        print(printed)
        results = re.findall(rf"(.*?){END} (\d+)\n", printed, re.DOTALL)
        for (command, shown), (output, status) in zip(steps, results, strict=True):
            assert (status != "0") == (shown or "").startswith("curl: ("), (command, output)
            if shown is not None:
                pattern = r"\S+".join(map(re.escape, outline(shown).split("…")))
                assert re.fullmatch(pattern, outline(output)), (command, output)
        return printed

    docker.stop_daemon()
    DOCKER_CONFIG.write_text('{"runtimes": {}}\n')
    docker.start_daemon()
    assert "postern" not in docker("info", "--format={{.Runtimes}}").stdout
    yield run_page
    docker.remove_containers()
    run("postern", "setup", "docker", "--undo")


def test_the_readme_works_from_top_to_bottom(follow, origin, witness, upstream):
    follow("README.md")
    assert [seen.header("host") or seen.header(":authority") for seen in origin.requests] == [
        "www.lab.test"]
    assert witness.packets(at.OFF4, at.OFF6) == [] and "off.lab.test" not in upstream.names()


def test_the_tutorial_ends_with_the_key_at_its_host_alone(follow, docker, origin, tmp_path):
    def answer(seen):
        if seen.path != "/v1/models":
            return text("hello")
        inside.append(docker.shell(
            "agent", "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline;"
                     "grep -rh . /dev/postern /etc /run /tmp").stdout)
        return text("{}", 200 if seen.header("x-api-key") == KEY else 401)

    inside = []
    origin.answer = answer
    (tmp_path / "key.txt").write_text(KEY + "\n")
    printed = follow("docs/tutorial.md")
    assert "This host can enforce." in printed
    # The stranger's key and the refused request never arrived. The approved one did.
    assert [(seen.path, seen.header("x-api-key")) for seen in origin.requests] == [
        ("/v1/models", KEY), ("/", None)]
    [held] = inside
    assert "ANTHROPIC_API_KEY=postern_placeholder_" in held and "postern_handle_" not in held
    assert KEY not in held + printed
