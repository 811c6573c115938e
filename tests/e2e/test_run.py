"""`postern run`: the command's policy, user, namespaces, signals and exit status."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lab import addresses as at
from lab.box import NOBODY
from lab.product import daemon_pid, events, postern, postern_json
from lab.servers import Echo
from lab.system import run, wait_for


def shell(script, *options, **more):
    return postern("run", *options, "--", "sh", "-c", script, check=False, **more)


def start(script, *options, **more):
    """Returns once the script has printed its first line."""
    process = subprocess.Popen(["postern", "run", *options, "--", "sh", "-c", script], text=True,
                               stdout=subprocess.PIPE, **more)
    assert process.stdout.readline()
    return process


def run_cgroups():
    """Not glob(), which fails if a cgroup goes during the walk."""
    return [Path(parent, name) for parent, names, _ in os.walk("/sys/fs/cgroup")
            for name in names if name.startswith("postern-")]


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_the_main_job(web, witness, family):
    def curl(host):
        return postern("run", "--allow", "api.lab.test", "--", "curl", "-sSg", family,
                       f"https://{host}/", check=False)

    off = at.OFF4 if family == "-4" else f"[{at.OFF6}]"
    assert curl("api.lab.test").stdout == "hello from api.lab.test\n"
    assert daemon_pid(), "the daemon stays"
    by_name, by_address = curl("off.lab.test"), curl(off)
    assert by_name.returncode == 6 and "--allow off.lab.test" in by_name.stderr
    assert by_address.returncode == 7 and f"{off}:443" in by_address.stderr
    assert witness.packets(at.OFF4, at.OFF6) == []
    assert "hello" in run("curl", "-sS", family, "https://off.lab.test/").stdout
    assert postern_json("list") == [] and run_cgroups() == []


@pytest.mark.host_only
def test_exit_statuses(tmp_path):
    (tmp_path / "text").touch()
    for arguments, status in ((["--", "sh", "-c", "exit 42"], 42), (["true"], 0),
                              (["--", "sh", "-c", "kill -9 $$"], 137),
                              (["--", tmp_path / "text"], 126), (["--", "no-such-command"], 127),
                              (["--user", "no-such-user", "--", "true"], 125),
                              (["--name", "a/b", "--", "true"], 125),
                              (["--allow", "*.com", "--", "true"], 2), ([], 2)):
        assert postern("run", *arguments, check=False).returncode == status, arguments
    assert run_cgroups() == []


@pytest.mark.host_only
def test_the_command_does_not_run_unconfined(daemon, tmp_path):
    (tmp_path / "ceiling").write_text("api.lab.test\n")
    daemon(ceiling=tmp_path / "ceiling")
    refused = shell(f"touch {tmp_path}/ran", "--allow", "www.lab.test")
    assert refused.returncode == 125 and "www.lab.test" in refused.stderr
    assert not (tmp_path / "ran").exists()


def test_its_user_and_privileges():
    script = "id -u; id -g; grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f2 | uniq"
    stripped = ["0" * 16, "1"]
    as_sudo = {**os.environ, "SUDO_UID": "1234", "SUDO_GID": "567"}
    assert shell(script).stdout.split() == ["0", "0", *stripped]
    assert shell(script, env=as_sudo).stdout.split() == ["1234", "567", *stripped]
    assert shell(script, "--user", "nobody", env=as_sudo).stdout.split()[0] == str(NOBODY)
    assert shell(script, "--user", "7:8").stdout.split() == ["7", "8", *stripped]


def test_root_inside_finds_no_way_out():
    attempts = ("echo 0 >/sys/fs/cgroup/cgroup.procs", "mkdir /sys/fs/cgroup/x",
                "ls -d /sys/fs/cgroup/lab", "ls /sys/fs/bpf/postern",
                "ls /run/postern | grep -vx info",
                "postern list", "touch /etc/postern/postern.conf", "echo >>/etc/hosts",
                "echo lab >/proc/sys/kernel/hostname", "umount /run/postern",
                "unshare -rm umount /sys/fs/bpf", "grep -l daemon /proc/[0-9]*/comm")
    for attempt in attempts:
        assert shell(attempt).returncode not in (0, 125), attempt
    assert shell("echo $$; grep ^0 /proc/self/cgroup").stdout.split() == ["2", "0::/"]


@pytest.mark.host_only
def test_a_sandbox_of_the_commands_own_works_unless_it_is_root():
    bwrap = "bwrap --unshare-all --ro-bind / / --proc /proc"
    assert shell(f"{bwrap} sh -c 'echo $$'", "--user=nobody", cwd="/").stdout == "2\n"
    assert shell("echo lab >/proc/sys/kernel/hostname", "--user=nobody").returncode not in (0, 125)
    assert shell(f"{bwrap} true").returncode not in (0, 125)


def test_name_services_outside_are_hidden():
    servers = []
    for path in ("/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"):
        Path(path).parent.mkdir(parents=True)
        servers.append(socket.create_server(path, family=socket.AF_UNIX))
    Path("/run/systemd/resolve/stub-resolv.conf").write_text("nameserver 127.0.0.53\n")
    try:
        found = shell("find /run/nscd /run/systemd -type s; cat /run/systemd/resolve/*")
    finally:
        run("rm", "-r", "/run/nscd", "/run/systemd")
    assert found.stdout == "nameserver 127.0.0.53\n"


def test_a_listed_hosts_entry_is_granted():
    hosts = Path("/etc/hosts")
    original = hosts.read_text()
    hosts.write_text(f"{original}{at.PRIVATE4} tool.corp.test\n{at.OFF4} other.corp.test\n")
    probe = ("from lab.probes import passes; "
             "print(passes('tool.corp.test'), passes('other.corp.test'))")
    try:
        said = postern("run", "--allow", "tool.corp.test", "--", sys.executable, "-c", probe)
    finally:
        hosts.write_text(original)
    assert said.stdout == "True False\n"


@pytest.mark.parametrize("netns", ["own", "host"])
def test_the_callers_loopback_is_closed(control, netns):
    postern("run", "--", "true")  # the daemon starts in the host's namespace
    probe = "from lab.probes import passes; print(passes('::1', 5432), passes('::1', 6379))"
    caller = control(netns)
    with contextlib.closing(Echo(caller.netns, 6379)):
        said = caller.run("postern", "run", "--allow", "localhost:5432", "--", sys.executable,
                          "-c", probe)
    assert said.stdout == "True False\n"


def test_what_the_command_leaves_behind_ends():
    assert shell("setsid sleep 300 >/dev/null 2>&1 & echo left").stdout == "left\n"
    assert run_cgroups() == []


def test_signals_are_passed_on():
    process = start("trap 'exit 7' TERM; echo ready; sleep 60 & wait")
    process.terminate()
    assert process.wait(20) == 7


def test_killing_run_ends_the_sandbox():
    process = start("echo ready; sleep 60", "--name", "doomed")
    assert [sandbox["name"] for sandbox in postern_json("list")] == ["doomed"]
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_for(lambda: run_cgroups() == [], "the daemon to remove the cgroup")
    assert postern_json("list") == []


def test_the_terminal_is_passed_on():
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp("postern", ["postern", "run", "--", "sh", "-c",
                              "trap 'exit $(($? - 100))' INT; read line; echo got $line; sleep 60"])
    os.write(terminal, b"word\n")
    seen = b""
    while b"got word" not in seen:
        seen += os.read(terminal, 100)
    # Between its fork and its exec, the shell's child would lose the signal.
    wait_for(lambda: any(Path("/proc", member, "comm").read_text() == "sleep\n"
                         for member in (run_cgroups()[0] / "cgroup.procs").read_text().split()))
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 128 + signal.SIGINT - 100


def test_the_command_cannot_type_into_the_terminal():
    script = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    assert "Inappropriate ioctl" in run(sys.executable, "-c", script, check=False).stderr
    said = postern("run", "--", sys.executable, "-c", script, check=False)
    assert "Operation not permitted" in said.stderr


def test_a_program_with_file_capabilities_runs_without_them(tmp_path):
    run("cp", "/bin/grep", tmp_path)
    run("setcap", "cap_net_raw+ep", tmp_path / "grep")
    said = shell(f"{tmp_path}/grep CapPrm /proc/self/status")
    assert said.stdout.split() == ["CapPrm:", "0" * 16]


def test_ipv6_works_in_a_namespace_made_inside(sandbox):
    """The kernel's own sockets of such a namespace belong to the sandbox's cgroup."""
    script = """mount -t tmpfs tmpfs /run; ip netns add far
        ip link add name a up type veth peer name b netns far
        ip -n far address add fd00:5::2/64 dev b nodad; ip -n far link set dev b up
        ip address add fd00:5::1/64 dev a nodad
        echo 0 9 >/proc/sys/net/ipv4/ping_group_range; ping -c1 -w10 fd00:5::2"""
    sandbox("fd00:5::2").run("unshare", "-nm", "sh", "-ec", script, check=True)
    assert events() == []


@pytest.mark.host_only
def test_other_commands_say_how_to_start_the_daemon():
    for command in (["list"], ["show", "x"], ["detach", "x"], ["allow", "x", "a.lab.test"]):
        said = postern(*command, check=False)
        assert said.returncode == 1 and "sudo postern daemon" in said.stderr


@pytest.mark.host_only
def test_a_host_that_cannot_enforce_names_the_missing_piece(tmp_path):
    for prefix, cause in (
            (["unshare", "-m", "sh", "-c", 'umount -a -l -t cgroup2; exec "$@"', "-"], "cgroup v2"),
            (["setpriv", "--bounding-set=-bpf,-sys_admin"], "CAP_BPF")):
        said = run(*prefix, "postern", "run", "--", "touch", tmp_path / "ran", check=False)
        assert said.returncode == 125 and cause in said.stderr, said.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.host_only
def test_every_command_has_help_with_an_example():
    tasks = [task.splitlines() for task in postern("--help").stdout.split("\n\n")[2:-2]]
    commands = [line.split()[0] for task in tasks for line in task[1:]]
    assert len(tasks) == 5 and all(task[0].endswith(":") for task in tasks)
    assert {"run", "attach", "daemon", "allow", "top", "quarantine"} <= set(commands)
    for command in commands:
        assert f"postern {command}" in postern(command, "--help").stdout.partition("Example")[2]
        assert postern(command, "--no-such-option", check=False).returncode == 2
