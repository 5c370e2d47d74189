"""python -m benchmarks.gate_accuracy record|report|overhead [--against]"""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser(description="How often the gate is wrong, and what it costs.")
parser.add_argument("step", choices=["record", "report", "overhead"])
parser.add_argument(
    "--against", action="store_true", help="record or report for --raytrain-against"
)
parser.add_argument("--folder", type=Path, default=Path("recordings"))
parser.add_argument("--runs", type=int, default=20, help="how many runs to record")
parser.add_argument("--pairs", type=int, default=100, help="how many pairs of rounds for overhead")
arguments = parser.parse_args()

# Imported here, so that a recording has nothing but a small process beside it.
if arguments.against and arguments.step != "overhead":
    from benchmarks.gate_accuracy import against

    if arguments.step == "record":
        against.record(arguments.folder / "against", arguments.runs)
    else:
        against.report(arguments.folder / "against")
elif arguments.step == "record":
    from benchmarks.gate_accuracy.record import record

    record(arguments.folder, arguments.runs)
elif arguments.step == "report":
    from benchmarks.gate_accuracy.replay import report

    report(arguments.folder)
else:
    from benchmarks.gate_accuracy.overhead import overhead

    overhead(arguments.pairs)
