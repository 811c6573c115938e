"""Makes the README's picture: `postern top` in tmux, over a small fleet. `make picture` runs it."""

import contextlib
import html
import itertools
import random
import re
import socket
import time
from pathlib import Path

from . import probes
from .box import Box
from .internet import Internet
from .product import attach_as_an_engine_does, postern
from .sink import PORT, Sink
from .system import TOP
from .terminal import Terminal
from .upstream import Upstream

WIDTH, HEIGHT, MARGIN = 8.4, 18, 12
BACKGROUND, COLOURS = "#16181d", {0: "#d5d8de", 31: "#ff7b72", 33: "#e3b341"}
# A name, its limit, its secrets, the most that it sends at a time, and what it is refused.
FLEET = [
    ("review-1", "upload=100M/1h", ["anthropic", "github"], 900_000, ["docs.example.com"]),
    ("review-2", "upload=100M/1h", ["anthropic", "github"], 200_000, ["docs.example.com"]),
    ("migrate-db", "upload=10M", ["anthropic"], 700_000, ["mirror.example.net"]),
    ("fix-1482", "", ["anthropic"], 30_000, ["paste.example.org"]),
    ("triage", "", ["anthropic"], 8000, []),
    ("scraper", "", [], 0, []),
]


def _look_up(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(socket.gaierror):
            probes.resolve(name, socket.AF_INET)


def _screen() -> str:
    netns, dice = Internet().netns, random.Random(3)
    Upstream(netns)
    Sink(netns)
    for name in "anthropic", "github":
        postern("secret", "add", name, "--for", f"{name}.lab.test", input="made-up-key-0123456789")
    senders = []
    for name, limit, secrets, most, refused in FLEET:
        box = Box(name=name)
        attach_as_an_engine_does(box, f"api.lab.test\n!off.lab.test\n{limit}", loans=[
            {"name": secret, "placeholder": secret * 4, "for": f"{secret}.lab.test:443/tcp\n"}
            for secret in secrets])
        process = box.process()
        process.call(_look_up, refused + ["telemetry.example.com"] * dice.randint(3, 9)
                     + ["off.lab.test"] * (name == "fix-1482"))
        senders.append((process, process.keep(probes.connect, "api.lab.test", PORT), most))
    postern("quarantine", "scraper")
    with contextlib.closing(Terminal("postern", "top", lines=22)) as terminal:
        for _, (process, stream, most) in itertools.product(range(14), senders[:-1]):
            process.call(lambda sock, size: sock.sendall(bytes(size)), stream, dice.randint(1,
                                                                                            most))
            time.sleep(1 / (len(senders) - 1))
        return terminal.screen("-e")


def _style(codes: set[int]) -> tuple[str, str]:
    colour = COLOURS[next((code for code in codes if code in COLOURS), 0)]
    return colour, (f'fill="{BACKGROUND if 7 in codes else colour}"'
                    + ' font-weight="bold"' * (1 in codes) + ' opacity="0.6"' * (2 in codes))


def draw(screen: str) -> str:
    """Each word is placed by its column, so that no font can shift the tables."""
    shapes, codes, lines = [], set(), screen.splitlines()
    for row, line in enumerate(lines):
        column, y = 0, MARGIN + HEIGHT * row
        for number, part in enumerate(re.split(r"\033\[([\d;]*)m", line)):
            if number % 2:
                for code in map(int, part.split(";")):
                    codes = set() if code == 0 else codes - {31,
                                                             33} if code == 39 else codes | {code}
                continue
            colour, style = _style(codes)
            if 7 in codes and part:
                shapes.append(f'<rect x="{MARGIN}" y="{y}" width="{80 * WIDTH:g}" '
                              f'height="{HEIGHT}" fill="{colour}"/>')
            for word in re.finditer(r"[\u2581-\u2588]|[!-~]+", part):
                x = MARGIN + WIDTH * (column + word.start())
                if word[0].isascii():
                    shapes.append(f'<text x="{x:g}" y="{y + 14}" {style}>'
                                  f'{html.escape(word[0])}</text>')
                else:
                    tall = 2 * (ord(word[0]) - 0x2580) - 1
                    shapes.append(f'<rect x="{x:g}" y="{y + 16 - tall}" width="{WIDTH - 1:g}" '
                                  f'height="{tall}" {style}/>')
            column += len(part)
    size = f'width="{2 * MARGIN + 80 * WIDTH:g}" height="{2 * MARGIN + HEIGHT * len(lines)}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="14" '
                      'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
                      f'<rect {size} rx="6" fill="{BACKGROUND}"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    Path(TOP, "docs/top.svg").write_text(draw(_screen()))
