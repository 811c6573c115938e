"""A FUSE file system of one directory, which holds the file `key` and the sockets bound there."""

import contextlib
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path
from typing import Iterator

from .system import libc, run

KEY = b"made-up-key\n"
LOOKUP, FORGET, GETATTR, SETATTR, MKNOD, OPEN, READ = 1, 2, 3, 4, 8, 14, 15
RELEASE, FLUSH, INIT, INTERRUPT, BATCH_FORGET = 18, 25, 26, 36, 42
ENOENT, ENOSYS = 2, 38


class Files:
    def __init__(self) -> None:
        self.nodes = {b"key": 2}
        self.modes = {1: stat.S_IFDIR | 0o755, 2: stat.S_IFREG | 0o600}

    def attributes(self, node: int) -> bytes:
        return struct.pack("6Q10I", node, len(KEY), 1, 0, 0, 0, 0, 0, 0, self.modes[node], 1, 0, 0,
                           0, 4096, 0)

    def entry(self, node: int) -> bytes:
        return struct.pack("4Q2I", node, 0, 100, 100, 0, 0) + self.attributes(node)

    def answer(self, operation: int, node: int, body: bytes) -> tuple[int, bytes]:
        if operation == INIT:
            return 0, struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096)
        if operation == LOOKUP:
            found = self.nodes.get(body.split(b"\0")[0])
            return (0, self.entry(found)) if found else (ENOENT, b"")
        if operation in (GETATTR, SETATTR):
            return 0, struct.pack("Q2I", 100, 0, 0) + self.attributes(node)
        if operation == MKNOD:
            made = self.nodes[body[16:].split(b"\0")[0]] = len(self.modes) + 1
            self.modes[made] = struct.unpack_from("I", body)[0]
            return 0, self.entry(made)
        if operation == OPEN:
            return 0, bytes(16)
        if operation == READ:
            return 0, KEY[struct.unpack_from("2Q", body)[1]:]
        return 0 if operation in (RELEASE, FLUSH) else ENOSYS, b""


def serve(directory: str, more_options: str) -> None:
    device, files = os.open("/dev/fuse", os.O_RDWR), Files()
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0{more_options}"
    assert libc.mount(b"lab", directory.encode(), b"fuse", 0, options.encode()) == 0
    print("mounted", flush=True)
    while True:
        request = os.read(device, 1 << 20)
        _, operation, serial, node = struct.unpack_from("2I2Q", request)
        if operation not in (FORGET, INTERRUPT, BATCH_FORGET):
            error, body = files.answer(operation, node, request[40:])
            os.write(device, struct.pack("IiQ", 16 + len(body), -error, serial) + body)


@contextlib.contextmanager
def mounted(directory: Path, is_roots_alone: bool) -> Iterator[Path]:
    directory.mkdir(parents=True)
    command = [sys.executable, "-m", __name__, directory, "" if is_roots_alone else ",allow_other"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as server:
        try:
            assert server.stdout.readline()
            yield directory
        finally:
            server.kill()
    run("umount", "--lazy", directory)


if __name__ == "__main__":
    serve(*sys.argv[1:])
