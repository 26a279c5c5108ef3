"""Fails unless two NDJSON, CSV or Parquet files hold the same rows in the same order.

usage: same_rows.py REFERENCE OTHER

Values are compared in the reference's types, since writers differ on whether a time is text, or
12.0 a double.
"""

import sys

import duckdb


def main() -> None:
    reference, other = sys.argv[1:]
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    for name, path in [("reference", reference), ("other", other)]:
        database.execute(f"CREATE TEMP TABLE {name} AS FROM query_table($path)", {"path": path})

    columns = [sorted(database.table(name).columns) for name in ["reference", "other"]]
    if columns[0] != columns[1]:
        sys.exit(f"the columns are {columns[1]} against {columns[0]}")

    database.execute("CREATE TEMP TABLE converted AS FROM reference LIMIT 0")
    database.execute("INSERT INTO converted BY NAME FROM other")
    query = "FROM reference a POSITIONAL JOIN converted b SELECT a, b WHERE a IS DISTINCT FROM b LIMIT 1"
    if difference := database.execute(f"SELECT a::VARCHAR, b::VARCHAR FROM ({query})").fetchone():
        sys.exit(f"a row is {difference[1]} against {difference[0]}")
    if database.table("reference").shape[0] == 0:
        sys.exit("there are no rows")


if __name__ == "__main__":
    main()
