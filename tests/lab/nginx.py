"""A real server, for loads that the lab's own could not bear."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

from .servers import certificate
from .system import Netns, run, wait_for

HTTP1, HTTP2, PLAIN = 8441, 8442, 8440
CONFIG = """daemon off; master_process off; pid {home}/pid; error_log {home}/errors;
events {{ worker_connections 8192; }}
http {{
    log_format short '$request_method $uri $status'; access_log {home}/requests short;
    ssl_certificate {lab.chain}; ssl_certificate_key {lab.key}; ssl_protocols TLSv1.3;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    client_max_body_size 0; client_body_buffer_size 256k; large_client_header_buffers 4 128k;
    limit_req_zone all zone=all:1m rate=1r/m;
    server {{
        listen [::]:{plain} ipv6only=off backlog=4096;
        listen [::]:{http1} ipv6only=off backlog=4096 ssl;
        listen [::]:{http2} ipv6only=off backlog=4096 ssl http2;
        root {home};
        location = /fine {{ return 200 fine; }}
        location = /unchanged {{ return 304; }}
        location = /too-large {{ client_max_body_size 1; return 200; }}
        # It reads the whole body first.
        location = /upload {{ proxy_pass http://unix:{home}/inner; }}
        # After the first request, it neither reads nor answers.
        location = /stuck {{ limit_req zone=all burst=100000; try_files /small =204; }}
        {settings}
    }}
    server {{ listen unix:{home}/inner backlog=4096; access_log off; return 200 fine; }}
}}
"""


@contextlib.contextmanager
def nginx(netns: Netns, settings: str = "") -> Iterator[Path]:
    """Gives the directory that it serves. The file `requests` there has a line for each."""
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "nginx.conf")
        config.write_text(CONFIG.format(home=home, lab=certificate(), settings=settings,
                                        plain=PLAIN, http1=HTTP1, http2=HTTP2))
        with netns.entered():
            server = subprocess.Popen(["nginx", "-e", "stderr", "-c", config])
            wait_for(lambda: run("ss", "-Hltn", f"sport = {HTTP2}").stdout, "nginx")
        try:
            yield Path(home)
        finally:
            server.kill()
            server.wait()
