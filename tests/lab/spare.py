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
from typing import NamedTuple, Optional

from . import addresses as at, product
from .kernel import COUNTED_MAPS, PINS
from .system import BUILD, run, wait_for

ETC, RESOLV_CONF = Path("/etc/postern"), Path("/etc/resolv.conf")
# Under any other configuration, a test's daemon is its own.
USUAL_CONFIG = re.compile(r"(broker-ca-file = /run/lab/tls/ca\.pem\n)?")
libbpf = ctypes.CDLL("libbpf.so.1")


class Kind(NamedTuple):
    programs: Path
    config: str


def _host_files() -> list[Optional[bytes]]:
    paths = [Path("/etc", name) for name in ("resolv.conf", "hosts", "passwd", "group")]
    return [path.read_bytes() if path.is_file() else None for path in paths]


def _mounts() -> list[str]:
    return [line for line in Path("/proc/self/mounts").read_text().splitlines()
            if re.search(r"^\S+ /(\S*/postern\b|sys/fs/|var/log |var/lib |etc\b)", line)]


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


class Spares:
    """One for each set of programs and each usual configuration."""

    def __init__(self) -> None:
        self._host = _host_files(), _mounts()
        self._waiting: dict[Kind, int] = {}
        self._lent: Optional[tuple[Kind, int]] = None
        self._is_declined = True
        self._owner, self._lock = os.getpid(), threading.Lock()

    def offer(self) -> None:
        """Before a test."""
        self._lent, self._is_declined = None, False

    def decline(self) -> None:
        """This test minds which daemon runs. It gets no spare from now on, and leaves none."""
        self._is_declined = True

    def provide(self, programs: Optional[Path] = None) -> None:
        """For the moment at which Postern would start a daemon itself."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if self._is_declined or any(path.exists() for path in product.DIRECTORIES):
                return
            kind = self._kind(programs)
            if kind in self._waiting:
                self._lent = kind, self._wake(kind)
            elif kind:
                run(kind.programs / "postern", "run", "--", "true")
                self._tidy()
                self._lent = kind, product.find_daemon()

    def take_back(self) -> None:
        """After a test. Whatever this leaves is for forget_everything()."""
        if not self._lent or self._is_declined or product.find_daemon() != self._lent[1]:
            return
        kind, pid = self._lent
        if (_host_files(), _mounts()) != self._host or not self._has_only_helpers(pid):
            return
        self._tidy()
        _signal(pid, signal.SIGSTOP)
        for directory in product.DIRECTORIES:
            with contextlib.suppress(FileNotFoundError):
                directory.rename(_aside(directory, pid))
        self._waiting[kind] = pid

    def end(self) -> None:
        """In good order, so that a sanitized daemon looks for leaks."""
        while self._waiting:
            product.end_process(self._wake(next(iter(self._waiting))), signal.SIGTERM)
            product.forget_everything()

    def _kind(self, programs: Optional[Path]) -> Optional[Kind]:
        config = ETC / "postern.conf"
        if (_host_files(), _mounts()) != self._host or set(ETC.iterdir()) - {config}:
            return None
        text = config.read_text(errors="replace") if config.is_file() else ""
        if not USUAL_CONFIG.fullmatch(text) or shutil.which("postern") != str(BUILD / "postern"):
            return None
        return Kind((programs or BUILD).resolve(), text)

    def _wake(self, kind: Kind) -> int:
        pid = self._waiting.pop(kind)
        for directory in product.DIRECTORIES:
            with contextlib.suppress(FileNotFoundError):
                _aside(directory, pid).rename(directory)
        _signal(pid, signal.SIGCONT)
        return pid

    @staticmethod
    def _has_only_helpers(pid: int) -> bool:
        """Attached containers have a watcher, which is the command and talks to their engine."""
        return "postern" not in product.children(pid).values()

    @staticmethod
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
