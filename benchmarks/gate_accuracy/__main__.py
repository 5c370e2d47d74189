"""python -m benchmarks.gate_accuracy record|report|overhead [--jobs]"""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser(description="How often the gate is wrong, and what it costs.")
parser.add_argument("step", choices=["record", "report", "overhead"])
parser.add_argument("--jobs", action="store_true", help="stalls, one thread and plain benchmarks")
parser.add_argument("--folder", type=Path, default=Path("recordings"))
parser.add_argument("--runs", type=int, default=12, help="how many runs to record")
parser.add_argument("--pairs", type=int, default=20, help="how many pairs of streams for overhead")
parser.add_argument("--idle-cores", type=int, default=0, help="those left without a task, there")
arguments = parser.parse_args()
folder = arguments.folder / "jobs" if arguments.jobs else arguments.folder

# Each step is imported late, so that a recording has nothing but a small process beside it.
if arguments.step == "record":
    from benchmarks.gate_accuracy.record import record

    record(folder, arguments.runs, jobs=arguments.jobs)
elif arguments.step == "report":
    from benchmarks.gate_accuracy.replay import report

    report(folder)
else:
    from benchmarks.gate_accuracy.overhead import overhead

    overhead(arguments.pairs, arguments.idle_cores)
