"""Submits examples/spark to a local Spark cluster, against an API on loopback. `ci/spark` runs it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyspark

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/spark"
PARTITIONS = 4
ROWS = 500
# Refused once, so that flumen fails in mid-partition and Spark must run the task again.
REFUSED = 750


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    has_refused = False

    def do_GET(self) -> None:
        user = int(self.path.removeprefix("/users/"))
        refuses = user == REFUSED and not Api.has_refused
        Api.has_refused |= refuses
        body = json.dumps({"name": f"Zoë\n{user}"}).encode()
        self.send_response(409 if refuses else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def convert(folder: Path, source: Path, output: str) -> str:
    (folder / "convert.toml").write_text(f"input.path = {json.dumps(str(source))}")
    command = ["flumen", "run", "--quiet", "convert.toml", "--output", output]
    return subprocess.check_output(command, cwd=folder, text=True)


def submit(folder: Path, api: str) -> None:
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.local.dir": folder,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        "spark.eventLog.dir": folder / "events",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.sql.files.minPartitionNum": PARTITIONS,
        "spark.log.level": "WARN",
    }
    (folder / "events").mkdir()
    files = f"{folder / 'flumen'},{EXAMPLE / 'enrich.toml'}"
    command = ["spark-submit", "--master", "local-cluster[2,1,1024]", "--files", files]
    command += [f"--conf={name}={value}" for name, value in settings.items()]
    command += [str(EXAMPLE / "enrich.py"), api, str(folder / "ids"), str(folder / "users")]
    subprocess.run(command, cwd=folder, check=True, timeout=600)


def main(binary: str, folder: Path) -> None:
    shutil.copy(binary, folder / "flumen")
    os.environ.update(
        PATH=f"{folder}:{os.environ['PATH']}",
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
    )
    for part in range(PARTITIONS):
        ids = folder / "ids.ndjson"
        ids.write_text("".join(f'{{"id":{user}}}\n' for user in range(part * ROWS, (part + 1) * ROWS)))
        convert(folder, ids, f"ids/{part}.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        submit(folder, f"http://127.0.0.1:{server.server_port}")

    text = "".join(convert(folder, part, "-") for part in folder.glob("users/*.parquet"))
    users = sorted((row["id"], row["name"]) for row in map(json.loads, text.splitlines()))
    assert users == [(user, f"Zoë\n{user}") for user in range(PARTITIONS * ROWS)], "rows differ"
    events = [json.loads(line) for log in folder.glob("events/app*") for line in log.read_text().splitlines()]
    tasks = [event["Task Info"] for event in events if event["Event"] == "SparkListenerTaskEnd"]
    assert len({task["Executor ID"] for task in tasks}) == 2, "one executor did all the work"
    assert sum(task["Failed"] for task in tasks) == 1, "the failed run did not fail its task"
    print(f"{len(users)} rows from two executors, each once, through one failed task")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
