"""`sudo make demo`: a real curl reaches the listed host, and nothing else."""

import shlex
import subprocess
import sys

from . import addresses as at
from .internet import Internet
from .servers import Web
from .system import STATE
from .upstream import Upstream
from .witness import Witness

CONFINED = "postern run --name demo --allow api.lab.test --"


def show(comment: str, command: str, succeeds: bool) -> None:
    print(f"\n# {comment}\n$ {command}", flush=True)
    status = subprocess.call(shlex.split(command), stdin=subprocess.DEVNULL, stderr=sys.stdout)
    if (status == 0) != succeeds:
        sys.exit(f"demo: that should have {'succeeded' if succeeds else 'failed'}")


def main() -> None:
    internet = Internet()
    upstream = Upstream(internet.netns)
    Web(internet.netns, STATE)
    witness = Witness(internet.netns)
    print("This runs in a sealed lab. Its hosts are on this machine, and nothing leaves it.")

    show("Unconfined, any host answers.", "curl -sS https://off.lab.test", True)
    witness.clear()
    upstream.reset()
    show("Confined, the listed host still does.", f"{CONFINED} curl -sS https://api.lab.test", True)
    show("Another name does not resolve.", f"{CONFINED} curl -sS https://off.lab.test", False)
    show("Its address is refused at once.", f"{CONFINED} curl -sS http://{at.OFF4}", False)
    show("The log says what was refused, and how to allow it.", "postern log demo", True)

    leaked = witness.packets(at.OFF4, at.OFF6)
    print(f"\nPackets that reached off.lab.test while confined: {len(leaked)}")
    print(f"Names that reached the DNS server: {', '.join(upstream.names())}")
    if leaked or upstream.names() != ["api.lab.test"]:
        sys.exit("demo: something got out")


if __name__ == "__main__":
    main()
