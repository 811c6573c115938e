"""What a filter costs the traffic that it allows, and its DNS."""

import socket

from lab.product import postern
from lab.system import STATE, run

from .results import BASELINE, CONTROL, POSTERN, UNFILTERED, Result, Samples, median_of, paired
from .rig import GUARDED, NEIGHBOUR, POLICY, POOL_NAMES, Load, Rig, pick

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
CONNECT, SEND = "TCP connect and close", "64-byte TCP send"
# Title -> the load, and the most that it may cost.
SOCKET_LOADS = {
    CONNECT: (Load("connect", 96, 8000, TCP), 1.05),
    SEND: (Load("tcp-send", 400, 8000, TCP), 1.02),
    "Bulk TCP, per 64 KiB": (Load("bulk", 100, 8000, TCP), 1.02),
    "64-byte UDP sendto": (Load("udp-send", 480, 8000, UDP), 1.05),
}
AT_A_TIME = 32


def race_sockets(rig: Rig, title: str, load: Load, *names: str, rounds: int = 400) -> Samples:
    """In microseconds."""
    bursts = rig.race(title, rounds, rig.contestants(*names), load)
    return pick(bursts, lambda burst: burst.each_ns / 1000)


def _against_unfiltered(rig: Rig, title: str, load: Load, at_most: float) -> Samples:
    samples = race_sockets(rig, title, load, UNFILTERED, CONTROL, BASELINE, POSTERN)
    rig.findings.results.append(Result(
        title, "µs", samples, median_of(paired(samples, POSTERN, UNFILTERED)), "× unfiltered",
        at_most=at_most))
    return samples


def sockets(rig: Rig) -> None:
    for title, (load, at_most) in SOCKET_LOADS.items():
        _against_unfiltered(rig, title, load, at_most)
    for line, at_most in (1000, 3), (50, 4):
        _against_unfiltered(rig, f"An opening with 14 KB of headers, in lines of {line:,} bytes",
                            Load("opening", 8, 8000, TCP, (line,)), at_most)
    name = rig.contestants(POSTERN)[POSTERN].box.name
    postern("update", name, "--allow", POLICY, "--allow", "upload=999G")
    _against_unfiltered(rig, f"{SEND}, under an upload limit", SOCKET_LOADS[SEND][0], 1.05)
    postern("update", name, "--reset")


def guards(rig: Rig) -> None:
    for title, (load, _) in SOCKET_LOADS.items():
        samples = race_sockets(rig, title, load, UNFILTERED, CONTROL, POSTERN, GUARDED, NEIGHBOUR)
        for name, how, against, unit, at_most in (
                (GUARDED, "with guarded devices", POSTERN, "× without", 1.02),
                (NEIGHBOUR, "unconfined beside an attached container", UNFILTERED, "× unfiltered",
                 None)):
            rig.findings.results.append(Result(
                f"{title}, {how}", "µs", {UNFILTERED: samples[UNFILTERED], POSTERN: samples[name]},
                median_of(paired(samples, name, against)), unit, at_most=at_most))


def tls(rig: Rig) -> None:
    """The cheapest kind of key makes a filter's share as large as it can be."""
    chain, key = STATE / "bench.pem", STATE / "bench.key"
    run("openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", "/CN=api.lab.test",
        "-keyout", key, "-out", chain)
    load = Load("tls", 4, 443, TCP, ("api.lab.test", chain, key))
    _against_unfiltered(rig, "TLS connection set-up", load, 1.05)


def dns_load(cached: bool, at_a_time: int) -> Load:
    if cached:
        return Load("dns", 4000 if at_a_time > 1 else 1000, 53, None,
                    ("pool.lab.test", POOL_NAMES, at_a_time), warm_up=POOL_NAMES)
    return Load("dns", 1000, 53, None, ("cdn.lab.test", 0, at_a_time))


def dns(rig: Rig) -> None:
    def report(title: str, unit: str, samples: Samples, **target: float) -> None:
        figure = median_of(paired(samples, POSTERN, BASELINE))
        rig.findings.results.append(Result(title, unit, samples, figure, "× baseline", **target))

    contestants = rig.contestants(BASELINE, POSTERN)
    for kind, at_least, singly in (("Cached", 1.6, 1.0), ("Uncached", 1.0, None)):
        title = f"{kind} DNS answers per CPU-second"
        busy, single = (rig.race(f"{kind} DNS, {at_a_time} at a time", 40, contestants,
                                 dns_load(kind == "Cached", at_a_time))
                        for at_a_time in (AT_A_TIME, 1))
        report(title, "k", pick(busy, lambda burst: 1e6 / burst.cpu_each_ns), at_least=at_least)
        report(f"{title}, one query at a time", "k",
               pick(single, lambda burst: 1e6 / burst.cpu_each_ns), at_least=singly)
        for bursts, how in ((busy, ""), (single, ", one query at a time")):
            report(f"{kind} DNS, p99 latency{how}", "µs",
                   pick(bursts, lambda burst: burst.p99_ns / 1000), at_most=1.0)
