"""The findings as a table, as JSON, and in docs/performance.md."""

import dataclasses
import json
import os
import platform
import re
from pathlib import Path

from lab.system import TOP, run

from . import chart
from .results import BASELINE, CONTROL, POSTERN, UNFILTERED, Findings, Result
from .results import median_of, paired, quartiles

HEADINGS = ("Measure", "Unfiltered", "Baseline", "Postern", "Result (95% interval)", "Target", "")
PAGE = TOP / "docs/performance.md"
BEGIN, END = "<!-- The benchmark writes from here -->", "<!-- to here. -->"


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cell(result: Result, contestant: str) -> str:
    if contestant not in result.samples:
        return ""
    low, middle, high = quartiles(result.samples[contestant])
    spread = f" ±{50 * (high - low) / middle:.0f}%" if high > low and middle else ""
    return f"{_number(middle)} {result.unit}".strip() + spread


def _figure(result: Result) -> str:
    show = "{:.3f}".format if "×" in result.figure_unit and result.figure.value < 2 else _number
    value, low, high = map(show, result.figure)
    return value + result.figure_unit + (f" ({low} to {high})" if low != high else "")


def rows(findings: Findings) -> list[tuple[str, ...]]:
    return [(result.title, *(_cell(result, name) for name in (UNFILTERED, BASELINE, POSTERN)),
             _figure(result), result.target, result.verdict) for result in findings.results]


def as_text(findings: Findings) -> str:
    """Two lines for each measure, to fit a terminal."""
    table = [HEADINGS, *rows(findings)]
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = []
    for title, *cells in table:
        lines += [title.replace("`", ""),
                  "    " + "  ".join(map(str.ljust, cells, widths[1:])).rstrip()]
    return "\n".join([*lines[1:], "", noise(findings), machine()])


def noise(findings: Findings) -> str:
    ratios = [median_of(paired(result.samples, CONTROL, UNFILTERED)).value
              for result in findings.results if CONTROL in result.samples]
    if not ratios:
        return ""
    return f"A second unfiltered box measured {min(ratios):.3f} to {max(ratios):.3f}× the first."


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2 ** 30
    versions = [" ".join(run(tool, "--version").stdout.split()[:3])
                for tool in ("dnsmasq", "iptables")]
    return (f"{os.cpu_count()} CPUs ({cpu[1] if cpu else platform.machine()}), {size:.0f} GiB, "
            f"Linux {platform.release().split('-')[0]}, {', '.join(versions)}.")


def write_files(findings: Findings, directory: Path) -> None:
    results = [{**dataclasses.asdict(result), "figure": result.figure._asdict(),
                "verdict": result.verdict} for result in findings.results]
    (directory / "bench.json").write_text(json.dumps(
        {"machine": machine(), "results": results, "curves": findings.curves}, indent=1) + "\n")
    if findings.curves:
        (directory / "bench.svg").write_text(chart.draw(findings.curves))


def write_docs(findings: Findings) -> None:
    """The page is for users, so it has no targets."""
    table = [HEADINGS, ("---",) * len(HEADINGS), *rows(findings)]
    lines = ["| " + " | ".join(row[:HEADINGS.index("Target")]) + " |" for row in table]
    before, _, rest = PAGE.read_text().partition(BEGIN)
    PAGE.write_text("\n".join([before + BEGIN, "", *lines, "", noise(findings), "",
                               f"Hardware: {machine()}", "", END + rest.partition(END)[2]]))
    PAGE.with_suffix(".svg").write_text(chart.draw(findings.curves))
