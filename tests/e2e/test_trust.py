"""Clients trust the broker through the system's own store, and no layer gets its authority."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from brokered import API, read_all
from containers import Bundle, capabilities, confined
from lab.engines import RUNTIME, rootfs
from lab.origin import text
from lab.product import events, postern, postern_json
from lab.servers import certificate
from lab.system import run, wait_for
from systems import PROGRAMS, system_image, system_root

POLICY = f"{API}/+read"
BROKERED = (*confined(POLICY), *PROGRAMS)
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CURL = f"env -i /usr/bin/curl -sS {API}/curl"
WGET = f"env -i /usr/bin/wget -qO- {API}/wget"
APT = f"env -i /usr/lib/apt/apt-helper -qq download-file {API}/apt /tmp/apt && cat /tmp/apt"
# What the package does, with one root of its own.
INSTALL = ("mkdir -p /usr/local/share/ca-certificates && cd /usr/local/share/ca-certificates && "
           "cp /lab.crt new.crt && update-ca-certificates >&2")


def helpers():
    return run("pgrep", "-f", "^postern-truststore", check=False).stdout.split()


def files_of(engine, container, tmp_path):
    """Its links' targets and its files' bytes, as a commit would get them, but for /bin."""
    engine("export", "-o", tmp_path / "files.tar", container)
    with tarfile.open(tmp_path / "files.tar") as archive:
        return {f"/{item.name}": archive.extractfile(item).read() if item.isfile()
                else item.linkname.encode() for item in archive if not item.name.startswith("bin")}


def assert_clean(files, ca):
    assert [name for name, content in files.items()
            if "postern-sandbox" in name or b"postern-sandbox" in content
            or ca.splitlines()[2].encode() in content] == []


@pytest.mark.parametrize("options", [(), ("--read-only", "--tmpfs=/tmp", "--user=1000")])
def test_clients_of_a_debian_image_need_no_variable(docker, origin, options):
    result = docker.run(*BROKERED, *options, system_image(docker, "debian"), "sh", "-c",
                        f"{CURL} && {WGET} && {APT} && rm {BUNDLE}")
    assert result.stdout == "GET /curlGET /wgetGET /apt", result
    assert ("Read-only" in result.stderr) == bool(options) and events() == []
    wait_for(lambda: not helpers(), "postern-truststore to end")


@pytest.mark.parametrize("layout, paths", [
    ("alpine", "/etc/ssl/cert.pem"),
    ("fedora", "/etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-bundle.crt "
     "/etc/pki/ca-trust/source/anchors/postern-sandbox.crt /etc/pki/tls/certs/*.0")])
def test_other_layouts_hold_it_beside_their_own_roots(docker, origin, layout, paths):
    script = (f"for file in {paths}; do env -i /usr/bin/curl -sS --capath /bin --cacert $file "
              f"{API}; done; cat {paths.split()[0]}")
    said = docker.run(*BROKERED, system_image(docker, layout), "sh", "-c", script).stdout
    assert said.startswith("GET /" * len(paths.split()))
    assert said.endswith(certificate().authority.read_text())


@pytest.mark.parametrize("layout", ["none", "slim", "debian"])
def test_a_container_that_changes_nothing_leaves_nothing(docker, origin, layout):
    image = system_image(docker, layout)
    changes = []
    for name, policy in ("plain", "api.lab.test"), ("brokered", POLICY):
        docker("run", "--name", name, *confined(policy), image, "true")
        changes.append([line for line in docker("diff", name).stdout.splitlines()
                        if not line.startswith("C ") or line.endswith(".crt")])
    assert changes[0] == changes[1]


def test_all_is_done_when_a_kept_container_returns_as_a_build_step_does(origin, tmp_path):
    bundle, root = Bundle(tmp_path), system_root("slim", "kept")
    bundle.config["root"] = {"path": str(root)}
    bundle.config["process"]["env"].append(f"AGENT_ALLOWED_EGRESS={POLICY}")
    bundle.save("trap 'exit 7' TERM; ls /etc/ssl/certs | grep -c 0$; sleep 30 & wait")
    with subprocess.Popen([RUNTIME, "run", "--keep", "--bundle", tmp_path, "job"],
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as step:
        try:
            assert step.stdout.readline() == b"1\n"
            step.terminate()
            assert step.wait() == 7 and not (root / "etc/ssl").exists()
        finally:
            run(RUNTIME, "delete", "--force", "job")


def test_installing_roots_inside_works_and_a_commit_has_them_alone(engine, origin, tmp_path):
    layout = "slim" if engine.client == ("docker",) else "debian"
    engine.start("agent", *BROKERED, f"-v{certificate().authority}:/lab.crt:ro",
                 image=system_image(engine, layout))
    assert engine.shell("agent", f"{INSTALL} && echo '# own' >>{BUNDLE}").returncode == 0
    wait_for(lambda: engine.shell("agent", WGET).stdout == "GET /wget", "the authority")
    by_hash = CURL.replace("-sS", "-sS --cacert /lab.crt --capath /etc/ssl/certs")
    assert engine.shell("agent", by_hash).stdout == "GET /curl"
    ca, lab = postern_json("show", "agent")["ca"], certificate().authority.read_bytes()

    def committed():
        engine("commit", "agent", "committed")
        engine("create", "--name", "later", "committed", "true")
        files = files_of(engine, "later", tmp_path)
        engine("rm", "later")
        return files.get(BUNDLE, b"").endswith(b"# own\n") and files

    files = wait_for(committed, "the change to reach its layer")
    assert lab in files[BUNDLE]
    assert files["/etc/ssl/certs/new.pem"] == b"/usr/local/share/ca-certificates/new.crt"
    assert_clean(files, ca)
    engine("restart", "-t0", "agent")
    assert engine.shell("agent", f"{WGET}; tail -1 {BUNDLE}").stdout == "GET /wget# own\n"


def test_a_bundle_that_is_replaced_or_copied_in_gains_the_authority(docker, origin):
    docker.start("agent", *BROKERED, image=system_image(docker, "debian"))
    [pid] = helpers()
    status = Path(f"/proc/{pid}/status").read_text()
    assert "Seccomp:\t2" in status and "Uid:\t0" not in status and capabilities(status) < 1 << 29
    assert sorted(path.name[-2:] if path.suffix == ".0" else path.name
                  for path in Path(f"/proc/{pid}/root").iterdir()) == [".0", "ca-certificates.crt"]
    docker("cp", certificate().chain, "agent:/usr/local/share/ca-certificates/copied.crt")
    wait_for(lambda: docker.shell("agent", f"cp /usr/local/share/ca-certificates/copied.crt "
                                  f"{BUNDLE}.new && mv {BUNDLE}.new {BUNDLE}").returncode == 0)
    wait_for(lambda: docker.shell("agent", WGET).stdout == "GET /wget", "the authority")


def check_a_mounted_store(podman, tmp_path):
    shutil.copy(certificate().authority, tmp_path / "ca-certificates.crt")
    (tmp_path / "kept").mkdir()
    script = f"{WGET}; cd /etc/ssl/certs; touch new kept/new"
    for mode, left in ("ro", []), ("rw", ["new"]):
        said = podman.run(*BROKERED, f"-v{tmp_path}:/etc/ssl/certs:{mode}",
                          f"-v{tmp_path}/kept:/etc/ssl/certs/kept:ro",
                          system_image(podman, "debian"), "sh", "-c", script)
        wait_for(lambda: not helpers(), "postern-truststore to end")
        assert said.stdout == "GET /wget", said
        assert sorted(path.name for path in tmp_path.rglob("*")) == [
            "ca-certificates.crt", "kept", *left]
    assert (tmp_path / "ca-certificates.crt").read_text() == certificate().authority.read_text()


def check_links_to_a_mounted_store(podman, tmp_path):
    """The image has a writable mount and a read-only one land in one place."""
    root, anchors = system_root("debian", "hop"), "/usr/local/share/ca-certificates"
    for link, target in (("data", "/etc/ssl/certs/hop"), ("cache", anchors),
                         ("etc/ssl/certs/hop", anchors)):
        (root / link).symlink_to(target)
    for name in "cache", "data":
        (tmp_path / name).mkdir()
    podman.run(*BROKERED, f"-v{tmp_path}/cache:/cache", f"-v{tmp_path}/data:/data:ro",
               podman.import_image("hop", root), "touch", "/data/new")
    wait_for(lambda: not helpers(), "postern-truststore to end")
    assert not list((tmp_path / "data").iterdir())


def test_a_mounted_store_gains_it_and_is_written_only_as_its_mount_allows(podman, origin, tmp_path):
    check_a_mounted_store(podman, tmp_path)


def test_an_image_cannot_lead_it_to_the_hosts_files(docker, origin, tmp_path):
    root = rootfs("linked")
    shutil.rmtree(root / "etc/ssl/certs")
    (root / "etc/ssl/certs").symlink_to(f"/proc/1/root{tmp_path}")
    (tmp_path / "secret").write_text("the host's")
    result = docker.run(*confined(POLICY), docker.import_image("linked", root), "sh", "-c",
                        "grep -c ' /etc/ssl\\| /tmp' /proc/mounts; cat /etc/ssl/certs/secret")
    assert result.stdout == "0\n"


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_a_command_of_run_needs_no_variable_and_the_host_gains_nothing(origin, user):
    before = Path(BUNDLE).read_bytes(), sorted(Path(BUNDLE).parent.iterdir())
    by_hash = "env -i openssl s_client -quiet -no-CAfile -no-CAstore -verify_return_error " \
        "-no_ign_eof api.lab.test:443 <<<x 2>&1 | grep -c 'verify return:1'"
    said = postern("run", "--user", user, "--allow", POLICY, "--", "bash", "-c",
                   f"{CURL}; {WGET}; {by_hash}").stdout
    assert said == "GET /curlGET /wget2\n"
    assert (Path(BUNDLE).read_bytes(), sorted(Path(BUNDLE).parent.iterdir())) == before
    assert not helpers()


def test_pythons_grpc_which_brings_its_own_roots(origin):
    origin.version = 2
    call = ("import grpc; grpc.secure_channel('api.lab.test', grpc.ssl_channel_credentials())"
            ".unary_unary('/lab/Call')(b'', timeout=20)")
    postern("run", "--allow", f"{API}/lab", "--", "env", "GRPC_DNS_RESOLVER=native",
            sys.executable, "-c", call, check=False)
    assert origin.asked() == ["POST /lab/Call"]


def test_the_operators_roots_are_in_the_bundle(origin):
    origin.answer = lambda _: text("direct")
    assert postern("run", "--allow", f"{POLICY} www.lab.test", "--", "curl", "-sS",
                   "https://www.lab.test", env={"PATH": "/usr/bin:" + str(Path(
                       shutil.which("postern")).parent)}).stdout == "direct"


@pytest.mark.parametrize("client", [
    f"curl --cacert {BUNDLE} {API}", f"wget -t1 --ca-certificate={BUNDLE} {API}",
    f"env -i {shutil.which('node')} -e fetch('{API}')"], ids=["curl", "wget", "node"])
def test_a_client_that_rejects_the_certificate_gets_a_row(agent, origin, client):
    def finish_and_ask():
        with box.secure(), box.secure() as sock:  # a spare one is no sign of distrust
            sock.sendall(b"GET / HTTP/1.0\r\nHost: api.lab.test\r\n\r\n")
            return read_all(sock)

    box = agent(POLICY)
    assert b" 200" in box.box.call(finish_and_ask)
    assert box.box.run(*client.split()).returncode != 0
    [row] = wait_for(events, "its row")
    assert (row["verdict"], row["reason"], row["name"]) == ("fail", "client-distrust",
                                                            "api.lab.test")
    assert "ca.pem" in postern("log").stdout and origin.asked() == ["GET /"]


def test_an_idle_sandbox_never_writes_to_a_store_that_the_host_changes(docker, origin, tmp_path):
    def seen():
        return docker.shell("agent", "cd /etc/ssl/certs; cat own/* [0-9]").stdout

    (store := tmp_path / "store").mkdir()
    (own := tmp_path / "own").mkdir()
    os.mkfifo(store / "pipe")
    docker.start("agent", *BROKERED, f"-v{store}:/etc/ssl/certs", f"-v{own}:/etc/ssl/certs/own",
                 image=system_image(docker, "debian"))
    for turn in range(300):
        (store / "new").write_text(f"{turn} ")
        (store / "new").rename(store / str(turn % 7))
        (store / str((turn + 3) % 7)).unlink(missing_ok=True)
        time.sleep(turn % 5 / 2000)
    docker.shell("agent", "echo -n 'mounted ' >/etc/ssl/certs/own/file")
    wait_for(lambda: seen() == "mounted 296 297 298 299 ", "the host's changes")
    (store / "huge").write_bytes(bytes(17 << 20))
    docker("stop", "-t0", "agent")
    assert sorted(path.name for path in store.iterdir()) == [*"2345", "huge", "own", "pipe"]
    assert (own / "file").exists()
    docker("start", "agent")
    assert docker.shell("agent", "ls /etc/ssl/certs/huge").returncode == 0, "it is left as it is"


def test_whatever_it_does_to_its_store_it_starts_again(docker, origin):
    deepest = "d/2/3/4/5/6/7/8"
    docker.start("agent", *BROKERED, image=system_image(docker, "debian"))
    docker.shell("agent", "cd /etc/ssl/certs; cp $POSTERN_INFO/ca.pem mine.pem; openssl rehash .; "
                 "truncate -s 10M a; ln a b; ln a c; chown 1000 .; "
                 f"mkdir -p {deepest}/9; touch {deepest}/f")
    docker("restart", "-t0", "agent")
    said = docker.shell("agent", f"cd /etc/ssl/certs; stat -c%u .; ls [abc]; ls {deepest}; {WGET}")
    assert said.stdout.split() == ["1000", "a", "f", "GET", "/wget"]
    # Only its last pass sees these.
    [pid] = helpers()
    os.kill(int(pid), signal.SIGSTOP)
    docker.shell("agent", "cd /etc/ssl/certs; rm -r d; mv a renamed")
    with ThreadPoolExecutor() as pool:
        pool.submit(docker, "stop", "-t0", "agent")
        wait_for(lambda: not run("pgrep", "-x", "sleep", check=False).stdout, "its end")
        os.kill(int(pid), signal.SIGCONT)
    changes = docker("diff", "agent").stdout
    assert "certs/d" not in changes and "certs/renamed" in changes
