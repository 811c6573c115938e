"""A host at the end of a path with delay, loss and a forgetful NAT. It needs no netem."""

import collections
import fcntl
import os
import random
import select
import struct
import time

from .process import Process
from .system import Netns, ip

ADDRESS = "198.18.200.1"
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454ca, 0x1001


def _open_tun() -> int:
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", b"distant", TUN_WITHOUT_HEADER))
    return tun


def _wire(netns: Netns) -> tuple[int, int]:
    near = _open_tun()
    ip("link set distant txqueuelen 10000 up", f"route add {ADDRESS} dev distant")
    with netns.entered():
        far = _open_tun()
        ip("link set lo up", "link set distant txqueuelen 10000 up",
           f"address add {ADDRESS} dev distant", "route add default dev distant")
    return near, far


def _carry(ends: tuple[int, int], delay: float, loss: float, forgets_after: float) -> None:
    (near, far), chance = ends, random.Random(1)
    on_the_way, last_seen = collections.deque(), {}
    while True:
        wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        for end in select.select(ends, [], [], wait)[0]:
            packet, now = os.read(end, 1 << 16), time.monotonic()
            port = packet[20:22] if end == near else packet[22:24]
            if now - last_seen.get(port, now) <= forgets_after and chance.random() >= loss:
                last_seen[port] = now
                on_the_way.append((now + delay, far if end == near else near, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            os.write(*on_the_way.popleft()[1:])


class Distant:
    """It is at ADDRESS, and servers go into `netns`. `delay` is in seconds, for each way."""

    def __init__(self, delay: float = 0, loss: float = 0, forgets_after: float = 1000) -> None:
        self.netns = Netns("distant")
        self._path = Process(lambda: None)
        self._path.start(_carry, self._path.keep(_wire, self.netns), delay, loss, forgets_after)

    def close(self) -> None:
        self._path.close()
        self.netns.remove()
