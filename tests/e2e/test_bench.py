"""The benchmark's own workings. No speed is judged here."""

import pytest

from bench import report, traffic
from bench.results import BASELINE, POSTERN, UNFILTERED, Figure, Result
from bench.rig import Rig


@pytest.fixture
def upstream():
    """The rig makes the lab's internet itself."""


def test_rows_are_measured_and_a_filter_that_is_off_is_caught(postern):
    rig = Rig(effort=0.001)
    for rows in (traffic.sockets, traffic.tls, traffic.dns):
        rows(rig)
    assert all(min(result.samples[name]) > 0
               for result in rig.findings.results for name in (BASELINE, POSTERN))
    assert "TLS connection set-up" in report.as_text(rig.findings)

    postern("detach", "--all")
    with pytest.raises(AssertionError, match="let a packet through"):
        traffic.race_sockets(rig, "off", traffic.SOCKET_LOADS[traffic.CONNECT][0], UNFILTERED,
                             POSTERN)


@pytest.mark.parametrize("figure, verdict", [
    (Figure(1.02, 1.01, 1.03), "met"),
    (Figure(1.04, 1.03, 1.06), "met, within noise"),
    (Figure(1.06, 1.04, 1.07), "MISSED, within noise"),
    (Figure(1.07, 1.06, 1.08), "MISSED"),
])
def test_the_estimate_decides_the_verdict(figure, verdict):
    assert Result("", "", {}, figure, "", at_most=1.05).verdict == verdict
