"""Runs slow jobs side by side against nginx, and checks every row, memory and descriptors.

One nginx is reloaded every few seconds, and its old workers cut what they still serve.
Another is left alone, so that one HTTP/2 stream of tiny frames lasts the whole time.
Linux only: the samples come from /proc.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RELOAD_SECONDS = 3
REQUESTS_PER_SECOND = 100
LINES_PER_SECOND = 1000
EVENTS_PER_SECOND = 5000
# What the last third of a run may hold beyond the peak of its first third.
SPARE_MIB = 4
SPARE_DESCRIPTORS = 2

ROW = '{"n":%d}\n'
ENRICHED = '{"start":%d,"end":%d,"n":%d}\n'

NGINX = """
daemon off; user root; pid NAME.pid; error_log NAME.log; worker_shutdown_timeout 1s;
events {}
http {
    access_log off; default_type application/json;
    types { application/x-ndjson ndjson; text/event-stream sse; }
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {
        listen 127.0.0.1:PORT ssl http2;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        root .;
        location = /item { return 200 '{"n":$arg_n}'; }
        location = /export.ndjson { limit_rate RATE; output_buffers 1 4k; }
        # By default nginx resets a stream that is not read for a minute.
        location = /events.sse { http2_chunk_size 24; send_timeout 1h; }
    }
}
"""


@dataclass
class Job:
    name: str
    port: int
    http: str
    steps: str
    rows: int
    is_enriched: bool = False
    # How many rows its consumer takes each second, if it is slow.
    pace: int | None = None

    def row(self, n: int) -> str:
        return ENRICHED % (n, n + 1, n) if self.is_enriched else ROW % n


@contextmanager
def running(command: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def nginx(name: str, folder: Path, export_rate: int) -> Iterator[tuple[subprocess.Popen[str], int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = NGINX.replace("NAME", name).replace("PORT", str(port))
    path = folder / f"{name}.conf"
    path.write_text(config.replace("RATE", str(export_rate)))
    command = ["nginx", "-e", f"{name}.log", "-p", str(folder), "-c", str(path)]
    with running(command, folder) as process:
        while not (folder / f"{name}.pid").exists():
            if process.poll() is not None:
                sys.exit((folder / f"{name}.log").read_text())
            time.sleep(0.05)
        yield process, port


def jobs(seconds: int, reloaded: int, steady: int) -> Iterator[Job]:
    requests = seconds * REQUESTS_PER_SECOND
    step = f"[[step]]\nurl = '/item'\nrate = {REQUESTS_PER_SECOND}\nconcurrency = 4\n"
    enrich = (
        f"[input]\nrange = {{ from = 0, to = {requests} }}\n{step}"
        "mode = 'enrich'\nquery = { n = '{{ row.start }}' }"
    )
    pages = (
        f"{step}paginate = {{ type = 'page', into = 'query.n', first = 0, "
        f"until = 'page.number = {requests}' }}"
    )
    export = "[[step]]\nurl = '/export.ndjson'"
    for http in ["1.1", "2"]:
        yield Job("enrich", reloaded, http, enrich, requests, is_enriched=True)
        yield Job("pages", reloaded, http, pages, requests)
        yield Job("export", reloaded, http, export, seconds * LINES_PER_SECOND)
    events = "[[step]]\nurl = '/events.sse'\nretry = { times = 0 }"
    rows = seconds * EVENTS_PER_SECOND
    yield Job("events", steady, "2", events, rows, pace=EVENTS_PER_SECOND)


def sample(pid: int) -> tuple[float, int] | None:
    """Resident MiB and open descriptors, unless the process has ended."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    try:
        descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    except PermissionError:
        return None
    return (pages * os.sysconf("SC_PAGE_SIZE") / 2**20, descriptors) if pages else None


def soak(flumen: Path, folder: Path, job: Job) -> tuple[bool, str]:
    """Runs one job. Says whether it passed, and what was seen."""
    path = folder / f"{job.name}-{job.http}.toml"
    path.write_text(
        f"[connections.api]\nbase_url = 'https://127.0.0.1:{job.port}'\nproxy = false\n"
        f"http = '{job.http}'\ntls = {{ ca = 'cert.pem' }}\n{job.steps}"
    )
    name = f"{job.name}, HTTP/{job.http}"
    began, rows = time.monotonic(), 0
    samples: list[tuple[float, int]] = []
    with running([str(flumen), "run", "-q", str(path)], folder) as process:
        for line in process.stdout or []:
            if line != job.row(rows):
                return False, f"{name}: row {rows} is {line!r}"
            rows += 1
            elapsed = time.monotonic() - began
            if job.pace and rows / job.pace > elapsed + 0.1:
                time.sleep(0.1)
            if elapsed > len(samples) and (now := sample(process.pid)):
                samples.append(now)
        code = process.wait()
    if code != 0 or rows != job.rows:
        return False, f"{name}: exit {code} after {rows} of {job.rows} rows"
    third = max(len(samples) // 3, 1)
    early_mib, early_open = map(max, zip(*samples[:third]))
    late_mib, late_open = map(max, zip(*samples[-third:]))
    is_flat = late_mib <= early_mib + SPARE_MIB and late_open <= early_open + SPARE_DESCRIPTORS
    return is_flat, (
        f"{name}: {rows} rows in {time.monotonic() - began:.0f} s, "
        f"{early_mib:.1f} then {late_mib:.1f} MiB, "
        f"{early_open} then {late_open} descriptors"
    )


def prepare(folder: Path, seconds: int) -> int:
    """Writes the certificate and the data, and returns the export's bytes a second."""
    certificate = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        "-keyout key.pem -out cert.pem -subj /CN=soak "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)
    with open(folder / "events.sse", "w") as file:
        file.writelines(f"data: {ROW % n}\n" for n in range(seconds * EVENTS_PER_SECOND))
    export = "".join(ROW % n for n in range(seconds * LINES_PER_SECOND))
    return (folder / "export.ndjson").write_text(export) // seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flumen", type=Path, default="target/release/flumen")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    flumen = options.flumen.resolve(strict=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export_rate = prepare(folder, options.seconds)
        with (
            nginx("reloaded", folder, export_rate) as (server, reloaded),
            nginx("steady", folder, export_rate) as (_, steady),
            ThreadPoolExecutor(max_workers=16) as threads,
        ):
            runs = [
                threads.submit(soak, flumen, folder, job) for job in jobs(options.seconds, reloaded, steady)
            ]
            reloads = 0
            while wait(runs, timeout=RELOAD_SECONDS).not_done:
                server.send_signal(signal.SIGHUP)
                reloads += 1
    results = [run.result() for run in runs]
    for has_passed, report in results:
        print("ok    " if has_passed else "FAILED", report)
    print(f"nginx was reloaded {reloads} times")
    return 0 if all(has_passed for has_passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
