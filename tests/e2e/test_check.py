"""`postern check` and `postern presets`, which need neither root nor a daemon."""

import shutil
from pathlib import Path

import pytest

from lab.box import NOBODY
from lab.product import daemon_pid, postern, postern_json
from lab.system import BUILD, run

CONFIG = Path("/etc/postern/postern.conf")
POLICY = "api.lab.test:443 *.cdn.lab.test !bad.cdn.lab.test 192.0.2.0/24:22/tcp 169.254.0.0/16"


def entries(*arguments):
    return postern("check", *arguments).stdout.split()


def errors(*arguments):
    result = postern("check", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def include(name, text):
    path = Path("/etc/postern/policies", f"{name}.txt")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def test_sources_add_up_to_one_normal_form(tmp_path):
    (tmp_path / "file").write_text("- https://B.test/  # the site\r\n", encoding="utf-16")
    arguments = ("--allow", "A.test., a.test", "--policy", tmp_path / "file", "--audit")
    assert entries(*arguments) == ["mode=audit", "a.test", "b.test:443/tcp"]
    assert postern_json("check", *arguments) == {"entries": entries(*arguments)}
    assert entries() == []
    assert daemon_pid() is None


@pytest.mark.parametrize("policy, target, verdict, reason, rule", [
    (POLICY, "API.lab.test.:443", "allow", "name-rule", "api.lab.test:443"),
    (POLICY, "https://api.lab.test/v1?x=1", "allow", "name-rule", "api.lab.test:443"),
    (POLICY, "api.lab.test", "allow", "name-rule", "api.lab.test:443"),
    (POLICY, "api.lab.test:80", "deny", "port-not-listed", None),
    (POLICY, "api.lab.test:443/udp", "deny", "quic", "api.lab.test:443"),
    (POLICY, "notapi.lab.test", "deny", "name-not-listed", None),
    (POLICY, "CDN.lab.test", "deny", "name-not-listed", None),
    (POLICY, "bad.cdn.lab.test:443", "deny", "denied", "!bad.cdn.lab.test"),
    (POLICY, "[::ffff:192.0.2.9]:22", "allow", "address-rule", "192.0.2.0/24:22/tcp"),
    (POLICY, "169.254.169.254:80", "deny", "metadata", None),
    ("", "2001:db8::1", "deny", "not-listed", None),
    ("*", "any.test:1", "allow", "unrestricted", "*"),
    ("mode=audit", "any.test:1", "audit", "name-not-listed", None),
    ("mode=audit !any.test", "any.test:1", "deny", "denied", "!any.test"),
])
def test_verdict(policy, target, verdict, reason, rule):
    found = postern_json("check", "--allow", policy, target, check=False)
    assert (found["verdict"], found["reason"], found.get("rule")) == (verdict, reason, rule)
    text = postern("check", "--allow", policy, target, check=False)
    assert text.returncode == (verdict == "deny")
    assert text.stdout.startswith(verdict) and (rule or reason) in text.stdout


@pytest.mark.parametrize("target", ["*.lab.test", "192.0.2.0/24", "a.test:1-2", "10.1", "*"])
def test_a_target_is_one_host(target):
    assert f"'{target}'" in errors("--allow", "*", target)


def test_all_errors_come_at_once(tmp_path):
    path = tmp_path / "file"
    path.write_text("good.test\n*.com\n\n192.0.2.7/24\n")
    lines = errors("--policy", path, "--allow", "10.1", "--policy", "/missing").splitlines()
    assert [line.split(": ")[1] for line in lines] == [
        f"{path}:2", f"{path}:4", "--allow:1", "/missing"]


def test_a_wildcard_over_a_public_suffix():
    assert "anyone can register" in errors("--allow", "*.co.uk")
    said = postern("check", "--allow", "*.github.io *.example.co.uk me.github.io !*.co.uk").stderr
    assert said.count("anyone can own") == 1 and "'*.github.io'" in said


def test_a_local_file_replaces_a_preset():
    assert entries("--allow", "@Aider") == ["api.anthropic.com:443/tcp", "api.openai.com:443/tcp"]
    include("openai", "gateway.lab.test+private")
    assert entries("--allow", "@aider")[1] == "gateway.lab.test+private"
    assert entries("--allow", "!@openai") == ["!gateway.lab.test"]


def test_includes_may_meet_but_not_loop():
    for level in range(15):
        include(f"level{level}", f"@level{level + 1} " * 50)
    include("level15", "a.test")
    assert entries("--allow", "@level0") == ["a.test"]
    include("level15", "\n@level3")
    assert "level15.txt:2: '@level3': the include is circular" in errors("--allow", "@level0")
    include("level15", "@github")
    assert "16 deep" in errors("--allow", "@level0")


def test_the_hosts_defaults_and_ceiling_apply(tmp_path):
    (tmp_path / "ceiling").write_text(".lab.test:443 !off.lab.test")
    CONFIG.write_text(f"defaults = www.lab.test:443\nceiling = {tmp_path}/ceiling\n")
    assert entries("--allow", "api.lab.test:443") == [
        "api.lab.test:443", "!off.lab.test", "www.lab.test:443"]
    assert "'api.lab.test' goes beyond this host's ceiling" in errors("--allow", "api.lab.test")
    assert "ceiling" in errors("--audit")
    assert entries("--config", "/dev/null", "--audit") == ["mode=audit"]
    (tmp_path / "ceiling").unlink()
    assert "cannot read the policy" in errors()


def test_limits_hold_at_their_defaults(tmp_path):
    path = tmp_path / "file"
    names = "".join(f"host{number}.lab.test\n" for number in range(65536))
    path.write_text(names * 2)
    assert len(entries("--policy", path)) == 65536
    assert "max-policy-entries" in errors("--policy", path, "--allow", "one.more.test")
    path.write_text("#" * (4 << 20))
    assert entries("--policy", path) == []
    assert "max-policy-bytes" in errors("--policy", path, "--allow", "a")
    assert "max-policy-bytes" in errors("--policy", "/dev/zero")


def test_another_user_is_told_what_was_left_out(tmp_path):
    CONFIG.write_text("defaults = www.lab.test\n")
    CONFIG.chmod(0o600)
    result = run(shutil.copy(BUILD / "postern", tmp_path), "check", "--allow", "a.test",
                 user=NOBODY)
    assert result.stdout == "a.test\n"
    assert "defaults and ceiling are left out" in result.stderr


def test_every_preset_is_a_narrow_policy_with_a_warning():
    names = [line.split()[0] for line in postern("presets").stdout.splitlines()[1:]]
    assert "@claude-code" in names
    for name in names:
        text = postern("presets", name).stdout
        assert "accept uploads" in text
        found = entries("--allow", name)
        assert found and found == entries("--allow", text)
        assert all(entry.endswith("/tcp") and entry[0].isalpha() for entry in found)
    assert postern("presets", "nothing", check=False).returncode == 1
