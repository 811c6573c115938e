"""A job runs in audit mode; it must then pass under what was learnt, and under nothing less."""

import contextlib
import hashlib
import os
import shutil
import sys

from lab import addresses as at, probes
from lab.engines import IMAGE
from lab.product import events, postern
from lab.servers import Echo
from lab.system import run


def job_passes(script, *policy, **options):
    result = postern("run", "--name", "job", *policy, "--", "sh", "-ec", script, check=False,
                     **options)
    print(policy, result.stderr)
    return result.returncode == 0


def learn(script, policy="", **options):
    assert job_passes(script, "--audit", "--allow", policy, **options)
    result = postern("learn", "job")
    assert result.stderr == ""
    entries = result.stdout.split()
    assert job_passes(script, "--allow", result.stdout, **options)
    for entry in entries:
        fewer = " ".join(set(entries) - {entry})
        assert not job_passes(script, "--allow", fewer, **options), f"{entry} is not needed"
    return entries


def python(statement):
    return f"{sys.executable} -c 'from lab import probes; {statement}'"


def test_curl_through_a_redirect_and_a_cname(web):
    web.redirects["api.lab.test/file"] = "http://alias.lab.test/"
    assert learn("curl -fsSL https://api.lab.test/file") == [
        "alias.lab.test:80/tcp", "api.lab.test:443/tcp"]


def test_git_clone(web, tmp_path):
    source = tmp_path / "source"
    run("git", "init", source)
    run("git", "-C", source, "-c", "user.name=lab", "-c", "user.email=lab@lab.test",
        "commit", "--allow-empty", "-m", "First")
    run("git", "clone", "--bare", source, web.root / "code.git")
    run("git", "-C", web.root / "code.git", "update-server-info")
    references = "code.git/info/refs?service=git-upload-pack"
    web.redirects[f"www.lab.test/{references}"] = f"https://alias.lab.test/{references}"
    assert learn(f"git clone https://www.lab.test/code.git $(mktemp -d -p {tmp_path})") == [
        "alias.lab.test:443/tcp", "www.lab.test:443/tcp"]


def test_apt_update_and_download(web, tmp_path):
    package = b"!<arch>\n"
    (web.root / "tool.deb").write_bytes(package)
    (web.root / "Packages").write_text(
        f"Package: tool\nVersion: 1\nArchitecture: all\nFilename: tool.deb\nSize: {len(package)}\n"
        f"SHA256: {hashlib.sha256(package).hexdigest()}\n")
    web.redirects["alias.lab.test/tool.deb"] = "http://files.cdn.lab.test/tool.deb"
    (tmp_path / "etc/apt").mkdir(parents=True)
    (tmp_path / "etc/apt/sources.list").write_text("deb [trusted=yes] http://alias.lab.test/ /\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir "{tmp_path}"; Dir::State::status "/dev/null"; APT::Sandbox::User "root";\n'
        'Acquire::Retries "0"; APT::Update::Error-Mode "any";\n')
    script = f"""cd {tmp_path}; rm -rf var tool_*; mkdir -p var/lib/apt/lists/partial var/cache/apt
                 APT_CONFIG=apt.conf; export APT_CONFIG; apt-get update; apt-get download tool"""
    assert learn(script) == ["alias.lab.test:80/tcp", "files.cdn.lab.test:80/tcp"]
    assert not [event for event in events("job") if "_tcp" in event.get("name", "")]


def test_names_that_share_an_address_keep_their_own_ports(web):
    script = python(
        'import socket; first = probes.resolve("a.cdn.lab.test")[0]; '
        'probes.tcp_echo("b.cdn.lab.test"); s = probes.connect(first, 80); '
        's.sendall(b"GET / HTTP/1.0\\r\\nHost: a.cdn.lab.test\\r\\n\\r\\n"); assert s.recv(1)')
    assert learn(script) == ["a.cdn.lab.test:80/tcp", "b.cdn.lab.test:7/tcp"]


def test_flags_appear_where_they_are_needed(internet):
    script = python('probes.tcp_echo("private.lab.test"); probes.tcp_echo("api.lab.test", 443); '
                    'probes.udp_echo("www.lab.test", 443)')
    with contextlib.closing(Echo(internet.netns, 443)):
        assert learn(script) == ["api.lab.test:443/tcp+unchecked", "private.lab.test:7/tcp+private",
                                 "www.lab.test:443/udp+unchecked"]


def test_an_address_as_the_host_header_needs_no_name_check(web):
    assert learn(f"curl -f -H 'Host: {at.API4}' api.lab.test") == ["api.lab.test:80/tcp+unchecked"]


def test_a_forward_proxy_gets_the_names_that_it_was_asked_for(web):
    assert learn("curl --proxy api.lab.test:80 http://www.lab.test") == [
        "api.lab.test:80/tcp", "www.lab.test:80/tcp"]


def test_ping_and_a_private_name_that_is_only_resolved(internet, tmp_path):
    ping = shutil.copyfile(shutil.which("ping"), tmp_path / "ping")  # without file capabilities
    ping.chmod(0o755)
    assert learn(f"{ping} -c1 api.lab.test; getent hosts private.lab.test") == [
        "api.lab.test", "private.lab.test:53/udp+private"]


def test_addresses_and_bare_lookups(web):
    script = f"curl -f {at.WWW4}; getent hosts api.lab.test; getent hosts none.lab.test || true"
    searching = os.environ | {"LOCALDOMAIN": "corp.test", "RES_OPTIONS": "ndots:5"}
    assert learn(script, env=searching) == [f"{at.WWW4}:80/tcp", "api.lab.test:53/udp"]


def test_a_wide_policy_is_narrowed_and_its_denials_stay_out(web):
    script = "curl -f https://api.lab.test; curl http://off.lab.test || true"
    assert learn(script, ".lab.test !off.lab.test") == ["api.lab.test:443/tcp"]


def test_audit_logs_only_what_would_be_refused(sandbox):
    box = sandbox("mode=audit api.lab.test")
    assert box.call(probes.tcp_echo, "api.lab.test") and box.call(probes.tcp_echo, at.WWW4)
    assert [(event["verdict"], event["suggest"]) for event in events()] == [
        ("audit", f"{at.WWW4}:7/tcp")]


def test_only_the_latest_run_counts(web):
    assert job_passes("curl www.lab.test", "--audit") and job_passes("true", "--audit")
    result = postern("learn", "job")
    assert result.stdout == "" and "did not use the network" in result.stderr
    assert not job_passes("curl api.lab.test")
    result = postern("learn", "job")
    assert result.stdout == "api.lab.test\n" and "did not run in audit mode" in result.stderr


def test_a_run_is_whole_across_a_restart_of_the_daemon(daemon, sandbox):
    running = daemon()
    box = sandbox("mode=audit")
    assert box.call(probes.tcp_echo, "api.lab.test")
    running.stop()
    running.start()
    assert box.call(probes.udp_echo, "www.lab.test")
    assert postern("learn", box.name).stdout.split() == ["api.lab.test:7/tcp", "www.lab.test:7/udp"]


def test_a_cgroup_that_is_attached_under_a_new_name_starts_afresh(control):
    box = control()
    for box.name in ("first", "second"):
        box.attach("mode=audit")
        assert box.call(probes.tcp_echo, at.WWW4)
        postern("detach", box.name)
        assert postern("learn", box.name).stdout == f"{at.WWW4}:7/tcp\n"


def test_a_container_that_is_gone(docker, web):
    def fetch(policy):
        return docker.run("--runtime=postern", "--name=agent", f"-eAGENT_ALLOWED_EGRESS={policy}",
                          IMAGE, "wget", "-qO-", "http://alias.lab.test").stdout

    assert "hello" in fetch("mode=audit")
    assert postern("learn", "agent").stdout == "alias.lab.test:80/tcp\n"
    assert "hello" in fetch("alias.lab.test:80/tcp")


def test_a_sibling_container_is_learnt_by_name(docker):
    def ask(policy):
        return docker.run("--runtime=postern", "--name=agent", "--network=inner",
                          f"-eAGENT_ALLOWED_EGRESS={policy}", IMAGE, "nc", "db", "5432").stdout

    docker("network", "create", "inner")
    docker.start("db", "--network=inner", command=("nc", "-llp", "5432", "-e", "echo", "ready"))
    assert ask("mode=audit") == "ready\n"
    assert postern("learn", "agent").stdout == "db:5432/tcp\n"
    assert ask("db:5432/tcp") == "ready\n"
