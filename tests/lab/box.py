"""The cheapest thing that Postern can confine: a cgroup, with or without a network namespace."""

import functools
import ipaddress
import itertools
import os
import subprocess
from typing import Any, Callable, Optional

from . import addresses as at
from .internet import BRIDGE, BRIDGE_MAC
from .process import Process
from .product import postern
from .system import Cgroup, Netns, ip, run

NOBODY = 65534
_numbers = itertools.count(1)


class Box:
    """
    Unconfined until attach(). `netns` is "own", "host", or a Box whose namespace it shares.
    What runs inside is root with every capability, unless `user` gives a uid.
    """

    def __init__(self, netns: Any = "own", name: Optional[str] = None) -> None:
        number = next(_numbers)
        self.name = name or f"box{number}"
        self.cgroup = Cgroup(f"box{number}")
        self._processes: list[Process] = []
        self._veth = f"veth{number}" if netns == "own" else None
        if netns == "own":
            self._wire(number)
        elif netns == "host":
            self.netns, self.address4, self.address6 = None, at.HOST4, at.HOST6
        else:
            self.netns, self.address4, self.address6 = netns.netns, netns.address4, netns.address6

    def _wire(self, number: int) -> None:
        self.netns = Netns(f"box{number}")
        self.address4 = str(ipaddress.ip_address(at.GATEWAY4) + number)
        self.address6 = str(ipaddress.ip_address(at.GATEWAY6) + number)
        mac = "02:00:00:01:" + number.to_bytes(2, "big").hex(":")
        # Fixed neighbours: no packet waits for an address to be resolved, which the witness could
        # overtake, and thousands of boxes do not fill the kernel's table.
        ip(f"link add {self._veth} master {BRIDGE} up type veth "
           f"peer eth0 address {mac} netns {self.netns.name}",
           f"neighbour add {self.address4} lladdr {mac} dev {BRIDGE}",
           f"neighbour add {self.address6} lladdr {mac} dev {BRIDGE}")
        with self.netns.entered():
            ip("link set lo up",
               "link set eth0 addrgenmode none",
               "link set eth0 up",
               f"address add {self.address4}/16 dev eth0",
               f"address add {self.address6}/64 dev eth0 nodad",
               f"neighbour add {at.GATEWAY4} lladdr {BRIDGE_MAC} dev eth0",
               f"neighbour add {at.GATEWAY6} lladdr {BRIDGE_MAC} dev eth0",
               f"route add default via {at.GATEWAY4}",
               f"route add ::/0 via {at.GATEWAY6}")
            # Asking for a link's state makes the kernel act on its carrier now, not in a second.
            ip("link show eth0")
        ip(f"link show {self._veth}")

    def attach_arguments(self) -> list[str]:
        netns = ["--netns", str(self.netns.path)] if self.netns else []
        # What already runs in it has every capability, unless it was given a user.
        is_used = "populated 1" in (self.cgroup.path / "cgroup.events").read_text()
        return ["attach", "--cgroup", str(self.cgroup.path), *netns, "--name", self.name,
                *["--weak"] * is_used]

    def attach(self, policy: str = "", *more: Any,
               check: bool = True) -> subprocess.CompletedProcess:
        allow = ["--allow", policy] if policy else []
        return postern(*self.attach_arguments(), *allow, *more, check=check)

    def enter(self, user: Optional[int] = None) -> None:
        """Moves the calling process in, for good."""
        self.cgroup.join()
        if self.netns:
            self.netns.join()
        if user is not None:
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)

    def run(self, *command: Any, user: Optional[int] = None, check: bool = False,
            **options: Any) -> subprocess.CompletedProcess:
        return run(*command, check=check, preexec_fn=functools.partial(self.enter, user), **options)

    def popen(self, *command: Any, user: Optional[int] = None, **options: Any) -> subprocess.Popen:
        return subprocess.Popen([str(word) for word in command],
                                preexec_fn=functools.partial(self.enter, user), **options)

    def process(self, user: Optional[int] = None) -> Process:
        """A process that stays until it is closed or the box is removed."""
        self._processes.append(Process(functools.partial(self.enter, user)))
        return self._processes[-1]

    def call(self, function: Callable, *arguments: Any, user: Optional[int] = None,
             **options: Any) -> Any:
        """Calls a Python function in a new process inside."""
        with self.process(user) as process:
            return process.call(function, *arguments, **options)

    def remove(self) -> None:
        while self._processes:
            self._processes.pop().close()
        self.cgroup.remove()
        if self._veth:
            self.netns.remove()
            self._veth = None
