"""File systems that let only root in, and so shut the inspector out."""

import socket

import pytest

from containers import Bundle
from lab import fuse
from lab.product import postern

pytestmark = pytest.mark.parametrize("is_roots_alone", [False, True])


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "bundle").mkdir()
    made = Bundle(tmp_path / "bundle")
    made.config["process"]["env"].append("AGENT_ALLOWED_EGRESS=api.lab.test")
    return made


def test_an_engines_socket_there_is_found(bundle, tmp_path, is_roots_alone):
    bundle.bind(tmp_path / "work", "/tmp")
    with fuse.mounted(tmp_path / "work/vault", is_roots_alone) as vault:
        assert bundle.run("echo ran").stdout == "ran\n"
        with socket.socket(socket.AF_UNIX) as engine:
            engine.bind(str(vault / "docker.sock"))
            engine.listen()
            refused = bundle.run("echo ran")
    assert refused.stdout == "" and "/tmp/vault/docker.sock" in refused.stderr


def test_a_secret_there_stops_only_the_containers_that_mount_it(bundle, tmp_path, is_roots_alone):
    with fuse.mounted(tmp_path / "work/vault", is_roots_alone) as vault:
        postern("secret", "add", "key", "--for=api.lab.test", f"--file={vault}/key")
        assert bundle.run("echo ran").stdout == "ran\n"
        bundle.bind(tmp_path / "work", "/tmp")
        refused = bundle.run("echo ran")
    assert refused.stdout == "" and f"the secrets of {vault}/key" in refused.stderr
