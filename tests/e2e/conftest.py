"""Fixtures over tests/lab. docs/testing.md has a table of them."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from brokered import agent, workshop_image  # noqa: F401
from lab import engines, product
from lab.box import Box
from lab.internet import Internet
from lab.origin import Origin
from lab.sanitizers import Reports
from lab.servers import Web, certificate
from lab.sink import Sink
from lab.spare import Spares
from lab.system import run
from lab.upstream import Upstream
from lab.witness import Witness

ENGINES = {"docker", "podman", "engine", "builder"}


def pytest_collection_modifyitems(config, items):
    """LAB_PART=engines keeps the tests that `on-engines` runs, and LAB_PART=rest the others."""
    def depends_on_engines(item):
        # Tests of a bare cgroup do the same whichever engines are installed.
        uses = set(item.fixturenames)
        return item.path in files and bool(uses & ENGINES or "sandbox" not in uses)

    if part := os.environ.get("LAB_PART"):
        # Where the newer engines are, no release is built, and there is no Gitea or Java.
        files = {item.path for item in items
                 if ENGINES & set(item.fixturenames)
                 and item.path.name not in ("test_upgrade.py", "test_gitea.py", "test_java.py")}
        others = [item for item in items if depends_on_engines(item) != (part == "engines")]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skipped test fails in CI: {report.longrepr}"


@pytest.fixture(scope="session")
def internet():
    return Internet()


@pytest.fixture(scope="session")
def shared_upstream(internet):
    return Upstream(internet.netns)


@pytest.fixture(autouse=True)
def upstream(shared_upstream):
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture(scope="session")
def reports():
    return Reports()


@pytest.fixture(scope="session")
def spares(reports):
    product.spares = Spares()
    yield product.spares
    product.spares.end()
    fail_on(reports.take())


def fail_on(report):
    if report:
        pytest.fail(f"a sanitizer reported:\n{report}", pytrace=False)


@pytest.fixture(autouse=True)
def clean_slate(spares, reports):
    """Each test starts with no daemon, state, log or configuration."""
    spares.offer()
    yield
    if product.DAEMON_LOG.exists():
        print(product.DAEMON_LOG.read_text(errors="backslashreplace"))
    try:
        spares.take_back()
    finally:
        product.forget_everything()
        fail_on(reports.take())


@pytest.fixture
def tmp_path():
    """As pytest's own, but other users can read it, and it is short enough for a socket."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def witness(internet):
    with contextlib.closing(Witness(internet.netns)) as started:
        yield started


@pytest.fixture
def web(internet, tmp_path):
    (tmp_path / "www").mkdir()
    with contextlib.closing(Web(internet.netns, tmp_path / "www")) as started:
        yield started


@pytest.fixture
def origin(internet, clean_slate):
    """The broker trusts it."""
    Path("/etc/postern/postern.conf").write_text(f"broker-ca-file = {certificate().authority}\n")
    with contextlib.closing(Origin(internet.netns)) as started:
        yield started


@pytest.fixture
def sink(internet):
    with contextlib.closing(Sink(internet.netns)) as started:
        yield started


@pytest.fixture
def postern():
    return product.postern


@pytest.fixture
def daemon(clean_slate):
    product.forget_everything()
    started = []

    def start(**settings):
        started.append(product.Daemon(**settings))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        print(each.output())


@pytest.fixture
def control(internet, clean_slate):
    """Makes unconfined boxes."""
    boxes = []

    def make(netns="own", name=None):
        boxes.append(Box(netns, name))
        return boxes[-1]

    yield make
    for box in reversed(boxes):
        box.remove()


@pytest.fixture
def sandbox(control):
    """Makes confined boxes. `postern attach` starts a daemon unless the test already has."""
    def make(policy="", netns="own", name=None):
        box = control(netns, name)
        box.attach(policy)
        return box

    return make


@pytest.fixture(scope="session")
def dockerd(internet):
    return engines.Docker()


@pytest.fixture
def docker(dockerd, clean_slate):
    yield dockerd
    dockerd.remove_containers()
    dockerd.remove_networks()


@pytest.fixture(scope="session")
def shared_podman(internet):
    return engines.Podman()


@pytest.fixture
def podman(shared_podman, clean_slate):
    yield shared_podman
    shared_podman.remove_containers()


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def mount(tmp_path):
    """Mounts something until the test ends. The last argument is where."""
    points = []

    def add(*arguments):
        run("mount", *arguments)
        points.append(arguments[-1])

    yield add
    for point in reversed(points):
        run("umount", "--lazy", point, check=False)
