"""
The spare daemon: one that a test leaves to the next, since the kernel takes longer to verify the
programs than most tests take. Between uses it is stopped and its directories have other names, so
every test still begins on a host without Postern. docs/testing.md says which tests get it.
"""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import threading
from pathlib import Path
from typing import Iterator, Optional

from . import addresses as at, product
from .kernel import COUNTED_MAPS, PINS
from .system import BUILD, run, wait_for

CONFIG, RESOLV_CONF = Path("/etc/postern/postern.conf"), Path("/etc/resolv.conf")
# These need no restart. With any other key, a test gets a daemon of its own.
LIVE_SETTING = re.compile(
    r"(broker-ca-file|build-policy|ceiling|cluster-dns|cluster-domain|defaults|"
    r"image-policy|info|namespace-ceilings|permit-capabilities|weak) = .*")
libbpf = ctypes.CDLL("libbpf.so.1")


def _host() -> tuple:
    """What else a test may change, and a daemon takes in only as it starts."""
    files = [Path("/etc", name) for name in ("resolv.conf", "hosts", "passwd", "group")]
    mounts = re.findall(r"^\S+ /(?:\S*/postern\b|sys/fs/|var/log |var/lib |etc\b).*",
                        Path("/proc/self/mounts").read_text(), re.MULTILINE)
    return [path.is_file() and path.read_bytes() for path in files], mounts, shutil.which("postern")


def _files_in(directory: Path) -> list[Path]:
    return [Path(inner, name) for inner, _, names in os.walk(directory) for name in names]


def _maps_in_use() -> list[str]:
    found = []
    for name in COUNTED_MAPS:
        fd = libbpf.bpf_obj_get(bytes(PINS / name))
        assert fd >= 0, f"the map {name} is gone"
        if libbpf.bpf_map_get_next_key(fd, None, ctypes.create_string_buffer(4096)) == 0:
            found.append(name)
        os.close(fd)
    return found


def _aside(directory: Path, pid: int) -> Path:
    return directory.with_name(f"spare-{pid}")


def _signal(pid: int, how: int) -> None:
    for process in pid, *product.children(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, how)


@contextlib.contextmanager
def _unconfigured() -> Iterator[None]:
    aside = CONFIG.with_name("aside")
    with contextlib.suppress(FileNotFoundError):
        CONFIG.rename(aside)
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            aside.rename(CONFIG)


def _tidy() -> None:
    """Fails the test if the daemon keeps anything of a sandbox that is gone."""
    usual = RESOLV_CONF.read_text()
    # The resolver forgets its answers, and how its servers behaved, when those change.
    RESOLV_CONF.write_text(f"nameserver {at.NSD4}\n")
    try:
        run("postern", "detach", "--all")
        wait_for(lambda: not _maps_in_use() and not product.broker_pids(),
                 "the daemon to clear away its sandboxes")
        run("postern", "log")  # which waits for the records that are on their way
    finally:
        RESOLV_CONF.write_text(usual)
    for path in _files_in(product.DAEMON_LOG.parent) + _files_in(Path("/var/lib/postern")):
        if path == product.DAEMON_LOG:
            os.truncate(path, 0)
        else:
            path.unlink(missing_ok=True)


def _put_aside(pid: int) -> None:
    _signal(pid, signal.SIGSTOP)
    for directory in product.DIRECTORIES:
        with contextlib.suppress(FileNotFoundError):
            directory.rename(_aside(directory, pid))


def _wake(pid: int) -> int:
    for directory in product.DIRECTORIES:
        with contextlib.suppress(FileNotFoundError):
            _aside(directory, pid).rename(directory)
    _signal(pid, signal.SIGCONT)
    return pid


class Spares:
    def __init__(self) -> None:
        self._usual_host = _host()
        self._waiting: Optional[int] = None
        self._lent: Optional[int] = None
        self._is_declined = True
        self._owner, self._lock = os.getpid(), threading.Lock()

    def offer(self) -> None:
        """Before a test."""
        self._lent, self._is_declined = None, False

    def decline(self) -> None:
        """This test minds which daemon runs. It gets no spare from now on, and leaves none."""
        self._is_declined = True

    def provide(self) -> None:
        """For the moment at which Postern would start a daemon itself."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if self._is_declined or any(path.exists() for path in product.DIRECTORIES):
                return
            settings = CONFIG.read_text(errors="replace").splitlines() if CONFIG.is_file() else []
            if _host() != self._usual_host or not all(map(LIVE_SETTING.fullmatch, settings)):
                return
            if self._waiting:
                self._lent, self._waiting = _wake(self._waiting), None
                return
            with _unconfigured():
                run(BUILD / "postern", "run", "--", "true")
                _tidy()
            self._lent = product.find_daemon()

    def take_back(self) -> None:
        """After a test. Whatever this leaves is for forget_everything()."""
        if not self._lent or self._is_declined or _host() != self._usual_host:
            return
        pid = self._lent
        # The command runs as its child to watch an engine, which the next test may not have.
        if product.find_daemon() == pid and "postern" not in product.children(pid).values():
            with _unconfigured():
                _tidy()
            _put_aside(pid)
            self._waiting = pid

    def end(self) -> None:
        """In good order, so that a sanitized daemon looks for leaks."""
        if self._waiting:
            pid, self._waiting = _wake(self._waiting), None
            product.end_process(pid, signal.SIGTERM)
            product.forget_everything()
