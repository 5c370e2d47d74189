"""python -m benchmarks.side_by_side record|report"""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser(description="How often a side-by-side comparison is wrong.")
parser.add_argument("step", choices=["record", "report"])
parser.add_argument("--folder", type=Path, default=Path("recordings/side_by_side"))
parser.add_argument("--runs", type=int, default=20, help="how many pytest runs to record")
parser.add_argument("-k", default="", help="as in pytest, to record only some of the cases")
arguments = parser.parse_args()

# Imported here, so that a recording has nothing but a small process beside it.
if arguments.step == "record":
    from benchmarks.side_by_side.record import record

    record(arguments.folder, arguments.runs, arguments.k)
else:
    from benchmarks.side_by_side.report import report

    report(arguments.folder)
