"""What the sanitizers report, in any process of this lab. sanitizers.c is the other end."""

import ctypes
import re
import resource
from pathlib import Path

from .system import BUILD, libc, run

SANITIZED = (BUILD / "sanitized").resolve()
# Then no test can cap the programs' memory, or judge how much they use.
ALL_ARE_SANITIZED = SANITIZED == BUILD
KEY, SIZE, IPC_CREAT = 0x6c6162, 1 << 20, 0o1000


def memory_limit(size: int) -> tuple[int, int]:
    """For setrlimit()."""
    return (resource.RLIM_INFINITY if ALL_ARE_SANITIZED else size,) * 2


def rounds(count: int) -> int:
    """For a test that repeats one race: all of them under the sanitizers, and else a quarter."""
    return count if ALL_ARE_SANITIZED else count // 4


def _with_source(frame: re.Match) -> str:
    program = SANITIZED / Path(frame[1]).name
    if not program.is_file():
        return frame[0]
    return run("addr2line", "-fpse", program, frame[2], check=False).stdout.strip() or frame[0]


class Reports:
    def __init__(self) -> None:
        segment = libc.shmget(KEY, ctypes.c_size_t(SIZE), IPC_CREAT | 0o666)
        assert segment >= 0, "the kernel has no System V shared memory"
        libc.shmat.restype = ctypes.c_void_p
        self._memory = libc.shmat(segment, None, 0)
        self._used = ctypes.c_uint.from_address(self._memory)

    def take(self) -> str:
        """All that was reported since the last call."""
        used, self._used.value = self._used.value, 0
        start = ctypes.sizeof(self._used)
        text = ctypes.string_at(self._memory + start, min(used, SIZE - start))
        return re.sub(r"\((\S+)\+(0x[0-9a-f]+)\)( \(BuildId: \w+\))?", _with_source,
                      text.decode(errors="backslashreplace")[:20000])
