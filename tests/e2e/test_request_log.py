"""`postern log --requests`."""

import json
import re
import subprocess
import threading
import time
from datetime import datetime
from pathlib import Path

import pytest

from brokered import API, KEY, STATUS, VERSIONS, add_secret, lent
from lab import addresses as at
from lab.origin import text
from lab.product import broker_pids, end_process, events, postern
from lab.servers import certificate
from lab.system import wait_for

FIELDS = ("name", "method", "path", "status", "sent_bytes", "secret")


def requests(*arguments):
    return [tuple(row.get(field) for field in FIELDS) for row in events("--requests", *arguments)
            if "dropped" not in row]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_allowed_request_has_a_record_and_none_has_a_query_a_header_or_a_value(origin,
                                                                                    version):
    origin.version = version
    origin.answer = lambda seen: text("reply-text", 404 if "missing" in seen.path else 200)
    handle = add_secret()
    curl = f"{STATUS} {VERSIONS[version]} -H 'x-note: header-text'"
    said = lent(f"echo $K; {curl} -H \"x-api-key: $K\" -d body-text '{API}/v1/write?q=query-text'; "
                f"{curl} {API}/missing; head -c 3000000 /dev/zero | {curl} -H \"x-api-key: $K\" "
                f"-T- {API}/large; {curl} -H 'x-api-key: foreign' {API}/refused", "--name=job")
    placeholder, statuses = said.split("\n")
    assert statuses == "200 404 200 403 " and origin.requests[0].header("x-api-key") == KEY
    assert requests("job") == [("api.lab.test", "POST", "/v1/write", 200, len("body-text"), "key"),
                               ("api.lab.test", "GET", "/missing", 404, 0, None),
                               ("api.lab.test", "PUT", "/large", 200, 3_000_000, "key")]
    table = postern("log", "--requests").stdout
    assert re.search(r"job +200 +9 +key +POST api.lab.test:443/v1/write\n", table)
    stored = table + "".join(path.read_text() for path in Path("/var/log/postern").glob("*/*"))
    for private in KEY, handle, placeholder, "query-text", "header-text", "body-text", "reply-text":
        assert private not in stored
    assert [row["path"] for row in events("job")] == ["/refused"]


def test_a_flood_is_bounded_and_counted_and_hides_no_request_with_a_secret(daemon, origin):
    daemon(events_per_second=5, broker_ca_file=certificate().authority)
    add_secret()
    lent(f"curl -s '{API}/flood/[1-200]' >/dev/null; curl -sH \"x-api-key: $K\" -d x {API}/signed",
         "--name=job")
    kept = requests()
    assert kept[-1][2:] == ("/signed", 200, 1, "key") and len(kept) < 100
    assert f"{201 - len(kept)} more requests were dropped (events-per-second)" in postern(
        "log", "--requests").stderr
    assert len(origin.requests) == 201 and "dropped" not in postern("log").stderr


def test_records_wait_for_a_daemon_that_is_down_and_outlast_their_broker(daemon, agent):
    running = daemon(events_per_second=1000, broker_ca_file=certificate().authority)
    job = agent("api.lab.test:443+inspect")
    pinned = ("--resolve", f"api.lab.test:443:{at.API4}")
    assert job.status(f"{API}/before") == 200
    running.kill()
    job.curl(*pinned, "--no-globoff", f"{API}/during/[1-150]")
    ended = time.time()
    end_process(*broker_pids())
    time.sleep(0.05)
    running.start()
    job.status(f"{API}/after")
    kept = events("--requests")
    assert [row["path"] for row in kept if "during" not in row["path"]][:1] == ["/before"]
    assert len(kept) >= 128 and datetime.fromisoformat(kept[127]["time"]).timestamp() < ended
    lost = re.search(r"(\d+) more requests were dropped, since", postern("log",
                                                                         "--requests").stderr)
    assert len(kept) + int(lost[1]) == 152 and kept[-1]["path"] == "/after"


@pytest.mark.parametrize("ending", ["the client leaves", "the daemon is down"])
def test_a_request_is_on_record_though_its_sandbox_ends_before_the_reply(daemon, origin, ending):
    running = daemon(broker_ca_file=certificate().authority)
    has_ended = threading.Event()
    origin.answer = lambda seen: (seen.path != "/slow" or has_ended.wait(60)) and text("late")
    add_secret()
    curl = "curl --http1.1 -sH \"x-api-key: $K\" -d xyz"
    with subprocess.Popen(["postern", "run", "--allow=api.lab.test", "--secret=K=key", "sh", "-c",
                           f"{curl} {API}/first; {curl} {API}/slow & read go; kill $!"],
                          stdin=subprocess.PIPE):
        wait_for(lambda: [seen.is_complete for seen in origin.requests] == [True] * 2, "both")
        if ending == "the daemon is down":
            running.kill()
    if ending == "the daemon is down":
        running.start()
    recorded = [row[2:] for row in requests()]
    has_ended.set()
    assert recorded == [("/first", 200, 3, "key"), ("/slow", 0, 3, "key")]
    assert "dropped" not in postern("log", "--requests").stderr


def test_a_body_that_reached_no_server_was_not_sent(agent):
    assert agent("api.lab.test:81+inspect").status("-dxyz", "http://api.lab.test:81/") == 502
    assert [row[3:5] for row in requests()] == [(502, 0)]


def test_a_path_stays_text_and_a_cursor_goes_on(agent, tmp_path):
    job = agent("api.lab.test:443+inspect")
    job.send("GET /\u009b2J'\"\\ HTTP/1.1\r\n"
             "Host: api.lab.test\r\nConnection: close\r\n\r\n".encode())
    assert requests("--cursor-file", tmp_path / "cursor")[0][2] == r"""/\xc2\x9b2J'"\x5c"""
    assert re.fullmatch(r"[ -~\n]+", postern("log", "--requests").stdout)
    job.status(f"{API}/{'p' * 400}")
    assert [row[2] for row in requests("--cursor-file", tmp_path / "cursor")] == ["/" + "p" * 254]
    assert len(json.loads((tmp_path / "cursor").read_text())) == 1
    assert postern("log", "--requests", "--changes", check=False).returncode == 2
