"""Pages through the cursor workload with dlt's REST source, and prints NDJSON.

usage: dlt_cursor.py BASE_URL

This is extraction alone: a dlt pipeline would go on to normalise and load the rows.
"""

import sys

from dlt.common.json import json
from dlt.sources.rest_api import rest_api_source


def main() -> None:
    source = rest_api_source(
        {
            "client": {
                "base_url": sys.argv[1],
                "paginator": {"type": "cursor", "cursor_path": "next_cursor", "cursor_param": "cursor"},
            },
            "resources": [{"name": "records", "endpoint": {"path": "cursor", "data_selector": "results"}}],
        }
    )
    for record in source:
        sys.stdout.buffer.write(json.dumpb(record) + b"\n")


if __name__ == "__main__":
    main()
