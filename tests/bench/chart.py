"""Cost against the number of sandboxes, as an SVG with a panel for each cost."""

import math
from typing import Iterator

from .results import BASELINE, POSTERN

COLOURS = {BASELINE: "#b4530a", POSTERN: "#1660a8"}
LABELS = {BASELINE: "dnsmasq and iptables", POSTERN: "Postern"}
PANEL, LEFT, TOP, WIDTH, HEIGHT = 310, 48, 40, 240, 190


def _ticks(top: float) -> list[float]:
    """Round values from zero to `top` or just past it."""
    power = 10 ** math.floor(math.log10(top / 4))
    step = next(size * power for size in (1, 2, 2.5, 5, 10) if size * power * 5 >= top)
    return [index * step for index in range(math.ceil(top / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{more}>{text}</text>'


def _panel(title: str, curves: dict[str, list]) -> Iterator[str]:
    def place(count: float, cost: float) -> tuple[float, float]:
        return LEFT + WIDTH * count / across[-1], TOP + HEIGHT * (1 - cost / up[-1])

    across, up = (_ticks(max(point[axis] for curve in curves.values() for point in curve))
                  for axis in (0, 1))
    yield _text(LEFT + WIDTH / 2, 22, title, more=' font-weight="bold"')
    for cost in up:
        y = place(0, cost)[1]
        yield f'<path d="M{LEFT} {y:.1f}h{WIDTH}" stroke="#ddd"/>'
        yield _text(LEFT - 6, y + 4, f"{cost:g}", "end")
    for count in across:
        yield _text(place(count, 0)[0], TOP + HEIGHT + 16, f"{count:,.0f}")
    yield _text(LEFT + WIDTH / 2, TOP + HEIGHT + 34, "sandboxes")
    for name, curve in curves.items():
        points = " ".join("{:.1f},{:.1f}".format(*place(*point)) for point in curve)
        yield f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" stroke-width="2"/>'


def draw(curves: dict[str, dict[str, list]]) -> str:
    width, height = PANEL * len(curves), TOP + HEIGHT + 70
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
             f'width="{width}" font-family="sans-serif" font-size="12" fill="#222">',
             "<title>Cost against the number of sandboxes</title>",
             f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for index, (title, panel) in enumerate(curves.items()):
        parts += [f'<g transform="translate({index * PANEL})">', *_panel(title, panel), "</g>"]
    for index, name in enumerate((POSTERN, BASELINE)):
        x = width / 2 - 130 + 110 * index
        parts += [f'<path d="M{x} {height - 16}h20" stroke="{COLOURS[name]}" stroke-width="2"/>',
                  _text(x + 26, height - 12, LABELS[name], "start")]
    return "\n".join([*parts, "</svg>", ""])
