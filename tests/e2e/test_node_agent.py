"""The DaemonSet's set-up of an engine, with systemd played. on-kubernetes has a real node."""

import re
from pathlib import Path

import pytest

from lab.system import TOP, run

FILES = {"containerd": Path("/etc/containerd/config.toml"),
         "crio": Path("/etc/crio/crio.conf.d/50-postern.conf")}
NODE = """
ROOT= calls=$1 active=$2 file=$3 takes_it=$4
on_node() { "$@"; }
sleep() { :; }
ctr() { :; }
systemctl() {
    echo "$*" >>"$calls"
    case $* in
    *is-active*) [ "$3" = "$active" ] ;;
    restart*) $takes_it || ! grep -qs postern "$file" ;;
    esac
}
mkdir -p $STATE
set_up_engine
"""


@pytest.mark.parametrize("unit", FILES)
def test_a_change_that_the_engine_does_not_survive_is_undone_and_not_tried_again(unit, tmp_path):
    def set_up(takes_it):
        (calls := tmp_path / "calls").write_text("")
        result = run("sh", "-c", functions + NODE, "-", calls, unit, file, takes_it, check=False)
        return result.returncode, len(re.findall("^restart", calls.read_text(), re.MULTILINE))

    functions = (TOP / "kubernetes/node-agent").read_text().partition("\nmkdir -p $ROOT")[0]
    file, before = FILES[unit], "version = 2\n" if unit == "containerd" else None
    if before:
        file.parent.mkdir(exist_ok=True)
        file.write_text(before)
    for restarts in 2, 0:
        assert set_up("false") == (1, restarts)
        assert (file.read_text() if file.exists() else None) == before
    Path("/var/lib/postern/daemonset/failed").unlink()
    for restarts in 1, 0:
        assert set_up("true") == (0, restarts) and "postern" in file.read_text()
    file.unlink()
