"""python -m benchmarks.side_by_side record|report"""

import argparse
from pathlib import Path

from benchmarks.side_by_side.record import CASES, RECORDINGS, record

parser = argparse.ArgumentParser(description="How often a side-by-side comparison is wrong.")
parser.add_argument("step", choices=["record", "report"])
parser.add_argument("--file", type=Path, default=RECORDINGS / "verdicts.jsonl")
parser.add_argument("--times", type=int, default=10, help="of each case, unchanged and slowed")
parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
arguments = parser.parse_args()

if arguments.step == "record":
    record(arguments.file, arguments.times, arguments.cases)
else:
    # Imported here, so that a recording has nothing but a small process beside it.
    from benchmarks.side_by_side.report import report

    report(arguments.file)
