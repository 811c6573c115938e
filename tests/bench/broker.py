"""The broker, beside nginx and HAProxy at the same job: 20 rules, one header, TLS on both sides."""

import contextlib
import gzip
import json
import os
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterator, NamedTuple

from lab import addresses as at
from lab.product import broker_pids, children, end_process, postern
from lab.servers import certificate
from lab.system import STATE, TOP, run, wait_for

from . import memory
from .results import BASELINE, POSTERN, UNFILTERED, Result, Samples, median_of, paired
from .rig import FILTER_CPU, LOAD_CPU, Rig, cpu_ns, progress

HOME = STATE / "proxies"
PORT, KEY, LARGE_MB = 8443, "made-up-key-0123456789", 64
PATHS = [f"/v{number}/items" for number in range(20)]
LISTENS = {"nginx": 8601, "HAProxy": 8602}

NGINX = """daemon off; user root; worker_processes 1; pid {home}/{name}.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000; ssl_protocols TLSv1.3;
    ssl_certificate {lab.chain}; ssl_certificate_key {lab.key};
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    {rest}
}}
"""
ORIGIN = f"""server {{ listen {at.API4}:{PORT} ssl; root {HOME}; open_file_cache max=10;
    default_type application/octet-stream; types {{ application/json json; }} gzip_static on;
    if ($http_x_api_key != {KEY}) {{ return 401; }} }}"""
PROXY = f"""upstream far {{ server {at.API4}:{PORT}; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{LISTENS["nginx"]} ssl http2;
        proxy_http_version 1.1; proxy_buffering off; proxy_buffer_size 64k;
        proxy_buffers 4 64k; proxy_busy_buffers_size 128k;
        proxy_set_header Connection ""; proxy_set_header x-api-key {KEY};
        proxy_ssl_verify on; proxy_ssl_name api.lab.test; proxy_ssl_protocols TLSv1.3;
        proxy_ssl_trusted_certificate AUTHORITY;
        location / {{ return 403; }}
        {" ".join(f"location {path}/ {{ proxy_pass https://far; }}" for path in PATHS)}
    }}"""
HAPROXY = f"""global
    nbthread 1
    maxconn 512
listen proxy
    mode http
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    bind 127.0.0.1:{LISTENS["HAProxy"]} ssl crt {HOME}/both.pem alpn h2,http/1.1
    http-request deny unless {{ path_beg {" ".join(path + "/" for path in PATHS)} }}
    http-request set-header x-api-key {KEY}
    http-reuse always
    server far {at.API4}:{PORT} ssl verifyhost api.lab.test ca-file AUTHORITY
"""


class Way(NamedTuple):
    shell: subprocess.Popen
    options: str  # for h2load
    pids: Callable[[], list[int]]

    def load(self, options: str, file: str = "small.json") -> float:
        """The seconds that it took. Every request must have had the key put in."""
        self.shell.stdin.write(f"h2load {self.options} {options} https://api.lab.test:{PORT}"
                               f"{PATHS[-1]}/{file} 2>&1; echo END\n")
        said = "".join(iter(self.shell.stdout.readline, "END\n"))
        assert re.search(r" (\d+) succeeded, 0 failed.*\n.*: \1 2xx", said), said
        number, unit = re.search(r"finished in ([\d.]+)(\w+)", said).groups()
        return float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]

    def cpu_seconds(self, *load: str) -> float:
        self.load("-n1")  # a broker may have ended
        before = cpu_ns(pids := self.pids())
        self.load(*load)
        return (cpu_ns(pids) - before) / 1e9


def _text() -> bytes:
    """8 MB of JSON, with words of this project's docs, and digests."""
    words = " ".join(path.read_text() for path in sorted((TOP / "docs").glob("*.md"))).split()
    chance = random.Random(1)
    items = [{"id": chance.randbytes(20).hex(), "body": " ".join(words[start:start + 60])}
             for start in chance.choices(range(len(words)), k=20_000)]
    return json.dumps(items).encode()[:8_000_000]


@contextlib.contextmanager
def _ways(rig: Rig) -> Iterator[dict[str, Way]]:
    def start(*command: str, **options: object) -> subprocess.Popen:
        process = stack.enter_context(subprocess.Popen(command, **options))
        stack.callback(process.terminate)
        return process

    def nginx(name: str, rest: str) -> Callable[[], list[int]]:
        (path := HOME / f"{name}.conf").write_text(NGINX.format(
            home=HOME, name=name, lab=lab, rest=rest.replace("AUTHORITY", str(lab.authority))))
        workers = wait_for(lambda master=start("nginx", "-e", "stderr", "-c", str(path)):
                           list(children(master.pid)), "nginx")
        return lambda: workers

    def shell(*before: str) -> subprocess.Popen:
        with rig.pinned(LOAD_CPU):
            return start(*before, "sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                         bufsize=1)

    lab, files = certificate(), HOME / PATHS[-1][1:]
    files.mkdir(parents=True)
    text = _text()
    for name, size in ("small", 1024), ("text", len(text)):
        for ending in "", ".json":
            (files / f"{name}{ending}").write_bytes(text[:size])
    for ending in "", ".json":
        (files / f"text{ending}.gz").write_bytes(gzip.compress(text, 6))
    (files / "large").write_bytes(os.urandom(LARGE_MB * 10 ** 6))
    (HOME / "both.pem").write_text(lab.chain.read_text() + lab.key.read_text())
    (HOME / "haproxy.cfg").write_text(HAPROXY.replace("AUTHORITY", str(lab.authority)))
    rig.daemon.restart(broker_ca_file=lab.authority)
    postern("secret", "add", "bench", "--for", f"api.lab.test:{PORT}", input=KEY)
    with contextlib.ExitStack() as stack:
        with rig.pinned(LOAD_CPU), rig.internet.netns.entered():
            nginx("origin", ORIGIN)
        with rig.pinned(FILTER_CPU):
            haproxy = start("haproxy", "-f", str(HOME / "haproxy.cfg"))
            pids = {"nginx": nginx("proxy", PROXY), "HAProxy": lambda: [haproxy.pid]}
        wait_for(lambda: run("ss", "-Hltn", f"sport = {LISTENS['HAProxy']}").stdout, "HAProxy")
        plain, rules = shell(), " ".join(f"https://api.lab.test:{PORT}{path}" for path in PATHS)
        yield {UNFILTERED: Way(plain, f"--connect-to {at.API4}:{PORT} -H x-api-key:{KEY}", list),
               POSTERN: Way(shell("postern", "run", "--allow", rules, "--secret", "K=bench", "--"),
                            "-H x-api-key:$K", _pinned_brokers),
               **{name: Way(plain, f"--connect-to 127.0.0.1:{port} -H x-api-key:other", pids[name])
                  for name, port in LISTENS.items()}}


def _pinned_brokers() -> list[int]:
    for pid in (pids := broker_pids()):
        os.sched_setaffinity(pid, {FILTER_CPU})
    return pids


def _report(rig: Rig, title: str, unit: str, samples: Samples, **target: float) -> None:
    """The baseline is the proxy with the better median."""
    best = (max if "at_least" in target else min)(
        LISTENS, key=lambda name: median_of(samples[name]).value)
    rig.findings.results.append(Result(title, unit, samples | {BASELINE: samples[best]},
                                       median_of(paired(samples, POSTERN, best)), f"× {best}",
                                       **target))


def _scanning(rig: Rig, way: Way) -> None:
    """The same bytes in reply to the same request: once as JSON, and once as a binary type."""
    basic = " -H \"authorization: Basic $(printf me:$K | base64 -w0)\""
    for what, options, file in (
            ("HTTP/1.1", "--h1 -n16", "text"), ("HTTP/2", "-n16", "text"),
            ("after a Basic sign-in", f"--h1 -n16{basic}", "text"),
            ("in replies of 1 KiB", "--h1 -c16 -n10000", "small"),
            ("in gzip", "--h1 -n8 -H accept-encoding:gzip", "text")):
        title = f"CPU for text that is searched for a secret, {what}"
        samples = rig.interleave(title, 9, {
            name: lambda ending=ending: 1000 * way.cpu_seconds(options, file + ending)
            for name, ending in ((POSTERN, ".json"), (BASELINE, ""))})
        rig.findings.results.append(Result(title, "ms", samples,
                                           median_of(paired(samples, POSTERN, BASELINE)),
                                           "× not searched", at_most=1.25))


def _recording(rig: Rig, way: Way) -> None:
    """Against a broker that may record one request a second, which is the least."""
    def cost(events_per_second: int, options: str) -> float:
        rig.daemon.restart(events_per_second=events_per_second)
        time.sleep(0.5)  # the daemon's start would share the processor
        return 1000 * way.cpu_seconds(options)

    for what, options in (("at full speed", "--h1 -c16 -n60000"),
                          ("when each is recorded, at 80 a second", "--h1 --rps=80 -n120")):
        title = f"The broker's CPU with `log --requests`, {what}"
        # Fewer rounds cannot tell 5% from noise.
        samples = rig.interleave(title, 45, {POSTERN: lambda: cost(100, options),
                                             BASELINE: lambda: cost(1, options)})
        rig.findings.results.append(Result(title, "ms", samples,
                                           median_of(paired(samples, POSTERN, BASELINE)),
                                           "× unrecorded", at_most=1.05))
    rig.daemon.restart(events_per_second=100)


def broker(rig: Rig) -> None:
    def race(title: str, rounds: int, measure: Callable[[Way], float]) -> Samples:
        return rig.interleave(title, rounds, {name: lambda way=way: measure(way)
                                              for name, way in ways.items() if name != UNFILTERED})

    def first_request() -> float:
        for pid in broker_pids():
            end_process(pid)
        wait_for(lambda: not broker_pids(), "the broker's end")
        return later_connection()

    def later_connection() -> float:
        time.sleep(0.3)
        return 1000 * ways[POSTERN].load("--h1 -n1")

    def private_mib(way: Way) -> float:
        with ThreadPoolExecutor() as pool:
            busy = pool.submit(way.load, "--h1 -c16 -n100000")
            time.sleep(1.2)
            size = memory.of_processes(way.pids(), "Private_Dirty") / 1024
            assert not busy.done() and busy.result()
        return size

    progress("Starting the proxies")
    with _ways(rig) as ways:
        idle = [len(broker_pids())]
        sizes = race("Memory", 3, private_mib)
        for version, options in ("1.1", "--h1 -c16"), ("2", "-c4 -m4"):
            title = f"Brokered requests per CPU-second, HTTP/{version}"
            _report(rig, title, "k", race(
                title, 9, lambda way: 20 / way.cpu_seconds(f"{options} -n20000")), at_least=1.1)
        title = "Brokered download per CPU-second"
        _report(rig, title, "MB", race(
            title, 9, lambda way: 2 * LARGE_MB / way.cpu_seconds("--h1 -n2", "large")), at_least=1)
        title = "Latency added to a brokered request"
        _report(rig, title, "µs", race(title, 15, lambda way: 500 * (
            way.load("--h1 -n2000") - ways[UNFILTERED].load("--h1 -n2000"))), at_most=1)
        _scanning(rig, ways[POSTERN])
        _recording(rig, ways[POSTERN])
        starts = rig.interleave("First requests", 15, {POSTERN: first_request,
                                                       "later": later_connection})
    rig.findings.results += [
        Result("Private memory of a busy broker", "MiB",
               {POSTERN: sizes[POSTERN], BASELINE: min(sizes[name] for name in LISTENS)},
               median_of(sizes[POSTERN]), " MiB", at_most=2),
        Result("Brokers of a sandbox that is idle", "", {POSTERN: idle}, median_of(idle), "",
               at_most=0),
        Result("The request that starts a broker", "ms", starts,
               median_of(paired(starts, POSTERN, "later")), "× a later connection", at_most=5)]
