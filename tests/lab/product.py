"""Running Postern itself."""

import contextlib
import functools
import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path
from typing import Any, Optional

from .system import SLOWDOWN, STATE, empty, run, wait_for

CONTROL = "/run/postern/control.sock"
SANDBOX_STATE = Path("/run/postern/sandboxes")
PID_FILE = Path("/run/postern/daemon.pid")
BROKERS = Path("/sys/fs/cgroup/postern-brokers")
DAEMON_LOG = Path("/var/log/postern/daemon.log")
DIRECTORIES = [Path(place, "postern") for place in ("/run", "/sys/fs/bpf", "/var/log", "/var/lib")]
spares: Any = None  # a spare.Spares, under pytest


def will_attach() -> None:
    if spares:
        spares.provide()


def minds_the_daemon() -> None:
    if spares:
        spares.decline()


def postern(*arguments: Any, **options: Any) -> subprocess.CompletedProcess:
    """Runs `postern`, which must succeed unless check=False."""
    if arguments[:1] in (("attach",), ("run",)):
        will_attach()
    return run("postern", *arguments, **options)


def postern_json(*arguments: Any, **options: Any) -> Any:
    return json.loads(postern(*arguments, "--json", **options).stdout)


def events(*arguments: Any) -> list[dict]:
    """What `postern log --json` prints."""
    return [json.loads(line) for line in postern("log", *arguments, "--json").stdout.splitlines()]


def daemon_pid() -> Optional[int]:
    """Of the lab's daemon, whoever started it."""
    minds_the_daemon()
    return find_daemon()


def find_daemon() -> Optional[int]:
    with contextlib.suppress(OSError, ValueError):
        pid = int(PID_FILE.read_text())
        if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("postern-daemon"):
            return pid
    return None


def children(parent: int) -> dict[int, str]:
    """The live children of a process, with their programs' names."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n" in Path("/proc", pid, "status").read_text():
                found[int(pid)] = Path("/proc", pid, "exe").readlink().name
    return found


def compilers(daemon: int) -> list[int]:
    """The one that forks, and then those that it has made."""
    servers = [pid for pid, name in children(daemon).items() if name == "postern-compiler"]
    return servers + [pid for server in servers for pid in children(server)]


def end_process(pid: int, how: int = signal.SIGKILL) -> None:
    """Signals a process, which need not be a child, and waits until it has ended."""
    with contextlib.suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            signal.pidfd_send_signal(handle, how)
            assert select.select([handle], [], [], 20 * SLOWDOWN)[0], f"process {pid} goes on"
        finally:
            os.close(handle)


def broker_pids() -> list[int]:
    return [int(pid) for path in BROKERS.glob("*/cgroup.procs") for pid in _read(path).split()]


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def forget_everything() -> None:
    """Ends the daemon and its children, and removes all state, logs and configuration."""
    if pid := daemon_pid():
        for process in (pid, *children(pid)):
            end_process(process)
    for broker in broker_pids():
        end_process(broker)
    for directory in DIRECTORIES:
        shutil.rmtree(directory, ignore_errors=True)
    empty(Path("/etc/postern"))


class Daemon:
    """`postern daemon`, started at once. Daemon(max_grants=8) passes --set max-grants=8."""

    def __init__(self, program: Any = "postern", **settings: Any) -> None:
        minds_the_daemon()
        self.program, self.settings = program, settings
        self._log = STATE / "daemon.log"
        self._log.write_text("")
        self.start()

    def start(self, wait: bool = True, **options: Any) -> None:
        """`options` go to Popen."""
        command = [self.program, "daemon"]
        for key, value in self.settings.items():
            command += ["--set", f"{key.replace('_', '-')}={value}"]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, start_new_session=True, **options)
        self.pid = self.process.pid
        if wait:
            self.await_ready()

    def await_ready(self) -> None:
        wait_for(self._listens, "the daemon", timeout=30)
        postern("list")

    def _listens(self) -> bool:
        assert self.process.poll() is None, f"the daemon ended:\n{self.output()}"
        with socket.socket(socket.AF_UNIX) as sock:
            if sock.connect_ex(CONTROL) != 0:
                return False
            # A child of the last daemon may still hold the old socket.
            peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            return struct.unpack("3i", peer)[0] == self.pid

    def kill(self, how: int = signal.SIGKILL) -> int:
        """Returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(20 * SLOWDOWN)

    def stop(self) -> int:
        return self.kill(signal.SIGTERM)

    def restart(self, **changed_settings: Any) -> None:
        self.kill()
        self.settings.update(changed_settings)
        self.start()

    def resolver_pid(self) -> int:
        return wait_for(lambda: [pid for pid, program in children(self.pid).items()
                                 if program == "postern-resolver"], "the resolver")[0]

    def output(self) -> str:
        return self._log.read_text(errors="backslashreplace")


@functools.cache
def version() -> str:
    return postern("--version").stdout.split()[-1]


def control_message(request: bytes) -> bytes:
    """A request in JSON, or what stands in its place, as it goes to the daemon."""
    return b'{"version": "%s", "request": %s}' % (version().encode(), request)


def ask(request: bytes, fds: Any = (), wrap: Any = control_message) -> dict:
    payload = wrap(request)
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(CONTROL)
        socket.send_fds(sock, [struct.pack("I", len(payload)) + payload], fds)
        with sock.makefile("rb") as reply:
            return json.loads(reply.read()[4:])


def stored_terms(sandbox_id: Any) -> Path:
    """The file that holds what a sandbox's policy is made from."""
    state = json.loads((SANDBOX_STATE / f"{sandbox_id}.json").read_text())
    return SANDBOX_STATE / f"{state['terms']}.blob"


def attach_as_an_engine_does(box: Any, policy: str, **fields: Any) -> None:
    """For a box that needs $POSTERN_INFO, or an engine's DNS. `policy` is in its normal form."""
    info = os.urandom(8).hex()
    Path("/run/postern/info", info).mkdir(parents=True)
    request = json.dumps({"op": "attach", "kind": "cgroup", "name": box.name, "fresh": True,
                          "info": info,
                          "cgroup_id": str(box.cgroup.id), "netns_path": str(box.netns.path),
                          "policy": policy,
                          "sources": [{"origin": "--allow", "text": policy}], **fields}).encode()
    with box.netns.path.open() as netns:
        reply = ask(request, [netns.fileno()])
    assert "error" not in reply, reply
