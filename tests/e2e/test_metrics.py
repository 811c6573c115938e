"""`postern metrics` and the file for node_exporter."""

import pytest

from lab import addresses as at, probes
from lab.product import postern
from lab.system import run, wait_for


def parse(text):
    run("promtool", "check", "metrics", input=text)
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert all(name.startswith("postern_") for name, _ in samples)
    return {name.removeprefix("postern_"): float(value) for name, value in samples}


def test_counters_follow_what_sandboxes_do(daemon, sandbox):
    daemon(events_per_second=1)
    box = sandbox("api.lab.test")
    assert sandbox("mode=audit").call(probes.tcp_echo, at.WWW4)
    for name in ("api.lab.test", "api.lab.test", "off.lab.test"):
        box.run("dig", name)
    assert box.call(probes.tcp_echo, at.API4)
    for _ in range(10):
        with pytest.raises(PermissionError):
            box.call(probes.connect, at.OFF4)
    postern("detach", box.name)

    found = parse(postern("metrics").stdout)
    expected = {
        'verdicts_total{verdict="allow",reason="name-rule"}': 1,
        'verdicts_total{verdict="deny",reason="not-listed"}': 10,
        'verdicts_total{verdict="audit",reason="not-listed"}': 1,
        'dns_queries_total{result="forwarded"}': 1,
        'dns_queries_total{result="cached"}': 1,
        'dns_queries_total{result="refused"}': 1,
        'dns_upstream_duration_seconds_bucket{le="+Inf"}': 1,
        "dns_cache_entries": 1,
        'sandboxes{mode="audit"}': 1,
        'sandboxes{mode="enforce"}': 0,
    }
    assert {name: found[name] for name in expected} == expected
    assert found['events_dropped_total{by="kernel"}'] > 0


def test_the_file_is_kept_fresh_and_readable(daemon, sandbox, tmp_path):
    path = tmp_path / "postern.prom"
    daemon(metrics_file=path, metrics_interval_seconds=1)
    wait_for(path.exists)
    assert parse(path.read_text())['map_entries{map="grants"}'] == 0
    sandbox("api.lab.test").call(probes.resolve, "api.lab.test")
    wait_for(lambda: 'map_entries{map="grants"} 2\n' in path.read_text())
    assert path.stat().st_mode & 0o777 == 0o644


def test_a_file_that_cannot_be_written_stops_nothing(daemon, sandbox):
    running = daemon(metrics_file="/run/lab/missing/postern.prom")
    assert sandbox("api.lab.test").call(probes.tcp_echo, "api.lab.test")
    wait_for(lambda: "cannot write /run/lab/missing/postern.prom" in running.output())


def test_without_a_daemon_it_says_how_to_start_one():
    result = postern("metrics", check=False)
    assert result.returncode == 1 and "postern daemon" in result.stderr
