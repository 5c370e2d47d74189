"""python -m benchmarks.gate_accuracy record|report|overhead"""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser(description="How often the gate is wrong, and what it costs.")
parser.add_argument("step", choices=["record", "report", "overhead"])
parser.add_argument("--folder", type=Path, default=Path("recordings"))
parser.add_argument("--runs", type=int, default=20, help="how many runs to record")
parser.add_argument("--pairs", type=int, default=100, help="how many pairs of rounds for overhead")
arguments = parser.parse_args()

# Imported here, so that a recording has nothing but a small process beside it.
if arguments.step == "record":
    from benchmarks.gate_accuracy.record import record

    record(arguments.folder, arguments.runs)
elif arguments.step == "report":
    from benchmarks.gate_accuracy.replay import report

    report(arguments.folder)
else:
    from benchmarks.gate_accuracy.overhead import overhead

    overhead(arguments.pairs)
