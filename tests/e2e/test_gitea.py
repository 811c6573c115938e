"""git, LFS and skopeo in a container, against a stock Gitea."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from brokered import API, STATUS, WORKSHOP, add_secret, assert_absent, trust_the_lab
from containers import confined
from lab.product import broker_pids, end_process, events
from lab.servers import certificate
from lab.system import run, wait_for

SETTINGS = """\
RUN_USER = nobody
WORK_PATH = {home}
[server]
PROTOCOL = https
HTTP_ADDR = ::
HTTP_PORT = 443
ROOT_URL = {url}/
CERT_FILE = {home}/server.pem
KEY_FILE = {home}/server.key
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[oauth2]
JWT_SIGNING_ALGORITHM = HS256
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
GIT = """git config --global user.email agent@lab.test && git config --global user.name agent &&
    git config --global credential.helper store && git lfs install --skip-repo >/dev/null &&
    echo https://agent:$K@api.lab.test >.git-credentials && export GIT_TRACE=1 GIT_CURL_VERBOSE=1 &&
    export LFS_DEBUG_HTTP=1 GIT_TRACE_REDACT=0 && """
EVERYTHING = "env; cat /proc/[0-9]*/environ; find /tmp /run /dev/postern -type f -exec cat {} +"


class Gitea:
    def __init__(self, netns):
        self.home, self.netns = tempfile.mkdtemp(), netns
        for file in certificate().chain, certificate().key:
            shutil.copy(file, self.home)
        with open(f"{self.home}/app.ini", "w") as file:
            file.write(SETTINGS.format(home=self.home, url=API))
        run("chown", "-R", "nobody", self.home)
        self.command = ["gitea", "--config", f"{self.home}/app.ini"]
        self.how = {"user": "nobody", "cwd": self.home,
                    "env": {"PATH": os.environ["PATH"], "HOME": self.home, "USER": "nobody"}}
        with netns.entered():
            run("sysctl", "net.ipv4.ip_unprivileged_port_start=0")
            self.process = subprocess.Popen([*self.command, "web"], **self.how)
        wait_for(lambda: run("curl", "-sf", f"{API}/api/healthz", check=False).returncode == 0,
                 "Gitea", timeout=60)
        self.tokens = {name: self.add_user(name) for name in ("agent", "stranger")}

    def add_user(self, name):
        said = run(*self.command, "admin", "user", "create", f"--username={name}",
                   f"--password=made-up-{name}", "--must-change-password=false",
                   f"--email={name}@lab.test", "--access-token", "--access-token-scopes=all",
                   **self.how).stdout
        return said.split("created... ")[1].split()[0]

    def ask(self, path, body=None, user="agent"):
        return run("curl", "-sS", "-u", f"{user}:{self.tokens[user]}", f"{API}/api/v1{path}",
                   *(("--json", json.dumps(body)) if body else ())).stdout


@pytest.fixture(scope="module")
def server(internet):
    if not shutil.which("gitea"):
        pytest.skip("run `tests/install-packages gitea`")
    started = Gitea(internet.netns)
    yield started
    started.process.kill()
    started.process.wait()


@pytest.fixture
def job(server, docker, workshop_image):
    """Starts a container. At the end, nothing in it or from it holds the token."""
    def start(policy):
        name = docker.start(f"job{len(names)}", *confined(policy), *WORKSHOP, f"-eK={handle}",
                            image=workshop_image)
        names.append(name)
        return lambda script: shell(name, script)

    def shell(name, script):
        result = docker("exec", name, "/bin/sh", "-c", script, check=False)
        said.append(result.stdout + result.stderr)
        return result

    trust_the_lab()
    names, said, handle = [], [], add_secret(value=server.tokens["agent"])
    yield start
    for name in names:
        shell(name, EVERYTHING)
    assert_absent(server.tokens["agent"], "".join(said))
    assert "postern_placeholder_" in said[-1]


def test_git_and_lfs_clone_and_push_and_under_read_only_clone(server, job):
    def commit(name):
        return f"""cd tool && git lfs track '*.bin' >/dev/null &&
            head -c 300000 /dev/urandom >{name} && sha256sum {name} && git add . &&
            git commit -qm {name} && git push -q"""

    server.ask("/user/repos", {"name": "tool", "private": True, "auto_init": True})
    clone = f"{GIT}git clone -q {API}/agent/tool.git && "
    pushed = job("api.lab.test:443")(clone + commit("a.bin"))
    assert pushed.returncode == 0 and events() == [], pushed.stderr[-2000:]
    digest = pushed.stdout.split()[0]
    stored = Path(server.home, "data/lfs", digest[:2], digest[2:4], digest[4:])
    assert hashlib.sha256(stored.read_bytes()).hexdigest() == digest

    reader = job(f"{API}/agent/tool+read")
    cloned = reader(clone + "sha256sum tool/a.bin")
    assert cloned.stdout.split()[:1] == [digest] and events() == [], cloned.stderr[-2000:]
    assert '"Authorization":"Basic ' in cloned.stderr, "Gitea repeats the header"
    assert reader(commit("b.bin")).returncode and reader("cd tool; git push --no-verify").returncode
    assert reader("cd tool; git lfs push --all origin").returncode
    assert len(json.loads(server.ask("/repos/agent/tool/commits"))) == 2
    assert len(run("find", f"{server.home}/data/lfs", "-type", "f").stdout.split()) == 1


def test_skopeo_pushes_and_pulls_though_its_broker_ends_between_two_steps(server, job):
    shell = job("api.lab.test:443")
    skopeo, image = "skopeo --insecure-policy --tmpdir=/tmp --debug", "api.lab.test/agent/image"
    pushed = shell(f"""export REGISTRY_AUTH_FILE=/tmp/auth.json
        head -c 300000 /dev/urandom >data && tar cf layer.tar data &&
        {skopeo} login -u agent -p $K api.lab.test &&
        {skopeo} copy -q tarball:layer.tar docker://{image}:1""")
    assert pushed.returncode == 0, pushed.stderr[-2000:]
    token = shell(f"curl -sSf -u agent:$K '{API}/v2/token?service=container_registry'").stdout
    end_process(*broker_pids())
    pulled = shell(f"""{skopeo} copy -q --src-creds agent:$K docker://{image}:1 dir:pulled &&
        {skopeo} copy -q --dest-registry-token {json.loads(token)["token"]} dir:pulled \\
            docker://{image}:2 &&
        for blob in pulled/*; do tar xzOf $blob data; done | cmp - data""")
    assert pulled.returncode == 0, pulled.stderr[-2000:]
    assert [row["cause"] for row in events()] == ["died"]
    assert {each["version"] for each in json.loads(server.ask("/packages/agent"))} == {"1", "2"}


def test_a_strangers_token_uploads_nothing_though_it_is_planted_on_the_host(server, job):
    theirs = server.tokens["stranger"]
    minted = json.loads(run("curl", "-sS", "-u", f"stranger:{theirs}", f"{API}/v2/token").stdout)
    planted = minted | {"objects": [{"actions": {"upload": {"header": {
        "Authorization": f"token {theirs}"}}}}]}
    server.ask("/user/repos", {"name": "drop"}, "stranger")
    for path in "v2/token", "info/lfs/objects/batch":
        server.ask(f"/repos/stranger/drop/contents/{path}",
                   {"content": base64.b64encode(json.dumps(planted).encode()).decode()}, "stranger")
    shell, raw = job("api.lab.test"), f"{API}/stranger/drop/raw/branch/main"
    assert shell(f"curl -sS {API}/v2/; curl -sSu agent:$K {raw}/v2/token "
                 f"{raw}/info/lfs/objects/batch '{API}/v2/token?token={theirs}'"
                 ).stdout.count(theirs) == 2
    upload = f"{STATUS}-T /etc/passwd {API}/api/packages/stranger/generic"
    ways = [f"{upload}/a/1/f -H 'Authorization: token {theirs}'", f"{upload}/b/1/f -u x:{theirs}",
            f"{upload}/c/1/f?token={theirs} -H \"x-api-key: $K\"",
            f"{STATUS}-XPOST {API}/v2/stranger/d/blobs/uploads/ "
            f"-H 'Authorization: Bearer {minted['token']}'"]
    assert shell("; ".join(ways)).stdout == "403 " * 4
    assert json.loads(server.ask("/packages/stranger", user="stranger")) == []
    assert run("sh", "-c", "; ".join(ways)).stdout == "201 201 201 202 "

    by_session = f"""curl -sSc /tmp/jar -H "xi-api-key: $K" -d user_name=stranger \\
            -d password=made-up-stranger {API}/user/login &&
        curl -sSLo /dev/null -b /tmp/jar -c /tmp/jar -H "xi-api-key: $K" {API}/ &&
        curl -sSb /tmp/jar -H "xi-api-key: $K" -d title=data {API}/stranger/drop/issues/new \\
            -d _csrf=$(sed -n 's/.*_csrf.//p' /tmp/jar)"""
    assert shell(by_session).returncode == 0
    assert json.loads(server.ask("/repos/stranger/drop/issues")) == []
    run("sh", "-c", by_session.replace("/tmp/jar", f"{server.home}/jar"))
    assert len(json.loads(server.ask("/repos/stranger/drop/issues"))) == 1
