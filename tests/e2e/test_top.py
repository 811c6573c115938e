"""`postern top`, in tmux."""

import contextlib
import re
import shutil
import socket
import subprocess

import pytest

from brokered import add_secret
from containers import CONFIG, confined, reaches, rules, sandboxes
from lab import addresses as at, probes
from lab.box import NOBODY
from lab.product import postern, postern_json
from lab.sink import upload
from lab.system import BUILD, wait_for
from lab.terminal import Terminal

READERS = 4242


@pytest.fixture
def top():
    opened = []

    def start(*arguments, program=("postern",), **options):
        opened.append(Terminal(*program, "top", *arguments, **options))
        opened[-1].shows("Standing refusals")
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


def look_up(box, *names):
    def ask():
        for name in names:
            with contextlib.suppress(socket.gaierror):
                probes.resolve(name, socket.AF_INET)

    box.call(ask)
    postern("log", box.name)  # which waits until they are in the log


def resolves(box, name):
    with contextlib.suppress(socket.gaierror):
        return box.call(probes.tcp_echo, name)
    return False


def selected(screen):
    [row] = [line for line in screen.splitlines() if line.startswith("> ")]
    return row


def refusal_rows(screen):
    rows = screen.partition("DESTINATION")[2].splitlines()[1:]
    return [row[2:].split()[0] for row in rows if row[:2] in ("> ", "  ") and row != "  none"]


def test_once_prints_rates_limits_secrets_and_what_still_stands(sandbox, sink):
    add_secret("github")
    a, b = sandbox("api.lab.test upload=10M/1h", name="a"), sandbox(name="b")
    for box in a, b:
        look_up(box, "off.lab.test", "www.lab.test")
    postern("allow", "--all", "www.lab.test")
    assert a.call(upload, "api.lab.test", 2 << 20)
    with subprocess.Popen(["postern", "run", "--name=c", "--secret=K=github", "--", "cat"],
                          stdin=subprocess.PIPE):
        wait_for(lambda: "c" in sandboxes(), "the third")
        text = postern("top", "--once").stdout
    assert re.search(r"\n  c +enforce .* github\n", text), text
    assert re.search(r"\n  a +enforce +\S+ +0/s +20% of 10M/1h", text), text
    assert re.search(r"\n  off.lab.test +name-not-listed +a \+1 +2 ", text)
    assert refusal_rows(text) == ["off.lab.test"] and "\033" not in text
    assert " b " not in postern("top", "a", "--once").stdout
    assert "0 sandboxes" in postern("top", "--label=team=none").stdout


@pytest.mark.parametrize("tabs, edit", [
    (0, {"expires_in": pytest.approx(600, abs=20)}), (1, {}), (2, {"kept": True})])
def test_an_approval_is_of_the_entry_and_for_the_time_that_were_shown(docker, top, tabs, edit):
    docker.start("job", *confined("api.lab.test"))
    assert not reaches(docker, "job", "www.lab.test")
    terminal = top()
    assert "www.lab.test" in selected(terminal.shows("www.lab.test"))
    terminal.press("a", *["Tab"] * tabs)
    screen = terminal.shows("(*) " + ["ten minutes", "the sandbox's life", "kept"][tabs])
    assert "\n  www.lab.test\n  on every port" in screen and "[x] job" in screen
    assert rules("job") == ["api.lab.test"]
    terminal.press("Enter")
    assert refusal_rows(terminal.shows("Allowed for job")) == []
    assert reaches(docker, "job", "www.lab.test")
    assert postern_json("show", "job")["edits"] == [{"allow": "www.lab.test", **edit}]


def test_nothing_that_arrives_between_a_look_and_a_key_is_approved(sandbox, top):
    first, second, late = (sandbox(name=name) for name in ("first", "second", "late"))
    for box in first, second:
        look_up(box, "www.lab.test")
    terminal = top()
    before = terminal.shows("www.lab.test").splitlines()
    look_up(late, *["a.off.lab.test"] * 3, *(f"{n}.off.lab.test" for n in range(20)))
    screen = terminal.shows("of 22")
    assert screen.splitlines().index(selected(screen)) == before.index(selected("\n".join(before)))
    assert "www.lab.test" in selected(screen)

    terminal.press("a", "Down", "Space")
    terminal.shows("[ ] second")
    look_up(late, "www.lab.test")
    terminal.press("Enter")
    terminal.shows("Allowed for first")
    assert [rules(name) for name in ("first", "second", "late")] == [["www.lab.test"], [], []]
    assert [resolves(box, "www.lab.test") for box in (first, second)] == [True, False]


def test_a_row_that_ends_under_the_cursor_stays_and_passes_no_key_on(sandbox, top):
    box = sandbox()
    look_up(box, "www.lab.test")
    look_up(box, "off.lab.test")
    terminal = top()
    terminal.shows("off.lab.test")
    postern("allow", box.name, "www.lab.test")
    assert "www.lab.test" in selected(terminal.shows("no longer stands"))
    terminal.press("a", "Enter", "j")
    terminal.shows(lambda screen: refusal_rows(screen) == ["off.lab.test"])
    assert rules(box.name) == ["www.lab.test"]


def test_only_the_sandboxes_that_fit_the_screen_are_approved(sandbox, top):
    boxes = [sandbox(name=f"{'long' * 10}{number}") for number in range(4)]
    for box in boxes:
        look_up(box, "www.lab.test")
    terminal = top(lines=16)
    terminal.shows("+3")
    terminal.press("a")
    shown = re.findall(r"\[x\] (\S+)", terminal.shows("left as they are"))
    terminal.press("Enter")
    terminal.shows("Allowed")
    assert 0 < len(shown) < 4 and [box.name for box in boxes if rules(box.name)] == shown


def test_a_denial_a_metadata_address_and_a_ceiling_cannot_be_approved_away(sandbox, top, tmp_path,
                                                                           witness):
    (tmp_path / "ceiling").write_text(".lab.test\n")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling\n")
    box = sandbox(".lab.test !off.lab.test")
    look_up(box, "off.lab.test")
    # A record stands in for the attempt, and suggests what a recorder that was taken over might.
    log = f"/var/log/postern/events/{box.name}.jsonl"
    with open(log, "r+") as file:
        line = file.read().splitlines()[-1]
        file.write(line.replace('"denied"', '"metadata"').replace(
            '"name":"off.lab.test"', '"address":"169.254.169.254","suggest":"169.254.169.254"')
                   + "\n")
    assert not box.call(probes.passes, at.OFF4)
    terminal, before = top(), rules(box.name)
    terminal.shows(at.OFF4)
    terminal.press("a")
    terminal.shows("cannot be approved: a ! entry denies it")
    terminal.press("Enter", "Down", "a")
    terminal.shows("cannot be approved: this address hands out cloud credentials")
    terminal.press("Enter", "Down", "a", "Enter")
    screen = terminal.shows("Nothing was changed")
    assert at.OFF4 in selected(screen) and "ceiling" in screen
    assert rules(box.name) == before and not box.call(probes.passes, at.OFF4)
    assert witness.packets(at.OFF4) == []


def test_muting_filtering_help_and_quitting(sandbox, top):
    a, b = sandbox(name="alpha"), sandbox(name="beta")
    look_up(a, "telemetry.lab.test")
    look_up(a, "www.lab.test")
    look_up(b, "www.lab.test")
    terminal = top()
    terminal.shows("alpha +1")
    terminal.press("m")
    terminal.shows("1 muted")
    look_up(b, "telemetry.lab.test", "off.lab.test")
    assert refusal_rows(terminal.shows("off.lab.test")) == ["www.lab.test", "off.lab.test"]
    terminal.press("/", "b", "e", "t", "Enter", "a")
    assert "alpha" not in terminal.shows("[x] beta")
    terminal.press("n", "/", "BSpace", "BSpace", "BSpace", "o", "f", "f", "Enter")
    assert refusal_rows(terminal.shows("filter: off")) == ["off.lab.test"]
    terminal.press("Escape")
    terminal.shows("alpha +1")
    terminal.press("M")
    terminal.shows("telemetry")
    terminal.press("?")
    terminal.shows("Any key goes back")
    terminal.press("q", "q")
    wait_for(lambda: terminal.ask("pane_dead") == "1", "its end")
    assert rules("alpha") == rules("beta") == []


def test_a_quarantine_follows_only_a_yes(sandbox, top, witness):
    a, b = sandbox("api.lab.test", name="a"), sandbox("api.lab.test", name="b")
    look_up(b, "off.lab.test")
    terminal = top()
    terminal.shows("off.lab.test")
    terminal.press("Q")
    assert "[x] a" not in terminal.shows("[x] b")
    terminal.press("Enter", "n", "Tab")
    assert selected(terminal.shows("Standing")).startswith("> a ")
    assert resolves(b, "api.lab.test")
    terminal.press("Q", "y")
    terminal.shows(re.compile("(?s)> a +quarantined.*In quarantine: a").search)
    witness.clear()
    assert not a.call(probes.passes, at.API4) and witness.packets(at.API4) == []
    assert resolves(b, "api.lab.test")
    postern("quarantine", "a", "--undo")


def test_escape_sequences_in_names_and_paths_stay_text(agent, top):
    job = agent("https://api.lab.test/v1")
    job.box.run("dig", "+tries=1", r"\027]2\;owned\007\027[2J.lab.test")
    job.send("GET /\u009b31m\u202eX HTTP/1.1\r\n"
             "Host: api.lab.test\r\nConnection: close\r\n\r\n".encode())
    job.send(b"GET /\033]2;owned\007 HTTP/1.1\r\nHost: api.lab.test\r\nConnection: close\r\n\r\n")
    terminal = top(columns=140)
    screen = terminal.shows(lambda screen: len(refusal_rows(screen)) == 3)
    assert "owned" in screen and r"\xc2\x9b31m" in screen and job.name in screen
    assert terminal.ask("pane_title") != "owned" and "\u202e" not in screen
    text = postern("top", "--once", env={"LC_ALL": "C", "PATH": str(BUILD)}).stdout
    assert "owned" in text and re.fullmatch(r"[ -~\n]*", text)


def test_it_is_right_after_a_resize_and_without_colour_or_unicode(sandbox, top, sink):
    box = sandbox("api.lab.test", name="a-sandbox-with-quite-a-long-name")
    look_up(box, f"api.lab.test.{'x' * 60}.{'y' * 60}.off.lab.test")
    plain, rich = top(LC_ALL="C", TERM="vt100"), top()
    assert box.call(upload, "api.lab.test", 1 << 20)
    screen = plain.shows("#")
    assert screen.isascii() and "off.lab.test  name-not-listed" in selected(screen)
    assert not re.search(r"\033\[3[0-8]", plain.screen("-e"))
    rich.shows("\u2588")
    for columns, lines in (200, 50), (20, 3), (1, 1), (80, 24):
        rich.resize(columns, lines)
        rich.press("a", "n", "?", "x")
        if lines > 3:
            rich.shows(lambda screen: "q quit" in screen.splitlines()[lines - 1]
                       and "LAST" in screen
                       and ("y" * 60 in screen) == (columns == 200))


def test_it_outlives_the_daemon(daemon, sandbox, top):
    running, box = daemon(), sandbox()
    terminal = top()
    running.kill()
    assert box.name in terminal.shows("no answer from the daemon")
    running.start()
    look_up(box, "www.lab.test")
    terminal.shows(re.compile("(?s)1 sandbox.*www.lab.test").search)
    terminal.press("a", "Enter")
    terminal.shows("Allowed")
    assert resolves(box, "www.lab.test")


def test_a_flood_hides_no_neighbour(daemon, sandbox, top):
    daemon(events_per_second=100000)
    flooder, quiet = sandbox(), sandbox()
    terminal = top(lines=60, columns=100)
    for first in range(1000, 5000, 500):
        assert not any(flooder.call(lambda: [probes.passes(at.OFF4, port)
                                             for port in range(first, first + 500)]))
    look_up(quiet, "www.lab.test")
    terminal.shows("`postern log` has more")
    terminal.press("/", "w", "w")
    terminal.shows("www.lab.test")


def test_what_has_been_allowed_since_takes_no_row_from_what_stands(sandbox, top):
    """Among more policies than one later look asks for."""
    first = sandbox("first.test")
    for number in range(64):
        look_up(sandbox(f"n{number}.test", netns=first), "off.lab.test")
    box = sandbox(name="last")
    look_up(box, *(f"n{number}.cdn.lab.test" for number in range(40)))
    postern("allow", box.name, ".cdn.lab.test", "upload=10M/90m")
    look_up(box, "www.lab.test")
    text, standing = postern("top", "--once").stdout, ["off.lab.test", "www.lab.test"]
    assert sorted(refusal_rows(text)) == standing and "of 10M/90m" in text
    top().shows(lambda screen: sorted(refusal_rows(screen)) == standing)


def test_a_reader_sees_all_and_changes_nothing(daemon, sandbox, top, tmp_path):
    daemon(reader_group=READERS)
    box = sandbox("api.lab.test")
    look_up(box, "www.lab.test", "off.lab.test")
    postern("allow", box.name, "off.lab.test")
    terminal = top(program=("setpriv", f"--reuid={NOBODY}", f"--regid={READERS}", "--clear-groups",
                            shutil.copy(BUILD / "postern", tmp_path)))
    terminal.shows(lambda screen: refusal_rows(screen) == ["www.lab.test"])
    terminal.press("a", "Enter", "Q", "y", "Q")
    terminal.shows("A reader can change nothing")
    assert "www.lab.test" not in rules(box.name) and sandboxes()[box.name]["mode"] == "enforce"
