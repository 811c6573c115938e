"""Commands, waiting, network namespaces and cgroups."""

import contextlib
import ctypes
import os
import resource
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Iterator, TypeVar

T = TypeVar("T")

TOP = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["LAB_BUILD"])
STATE = Path("/run/lab")
CGROUPS = Path("/sys/fs/cgroup")
# Multiplies every time limit, for emulated machines.
SLOWDOWN = float(os.environ.get("LAB_SLOWDOWN", "1"))

CLONE_NEWNET = 0x40000000
PTRACE_SEIZE = 0x4206
SYS_PIDFD_GETFD = 438
libc = ctypes.CDLL(None, use_errno=True)


def run(*command: Any, check: bool = True, timeout: float = 60,
        **options: Any) -> subprocess.CompletedProcess:
    """Runs a command with its output captured as text, and shows that output if it fails."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            errors="backslashreplace", timeout=timeout * SLOWDOWN, **options)
    if check and result.returncode != 0:
        raise AssertionError(
            f"{' '.join(result.args)}: status {result.returncode}\n{result.stdout}{result.stderr}")
    return result


def wait_for(condition: Callable[[], T], what: str = "a condition", timeout: float = 10) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout * SLOWDOWN
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def descriptors_of(pid: int) -> list[str]:
    """What each is, such as "socket:[1234]"."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return found


@contextlib.contextmanager
def sockets_of(pid: int) -> Iterator[list[socket.socket]]:
    """Holds a copy of each, as a child does that the process has just forked."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, process := os.pidfd_open(pid))
        copies = [libc.syscall(SYS_PIDFD_GETFD, process, int(link.name), 0)
                  for link in Path(f"/proc/{pid}/fd").iterdir() if link.is_socket()]
        yield [stack.enter_context(socket.socket(fileno=copy)) for copy in copies if copy >= 0]


@contextlib.contextmanager
def unreaped(pid: int) -> Iterator[None]:
    """Traces a process, so that it stays a zombie if it ends. Afterwards it is gone."""
    _checked(libc.ptrace(PTRACE_SEIZE, pid, None, None))
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@contextlib.contextmanager
def short_of_descriptors(pid: int, spare: int = 0) -> Iterator[None]:
    """Meanwhile, that process can open only `spare` more."""
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = [number for number in range(len(used) + spare + 1) if number not in used]
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare] if spare else 0, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def ip(*commands: str) -> None:
    """Runs ip(8) once for several commands."""
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def sysctl(name: str, value: Any) -> None:
    """Sets a parameter under net/, which belongs to the current network namespace."""
    Path("/proc/sys/net", name).write_text(str(value))


def empty(directory: Path) -> None:
    for entry in directory.glob("*"):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _returning_to_this_netns() -> Iterator[None]:
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        yield
    finally:
        _checked(libc.setns(home, CLONE_NEWNET))
        os.close(home)


class Netns:
    """A new network namespace, which `ip netns` knows by `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path("/run/netns", name)
        self.path.parent.mkdir(exist_ok=True)
        self.path.touch(exist_ok=False)
        with _returning_to_this_netns():
            _checked(libc.unshare(CLONE_NEWNET))
            _checked(libc.mount(b"/proc/thread-self/ns/net", bytes(self.path), None, 4096, None))
            sysctl("ipv6/conf/default/accept_dad", 0)
            sysctl("ipv4/ping_group_range", "0 2147483647")

    def join(self) -> None:
        fd = os.open(self.path, os.O_RDONLY)
        _checked(libc.setns(fd, CLONE_NEWNET))
        os.close(fd)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and processes made in this block belong to the namespace."""
        with _returning_to_this_netns():
            self.join()
            yield

    def remove(self) -> None:
        _checked(libc.umount2(bytes(self.path), 2))
        self.path.unlink()


class Cgroup:
    """A new cgroup below the lab's root."""

    def __init__(self, name: str) -> None:
        self.path = CGROUPS / name
        self.path.mkdir()
        self.id = self.path.stat().st_ino

    def join(self) -> None:
        fd = os.open(self.path / "cgroup.procs", os.O_WRONLY)
        os.write(fd, b"0")
        os.close(fd)

    def kill(self) -> None:
        (self.path / "cgroup.kill").write_text("1")
        wait_for(lambda: "populated 0" in (self.path / "cgroup.events").read_text(),
                 f"the processes of {self.path} to end")

    def remove(self) -> None:
        if self.path.exists():
            self.kill()
            for directory, _, _ in os.walk(self.path, topdown=False):
                os.rmdir(directory)
