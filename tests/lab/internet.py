"""The lab's network: the host, a bridge for sandboxes, and a namespace that plays the internet."""

import subprocess

from . import addresses as at
from .servers import Echo
from .system import STATE, Netns, ip, run, sysctl, wait_for

BRIDGE = "lab0"
ROUTER_MAC = "02:00:00:00:00:02"
BRIDGE_MAC = "02:00:00:00:00:03"

SOA = "@ SOA ns.lab.test. root.lab.test. 1 3600 600 86400 60\n@ NS ns.lab.test.\n"
HOSTS = {
    "ns": (at.NSD4, at.NSD6),
    "api": (at.API4, at.API6),
    "www": (at.WWW4, at.WWW6),
    "cdn": (at.CDN4, at.CDN6),
    "*.cdn": (at.CDN4, at.CDN6),
    "off": (at.OFF4, at.OFF6),
    "private": (at.PRIVATE4, at.PRIVATE6),
}
ZONE = "".join(f"{name} A {v4}\n{name} AAAA {v6}\n" for name, (v4, v6) in HOSTS.items()) + """\
alias CNAME hop
hop CNAME cdn
"""

NSD_CONFIG = """\
server:
    ip-address: {v4}
    ip-address: {v6}
    username: ""
    zonesdir: "{home}"
    database: ""
    pidfile: ""
    zonelistfile: "{home}/zone.list"
    xfrdfile: ""
    xfrdir: "{home}"
    rrl-ratelimit: 0
    rrl-whitelist-ratelimit: 0
    minimal-responses: yes
remote-control:
    control-enable: no
zone:
    name: lab.test
    zonefile: lab.zone
zone:
    name: .
    zonefile: root.zone
"""


class Internet:
    """One to a lab. It lasts until the lab ends, and forwards nothing."""

    def __init__(self, more_records: str = "") -> None:
        self.netns = Netns("internet")
        self._wire_host()
        with self.netns.entered():
            self._wire_far_end()
            self._start_nsd(more_records)
        self.echoes = [Echo(self.netns, port) for port in at.ECHO_PORTS]

    @staticmethod
    def _wire_host() -> None:
        sysctl("ipv6/conf/default/accept_dad", 0)
        sysctl("ipv4/ip_forward", 1)
        sysctl("ipv6/conf/all/forwarding", 1)
        sysctl("ipv4/ping_group_range", "0 2147483647")
        ip(f"link add uplink type veth peer eth0 address {ROUTER_MAC} netns internet",
           f"link add {BRIDGE} address {BRIDGE_MAC} type bridge mcast_snooping 0",
           f"address add {at.HOST4}/30 dev uplink",
           f"address add {at.HOST6}/64 dev uplink nodad",
           f"address add {at.GATEWAY4}/16 dev {BRIDGE}",
           f"address add {at.GATEWAY6}/64 dev {BRIDGE} nodad",
           "link set uplink up",
           f"link set {BRIDGE} up",
           # A port that never leaves, so that the bridge keeps its carrier between sandboxes.
           f"link add anchor0 master {BRIDGE} up type veth peer anchor1",
           "link set anchor1 up",
           f"route add default via {at.ROUTER4}",
           f"route add ::/0 via {at.ROUTER6}")

    @staticmethod
    def _wire_far_end() -> None:
        ip("link set lo up",
           "link set eth0 up",
           f"address add {at.ROUTER4}/30 dev eth0",
           f"address add {at.ROUTER6}/64 dev eth0 nodad",
           f"address add {at.NSD6}/128 dev lo nodad",
           f"route add default via {at.HOST4}",
           f"route add ::/0 via {at.HOST6}",
           *(f"route add local {prefix} dev lo" for prefix in at.PUBLIC_RANGES + at.PRIVATE_RANGES))
        sysctl("ipv6/ip_nonlocal_bind", 1)

    @staticmethod
    def _start_nsd(more_records: str) -> None:
        home = STATE / "nsd"
        home.mkdir()
        (home / "lab.zone").write_text("$TTL 300\n" + SOA + ZONE + more_records)
        (home / "root.zone").write_text("$TTL 300\n" + SOA)
        (home / "nsd.conf").write_text(NSD_CONFIG.format(v4=at.NSD4, v6=at.NSD6, home=home))
        run("nsd-checkzone", "lab.test", home / "lab.zone")
        log = home / "log"
        with log.open("w") as output:
            subprocess.Popen(["nsd", "-d", "-c", home / "nsd.conf"], stdin=subprocess.DEVNULL,
                             stdout=output, stderr=output, start_new_session=True)
        wait_for(lambda: "nsd started" in log.read_text(), f"nsd (see {log})")
