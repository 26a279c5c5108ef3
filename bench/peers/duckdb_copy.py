"""Converts the export with DuckDB.

It reads the file that nginx serves, which spares it the HTTP that flumen pays for: DuckDB's HTTP
extension is a separate download.
"""

import argparse
import json
from pathlib import Path

import duckdb

# Naming the columns spares DuckDB its sampling and the other members. The id is text in some data.
PROJECTION = """
    SELECT id, status, customer.email AS email, total
    FROM read_ndjson(
        $source, columns = {id: $id, status: 'VARCHAR', customer: 'STRUCT(email VARCHAR)', total: 'DOUBLE'}
    )
"""
FORMATS = {"": "JSON", ".csv": "CSV", ".parquet": "PARQUET, COMPRESSION ZSTD"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", action="store_true", help="keep four columns")
    parser.add_argument("dir", type=Path, help="the data folder")
    parser.add_argument("out", type=Path, help="a CSV or Parquet file, or - for NDJSON on standard output")
    args = parser.parse_args()

    source = args.dir / "www/export.ndjson"
    parameters = {"source": str(source), "out": "/dev/stdout" if args.out.name == "-" else str(args.out)}
    query = "FROM read_ndjson($source)"
    if args.project:
        query = PROJECTION
        with source.open() as lines:
            parameters["id"] = "BIGINT" if isinstance(json.loads(next(lines)).get("id"), int) else "VARCHAR"

    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    database.execute(
        f"COPY ({query}) TO $out (FORMAT {FORMATS[args.out.suffix]}, USE_TMP_FILE false)", parameters
    )


if __name__ == "__main__":
    main()
