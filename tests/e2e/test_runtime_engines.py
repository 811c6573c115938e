"""postern-runc under containerd and Podman."""

import concurrent.futures
import os
import tempfile
from pathlib import Path

from containers import (CONFIG, NET_RAW, POLICY_FILE, STATUS, assert_confined, capabilities,
                        confined, echo, reaches, sandboxes, serve_echo)
from lab import addresses as at
from lab import engines
from lab.engines import IMAGE, RUNTIME, rootfs
from lab.product import daemon_pid, postern_json
from lab.sanitizers import rounds
from lab.system import run, wait_for


def ctr_run(name, script, options=(), runtime=RUNTIME):
    """
    All that the script prints becomes stdout, by way of a file: ctr 1.6 can close a container's
    pipes before it has read them. ctr's own messages stay in stderr.
    """
    engines.start_containerd()
    with tempfile.TemporaryDirectory() as shared:
        output = Path(shared, "output")
        output.touch()
        result = run("ctr", "run", "--rm", "--cpu-shares=0", f"--runc-binary={runtime}",
                     "--net-host", "--read-only", "--env=PATH=/bin", *options,
                     f"--mount=type=bind,src={shared},dst=/tmp,options=bind:rw", "--rootfs",
                     rootfs(), name, "sh", "-c", f"exec >/tmp/output 2>&1; {script}", check=False)
        result.stdout = output.read_text()
    return result


def test_no_container_gets_a_packet_out_before_it_is_confined(witness):
    def first_act(number, runtime):
        return ctr_run(f"first{number}", f"nc {at.OFF4} 9", runtime=runtime).stdout

    rootfs()
    engines.start_containerd()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(first_act, range(rounds(200)), [RUNTIME] * 200))
        assert witness.packets(at.OFF4) == []
        assert [said for said in outcomes if "Operation not permitted" not in said] == []
        list(pool.map(first_act, range(10), ["runc"] * 10))
    assert len(witness.packets(at.OFF4, port=9)) == 10


def test_ctr(witness):
    policy = ["--env=AGENT_ALLOWED_EGRESS=api.lab.test"]
    script = f"{echo('api.lab.test')} && ! {{ {echo(at.OFF4)}; }} && {STATUS}"
    result = ctr_run("job", script, options=policy)
    assert capabilities(result.stdout) & NET_RAW == 0
    assert witness.packets(at.OFF4) == []
    refused = ctr_run("job", "echo ran", options=["--env=AGENT_ALLOWED_EGRESS=10.1"])
    assert refused.stdout == "" and "'10.1'" in refused.stderr


def test_podman(podman, tmp_path, witness, upstream):
    (tmp_path / "list").write_text("api.lab.test extra.test")
    podman.start("agent", *confined(), f"-v{tmp_path}/list:{POLICY_FILE}", "--cap-add=NET_RAW",
                 f"--add-host=extra.test:{at.WWW4}")
    assert capabilities(podman.shell("agent", STATUS).stdout) & NET_RAW == 0
    assert "CAP_SYS_ADMIN" in podman.shell("agent", "true", "--privileged").stderr
    assert podman.shell("agent", f"echo {at.OFF4} extra.test >>/etc/hosts").returncode == 0
    podman("restart", "agent")
    assert_confined(podman, "agent", witness, upstream)
    assert reaches(podman, "agent", "extra.test")
    assert postern_json("show", "agent")["rules"] == ["api.lab.test", "extra.test"]


def test_the_container_that_started_the_daemon_can_end(podman):
    """Podman 5 waits for conmon, and conmon for every process that it has adopted."""
    assert not daemon_pid()
    podman.start("first", *confined(), command=("sh", "-c", "until [ -e /end ]; do sleep .1; done"))
    podman.start("second", *confined("api.lab.test"))
    daemon, conmon = daemon_pid(), podman.inspect("first")["State"]["ConmonPid"]
    podman.shell("first", "touch /end")
    wait_for(lambda: not os.path.exists(f"/proc/{conmon}/exe"), "conmon to end", timeout=30)
    assert podman("wait", "first").stdout == "0\n"
    assert daemon_pid() == daemon and reaches(podman, "second", "api.lab.test")


def test_podman_says_why_the_daemon_did_not_start(podman):
    CONFIG.write_text("reader-group = nobody-at-all\n")
    refused = podman.run(*confined(), IMAGE, "echo", "ran")
    assert refused.stdout == "" and "cannot start the daemon" in refused.stderr
    assert "nobody-at-all" in refused.stderr


def test_podman_prints_refusals_and_an_annotation_is_no_policy(podman):
    for option, cause in (("--pid=host", "PID namespace"), ("-v/run:/host", "docker.sock"),
                          ("-eAGENT_ALLOWED_EGRESS=@nothing", "unknown include")):
        refused = podman.run(*confined(), option, IMAGE, "echo", "ran")
        assert refused.stdout == "" and cause in refused.stderr
    forged = "--annotation=postern.sources=[]"
    podman.run(*confined("api.lab.test"), forged, IMAGE, "sh", "-c", echo("api.lab.test"),
               check=True)


def test_podman_siblings_by_runtime_and_by_attach(podman, postern, witness, upstream):
    podman("network", "create", "custom")
    podman.start("db", "--network=custom", command=serve_echo())
    podman.start("agent", *confined("db api.lab.test"), "--network=custom")
    assert reaches(podman, "agent", "db")

    service = podman.start_service()
    try:
        podman.start("late", "--network=custom")
        postern("attach", "late", "--allow", "db api.lab.test",
                env={**os.environ, "DOCKER_HOST": f"unix://{podman.socket}"})
        assert reaches(podman, "late", "db")
        before = sandboxes()["late"]
        podman("restart", "late")
        wait_for(lambda: sandboxes().get("late", before)["id"] != before["id"], "a new sandbox")
        assert_confined(podman, "late", witness, upstream)
    finally:
        service.terminate()
        service.wait()
