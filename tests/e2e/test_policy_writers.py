"""Who can write a file that decides a policy."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from containers import (CONFIG, POLICY_FILE, assert_shut, confined, reaches, rules, sandboxes)
from lab import addresses as at
from lab.engines import IMAGE, rootfs
from lab.product import daemon_pid, postern
from lab.system import STATE, wait_for

INCLUDES = Path("/etc/postern/policies")


def refusal(engine, *options, image=IMAGE):
    result = engine.run(*confined(), "--network=none", *options, image, "echo", "ran")
    assert result.returncode != 0 and result.stdout == "", options
    return result.stderr


def starts(engine, *options):
    return engine.run(*confined(), "--network=none", *options, IMAGE, "true").returncode == 0


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.mark.parametrize("way", ["itself", "link", "middle link", "hard link", "bind"])
@pytest.mark.parametrize("role", ["ceiling", "include"])
def test_no_writable_mount_may_lead_to_a_file_of_the_hosts(docker, shared, tmp_path, mount, role,
                                                           way):
    INCLUDES.mkdir()
    file = tmp_path / "ceiling"
    if role == "include":
        (INCLUDES / "team.txt").symlink_to(file)
    else:
        CONFIG.write_text(f"ceiling = {file}")
    for real in shared / "list", tmp_path / "elsewhere":
        real.write_text(".lab.test")
    if way == "itself":
        shutil.copy(shared / "list", file)
    elif way == "link":
        file.symlink_to("shared/list")
    elif way == "middle link":
        (shared / "step").symlink_to("../elsewhere")
        file.symlink_to("shared/step")
    elif way == "hard link":
        os.link(shared / "list", file)
    else:
        file.touch()
        mount("--bind", shared / "list", file)
    source = file if way == "itself" else shared
    inside = "/work" if way in ("itself", "middle link") else "/work/list"
    assert f"writable through {inside}," in refusal(docker, f"-v{source}:/work")
    assert starts(docker, f"-v{source}:/work:ro")


def test_the_daemons_own_files_count_and_attach_marks_them(docker, daemon, shared):
    (shared / "ceiling").write_text("*")
    daemon(ceiling=shared / "ceiling")
    assert "/work/ceiling" in refusal(docker, f"-v{shared}:/work")
    docker.start("late", "--cap-drop=NET_RAW", f"-v{shared}:/work")
    assert "/work/ceiling" in postern("attach", "late", "--weak").stderr
    assert sandboxes()["late"]["weak"]
    for state in "/var/lib/postern/kept", "/run/postern/sandboxes":
        Path(state).mkdir(parents=True, exist_ok=True)
        assert "writable through /state" in refusal(docker, f"-v{state}:/state")


def test_a_mount_below_a_read_only_one_is_checked(engine, mount):
    assert starts(engine, "-v/etc:/h:ro")
    mount("-ttmpfs", "tmpfs", "/etc/postern")
    control = engine.run("--network=none", "-v/etc:/h:ro", IMAGE, "touch", "/h/postern/x")
    if control.returncode == 0:  # newer engines make all of it read-only
        assert "/h/postern/postern.conf" in refusal(engine, "-v/etc:/h:ro")
    else:
        assert starts(engine, "-v/etc:/h:ro")


def test_attach_finds_such_a_mount_behind_a_link_of_the_image(docker, mount, tmp_path):
    root = shutil.copytree(rootfs(), tmp_path / "root", symlinks=True)
    (root / "link").symlink_to("run")
    mount("-ttmpfs", "tmpfs", "/etc/postern")
    docker.start("late", "--cap-drop=NET_RAW", "-v/etc:/link/h:ro",
                 image=docker.import_image("linked", root))
    assert "/link/h/postern/postern.conf" in postern("attach", "late", check=False).stderr


def test_a_hard_link_to_the_engines_socket_is_found(docker):
    directory = STATE / "innocent"
    (directory / "deep").mkdir(parents=True)
    try:
        assert starts(docker, f"-v{directory}:/work:ro")
        os.link("/run/docker.sock", directory / "deep/notes")
        assert "docker.sock, as /work/deep/notes" in refusal(docker, f"-v{directory}:/work:ro")
    finally:
        shutil.rmtree(directory)


def test_what_cannot_be_inspected_counts_as_unsafe(docker, shared, tmp_path, mount):
    (tmp_path / "gone").mkdir()
    docker.start("late", "--cap-drop=NET_RAW", f"-v{tmp_path}/gone:/work")
    (tmp_path / "gone").rename(tmp_path / "moved")
    assert "cannot look at" in postern("attach", "late", "--weak").stderr
    assert sandboxes()["late"]["weak"]

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(shared / "service"))
        server.listen()
        docker.start("user", "--cap-drop=NET_RAW", f"-v{shared}:/work")
        assert postern("attach", "user").stderr == ""
        postern("detach", "user")
        os.mkfifo(tmp_path / "unreadable")
        mount("--bind", tmp_path / "unreadable", f"/proc/{docker.process.pid}/comm")
        assert "cannot tell which program" in postern("attach", "user", check=False).stderr


def test_only_attach_refuses_a_policy_in_a_writable_mount(docker, shared):
    (shared / "list").write_text("api.lab.test")
    for mode in "rw", "ro":
        assert starts(docker, f"-v{shared}/list:{POLICY_FILE}", f"-v{shared}:/work:{mode}")
    docker.start("late", f"-v{shared}:/work")
    refused = postern("attach", "late", "--policy", shared / "list", check=False)
    assert refused.returncode == 1 and "/work/list" in refused.stderr and sandboxes() == {}


def test_its_own_policy_is_read_only_in_a_writable_mount(engine, shared, witness):
    (file := shared / "conf/net/list").parent.mkdir(parents=True)
    file.write_text("api.lab.test")
    engine.start("agent", *confined(), f"-v{file}:{POLICY_FILE}", f"-v{shared}:/work",
                 f"-v{shared}/conf:/conf")
    for attempt in ("echo '*' >/work/conf/net/list", "echo '*' >/conf/net/list",
                    "ln -sf /etc/passwd /work/conf/net/list", "ln /conf/net/list /conf/net/hard",
                    "mv /work/conf /work/old", "mv /work/conf/net /work/conf/old",
                    "mv /conf/net /conf/old", "rm /conf/net/list"):
        assert engine.shell("agent", attempt).returncode != 0, attempt
    assert engine.shell("agent", "touch /work/a /work/conf/b /conf/net/c").returncode == 0
    engine("restart", "agent")
    assert rules("agent") == ["api.lab.test"] and not sandboxes()["agent"]["weak"]
    assert_shut(engine, "agent", witness, at.OFF4)
    file.write_text("www.lab.test")
    postern("reload", "--all")
    assert reaches(engine, "agent", "www.lab.test")


def test_a_policy_that_was_replaced_under_a_container_must_be_read_again(engine, shared):
    def replace(text):
        (shared / "new").write_text(text)
        (shared / "new").rename(shared / "list")

    replace("api.lab.test www.lab.test")
    engine.start("agent", *confined(), f"-v{shared}/list:{POLICY_FILE}", f"-v{shared}:/work")
    replace("api.lab.test")
    engine("restart", "agent")
    replace("cdn.lab.test")
    postern("reload", "agent")
    engine("restart", "agent")
    assert rules("agent") == ["cdn.lab.test"]
    replace("cdn.lab.test")  # which takes the read-only mount away
    assert engine.shell("agent", "echo '*' >/work/list").returncode == 0
    assert "was replaced while a container ran" in engine("restart", "agent", check=False).stderr
    (shared / "list").touch()
    engine("start", "agent")
    assert rules("agent") == ["*"]


def test_what_cannot_be_made_read_only_is_refused(docker, shared, mount):
    (shared / "list").write_text("api.lab.test")
    policy = f"-v{shared}/list:{POLICY_FILE}"
    os.link(shared / "list", shared / "hard")
    assert "it can rewrite its policy" in refusal(docker, policy, f"-v{shared}:/work")
    (shared / "hard").unlink()
    mount("--bind", "--make-shared", shared, shared)
    assert "it can rewrite its policy" in refusal(docker, policy, f"-v{shared}:/work:rshared")


def test_no_link_of_a_sandbox_is_followed_and_no_secret_is_quoted(engine, shared, tmp_path):
    (tmp_path / "keys").mkdir()
    (key := tmp_path / "keys/key").write_text("made-up-key")
    handle = postern("secret", "add", "key", "--for=api.lab.test", f"--file={key}").stdout.strip()
    (tmp_path / "real").write_text("api.lab.test")
    (tmp_path / "operators").symlink_to("real")
    assert starts(engine, f"-v{tmp_path}/operators:{POLICY_FILE}")
    engine.run(*confined(), f"-v{shared}:/work", IMAGE, "sh", "-c",
               f"ln -s {key} /work/key && ln -s {tmp_path} /work/up", check=True)
    (tmp_path / "users").symlink_to("real")
    os.lchown(tmp_path / "users", 1000, 1000)
    (tmp_path / "env").write_text(f"K={handle}")
    for path, cause in ((shared / "key", "a link"), (shared / "up/real", "a link"),
                        (tmp_path / "users", "a link"), (key, "holds a secret"),
                        ("/var/lib/postern/secrets/key.json", "holds a secret"),
                        (tmp_path / "env", "handle")):
        said = refusal(engine, f"-v{path}:{POLICY_FILE}")
        assert cause in said and "made-up" not in said and handle not in said
    (tmp_path / "fresh").mkdir()
    (tmp_path / "fresh/list").symlink_to("../real")
    assert "a link" in refusal(engine, f"-v{tmp_path}/fresh/list:{POLICY_FILE}",
                               f"-v{tmp_path}/fresh:/work")
    said = postern("run", f"--policy={shared}/key", "true", check=False).stderr
    assert "a link" in said and "made-up" not in said


def image_with_list(engine, tmp_path, name, make):
    root = shutil.copytree(rootfs(), tmp_path / name, symlinks=True)
    (root / "etc/agent").mkdir()
    make(root / POLICY_FILE[1:])
    return engine.import_image(name, root)


def test_what_an_image_put_into_a_volume_is_no_policy(engine, tmp_path, witness):
    def make_old(path):
        path.write_text("*")
        os.utime(path, (1e9, 1e9))

    image = image_with_list(engine, tmp_path, "open", make_old)
    options = (*confined("api.lab.test"), "-vfilled:/etc/agent:ro")
    engine.start("first", *options, image=image)
    engine.start("later", *options)  # its image has no such file to compare
    file = Path(engine.inspect("first")["Mounts"][0]["Source"], "egress-allowlist.txt")
    assert file.read_text() == "*"
    for name in "first", "later":
        assert_shut(engine, name, witness, at.OFF4)
        assert reaches(engine, name, "api.lab.test")
    file.write_text("www.lab.test")
    engine("restart", "first")
    assert rules("first") == ["www.lab.test"]
    engine.run("-vunseen:/etc/agent", image, "true", check=True)
    assert "was copied into its volume" in refusal(engine, "-vunseen:/etc/agent:ro")


def test_a_link_or_a_pipe_from_an_image_stays_inside_its_volume(docker, tmp_path):
    (tmp_path / "secret").write_text("made-up/secret")
    makers = {"link": lambda path: path.symlink_to(tmp_path / "secret"), "pipe": os.mkfifo}
    for name, make in makers.items():
        said = refusal(docker, f"-v{name}:/etc/agent:ro",
                       image=image_with_list(docker, tmp_path, name, make))
        assert "not a file of that volume" in said and "made-up" not in said


def test_reload_all_holds_back_what_an_agent_wrote(engine, shared, witness):
    (shared / "list").write_text("api.lab.test cdn.lab.test !ads.lab.test")
    engine.start("agent", *confined(), f"-v{shared}/list:{POLICY_FILE}", f"-v{shared}:/work")
    engine.start("other", *confined(), f"-v{shared}/list:{POLICY_FILE}")
    shutil.copy(shared / "list", shared / "new").rename(shared / "list")  # now it is writable
    assert engine.shell("agent", "echo api.lab.test www.lab.test >/work/list").returncode == 0
    for _ in range(2):
        result = postern("reload", "--all", check=False)
        assert result.returncode == 1
        assert "held back www.lab.test" in result.stderr and "held back !ads" in result.stderr
        for name in "agent", "other":
            assert rules(name) == ["!ads.lab.test", "api.lab.test"]
            assert_shut(engine, name, witness, at.WWW4)
    said = postern("reload", "agent").stderr
    assert "warning: agent: it can rewrite its policy" in said and "added www.lab.test" in said
    assert reaches(engine, "agent", "www.lab.test")


def test_a_command_cannot_write_the_hosts_files_and_its_own_is_held_back(tmp_path, control):
    for name in "ceiling", "own", "roots":
        (tmp_path / name).write_text("api.lab.test\n" if name != "ceiling" else ".lab.test\n")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling")
    written = postern("run", "--", "sh", "-c", f"echo '*' >{tmp_path}/ceiling", check=False)
    assert "Read-only" in written.stderr and daemon_pid()

    shutil.chown(tmp_path / "own", "nobody")
    control(name="other").attach("", "--policy", tmp_path / "own")
    jobs = [subprocess.Popen(["postern", "run", "--user=nobody", f"--name={name}",
                              f"--policy={tmp_path / name}", "sleep", "60"])
            for name in ("own", "roots")]
    try:
        wait_for(lambda: len(sandboxes()) == 3, "both commands")
        for name in "own", "roots":
            (tmp_path / name).write_text("www.lab.test")
        assert postern("reload", "--all", check=False).returncode == 1
        assert (rules("own"), rules("other"), rules("roots")) == ([], [], ["www.lab.test"])
    finally:
        for job in jobs:
            job.terminate()
            job.wait()
