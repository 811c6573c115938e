"""The package and `make install`, both built from a copy of the source that is then deleted."""

import os
import re
import shutil
from pathlib import Path

import pytest

from lab import addresses as at, probes, product
from lab.system import BUILD, STATE, TOP, run

PACKAGE = STATE / "postern.deb"
STAGED = STATE / "staged"


@pytest.fixture(scope="module", autouse=True)
def built():
    clone = STATE / "clone"
    shutil.copytree(TOP, clone, ignore=shutil.ignore_patterns(".git", "build", BUILD.name))
    # `make test-hosts` builds and runs an optimised package.
    quickly = {"DEB_BUILD_OPTIONS": "terse noopt nostrip", "DEB_CFLAGS_STRIP": "-g",
               "DEB_LDFLAGS_APPEND": "-s"}
    run("make", "-C", clone, "deb", timeout=400, env=os.environ | quickly)
    shutil.move(next(clone.glob("build/deb/postern_*.deb")), PACKAGE)
    run("make", "-C", clone / "build/deb/source", "install", f"DESTDIR={STAGED}")
    shutil.rmtree(clone)


@pytest.fixture
def system(monkeypatch, tmp_path):
    """A system that forgets what is installed, with the usual build off the PATH."""
    shadowed = ("/usr", "/var/cache", "/var/lib/dpkg")
    for number, directory in enumerate(shadowed):
        upper, work = tmp_path / f"upper{number}", tmp_path / f"work{number}"
        upper.mkdir()
        work.mkdir()
        run("mount", "-t", "overlay", "-o", f"lowerdir={directory},upperdir={upper},workdir={work}",
            "overlay", directory)
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    yield
    run("umount", "--lazy", *shadowed)


def install_staged():
    run("cp", "-a", f"{STAGED}/usr/local/.", "/usr/local")


def install_package():
    # A copy that `make install` put on this machine would come first on the PATH.
    run("rm", "-f", "/usr/local/bin/postern", "/usr/local/lib/systemd/system/postern.service")
    run("dpkg", "--no-triggers", "--install", PACKAGE)


@pytest.mark.parametrize("install, prefix", [(install_staged, "/usr/local"),
                                             (install_package, "/usr")])
def test_the_main_job_runs_with_the_checkout_gone(system, web, witness, install, prefix):
    install()
    confined = ("postern", "run", "--allow", "api.lab.test", "--", "curl")
    assert "hello" in run(*confined, "https://api.lab.test").stdout
    assert run(*confined, at.OFF4, check=False).returncode == 7
    assert witness.packets(at.OFF4) == []
    assert "hello" in run("curl", at.OFF4).stdout
    daemon = os.readlink(f"/proc/{product.daemon_pid()}/exe")
    assert daemon == f"{prefix}/libexec/postern/postern-daemon"

    verified = run("systemd-analyze", "verify", "--recursive-errors=no", "postern.service")
    assert "postern" not in verified.stdout + verified.stderr


def test_removal_leaves_enforcement_and_says_how_to_end_it(system, sandbox):
    install_package()
    box = sandbox(at.API4)
    assert "postern detach --all" in run("dpkg", "--no-triggers", "--remove", "postern").stdout
    product.end_process(product.daemon_pid())
    assert box.call(probes.tcp_echo, at.API4)
    with pytest.raises(PermissionError):
        box.call(probes.tcp_echo, at.OFF4)

    install_package()
    product.Daemon()
    run("postern", "detach", "--all")
    assert box.call(probes.tcp_echo, at.OFF4)


def test_uninstall_leaves_no_file(tmp_path):
    root = shutil.copytree(STAGED, tmp_path / "root", symlinks=True)
    run("make", "-C", TOP, "uninstall", f"DESTDIR={root}")
    assert [path for path in root.rglob("*") if not path.is_dir()] == []


def test_lintian_finds_nothing():
    assert run("lintian", "--allow-root", "--fail-on", "error,warning", PACKAGE).stdout == ""


def commands():
    return re.findall(r"^  ([a-z]+)  ", product.postern("--help").stdout, re.MULTILINE)


def manual(page):
    return Path(STAGED, "usr/local/share/man", page).read_text().replace("\\-", "-")


def test_help_has_examples_and_the_manual_keeps_up():
    assert len(commands()) > 10
    for command in commands():
        text = product.postern(command, "--help").stdout
        assert f"postern {command}" in text.partition("Example")[2]
        assert re.search(rf"^\.B {command}\b", manual("man8/postern.8"), re.MULTILINE)
        for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
            assert option in manual("man8/postern.8")
    keys = re.findall(r'\{"([a-z-]+)", +KEY_', (TOP / "base/config.c").read_text())
    assert keys and [key for key in keys if key not in manual("man5/postern.conf.5")] == []


@pytest.mark.parametrize("line, choices", [
    ("postern l", "learn list log"),
    ("postern log --f", "--follow"),
    ("postern show a", "agent"),
    ("postern run --allow @cl", "@claude-code"),
])
def test_completion(sandbox, line, choices):
    sandbox(name="agent")
    script = f"""source /usr/share/bash-completion/bash_completion
                 source {STAGED}/usr/local/share/bash-completion/completions/postern
                 COMP_LINE=$0 COMP_POINT=${{#0}} COMP_WORDS=($0)
                 COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
                 _postern; echo "${{COMPREPLY[@]}}" """
    assert sorted(run("bash", "-c", script, line).stdout.split()) == choices.split()
