"""postern-runc under Docker: where the policy comes from, and what the container is left with."""

import shutil
from pathlib import Path

import pytest

from containers import (CONFIG, NET_ADMIN, NET_RAW, POLICY_FILE, STATUS, assert_confined,
                        capabilities, confined, echo, reaches, rules, sandboxes)
from lab import addresses as at
from lab.engines import IMAGE, rootfs
from lab.product import daemon_pid, events, forget_everything
from lab.system import wait_for

HARDENED = ("--read-only", "--security-opt=no-new-privileges", "--cap-drop=ALL",
            "--cap-add=NET_ADMIN", "--cap-add=NET_RAW", "--cap-add=SETUID", "--cap-add=SETGID")
FIREWALL_ENTRYPOINT = f"""#!/bin/sh
set -e
if [ -f {POLICY_FILE} ]; then policy=$(cat {POLICY_FILE}); else policy=$AGENT_ALLOWED_EGRESS; fi
if [ "$policy" = "*" ]; then
    echo "no restrictions"
else
    iptables -A OUTPUT -o lo -j ACCEPT
    iptables -P OUTPUT DROP
    echo "firewall up"
fi
exec /bin/setpriv --reuid=1000 --regid=1000 --clear-groups "$@"
"""


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "egress-allowlist.txt"
    path.write_text("# the agent's hosts\r\napi.lab.test\r\n")
    return path


@pytest.fixture(scope="module")
def firewall_image(dockerd):
    root = rootfs("firewall", "iptables", "setpriv")
    (root / "entrypoint").write_text(FIREWALL_ENTRYPOINT)
    (root / "entrypoint").chmod(0o755)
    return dockerd.import_image("firewall", root, 'ENTRYPOINT ["/entrypoint"]')


def test_the_file_outranks_the_variable_and_nothing_means_deny_all(docker, policy_file, postern):
    docker.start("file", *confined("www.lab.test"), f"-v{policy_file}:{POLICY_FILE}")
    docker.start("directory", *confined("www.lab.test"), f"-v{policy_file.parent}:/etc/agent:ro")
    docker.start("variable", *confined("www.lab.test:7, cdn.lab.test"))
    docker.start("nothing", *confined())
    assert rules("file") == rules("directory") == ["api.lab.test"]
    assert sorted(rules("variable")) == ["cdn.lab.test", "www.lab.test:7"]
    assert rules("nothing") == [] and not reaches(docker, "nothing", at.API4)
    assert not any(sandbox["weak"] for sandbox in sandboxes().values())

    for name in ("file", "directory"):
        seen = docker.shell(name, f'echo "$AGENT_ALLOWED_EGRESS"; cat {POLICY_FILE}; '
                            f"echo off.lab.test >>{POLICY_FILE}")
        assert seen.stdout == "*\n*\n" and "Read-only" in seen.stderr
    policy_file.write_text("www.lab.test\n")
    postern("reload", "file")
    assert reaches(docker, "file", "www.lab.test")


def test_defaults_and_the_ceiling_bind_an_images_own_env(docker, tmp_path):
    (tmp_path / "ceiling").write_text(".lab.test\n")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling\ndefaults = www.lab.test\n")
    greedy = docker.import_image("greedy", rootfs(), "ENV AGENT_ALLOWED_EGRESS=other.test")
    refused = docker.run(*confined(), greedy, "echo", "ran")
    assert refused.stdout == "" and "other.test" in refused.stderr and "ceiling" in refused.stderr
    script = f"{echo('api.lab.test')} && {echo('www.lab.test')}"
    docker.run(*confined("api.lab.test"), greedy, "sh", "-c", script, check=True)


def test_docker_run_prints_the_cause_of_a_refusal(docker, tmp_path, policy_file):
    docker.start("other")
    docker("volume", "create", "-otype=none", "-oo=bind", "-odevice=/run", "disguised")
    (tmp_path / "link").symlink_to("/run")
    for options, cause in [
        (["-eAGENT_ALLOWED_EGRESS=ok.test,https://a.test/path,*.com"], "'*.com'"),
        ([f"-v{tmp_path}/missing:{POLICY_FILE}"], "is not a file"),
        ([f"-v{tmp_path}:/etc/agent"], "can write the directory of its policy"),
        (["-eAGENT_GATEWAY_HOST=gateway"], "needs iptables"),
        (["--cap-add=SYS_ADMIN"], "CAP_SYS_ADMIN"),
        (["--privileged"], "CAP_SYS_MODULE"),
        (["--pid=host"], "host's PID namespace"),
        (["--pid=container:other"], "shared PID namespace"),
        (["--security-opt=systempaths=unconfined"], "/proc/sys is writable"),
        (["-v/sys:/host:ro"], "mount of /sys at /host"),
        (["-v/var/run/docker.sock:/s:ro"], "docker.sock"),
        ([f"-v{tmp_path}/link:/host:ro"], "docker.sock"),
        (["-vdisguised:/host"], "docker.sock"),
    ]:
        result = docker.run("--runtime=postern", "--network=none", *options, IMAGE, "echo", "ran")
        assert result.returncode != 0 and result.stdout == "", options
        assert cause in result.stderr and "postern: " in result.stderr


def test_a_daemon_that_cannot_start_stops_the_container(docker):
    CONFIG.write_text("ceiling = /nowhere\n")
    result = docker.run(*confined(), IMAGE, "echo", "ran")
    assert result.stdout == "" and "/nowhere" in result.stderr


def test_a_permitted_capability_stays_and_a_broken_config_still_lets_containers_stop(docker):
    CONFIG.write_text("permit-capabilities = sys_nice, CAP_NET_RAW\n")
    docker.start("agent", *confined(), "--cap-drop=ALL", "--cap-add=SYS_NICE", "--cap-add=NET_RAW")
    assert capabilities(docker.shell("agent", STATUS).stdout) == 1 << 23
    CONFIG.write_text("nonsense\n")
    assert "nonsense" in docker.shell("agent", "true").stdout
    docker("stop", "agent")
    assert not docker.inspect("agent")["State"]["Running"]


def test_no_process_gets_the_bypassing_capabilities(docker):
    wanted = ("--cap-add=NET_ADMIN", f"--health-cmd={STATUS}", "--health-interval=200ms")
    both = NET_RAW | NET_ADMIN
    for name, options, expected in (("plain", (), both), ("agent", confined("api.lab.test"), 0)):
        docker.start(name, *options, *wanted)
        checks = wait_for(lambda: docker.inspect(name)["State"]["Health"]["Log"], "a health check")
        for status in (docker.shell(name, "cat /proc/1/status").stdout,
                       docker.shell(name, STATUS).stdout, checks[0]["Output"]):
            assert capabilities(status) & both == expected

    for option, cause in (("--privileged", "CAP_SYS_ADMIN"), ("-eAGENT_GATEWAY_HOST=g", "tunnel")):
        refused = docker.shell("agent", "touch /ran", option)
        assert refused.returncode != 0 and cause in refused.stdout + refused.stderr
    assert docker.shell("agent", "test -e /ran").returncode == 1


def test_the_hosts_cgroups_stay_hidden(docker):
    seen = docker.run(*confined(), "--cgroupns=host", IMAGE, "find", "/sys/fs/cgroup", "-type", "d")
    assert seen.stdout == "/sys/fs/cgroup\n"


def test_an_image_with_its_own_firewall_stands_down(docker, firewall_image, policy_file, witness):
    script = f"id -u; {echo('api.lab.test')} && ! {{ {echo(at.OFF4)}; }}"
    alone = docker.run(*HARDENED, "-eAGENT_ALLOWED_EGRESS=api.lab.test", "--tmpfs=/run",
                       firewall_image, "true")
    assert "no restrictions" not in alone.stdout
    for options in (confined("api.lab.test"), (*confined(), f"-v{policy_file}:{POLICY_FILE}:ro")):
        result = docker.run(*HARDENED, *options, firewall_image, "sh", "-c", script, check=True)
        assert result.stdout == "no restrictions\n1000\n"
    assert witness.packets(at.OFF4) == []


def test_a_list_inside_the_image_is_no_policy(docker, tmp_path):
    root = shutil.copytree(rootfs(), tmp_path / "root", symlinks=True)
    (root / "etc/agent").mkdir()
    (root / POLICY_FILE[1:]).write_text("off.lab.test\n")
    docker.start("agent", *confined("api.lab.test"), image=docker.import_image("baked", root))
    assert rules("agent") == ["api.lab.test"]
    assert docker.shell("agent", f"cat {POLICY_FILE}").stdout == "*\n"


def test_nothing_that_it_wrote_counts_after_a_restart(docker, firewall_image, policy_file, witness,
                                                      upstream):
    docker.start("agent", *confined(), f"-v{policy_file}:{POLICY_FILE}", image=firewall_image)
    docker("cp", policy_file, "agent:/tmp/copied")
    edit = (f"echo {at.OFF4} api.lab.test >>/etc/hosts && "
            f"echo nameserver {at.OFF4} >/etc/resolv.conf && ! {{ {echo('api.lab.test')}; }}")
    assert docker.shell("agent", edit).returncode == 0
    docker("restart", "agent")
    assert rules("agent") == ["api.lab.test"]
    assert witness.packets(at.OFF4) == []
    assert_confined(docker, "agent", witness, upstream)
    assert docker("logs", "agent").stdout == "no restrictions\n" * 2


def test_containers_start_confined_when_the_engine_boots_first(docker, witness, upstream):
    names = [docker.start(f"agent{n}", *confined("api.lab.test"), "--restart=always")
             for n in range(3)]
    docker.stop_daemon()
    forget_everything()
    assert daemon_pid() is None
    docker.start_daemon()
    for name in names:
        wait_for(lambda: docker.inspect(name)["State"]["Running"], f"{name} to start")
        assert_confined(docker, name, witness, upstream)


def test_as_the_default_runtime_with_remapped_users(docker, policy_file, witness, upstream):
    for ids in ("/etc/subuid", "/etc/subgid"):
        Path(ids).write_text("nobody:100000:65536\nnogroup:100000:65536\n")
    with docker.restarted_with("--default-runtime=postern", "--userns-remap=nobody:nogroup"):
        docker.import_image(IMAGE, rootfs())
        docker.start("agent", "--tty", "--init", f"-v{policy_file}:{POLICY_FILE}")
        assert_confined(docker, "agent", witness, upstream)
        assert docker.shell("agent", f"cat {POLICY_FILE}", "--tty").stdout == "*\n"
        assert "denied" in docker.shell("agent", "echo 0 >/sys/fs/cgroup/cgroup.procs").stderr


def test_the_log_outlives_a_removed_container(docker, postern, web):
    fetch = ("curl", "-sSL", "https://api.lab.test/moved")
    web.redirects["api.lab.test/moved"] = "https://www.lab.test/"
    image = docker.tools_image
    assert docker.run("--name=job", *confined("api.lab.test"), image, *fetch).returncode == 6
    wait_for(lambda: sandboxes() == {}, "the sandbox to end")
    assert {event["name"] for event in events("job")} == {"www.lab.test"}
    assert "www.lab.test" in postern("log", "job").stdout
    allowed = docker.run(*confined("api.lab.test www.lab.test"), image, *fetch)
    assert allowed.stdout == "hello from www.lab.test\n"
