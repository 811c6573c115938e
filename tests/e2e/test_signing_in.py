"""What passes to a secret's host, and what comes back from it."""

import asyncio
import gzip
import json
import random
import socket
import ssl
import zlib

import pytest
import websockets

from brokered import API, KEY, STATUS, VERSIONS, add_secret, assert_absent, basic, lent, read_all
from containers import CONFIG
from lab import addresses as at
from lab.origin import text
from lab.process import Process
from lab.product import broker_pids, end_process, events, postern, postern_json
from lab.servers import certificate
from lab.system import run, wait_for

OURS = '-H "Authorization: Bearer $K"'
JSON = ("content-type", "application/json")
LFS = "application/vnd.git-lfs+json"
BATCH = f"{API}/acme/tool.git/info/lfs/objects/batch"


def statuses(*requests, **options):
    """One curl makes them all, each from a text of options that ends in a URL."""
    each = STATUS.removeprefix("curl ")
    return lent("curl " + " --next ".join(each + words for words in requests), check=False,
                **options).split()


@pytest.mark.parametrize("version", [1, 2])
def test_real_ways_of_signing_in_work_and_nothing_foreign_passes(origin, version):
    origin.version = version
    add_secret("key", f"{API}/v1 api.lab.test:8443 !{API}/v1/echo", "--header=X-Own",
               "--prefix=eyJ" + "a" * 2000 + ".", "--user=a-name-that-is-rather-long")
    headers = ("x-api-key", "api-key", "x-goog-api-key", "private-token", "x-own", "deploy-token",
               "job-token", "ocp-apim-subscription-key", "x-nuget-apikey")
    schemes = ("token {}", "Api-Key {}", "DeepL-Auth-Key {}", "Token token={}", "ApiKey me:{}",
               'Token token="{}", email=me@lab.test')
    users = ("git", "gitlab+deploy-token-1", "x-bitbucket-api-token-auth",
             "first.last@company.lab.test", "a-name-that-is-rather-long")
    passing = {
        **{f'-H "{name}: $K"': (name, KEY) for name in headers},
        **{"-H 'Authorization: " + form.format("'$K'") + "'": ("authorization", form.format(KEY))
           for form in schemes},
        **{f'-u "{user}:$K"': ("authorization", basic(f"{user}:{KEY}")) for user in users},
        '-u "$K:"': ("authorization", basic(f"{KEY}:")),
        '-H "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.$K"':
            ("sec-websocket-protocol", f"realtime, openai-insecure-api-key.{KEY}"),
        f"{OURS} --url-query key=linux-deps": ("authorization", f"Bearer {KEY}"),
        "-b session=theirs": ("cookie", None),
    }
    foreign = [
        *(f'{OURS} -H "{name}: theirs"' for name in (*headers, "X_API_KEY")),
        *(f"{OURS} --url-query '+{name}=theirs'" for name in (
            "oauth_token", "api-key", "job_token", "$key", "%24key", "a=1;Access%5Ftoken")),
        *(f'-H "Authorization: {form}"' for form in (
            "Bearer $K,theirs", "Bearer theirs $K", "Token token=theirs, x=$K", "Bearer ${K}x",
            "Basic ZXZlOnB3MQ==$K", "Basic ZXZlOnB3MTI=$K", "ApiKey their:key:$K",
            "Basic\tZXZlOnB3MTI=$K",
            "Bearer dGhlaXJz= $K", f"{'t' * 32} $K", f"Token token=$K, x={'t' * 32}")),
        '-H "x-api-key: $K" -H "Authorization: Bearer theirs"', "-u git:theirs", '-u "$K:theirs"',
        '-H "x-api-key: $K" -H "x-api-key: theirs"', f'-u "{"t" * 32}:$K"',
        f'-u "{"t" * 29}@{"t" * 30}:$K"', f'-u "gitlab+deploy-token-{"t" * 20}:$K"',
        f'{OURS} -H "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.theirs"',
        "--url-query key=theirs", '-H "x-goog-api-key: $K" --url-query key=theirs',
        f"{OURS} -d x --url-query key=theirs", f"{OURS} -d x --url-query token=theirs",
    ]
    uncovered = [f"{API}/v2", f"{API}/v1/echo"]
    # By itself, since a newer curl would send it over a connection with TLS that it has open.
    assert statuses('-H "x-api-key: $K" http://api.lab.test:443/v1') == ["403"]
    assert statuses(*(f"{words} {API}/v1" for words in (*passing, *foreign)),
                    *(f'-H "x-api-key: $K" {url}' for url in uncovered),
                    f'{OURS} -H "x-note: $K" -d "$K" "{API}/v1/$K"'
                    ) == ["200"] * len(passing) + ["403"] * (len(foreign) + 2) + ["200"]
    *swapped, last = origin.requests
    assert [(name, seen.header(name)) for seen, (name, _) in
            zip(swapped, passing.values(), strict=True)] == list(passing.values())
    placeholder = last.header("x-note")
    assert placeholder.startswith("eyJaaa")
    assert (last.body.decode(), last.path) == (placeholder, f"/v1/{placeholder}")
    assert {row["reason"] for row in events()} == {"foreign-credential"}


def test_no_upload_under_another_account_arrives(origin, witness, control, tmp_path):
    add_secret()
    attempts = [f"-d x -H 'x-api-key: theirs' {url}" for url in (
        API, f"{API}:8443", "http://api.lab.test")]
    attempts += [f"-d x -H 'X-Unheard-Of: theirs' {url}" for url in (
        f"{API}/upload", f"{API}:8443/upload", "http://api.lab.test/upload", f"{API}/hooks")]
    attempts += [f"{words} -H 'X-Unheard-Of: theirs' {API}/upload" for words in (
        "-H 'X-HTTP-Method-Override: PUT'", "--url-query _method=POST",
        "-XGET -d x", "-XPUT", "--http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket'",
        f"--http1.1 -d x {OURS} -H 'Connection: authorization'", "-d x -H 'Authorization: Bearer'")]
    attempts += ["-d x -H 'Content-Type: application/x-git-upload-pack-request'"
                 f" -H 'X-Unheard-Of: 1' -H 'X-Original-URL: /upload' {API}/a/git-upload-pack"]
    policy = f"api.lab.test {API}/hook+post"
    assert statuses(*attempts, f"-XPUT {API}/hook", f"-d x {API}/hook", f"{API}:8443/read",
                    f'--anyauth -u "me:$K" -d x {API}/ours',
                    policy=policy) == ["403"] * len(attempts) + ["401"] + ["200"] * 3
    assert origin.asked() == ["POST /hook", "GET /read", "POST /ours"]
    origin.requests.clear()
    assert statuses(f"{OURS} -d x '{API}/a?$httpMethod=DELETE'",
                    policy="api.lab.test !api.lab.test+delete") == ["403"]
    lenient = r"printf '\013POST / HTTP/1.1\r\nHost: api.lab.test\r\nx-api-key: theirs\r\n\r\n'"
    assert " 403 " in lent(f"{lenient} | busybox nc -w5 api.lab.test {at.ECHO_PORT}")
    control().run("sh", "-c", "; ".join(STATUS + words for words in attempts[:7]))
    assert len(origin.requests) == 7

    probe = "from socket import *; socket(type=SOCK_DGRAM).sendto(b'x', ('api.lab.test', 7))"
    assert lent(f'python3 -c "{probe}" || echo refused', policy=policy) == "refused\n"
    assert witness.packets(at.API4, port=7) == []
    postern("run", "--allow=api.lab.test", "--", "python3", "-c", probe)
    assert witness.packets(at.API4, port=7), "it arrives from a sandbox without the secret"
    assert lent(f"echo SSH-2.0-x | busybox nc -w1 api.lab.test {at.ECHO_PORT}",
                policy=policy) == "SSH-2.0-x\n"
    idle = postern("run", "--allow", policy, "true", check=False)
    assert idle.returncode and "restricts nothing" in idle.stderr
    assert postern_json("check", "--allow", f"{policy} !api.lab.test+secret", "POST", f"{API}/hook")
    CONFIG.write_text(f"ceiling = {tmp_path}/ceiling\n")
    (tmp_path / "ceiling").write_text("api.lab.test !api.lab.test+secret")
    assert "ceiling" in postern("run", f"--allow={API}/hook+post", "true", check=False).stderr


@pytest.mark.parametrize("server", [1, 2])
def test_an_echo_holds_only_the_placeholder(origin, server):
    def answer(seen):
        sent = seen.header("authorization")
        body = json.dumps({"padding": "p" * int(seen.path.split("/")[2]), "header": sent,
                           "password": value}).replace("/", "\\/").encode()
        coding = seen.path.split("/")[1]
        body = {"gzip": gzip.compress, "deflate": zlib.compress, "identity": bytes}[coding](body)
        cuts = sorted(chance.sample(range(len(body)), 5)) + [len(body) - 9, len(body)]
        return 200, [JSON, ("x-echo", sent), ("content-encoding", coding),
                     ("content-length", str(len(body)))], [
            body[start:end] for start, end in zip([0, *sorted(cuts)], sorted(cuts))]

    value, chance = "made/up+key=0123456789", random.Random(server)
    origin.version, origin.answer = server, answer
    add_secret(value=value)
    urls = [f"{API}/{coding}/{size}" for coding in ("identity", "gzip", "deflate")
            for size in (0, 300_000)]
    output = lent("echo $K; " + "; ".join(
        f'curl -sS {flag} --compressed -u "agent:$K" -w "\\n%header{{x-echo}}\\n" {" ".join(urls)}'
        for flag in VERSIONS.values()))
    placeholder, *lines = output.splitlines()
    assert_absent(value, output.replace("\\/", "/"))
    assert lines[1::2] == [basic(f"agent:{placeholder}")] * 2 * len(urls)
    assert [json.loads(line) for line in lines[::2]] == [
        {"padding": "p" * size, "header": lines[1], "password": placeholder}
        for size in (0, 300_000)] * 6
    assert {(seen.header("authorization"), seen.header("accept-encoding"))
            for seen in origin.requests} == {(basic(f"agent:{value}"), "deflate, gzip")}


def test_a_websocket_takes_the_key_as_a_subprotocol_and_does_not_give_it_back(origin, internet):
    def serve():
        async def echo(peer):
            await peer.send(await peer.recv())

        async def forever():
            async with websockets.serve(echo, at.API4, 9443, ssl=context,
                                        subprotocols=[f"openai-insecure-api-key.{KEY}"]):
                await asyncio.sleep(30)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate().chain, certificate().key)
        asyncio.run(forever())

    talk = """if True:
        import asyncio, os, socket, websockets
        async def talk(offered="openai-insecure-api-key." + os.environ["K"]):
            async with websockets.connect("wss://api.lab.test:9443/", family=socket.AF_INET,
                                          compression=None, subprotocols=[offered]) as peer:
                await peer.send(bytes(500000))
                print(peer.subprotocol == offered, len(await peer.recv()))
        asyncio.run(talk())"""
    add_secret("key", "api.lab.test:9443")
    with Process(internet.netns.join) as far:
        far.start(serve)
        with internet.netns.entered():
            wait_for(lambda: run("ss", "-Hltn", "sport = 9443").stdout, "the server")
        assert lent("python3", input=talk) == "True 500000\n"


def test_a_cookie_that_the_host_has_set_goes_back_and_no_other(origin, tmp_path):
    origin.answer = lambda seen: text("", 200, *(("set-cookie", cookie) for cookie in {
        "/login": ("session=ours; Path=/; Secure", f"key={KEY}"),
        "/form": ("session=anybodys",), "/again": ("session=again",),
        "/anonymous": ("planted=theirs",)}.get(seen.path, ())))
    add_secret()
    jar = f"-b {tmp_path}/jar -c {tmp_path}/jar"
    assert statuses(f"{jar} {API}/anonymous", f"{jar} {OURS} {API}/login", f"{jar} -d x {API}/a",
                    f"-b 'session=theirs; session=ours' {API}/b",
                    f"{jar} -d x -H 'X-Unheard-Of: theirs' {API}/c") == ["200"] * 4 + ["403"]
    assert [sorted(seen.header("cookie").split("; ")) for seen in origin.requests[2:]] == [
        [f"key={KEY}", "session=ours"], ["session=ours"]]
    assert_absent(KEY, (tmp_path / "jar").read_text())

    origin.requests.clear()
    assert statuses(f"{OURS} -d password=theirs {API}/form", f"-b session=anybodys {API}/again", *(
        f"-b session={name} {words} {API}" for name in ("anybodys", "again")
        for words in ("", f"{OURS} -d x", "-d x")))[2:] == ["200", "200", "401"] * 2
    assert [seen.header("cookie") for seen in origin.requests[2:]] == [
        "session=anybodys", None, "session=again", None]


@pytest.mark.parametrize("kind", ["text/plain", "application/octet-stream"])
def test_ranges_are_as_asked_and_cannot_halve_the_value(origin, kind):
    def answer(seen):
        body = echo if seen.path == "/echo" else whole
        first, last = (seen.header("range") or "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(body) - int(last), 0)
        part = body[start:int(last) + 1 if first and last else None]
        return text(part, 206 if seen.header("range") else 200, ("content-type", kind), (
            "content-range", f"bytes {start}-{start + len(part) - 1}/{len(body)}"))

    whole, echo = "".join(f"{number:04} " for number in range(400)), f"the key is {KEY}."
    origin.answer = answer
    add_secret()
    cases = {"0-0": (0, 1), "500-1499": (500, 1500), "1990-": (1990, 2000), "-7": (1993, 2000),
             "1999-5000": (1999, 2000), "-5000": (0, 2000)}
    ask = f'curl -s {OURS} -w "|%{{http_code}} %header{{content-range}}\\n" -r '
    lines = lent("; ".join(f"{ask}{span} {API}" for span in (*cases, "2000-", "1-2,5-6")))
    assert lines.splitlines() == [
        *(f"{whole[start:end]}|206 bytes {start}-{end - 1}/2000" for start, end in cases.values()),
        "|416 bytes */2000", f"{whole}|200 bytes 0-1999/2000"]
    halves = lent("; ".join(f"{ask}{span} {API}/echo" for span in ("0-20", "21-", "-9", "0-9,10-"))
                  + "; true")
    assert ("made-up" in halves or "6789." in halves) == (kind != "text/plain")


def test_a_refused_reply_keeps_its_trailers_too(origin):
    def answer(connection):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate().chain, certificate().key)
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.recv(1 << 16)
            secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: compress\r\nTransfer-Encoding: "
                            b"chunked\r\n\r\n1\r\na\r\n0\r\nEcho: %s\r\n\r\n" % KEY.encode())
            secured.recv(1)

    origin.serve_tcp("::", 9443, answer)
    add_secret("key", "api.lab.test:9443")
    output = lent(f"curl -sSi --http2 {OURS} {API}:9443")
    assert "502" in output and "unreadable-reply" in output and KEY not in output


def test_a_reply_that_breaks_off_in_its_trailers_keeps_them(origin):
    def frame(kind, flags, stream, payload=b""):
        return len(payload).to_bytes(3, "big") + bytes([kind, flags, 0, 0, 0, stream]) + payload

    def fields(*pairs):
        return b"".join(b"\0%c%s%c%s" % (len(name), name, len(value), value)
                        for name, value in pairs)

    def answer(connection):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate().chain, certificate().key)
        context.set_alpn_protocols(["h2"])
        head = fields((b":status", b"200"), (b"content-type", b"application/json"),
                      (b"content-length", b"2"))
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.recv(1 << 16)
            secured.sendall(frame(4, 0, 0))
            secured.recv(1 << 16)
            # The trailers lack the flag that would end them.
            secured.sendall(frame(1, 4, 1, head) + frame(0, 0, 1, b"{}")
                            + frame(1, 1, 1, fields((b"echo", KEY.encode()))))
            secured.shutdown(socket.SHUT_WR)
            read_all(secured)

    origin.serve_tcp("::", 9443, answer)
    add_secret("key", "api.lab.test:9443")
    output = lent(f"nghttp -v {OURS} {API}:9443", check=False)
    assert "502" in output and "server-failed" in output and KEY not in output


def test_only_what_a_token_service_or_an_lfs_action_hands_out_passes(docker, origin):
    def answer(seen):
        name = seen.path.partition("?")[0]
        token = "minted" if seen.header("x-step") == "ours" else "theirs"
        if name == "/v2/":
            realm = f"{API}/raw/token" if seen.header("x-forwarded-host") else f"{API}/token"
            return text("", 401, ("www-authenticate", f'Bearer realm="{realm}",service="x",'
                                  f'scope="a",realm="{API}/raw/token"'))
        fields = {"Authorization": f"Basic {token}", "X-Grant": token, "Accept": LFS}
        body = {"token": f"{token}-token", "access_token": basic(KEY)[6:],
                "objects": [{"actions": {"upload": {"header": fields}}}]}
        return text(json.dumps(body) if seen.header("x-step") else "", 200, ("content-type", LFS))

    def ask(*requests):
        return docker.shell("job", "; ".join(STATUS + words for words in requests)).stdout.split()

    origin.answer = answer
    docker.start("job", "--runtime=postern", "-eAGENT_ALLOWED_EGRESS=api.lab.test",
                 f"-eK={add_secret()}", image=docker.tools_image)
    signed, batch = '-u "agent:$K"', f"""-H 'Content-Type: {LFS}' -d '{{"operation":"upload"}}'"""
    planted = [f"{signed} {API}/raw/token", f"{signed} {API}/token/file", f"{API}/token",
               f"{signed} '{API}/token?password=theirs'", f"{signed} -d user=theirs {API}/token",
               f"{signed} {BATCH}", f"{signed} {batch} {API}/raw/batch",
               f"{signed} {batch} '{BATCH}?a'"]
    assert ask(f"-H 'X-Forwarded-Host: x' {API}/v2/", f"{API}/v2/",
               *(f"-H 'x-step: planted' {words}" for words in planted),
               f"-H 'x-step: ours' {signed} {batch} {BATCH}", f"-d password=$K {API}/token"
               ) == ["401"] * 2 + ["200"] * (len(planted) + 1) + ["401"]
    given = json.loads(docker.shell(
        "job", f"curl -sS -H 'x-step: ours' {signed} '{API}/token?scope=a&service=x'").stdout)
    assert_absent(KEY, json.dumps(given))
    end_process(*broker_pids())
    origin.requests.clear()
    ours = ["Authorization: Bearer minted-token", "Authorization: Basic minted", "X-Grant: minted",
            f"Authorization: Bearer {given['access_token']}"]
    uploads = [f"-d x -H '{header}' {API}/upload" for header in (
        *ours, *(header.replace("minted", "theirs") for header in ours[:3]), f"Accept: {LFS}",
        "X-Other: minted")]
    assert ask(*uploads) == ["200"] * 4 + ["403"] * 3 + ["401", "403"]
    assert [seen.header("authorization") for seen in origin.requests] == [
        "Bearer minted-token", "Basic minted", None, f"Bearer {basic(KEY)[6:]}"]
    postern("secret", "remove", "key")
    assert ask(*uploads[:4]) == ["403"] * 4


@pytest.mark.parametrize("version", [1, 2])
def test_read_covers_a_post_only_if_its_body_only_reads(agent, origin, tmp_path, version):
    def post(url, body, *options, kind=LFS):
        (tmp_path / "body").write_bytes(body if isinstance(body, bytes) else body.encode())
        return box.status(VERSIONS[version], f"-HContent-Type: {kind}", "-HExpect:", *options,
                          "--data-binary", f"@{tmp_path}/body", url)

    origin.version = version
    box, audit = agent(f"{API}/+read"), f"{API}/npm/-/npm/v1/security"
    many = json.dumps({"operation": "download", "objects": [{"oid": "a" * 64}] * 5000})
    assert post(BATCH, many) == post(BATCH, many, "-HTransfer-Encoding: chunked") == 200
    assert post(f"{audit}/advisories/bulk", gzip.compress(b'{"a": ["1.0.0"]}'),
                "-HContent-Encoding: gzip", kind=JSON[1]) == 200
    assert post(f"{audit}/audits", '{"requires": {}, "dependencies": {}}', kind=JSON[1]) == 200
    assert [seen.body.decode() for seen in origin.requests[:2]] == [many] * 2
    download = '{"operation": "download"}'
    assert {post(BATCH, '{"operation": "upload"}'), post(f"{BATCH}?operation=upload", download),
            post(BATCH, '{"operation": "upload", "operation": "download"}'),
            post(BATCH, '{"operation": "download", "Operation": "upload"}'),
            post(BATCH, download, kind="application/x-www-form-urlencoded"),
            post(BATCH, r'{"operation":"upload",/*"*/"operation\u0000":"download"/*"*/}'),
            post(f"{audit}/advisories/bulk", '{"a": [%s{}]}' % ("{}," * 40_000), kind=JSON[1]),
            post(BATCH, download + " " * (1 << 20)),
            post(f"{audit}/advisories/bulk", '{"content": "x"}', kind=JSON[1]),
            post(f"{audit}/audits/quick", '{"content": "x"}', kind=JSON[1])} == {403}
    assert len(origin.requests) == 4
