"""What narrows a container's policy lasts for as long as the container."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from containers import (CONFIG, POLICY_FILE, assert_shut, confined, echo, reaches, rules, sandboxes,
                        wait_until_attached_again)
from lab import addresses as at
from lab.kernel import PINS
from lab.product import (ask, attach_as_an_engine_does, children, compilers, daemon_pid,
                         end_process, postern, postern_json)
from lab.stand_in import RECORDS
from lab.system import descriptors_of, wait_for

KEPT = Path("/var/lib/postern/kept")


def stored():
    return list(KEPT.glob("*"))


def test_an_agent_cannot_undo_its_lockdown_by_exiting(engine, witness):
    script = f"{echo('api.lab.test')}; until rm /tmp/exit; do sleep 0.05; done 2>/dev/null"
    engine.start("job", *confined("api.lab.test"), "--restart=always", command=("sh", "-c", script))
    wait_for(lambda: any(b"hello" in packet.data for packet in witness.packets(at.API4)))
    assert "removed api.lab.test" in postern("update", "job").stderr
    before = sandboxes()["job"]
    witness.clear()
    engine.shell("job", "touch /tmp/exit")
    wait_until_attached_again("job", before)
    wait_for(lambda: engine.inspect("job")["State"]["Status"] == "running", "its restart")
    assert not any(b"hello" in packet.data for packet in witness.packets(at.API4))
    assert_shut(engine, "job", witness, at.API4)
    assert postern_json("show", "job")["override"]["own_rules"] == ["api.lab.test"]
    assert "Overridden" in postern("show", "job").stdout

    assert "added api.lab.test" in postern("update", "job", "--reset").stderr
    assert reaches(engine, "job", "api.lab.test") and stored() == []


def test_narrowing_stays_and_widening_ends_unless_it_is_kept(engine, witness):
    engine.start("job", *confined("api.lab.test *.cdn.lab.test"))
    assert "container's life" in postern("revoke", "job", "api.lab.test").stderr
    postern("allow", "job", "!a.cdn.lab.test")
    postern("allow", "job", "!b.cdn.lab.test", "--for=1h")
    assert "until the sandbox ends" in postern("allow", "job", "off.lab.test").stderr
    postern("allow", "job", "www.lab.test", "--keep")
    engine("restart", "job")
    assert set(rules("job")) == {"*.cdn.lab.test", "!a.cdn.lab.test", "!b.cdn.lab.test",
                                 "www.lab.test"}
    [left] = [edit["expires_in"] for edit in postern_json("show", "job")["edits"]
              if "expires_in" in edit]
    assert 3000 < left <= 3600
    assert_shut(engine, "job", witness, at.API4)
    assert_shut(engine, "job", witness, at.OFF4)
    assert reaches(engine, "job", "www.lab.test")

    for options, expected in ([], ["x.cdn.lab.test"]), (["--keep"], ["www.lab.test",
                                                                     "x.cdn.lab.test"]):
        postern("update", "job", "--allow", "www.lab.test x.cdn.lab.test", *options)
        engine("restart", "job")
        assert rules("job") == expected
    assert stored()
    engine("rm", "--force", "job")
    wait_for(lambda: stored() == [], "the record to go")
    engine.start("job", *confined("api.lab.test"))
    assert reaches(engine, "job", "api.lab.test")


def lose_all_that_a_reboot_would():
    for process in (daemon_pid(), *children(daemon_pid())):
        end_process(process)
    shutil.rmtree("/run/postern")
    shutil.rmtree(PINS.parent)


def test_it_lasts_through_restarts_of_the_engine_and_the_host(docker, witness):
    no_raw = ["--cap-drop=NET_RAW"]
    for name, options in ("run", confined("api.lab.test www.lab.test")), ("attached", no_raw):
        docker.start(name, "--restart=always", *options)
    postern("attach", "attached", "--allow", "api.lab.test www.lab.test")
    docker.start("removed", *confined("api.lab.test"))
    for name in "run", "attached", "removed":
        postern("revoke", name, "api.lab.test")
    postern("allow", "attached", "off.lab.test")
    docker("stop", "run", "attached", "removed")
    lose_all_that_a_reboot_would()
    docker("rm", "removed")
    docker.stop_daemon()
    docker.start_daemon()
    wait_for(lambda: daemon_pid() and Path("/run/postern/control.sock").exists()
             and len(sandboxes()) == 2, "both sandboxes", timeout=30)
    for name in "run", "attached":
        wait_for(lambda: docker.inspect(name)["State"]["Running"], "its start")
        assert_shut(docker, name, witness, at.API4)
        assert rules(name) == ["www.lab.test"] and reaches(docker, name, "www.lab.test")
    assert len(stored()) == 2
    docker("rm", "--force", "run", "attached")
    wait_for(lambda: list(KEPT.parent.glob("*/*")) == [], "the records to go")


@pytest.mark.parametrize("edit", [("update", "--allow=www.lab.test"), ("revoke", "api.lab.test")])
def test_rewriting_its_own_file_gets_a_locked_down_agent_nothing(engine, tmp_path, witness, edit):
    (tmp_path / "list").write_text("api.lab.test www.lab.test")
    engine.start("job", *confined(), f"-v{tmp_path}/list:{POLICY_FILE}", f"-v{tmp_path}:/work")
    postern(edit[0], "job", edit[1])
    assert "Read-only" in engine.shell("job", "echo '*' >/work/list").stderr
    (tmp_path / "list").write_text("*")
    engine("restart", "job")
    assert rules("job") == ["www.lab.test"]
    assert_shut(engine, "job", witness, at.API4)


def test_keep_yields_to_a_new_ceiling_and_a_stopped_container_can_be_reset(docker, tmp_path):
    docker.start("job", *confined("api.lab.test cdn.lab.test"))
    postern("allow", "job", "www.lab.test", "--keep")
    postern("revoke", "job", "cdn.lab.test")
    (tmp_path / "ceiling").write_text("api.lab.test cdn.lab.test")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling")
    docker("restart", "job")
    assert rules("job") == ["api.lab.test"]
    docker("stop", "job")
    wait_for(lambda: sandboxes() == {}, "the sandbox to end")
    postern("update", "job", "--reset")
    docker("start", "job")
    assert rules("job") == ["api.lab.test", "cdn.lab.test"]


def test_a_reset_is_refused_if_the_container_has_started_since_the_command_looked(docker):
    docker.start("job", *confined("api.lab.test"))
    postern("allow", "job", "www.lab.test", "--keep")
    request = {"op": "reset", "container_id": sandboxes()["job"]["container_id"]}
    assert "is starting" in ask(json.dumps(request).encode())["error"]
    assert len(stored()) == 1


def start_and_hold_up_its_attach(docker):
    """Returns the last sandbox, and a way to tell whether the daemon still works on the next."""
    def is_under_way():
        return netns in descriptors_of(daemon_pid())

    docker.start("job")
    postern("attach", "job", "--allow=api.lab.test")
    postern("allow", "job", "www.lab.test", "--keep")
    before = sandboxes()["job"]
    docker("stop", "-t0", "job")
    wait_for(lambda: sandboxes() == {}, "the sandbox to end")
    postern("run", "--", "true")  # after which a compiler waits
    assert (waiting := compilers(daemon_pid()))
    for pid in waiting:
        os.kill(pid, signal.SIGSTOP)  # which holds the attach up, until the daemon replaces them
    docker("start", "job")
    netns = os.readlink(f"/proc/{docker.inspect('job')['State']['Pid']}/ns/net")
    wait_for(lambda: is_under_way() or sandboxes(), "the watcher's request")
    sandboxes()  # by whose answer the daemon has begun on that
    return before, is_under_way


def test_a_reset_during_a_start_is_refused(docker):
    before, _ = start_and_hold_up_its_attach(docker)
    request = {"op": "reset", "container_id": before["container_id"]}
    assert "is starting" in ask(json.dumps(request).encode())["error"]
    wait_until_attached_again("job", before)
    assert rules("job") == ["api.lab.test", "www.lab.test"]


@pytest.mark.parametrize("target", ["one", "all", "one, after the attach"])
def test_a_detach_during_a_start_holds(docker, target):
    before, is_under_way = start_and_hold_up_its_attach(docker)
    if "after" in target:
        wait_until_attached_again("job", before)
    request = {"all": True} if target == "all" else {"container_id": before["container_id"]}
    assert "error" not in ask(json.dumps({"op": "detach", **request}).encode())
    wait_for(lambda: not is_under_way(), "the end of the watcher's request")
    assert sandboxes() == {} and stored() == [] and reaches(docker, "job", at.OFF4)


def test_a_watchers_request_that_comes_after_the_detach_attaches_nothing(daemon, control):
    daemon()
    box, fields = control(), {"kind": "attach", "container_id": "a" * 64, "again": True}
    attach_as_an_engine_does(box, "", **fields)
    assert sandboxes() == {}
    RECORDS.mkdir(parents=True, exist_ok=True)
    (RECORDS / f"{fields['container_id']}.json").touch()
    attach_as_an_engine_does(box, "", **fields)
    assert list(sandboxes()) == [box.name]


def test_an_attach_after_such_a_detach_gets_its_own_policy(docker):
    before, _ = start_and_hold_up_its_attach(docker)
    for watcher in (pid for pid, name in children(daemon_pid()).items() if name == "postern"):
        for look in children(watcher):
            end_process(look)  # which frees the record's lock
    ask(json.dumps({"op": "detach", "container_id": before["container_id"]}).encode())
    postern("attach", "job", "--allow=cdn.lab.test")
    assert rules("job") == ["cdn.lab.test"]


@pytest.mark.parametrize("command", [("allow", "www.lab.test"), ("update",)])
def test_keep_is_refused_where_nothing_restarts(sandbox, command):
    box = sandbox("api.lab.test")
    refused = postern(command[0], box.name, *command[1:], "--keep", check=False)
    assert refused.returncode == 2 and rules(box.name) == ["api.lab.test"]
