"""The real kernel and broker against `postern check`, on seeded policies of request rules."""

import contextlib
import random
import socket

from brokered import Agent
from lab import addresses as at, probes
from lab.product import postern, postern_json
from lab.system import SLOWDOWN

SEEDS = range(1 if SLOWDOWN > 1 else 5)
# Each has an address of its own, since `check` looks nothing up.
NAMES = {"api.lab.test": at.API4, "www.lab.test": at.WWW4}
HOSTS = [*NAMES, *NAMES, "*.lab.test", "*"]
PORTS = ["", "", ":443", ":8443", ":443-8443"]
PATHS = ["", "", "/a", "/a/b", "/*/b", "/**/b", "/r"]
REQUESTS = ["GET /", "GET /a", "POST /a/b", "DELETE /a/x/b", "GET /r.git/info/refs", "PUT /r.git/b"]


def random_entry(draw, denies):
    host, port, kind = draw.choice(HOSTS), draw.choice(PORTS), draw.random()
    if kind < 0.55:
        methods = ["+delete", "+get+post", ""] + ["+read"] * (not denies)
        entry = f"https://{host}{port}{draw.choice(PATHS)}{draw.choice(methods)}"
    elif kind < 0.65:
        entry = f"{draw.choice(list(NAMES))}:8443+proxy"
    else:
        flags = ["", "+inspect", "+upload=1G"] + ["+unchecked", ""] * (not denies)
        entry = f"{host}{port or ':443'}{draw.choice(flags)}"
    return "!" * denies + entry


def random_policy(draw):
    """Of the entries that it draws, those that `check` takes beside the earlier ones."""
    entries = ["broker=on"]
    for _ in range(6):
        entry = random_entry(draw, draw.random() < 0.2)
        if postern("check", "--allow", ", ".join([*entries, entry]), check=False).returncode == 0:
            entries.append(entry)
    return entries


def send_all(box):
    for name in NAMES:
        for port in 443, 8443:
            for request in REQUESTS:
                with contextlib.suppress(OSError), box.secure(name, port, at=name) as sock:
                    sock.sendall(f"{request} HTTP/1.1\r\nHost: {name}:{port}\r\n\r\n".encode())
                    sock.recv(100)
            with contextlib.suppress(OSError):
                probes.passes(probes.resolve(name, socket.AF_INET)[0], port, socket.SOCK_DGRAM)


def arrivals(box, origin, witness):
    origin.requests.clear()
    witness.clear()
    box.box.call(send_all, box)
    names = {address: name for name, address in NAMES.items()}
    return {(seen.method, f"https://{seen.header('host')}{seen.path}")
            for seen in origin.requests} | {
        (f"{names[packet.destination]}:{packet.port}/udp",)
        for packet in witness.packets(*names) if packet.protocol == socket.IPPROTO_UDP}


def allowed(entries):
    targets = [f"{name}:{port}" for name in NAMES for port in (443, 8443)]
    questions = [(method, f"https://{target}{path}") for target in targets
                 for method, path in map(str.split, REQUESTS)]
    return {words for words in questions + [(f"{target}/udp",) for target in targets]
            if postern_json("check", "--allow", ", ".join(entries), *words,
                            check=False)["verdict"] == "allow"}


def test_check_says_what_arrives_and_a_denial_only_narrows(sandbox, origin, witness):
    box, counts = Agent(sandbox("broker=on")), set()
    for draw in map(random.Random, SEEDS):
        entries, denial = random_policy(draw), random_entry(draw, True)
        postern("update", box.name, "--allow", ", ".join(entries))
        before = arrivals(box, origin, witness)
        assert before == allowed(entries), entries
        postern("allow", box.name, denial)
        after = arrivals(box, origin, witness)
        assert after == allowed([*entries, denial]) and after <= before, (entries, denial)
        counts |= {len(before), len(after)}
    assert max(counts) > 0
