"""Enriches a Spark DataFrame by piping each of its partitions through flumen.

    spark-submit --files flumen,enrich.toml enrich.py https://api.example.com ids.parquet users.parquet

`--files` puts the binary and the job in each executor's working directory.
"""

import shlex
import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import struct, to_json


def pipe(rows: DataFrame, arguments: list[str], schema: str) -> DataFrame:
    """Runs `flumen run ARGUMENTS` on each partition, and reads its output as `schema`."""
    command = shlex.join(["./flumen", "run", "--quiet", *arguments])
    texts = rows.select(to_json(struct("*"), {"ignoreNullFields": "false"})).rdd.map(lambda row: row[0])
    # Without checkCode, Spark takes the rows of a failed run for all of them.
    lines = texts.pipe(command, checkCode=True)
    return rows.sparkSession.read.json(lines, schema=schema, mode="FAILFAST")


def main(api: str, source: str, target: str) -> None:
    spark = SparkSession.builder.appName("flumen-enrich").getOrCreate()
    ids = spark.read.parquet(source)
    users = pipe(ids, ["enrich.toml", "--var", f"api={api}"], "id long, name string")
    users.write.parquet(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
