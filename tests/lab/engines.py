"""Real container engines inside the lab, and images made from the machine's own programs."""

import contextlib
import functools
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any, Iterator

from .product import will_attach
from .servers import certificate
from .system import BUILD, SLOWDOWN, STATE, run, wait_for

RUNTIME = BUILD / "postern-runc"
IMAGE = "lab"  # busybox
TOOLS_IMAGE = "lab-tools"  # and, on glibc, TOOLS
TOOLS = ("curl", "getent")
DOCKER_CONFIG = Path("/etc/docker/daemon.json")
DOCKER_DROP_IN = Path("/etc/systemd/system/docker.service.d/postern.conf")
CONTAINERD = "/run/containerd/containerd.sock"
CONTAINERD_CONFIG = """\
version = 2
root = "/run/lab/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""


def add_programs(root: Path, *programs: str) -> None:
    """Copies programs of this machine into an image's /bin, with their libraries."""
    for program in programs:
        source = shutil.which(program)
        (root / "bin" / program).unlink(missing_ok=True)
        shutil.copy(source, root / "bin" / program)
        for library in re.findall(r"(/\S+) \(0x", run("ldd", source, check=False).stdout):
            target = root / library.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, target)


@functools.cache
def rootfs(name: str = IMAGE, *programs: str) -> Path:
    """A root directory with busybox, the lab's certificate authority and `programs`."""
    root = STATE / "images" / name
    for directory in ("bin", "etc/ssl/certs", "tmp", "run", "proc", "sys", "dev"):
        (root / directory).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nagent:x:1000:1000::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nagent:x:1000:\n")
    shutil.copy(certificate().authority, root / "etc/ssl/certs/ca-certificates.crt")
    for applet in run("busybox", "--list").stdout.split():
        (root / "bin" / applet).symlink_to("busybox")
    add_programs(root, "busybox", *programs)
    return root


def _start(name: str, *command: Any, **options: Any) -> subprocess.Popen:
    with (STATE / f"{name}.log").open("a") as log:
        return subprocess.Popen([name, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                start_new_session=True, **options)


@functools.cache
def start_containerd() -> None:
    config = STATE / "containerd.toml"
    config.write_text(CONTAINERD_CONFIG)
    _start("containerd", "--config", config)
    wait_for(lambda: os.path.exists(CONTAINERD), "containerd", timeout=30)


class Engine:
    """Calling it runs the engine's client: docker("ps")."""

    client: tuple[str, ...]
    run_options: tuple[str, ...] = ()
    build_options: tuple[str, ...] = ()

    def __call__(self, *arguments: Any, **options: Any) -> subprocess.CompletedProcess:
        if "--runtime=postern" in arguments or arguments[0] == "build":
            will_attach()
        return run(*self.client, *arguments, **options)

    def import_image(self, name: str, root: Path, *changes: str) -> str:
        """`changes` are Dockerfile lines, such as "ENV A=b"."""
        archive = STATE / "image.tar"
        run("tar", "--xattrs", "--xattrs-include=*", "-C", root, "-cf", archive, ".")
        self("import", *(f"--change={line}" for line in ("ENV PATH=/bin", *changes)), archive, name)
        archive.unlink()
        return name

    def run(self, *arguments: Any, **options: Any) -> subprocess.CompletedProcess:
        """`run --rm`, whose status the caller checks."""
        options.setdefault("check", False)
        return self("run", "--rm", *self.run_options, *arguments, **options)

    def start(self, name: str, *options: Any, image: str = IMAGE,
              command: tuple[str, ...] = ("sleep", "600")) -> str:
        """Starts a container in the background, and returns its name."""
        self("run", "--detach", "--name", name, "--stop-signal=KILL", *self.run_options, *options,
             image, *command)
        return name

    def shell(self, container: str, script: str, *options: Any) -> subprocess.CompletedProcess:
        return self("exec", *options, container, "sh", "-c", script, check=False)

    def inspect(self, container: str) -> dict:
        return json.loads(self("container", "inspect", container).stdout)[0]


class Docker(Engine):
    """dockerd on its usual socket, with the runtime `postern` and the image IMAGE."""

    client = ("docker",)

    def __init__(self) -> None:
        start_containerd()
        self.start_daemon()
        self.import_image(IMAGE, rootfs())

    def start_daemon(self, *options: str) -> None:
        """As its service would: with what `postern setup` wrote, if it has run."""
        unit = DOCKER_DROP_IN.read_text() if DOCKER_DROP_IN.exists() else ""
        if not DOCKER_CONFIG.exists() or "runtimes" not in DOCKER_CONFIG.read_text():
            options += ("--add-runtime", f"postern={RUNTIME}")
        self.process = _start(
            "dockerd", "--data-root", STATE / "docker", "--containerd", CONTAINERD,
            "--exec-opt", "native.cgroupdriver=cgroupfs", *options,
            env=os.environ | dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.MULTILINE)))
        wait_for(self._answers, "dockerd", timeout=60)

    def _answers(self) -> bool:
        assert self.process.poll() is None, (STATE / "dockerd.log").read_text()
        with contextlib.suppress(OSError):
            return self._ask("GET", "/version")[0] == 200
        return False

    @staticmethod
    def _ask(method: str, path: str) -> tuple[int, bytes]:
        """For the lab's own chores. The client takes far longer to start than to do them."""
        with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(60 * SLOWDOWN)
            connection.sock.connect("/run/docker.sock")
            connection.request(method, path)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def remove_containers(self) -> None:
        def are_gone() -> bool:
            containers = json.loads(self._ask("GET", "/containers/json?all=1")[1])
            for container in containers:
                self._ask("DELETE", f"/containers/{container['Id']}?force=1&v=1")
            return not containers

        wait_for(are_gone, "the containers to go", timeout=60)

    def remove_networks(self) -> None:
        assert self._ask("POST", "/networks/prune")[0] == 200

    def stop_daemon(self) -> None:
        self.process.terminate()
        self.process.wait(60)

    @contextlib.contextmanager
    def restarted_with(self, *options: str) -> Iterator[None]:
        self.stop_daemon()
        try:
            self.start_daemon(*options)
            yield
        finally:
            self.stop_daemon()
            self.start_daemon()

    @contextlib.contextmanager
    def set_up(self, *options: str) -> Iterator[None]:
        self.stop_daemon()
        try:
            run("postern", "setup", "docker", *options)
            self.start_daemon()
            yield
        finally:
            self.stop_daemon()
            run("postern", "setup", "docker", "--undo")
            self.start_daemon()

    @functools.cached_property
    def tools_image(self) -> str:
        return self.import_image(TOOLS_IMAGE, rootfs(TOOLS_IMAGE, *TOOLS))


class Podman(Engine):
    """Podman, with the runtime `postern` and the image IMAGE."""

    client = ("podman",)
    build_options = ("--pull=never", "--ulimit=nofile=1024", "--ulimit=nproc=1024")
    run_options = ("--pull=never", "--pids-limit=0")
    socket = "/run/podman/podman.sock"

    def __init__(self) -> None:
        major = int(run("podman", "--version").stdout.split()[-1].split(".")[0])
        config = Path("/etc/containers")
        config.mkdir(exist_ok=True)
        (config / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{STATE}/podman"\n'
            'runroot = "/run/containers/storage"\n')
        (config / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
            f'[network]\nnetwork_backend = "{"cni" if major < 5 else "netavark"}"\n'
            '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'
            f'[engine.runtimes]\npostern = ["{RUNTIME}"]\n')
        self.import_image(IMAGE, rootfs())

    @contextlib.contextmanager
    def set_up(self, *options: str) -> Iterator[None]:
        run("postern", "setup", "podman", *options)
        try:
            yield
        finally:
            run("postern", "setup", "podman", "--undo")

    def remove_containers(self) -> None:
        if containers := self("ps", "--all", "--quiet").stdout.split():
            self("rm", "--force", "--volumes", "--depend", "--ignore", *containers)

    def start_service(self) -> subprocess.Popen:
        Path(self.socket).parent.mkdir(exist_ok=True)
        service = _start("podman", "system", "service", "--time=0", f"unix://{self.socket}")
        wait_for(lambda: os.path.exists(self.socket), "Podman's service", timeout=30)
        return service
