"""Secrets, in real containers and under `run`."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from brokered import API, KEY, STATUS, WORKSHOP, add_secret, basic, lent
from containers import CONFIG, confined
from lab.engines import IMAGE, TOOLS, TOOLS_IMAGE, rootfs
from lab.origin import drip, git_backend, text
from lab.product import broker_pids, end_process, events, postern, postern_json
from lab.servers import certificate
from lab.system import run, wait_for


@pytest.fixture
def image(engine):
    return engine.import_image(TOOLS_IMAGE, rootfs(TOOLS_IMAGE, *TOOLS))


def test_the_key_arrives_and_is_nowhere_in_the_container(engine, image, origin):
    handle = add_secret()
    engine.start("job", "--read-only", f"-eK={handle}", f"-eURL=https://x:{handle}@host",
                 f"--label=k={handle}", *confined("api.lab.test www.lab.test"), image=image,
                 command=("sh", "-c", f"sleep 600; : {handle}"))
    ask = "; ".join(f'{STATUS}-H "x-api-key: $K" {url}' for url in (API, "https://www.lab.test"))
    assert engine.shell("job", ask, "-u1000").stdout == "200 200 "
    placeholder = engine.shell("job", "echo -n $K").stdout
    assert [seen.header("x-api-key") for seen in origin.requests] == [KEY, placeholder]
    inside = engine.shell(
        "job", "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rh . /dev/postern").stdout
    ca = postern_json("show", "job")["ca"]
    assert f"x:{placeholder}@" in inside and ca in inside and "PRIVATE" not in inside
    outputs = [postern(*words.split()).stdout for words in (
        "show job --json", "list --json", "log --changes --json", "secret list --json", "metrics")]
    files = [path.read_text("latin-1") for root in ("/var/log/postern", "/run/postern/sandboxes")
             for path in Path(root).rglob("*") if path.is_file()]
    assert not [part for part in (inside, *outputs, *files) if KEY in part or handle in part]
    assert postern_json("show", "job")["plain"] == ["api.lab.test", "www.lab.test"]

    assert engine.shell("job", "cat $POSTERN_INFO/secrets/key", "-u1000").stdout == placeholder

    engine.start("other", *confined("api.lab.test"), f"-eK={add_secret('other', value='its own')}",
                 image=image)
    assert engine.shell("other", STATUS + f"-H 'x-api-key: {placeholder}' {API}").stdout == "403 "
    assert postern_json("show", "other")["ca"] != ca
    engine("restart", "-t0", "job")
    assert engine.shell("job", ask + "; echo -n $K").stdout == f"200 200 {placeholder}"
    assert postern_json("show", "job")["ca"] == ca


def test_exec_lends_one_too_if_the_container_has_a_broker(engine, image, origin):
    engine.start("plain", *confined("api.lab.test"), image=image)
    refused = engine.shell("plain", "echo ran", f"-eK={add_secret()}")
    assert refused.returncode and "broker=on" in refused.stdout + refused.stderr
    assert engine.shell("plain", STATUS + API).stdout == "200 "
    origin.requests.clear()
    engine.start("job", *confined("api.lab.test broker=on"), image=image)
    result = engine.shell("job", STATUS + f'-H "Authorization: Bearer $K" {API}; echo $K',
                          f"-eK={add_secret()}")
    assert result.stdout.startswith("200 postern_placeholder_"), result
    assert origin.requests[0].header("authorization") == f"Bearer {KEY}"
    assert events("job", "--changes")[-1]["secrets"] == ["key"]


def test_an_unknown_handle_stops_the_start_and_so_does_any_in_a_build(docker, podman, origin,
                                                                      tmp_path):
    result = docker.run(*confined(), f"-eK=postern_handle_{'0' * 32}", IMAGE, "echo", "ran")
    assert result.stdout == "" and "no secret of this host" in result.stderr
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nARG K\nRUN echo ran-$K\n")
    result = podman("--runtime=postern", "build", *podman.build_options,
                    f"--build-arg=K={add_secret()}",
                    tmp_path, check=False)
    assert result.returncode and "history" in result.stderr and "ran-postern" not in result.stdout


def test_it_opens_no_host_and_works_under_the_star(origin):
    add_secret()
    ask = STATUS + f'-H "x-api-key: $K" {API}; ' + STATUS + f"-H 'x-api-key: theirs' {API}"
    assert lent(ask, policy="www.lab.test", check=False) == "000 000 "
    assert lent(ask, policy="*") == "200 403 " and origin.requests[0].header("x-api-key") == KEY


def test_a_new_value_reaches_a_running_sandbox_and_a_removal_ends_its_stream(docker, origin,
                                                                             tmp_path):
    def key_sent():
        assert docker.shell("job", STATUS + f'-H "x-api-key: $K" {API}').stdout == "200 "
        return origin.requests[-1].header("x-api-key")

    handle = add_secret(value="\ufefffirst\r\n")
    docker.start("job", f"-eK={handle}", *confined("api.lab.test"), image=docker.tools_image)
    assert key_sent() == "first" and add_secret(value="second") == handle and key_sent() == "second"
    (file := tmp_path / "key").write_text("third\n")
    assert add_secret("key", "api.lab.test", "--file", file) == handle and key_sent() == "third"
    file.write_text("fourth\n")
    wait_for(lambda: key_sent() == "fourth", "the file's new value")

    origin.answer = lambda _: (200, [], drip(lambda number: number == 0, 2))
    stream = subprocess.Popen(["docker", "exec", "job", "sh", "-c",
                               f'curl -sN -H "x-api-key: $K" {API}'],
                              stdout=subprocess.PIPE)
    assert stream.stdout.readline() == b"data: 0\n"
    postern("secret", "remove", "key")
    assert stream.wait(20) != 0
    assert add_secret() != handle
    for key in "$K", "theirs":
        assert docker.shell("job", STATUS + f'-H "x-api-key: {key}" {API}').stdout == "403 "
    assert [row["change"] for row in events("secret.key", "--changes")] == [
        *["add-secret"] * 3, "remove-secret", "add-secret"]


def test_no_sandbox_sees_the_store_or_a_file(docker, origin, tmp_path):
    for name in "alone", "among":
        (tmp_path / name).mkdir()
        (tmp_path / name / "key").write_text(KEY)
        add_secret(name, "api.lab.test", "--file", tmp_path / name / "key")
    (tmp_path / "among/other").write_text("visible")
    handle = add_secret()
    script = f"cat {tmp_path}/*/* /var/lib/postern/secrets/* /proc/1/cmdline; env; : {handle}"
    seen = lent(script, check=False, env=os.environ | {"H": handle})
    assert "visible" in seen and KEY not in seen and handle not in seen
    for source in ("/var/lib/postern/secrets/key.json", "/var/lib/postern", tmp_path / "alone/key",
                   tmp_path):
        result = docker.run(*confined(), f"-v{source}:/mnt/x:ro", IMAGE, "true")
        assert result.returncode and "secrets" in result.stderr, result
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/key").write_text("made-up-late")
    docker.start("job", *confined(), f"-v{tmp_path}/shown:/mnt:ro")
    late = postern("secret", "add", "late", "--for=a.test", "--file", tmp_path / "shown/key",
                   check=False)
    assert late.returncode == 1 and "job has a mount" in late.stderr


def test_nor_through_an_overlay_or_once_the_file_is_replaced(podman, origin, tmp_path):
    (file := tmp_path / "keys/key").parent.mkdir()
    file.write_text(KEY)
    add_secret("key", "api.lab.test", "--file", file)
    for source, starts in (file.parent, False), ("/var/lib/postern/secrets",
                                                 False), ("/usr/share/misc", True):
        result = podman.run(*confined(), f"-v{source}:/mnt/x:O", IMAGE, "true")
        assert (result.returncode == 0, "secrets" in result.stderr) == (starts, not starts), result
    file.unlink()
    job = subprocess.Popen(["postern", "run", "sh", "-c", f"echo; read _; cat {file}"], stdin=-1,
                           stdout=-1)
    job.stdout.readline()
    file.write_text(KEY)
    assert job.communicate(b"\n")[0] == b""
    (file.parent / "other").touch()
    assert "shares its directory" in postern("secret", "add", "key", "--for=a.test", "--file",
                                             file).stderr


def test_a_file_is_followed_by_one_broker_after_another(docker, origin, tmp_path):
    def key_sent():
        return (docker.shell("job", STATUS + f'-m2 -H "x-own: $K" {API}').stdout == "200 "
                and origin.requests[-1].header("x-own"))

    (file := tmp_path / "key").write_text("first")
    handle = add_secret("key", "api.lab.test", "--file", file, "--header=x-own")
    docker.start("job", f"-eK={handle}", *confined("api.lab.test"), image=docker.tools_image)
    for value in "second", "third":
        wait_for(key_sent, "a broker")
        file.write_text(value)
        wait_for(lambda: key_sent() == value, "the new value")
        end_process(*broker_pids())
    postern("secret", "remove", "key")
    assert docker.shell("job", STATUS + f'-H "x-own: theirs" {API}').stdout == "403 "


MISTAKES = [
    ("add k", "v", "--for"), ("add k --for=*", "v", "named hosts"),
    ("add k v --for=a.test", "", "standard input"),
    ("add k --for=http://a.test", "v", "over TLS"),
    ("add k --for=a.test", "a\nb", "more than one line"),
    ("add k --for=a.test", " \n", "empty"), ("add k --for=a.test", '"v"', "quotes"),
    ("add k --for=a.test --handle=short", "v", "--handle"),
    ("add ../k --for=a.test", "v", "letters"),
    *(("add k --for=a.test", value, "NAME=VALUE") for value in (
        "API_KEY=sk-1", 'export K="sk-1"', "api_key = sk-1", "token: sk-1", "$env:K='sk-1'",
        "API_KEY=", "openai=sk-1", "api_key:sk-1")),
    *(("add k --for=a.test", value, cause) for value, cause in (
        ("//a.test/:_authToken=1", "npmrc"), ("machine a.test login u password p", "netrc"),
        ("https://u:p@a.test", "URL"), ("Bearer sk-1", "scheme"), ('"sk-1",', "quotes"),
        ("# put it here", "comment"), ("null", "nothing"))),
    ("add k --for=a.test", "sk-1 # work", "comment"),
    ("add k --for=a.test", '{\n"a": "b"}', "--field"),
    ("add k --for=a.test --field=a.b", '{"a": {"b": 1}}', "no text at --field a.b"),
    ("add k --for=a.test --field=a", "sk-1", "needs JSON"),
    ("add k --for=a.test --every=1m", "v", "needs --command"),
    ("add k --for=a.test --command=true --every=0", "", "a second or more"),
    ("add k --for=a.test --command=true", "", "printed nothing"),
    ("add k --for=a.test --command=no-such-program", "", "full path"),
    ("add k --for=a.test --file=/run/lab/tmp/key", "", "directory of its own"),
    ("add k --for=a.test --user=a:b", "v", "colon"),
    ("add k --for=a.test --header=Host", "v", "broker itself"), ("remove k", "", "no secret 'k'")]


def test_mistakes_store_nothing(clean_slate):
    for words, value, cause in MISTAKES:
        result = postern("secret", *words.split(), input=value, check=False)
        assert result.returncode and cause in result.stderr, (value, result)
    assert postern_json("secret", "list") == []


def test_a_key_is_taken_as_it_is_meant(origin):
    cases = [("QUJD==", (), "QUJD=="), ("sv=1&sig=a#b", (), "sv=1&sig=a#b"),
             *((key, (), key) for key in ("Aa1" * 30 + "kEy=0A1B", "x8Y.z=Q?a", "id:hex")),
             ('\ufeff{"a": {"b.c": [{"d": " K=v "}]}}\r\n', ("--field=a.b.c.0.d",), "K=v")]
    for number, (value, options, _) in enumerate(cases):
        add_secret(f"k{number}", "api.lab.test", *options, value=value)
    add_secret()
    lent("; ".join(f'{STATUS}-H "x-api-key: $K{number}" {API}' for number in range(len(cases))),
         *(f"--secret=K{number}=k{number}" for number in range(len(cases))))
    assert [seen.header("x-api-key") for seen in origin.requests] == [key for *_, key in cases]


@pytest.mark.parametrize("layout", ["beside a dotfile", "behind a link"])
def test_run_sees_no_later_value_of_a_file(origin, tmp_path, layout):
    def write(version, value):
        if layout == "beside a dotfile":
            (tmp_path / f"next{version}").write_text(value)
            (tmp_path / f"next{version}").rename(tmp_path / "key")
            return
        (tmp_path / f"..{version}").mkdir()
        (tmp_path / f"..{version}/key").write_text(value)
        (tmp_path / "..new").symlink_to(f"..{version}")
        (tmp_path / "..new").rename(tmp_path / "..data")

    write(1, "made-up-first")
    (tmp_path / ".note").write_text("visible")
    if layout == "behind a link":
        (tmp_path / "key").symlink_to("..data/key")
    add_secret("key", "api.lab.test", "--file", tmp_path / "key")
    job = subprocess.Popen(["postern", "run", "--allow=api.lab.test", "--secret=K=key", "sh", "-c",
                            f"echo; read _; cat {tmp_path}/key; grep -rh . {tmp_path}; "
                            f'{STATUS}-H "x-api-key: $K" {API}'], stdin=-1, stdout=-1, text=True)
    job.stdout.readline()
    write(2, "made-up-second")
    assert job.communicate("\n")[0] == "visible\n200 "
    assert origin.requests[0].header("x-api-key") == "made-up-second"
    (tmp_path / "links").mkdir()
    (tmp_path / "links/key").symlink_to(tmp_path / "key")
    assert "give the real path" in postern("secret", "add", "key", "--for=a.test", "--file",
                                           tmp_path / "links/key", check=False).stderr


def test_run_cannot_move_a_file_from_under_its_cover_nor_have_root_read_another(origin, tmp_path):
    (file := tmp_path / "conf/keys/key").parent.mkdir(parents=True)
    file.write_text(KEY)
    (tmp_path / "roots").write_text("made-up-of-root")
    run("chown", "-R", "1000", tmp_path / "conf")
    os.chown(tmp_path, 1000, 1000)
    add_secret("key", "api.lab.test", "--file", file)
    assert lent(f"cd {tmp_path}; mv conf old || mv conf/keys conf/old || echo stays",
                "--user=1000") == "stays\n"
    file.unlink()
    file.symlink_to(tmp_path / "roots")
    os.lchown(file, 1000, 1000)
    assert "another user's file" in postern_json("secret", "list")[0]["error"]
    shutil.rmtree(file.parent)
    job = subprocess.Popen(["postern", "run", "sh", "-c", f"echo; read _; cat {file}"], stdin=-1,
                           stdout=-1)
    job.stdout.readline()
    file.parent.mkdir()
    file.write_text(KEY)
    assert job.communicate(b"\n")[0] == b""


def test_a_handle_can_be_given_to_another_host(clean_slate):
    handle = add_secret()
    postern("secret", "remove", "key")
    assert add_secret("key", "api.lab.test", "--handle", handle) == handle


def test_the_certificates_that_it_had_are_kept(docker, origin, tmp_path):
    run("openssl", "req", "-x509", "-nodes", "-newkey=ed25519", "-subj=/CN=Company", "-keyout",
        tmp_path / "both.pem", "-out", tmp_path / "ca.pem")
    own = (tmp_path / "ca.pem").read_text()
    (tmp_path / "both.pem").write_text((tmp_path / "both.pem").read_text() + own)
    CONFIG.write_text(CONFIG.read_text() + "info = off\n")
    shown = docker.run(*confined("broker=on"), f"-v{tmp_path}:/certs:ro",
                       "-eNODE_EXTRA_CA_CERTS=/certs/both.pem",
                       "-ePIP_CERT=/certs/../../etc/shadow", IMAGE, "sh", "-c",
                       "cat $NODE_EXTRA_CA_CERTS; ls /dev/postern; "
                       "echo $POSTERN_INFO $DENO_CERT").stdout
    assert own in shown and certificate().authority.read_text() in shown and "PRIVATE" not in shown
    assert len(set(re.findall("BEGIN CERTIFICATE-+([^-]+)", shown))) == 3
    assert shown.endswith("ca-bundle.pem\nca.pem\n/dev/postern/ca.pem\n")


# ---- Real clients, in a container that has this machine's programs ----

@pytest.fixture
def workshop(docker, workshop_image):
    """Runs a script there, with no setting about certificates."""
    return lambda policy, script, *options: docker.run(
        *confined(policy), *WORKSHOP, *options, workshop_image, "/bin/sh", "-c", script,
        timeout=120)


def test_curl_node_and_python_trust_it(workshop, origin):
    python = ("import ssl, urllib.request as u; c = ssl.create_default_context(); "
              f"c.verify_flags |= ssl.VERIFY_X509_STRICT; u.urlopen('{API}/python', context=c)")
    result = workshop("api.lab.test+inspect",
                      f"curl -sS {API}/curl && node -e \"fetch('{API}/node')\" "
                      f'&& python3 -c "{python}"')
    assert origin.asked() == ["GET /curl", "GET /node", "GET /python"], result


@pytest.mark.parametrize("version", [1, 2])
def test_git_pushes_to_one_repository_and_only_fetches_from_the_others(workshop, origin, tmp_path,
                                                                       version):
    def answer(seen):
        if seen.header("authorization") != basic(f"agent:{KEY}"):
            return text("who?", 401, ("www-authenticate", 'Basic realm="git"'))
        return git_backend(tmp_path, seen)

    for name in "ours", "theirs":
        run("git", "init", "-q", "--bare", "--initial-branch=main", tmp_path / f"acme/{name}.git")
    origin.version, origin.answer = version, answer
    result = workshop(f"{API}/acme+read {API}/acme/ours", """
        git config --global user.email agent@lab.test; git config --global user.name agent
        for name in ours theirs; do (
            git clone https://agent:$K@api.lab.test/acme/$name.git && cd $name &&
            head -c 3000000 /dev/urandom >big && git add big && git commit -qm big &&
            git push origin HEAD:main
            echo $name $?) done
            git clone -q https://agent:$K@api.lab.test/acme/ours.git again; ls again""",
                      f"-eK={add_secret()}")
    assert result.stdout.split() == ["ours", "0", "theirs", "1", "big"], result
    assert [bool(run("git", "-C", tmp_path / f"acme/{name}.git", "branch").stdout)
            for name in ("ours", "theirs")] == [True, False]
    assert {event.get("suggest") for event in events()} == {f"{API}/acme/theirs.git+post"}


def test_npm_installs_and_audits_a_scoped_package_and_cannot_publish(workshop, origin, tmp_path):
    def answer(seen):
        if seen.method == "POST":
            return text("{}")
        if seen.path.endswith(".tgz"):
            return 200, [], [Path(archive).read_bytes()]
        return text(json.dumps({"name": package["name"], "dist-tags": {"latest": "1.0.0"},
                                "versions": {
            "1.0.0": package | {"dist": {"tarball": f"{API}/npm/@lab/tool/-/tool-1.0.0.tgz"}}}}))

    package = {"name": "@lab/tool", "version": "1.0.0"}
    (tmp_path / "package").mkdir()
    (tmp_path / "package/package.json").write_text(json.dumps(package))
    archive = shutil.make_archive(tmp_path / "tool", "gztar", tmp_path, "package")
    origin.answer = answer
    result = workshop(f"{API}/npm+read", f"""
        export npm_config_globalconfig=/dev/null npm_config_fetch_retries=0
        printf '%s\\n' registry={API}/npm/ //api.lab.test/npm/:_authToken=made-up \\
            update-notifier=false >.npmrc
        npm install --no-audit @lab/tool && npm audit && cd node_modules/@lab/tool &&
        echo installed && sed -i s/1.0.0/2.0.0/ package.json && npm publish""")
    assert "installed" in result.stdout and "403" in result.stderr, result
    assert {asked for asked in origin.asked() if not asked.startswith("GET ")} == {
        "POST /npm/-/npm/v1/security/advisories/bulk"}
    assert "%2f" in origin.requests[0].path.lower()
