"""The shape that docs/architecture.md promises a reviewer."""

import graphlib
import re
from pathlib import Path

from lab.system import BUILD, TOP, run

# A directory calls only itself and those before it.
LAYERS = ["base", "protocol", "policies", "loader", "resolver", "broker", "compiler", "recorder",
          "daemon", "confine", "engines", "inspector", "runtime", "assess", "setup", "cli"]


def calls():
    """For each source file, those whose functions or variables it uses."""
    found = {}
    sources = [path.relative_to(TOP) for layer in LAYERS for path in (TOP / layer).rglob("*.c")]
    objects = [BUILD / "obj" / source.with_suffix(".o") for source in sources]
    for source, listed in zip(sources, run("nm", "--extern-only", *objects).stdout.split("\n\n"),
                              strict=True):
        symbols = [line.split()[-2:] for line in listed.strip().splitlines()[1:]]
        found[source] = ({name for kind, name in symbols if kind != "U"},
                         {name for kind, name in symbols if kind == "U"})
    return {source: {other for other, (defined, _) in found.items() if defined & used}
            for source, (_, used) in found.items()}


def test_no_module_calls_upwards_or_in_a_circle():
    graph = calls()
    assert Path("loader/hooks.c") in graph[Path("daemon/sandbox/rules.c")]
    graphlib.TopologicalSorter(graph).prepare()
    assert [(source, other) for source, others in graph.items() for other in others
            if LAYERS.index(other.parts[0]) > LAYERS.index(source.parts[0])] == []


def lines_in(pattern):
    paths = [path for match in TOP.glob(pattern.rstrip("/"))
             for path in (match.rglob("*.[ch]") if match.is_dir() else [match])]
    assert paths, pattern
    return sum(path.read_text().count("\n") for path in paths)


def test_the_reading_order_gives_true_sizes():
    section = (TOP / "docs/architecture.md").read_text().split("## Reading it for a security")[1]
    rows = re.findall(r"^\| \d+ \| (.*?) \| ([\d,]+) \|", section.split("\n## ")[0], re.MULTILINE)
    assert len(rows) > 5
    for files, stated in rows:
        counted = sum(map(lines_in, re.findall(r"`(.*?)`", files)))
        assert abs(counted - int(stated.replace(",", ""))) <= counted / 10, f"{files}: {counted}"
