"""What only `make test-hosts` runs.

Debian 12's crun cannot start without CAP_SYS_RESOURCE, and its Docker has one image store.
"""

from containers import CONFIG, assert_confined, confined
from lab.engines import DOCKER_CONFIG, IMAGE
from test_origins import check_an_images_variable
from test_trust import check_a_mounted_store, check_links_to_a_mounted_store


def test_crun_confines_and_shows_why_it_did_not_start(podman, witness, upstream, tmp_path):
    (ceiling := tmp_path / "ceiling").write_text("api.lab.test\n")
    CONFIG.write_text(f"runtime = crun\nceiling = {ceiling}\n")
    try:
        podman.start("agent", *confined("api.lab.test"))
        assert_confined(podman, "agent", witness, upstream)
        result = podman.run(*confined("off.lab.test"), IMAGE, "echo", "ran")
        assert "ran" not in result.stdout and "beyond this host's ceiling" in result.stderr
    finally:
        podman.remove_containers()


def test_under_crun_a_store_is_written_only_as_its_mount_allows(podman, origin, tmp_path):
    """It makes a mount read-only after its hooks have run."""
    CONFIG.write_text(CONFIG.read_text() + "runtime = crun\n")
    check_a_mounted_store(podman, tmp_path)
    check_links_to_a_mounted_store(podman, tmp_path)


def test_with_containerds_image_store_an_images_variable_is_known_too(docker, witness):
    DOCKER_CONFIG.write_text('{"features": {"containerd-snapshotter": true}}')
    with docker.restarted_with():
        DOCKER_CONFIG.unlink()
        assert "snapshotter" in docker("info").stdout
        try:
            check_an_images_variable(docker, witness)
        finally:
            docker.remove_containers()
