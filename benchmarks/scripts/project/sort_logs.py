"""Parses the access logs, and writes them in the order of time."""

import re
from datetime import datetime

import ray

LINE = re.compile(r'(\S+) - - \[(.+?)\] "(\w+) (\S+)" (\d+)')


def parse(row):
    host, when, method, path, status = LINE.match(row["text"]).groups()
    time = datetime.strptime(when, "%d/%b/%Y:%H:%M:%S %z").timestamp()
    return {"host": host, "time": time, "method": method, "path": path, "status": int(status)}


ray.data.read_text("data/logs").map(parse).sort("time").write_parquet("out/logs")
