"""The inspector and the compiler that postern-runc starts: what they may do, and if they fail."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from containers import Bundle, confined, echo
from lab.engines import IMAGE, RUNTIME, rootfs
from lab.system import BUILD, STATE, run, wait_for

DAC_READ_SEARCH = 1 << 2


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "bundle").mkdir()
    made = Bundle(tmp_path / "bundle")
    made.config["process"]["env"].append("AGENT_ALLOWED_EGRESS=api.lab.test")
    made.save("echo ran")
    yield made
    run("runc", "delete", "--force", "job", check=False)


@pytest.fixture
def programs(tmp_path):
    """An installation whose programs a test may replace."""
    (directory := tmp_path / "programs").mkdir()
    for name in ("postern", "postern-runc", "postern-inspector", "postern-compiler"):
        shutil.copy(BUILD / name, directory)
    return directory


def confined_children(pid):
    """The status of each child that is under seccomp by now, by its name."""
    found = {}
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        lines = Path(f"/proc/{child}/status").read_text().splitlines()
        status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if int(status["Seccomp_filters"]) > own_filters():
            found[Path(f"/proc/{child}/cmdline").read_text().rstrip("\0")] = status
    return found


def own_filters():
    return int(Path("/proc/self/status").read_text().split("Seccomp_filters:")[1].split()[0])


def test_each_has_its_own_user_and_only_the_inspector_may_read(bundle, daemon):
    running = daemon()
    os.kill(running.pid, signal.SIGSTOP)  # so that both wait, for root's word from the daemon
    try:
        runtime = subprocess.Popen([RUNTIME, "run", "job"], cwd=bundle.path, text=True,
                                   stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        wait_for(lambda: len(confined_children(runtime.pid)) == 2, "both children")
        children = confined_children(runtime.pid)
    finally:
        os.kill(running.pid, signal.SIGCONT)
    assert runtime.communicate()[0] == "ran\n"
    for name, held in (("postern-inspector", DAC_READ_SEARCH), ("postern-compiler", 0)):
        status = children[name]
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert (status["Groups"], status["NoNewPrivs"]) == ("", "1")
        assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {held}
    assert children["postern-inspector"]["Uid"] != children["postern-compiler"]["Uid"]


@pytest.mark.parametrize("name, stand_in, script, cause", [
    ("postern-inspector", None, "", "cannot start postern-inspector"),
    ("postern-inspector", "/bin/sh", "exit", "postern-inspector ended without a result"),
    ("postern-inspector", "/bin/sh", "echo garbage >&3; while read -r _ <&3; do :; done",
     "postern-inspector gave a malformed result"),
    ("postern-compiler", None, "", "cannot start postern-compiler"),
    ("postern-compiler", "/bin/sh", "exit", "postern-compiler ended without a result"),
])
def test_without_a_sound_answer_only_the_containers_of_others_start(bundle, daemon, programs, name,
                                                                    stand_in, script, cause):
    def start(*words):
        return run(programs / "postern-runc", *words, "run", "job", cwd=bundle.path, input=script,
                   check=False)

    daemon()
    assert start().stdout == "ran\n"
    (programs / name).unlink()
    if stand_in:
        shutil.copy(stand_in, programs / name)  # it reads the script from standard input
    bundle.save("echo ran")
    result = start("--postern-else", "runc", "--")
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
    assert bundle.saved() == bundle.config
    bundle.config["process"]["env"].pop()
    bundle.save("echo ran")
    assert start("--postern-else", "runc", "--").stdout == "ran\n"


def test_root_leaves_a_policy_file_to_the_compiler(programs, tmp_path):
    def check(*policy):
        return run(programs / "postern", "check", *policy, "a.test", check=False)

    (tmp_path / "list").write_text("a.test\n")
    assert check("--policy", tmp_path / "list").returncode == 0
    (programs / "postern-compiler").unlink()
    assert "cannot start postern-compiler" in check("--policy", tmp_path / "list").stderr
    assert check("--allow", "a.test").returncode == 0


def test_an_image_in_a_further_store_of_podmans_is_read(podman, tmp_path):
    further = STATE / "further"
    run("tar", "--create", "--file", tmp_path / "image.tar", "--directory", rootfs(), ".")
    run("podman", "--root", further, "--runroot", tmp_path / "run", "import", "--change",
        "ENV AGENT_ALLOWED_EGRESS=*", tmp_path / "image.tar", f"{IMAGE}-further")
    config = Path("/etc/containers/storage.conf")
    before = config.read_text()
    config.write_text(f'{before}[storage.options]\nadditionalimagestores = ["{further}"]\n')
    try:
        command = (f"{IMAGE}-further", "/bin/sh", "-c", echo("api.lab.test"))
        assert podman.run(*confined("api.lab.test"), *command, check=False).returncode == 0
        assert "the image's" in podman.run(*confined(), *command, check=False).stderr
    finally:
        config.write_text(before)
