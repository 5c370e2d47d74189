"""python -m benchmarks.counts [--parts mistakes refactorings unchanged headline overhead]

The first three parts are the default, and share one save. Each prints its table as it ends, and
every run's counts and failures are added to the log. It exits with 1 if a part misses its target.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.counts import verdicts
from benchmarks.counts.headline import headline
from benchmarks.counts.overhead import overhead

TREE = Path(__file__).parents[2]
JUDGED = {
    "mistakes": verdicts.mistakes,
    "refactorings": verdicts.refactorings,
    "unchanged": verdicts.unchanged,
}

parser = argparse.ArgumentParser(description="What counts catch, wrongly fail, and cost.")
parser.add_argument(
    "--parts", nargs="+", choices=[*JUDGED, "headline", "overhead"], default=list(JUDGED)
)
parser.add_argument("--log", type=Path, default=Path(tempfile.gettempdir(), "counts.jsonl"))
parser.add_argument("--ref", default="221fd76", help="for overhead: a commit without counts")
parser.add_argument("--pairs", type=int, default=3, help="for overhead: the pairs of a Ray test")
arguments = parser.parse_args()
if arguments.pairs < 2:
    parser.error("an interval needs 2 or more pairs")

met = []
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    if judged := [part for name, part in JUDGED.items() if name in arguments.parts]:
        print(f"Each run's counts and failures are added to {arguments.log}.", flush=True)
        project = verdicts.Project(folder, arguments.log)
        met += [part(project) for part in judged]
    if "headline" in arguments.parts:
        met.append(headline(TREE, folder))
    if "overhead" in arguments.parts:
        met.append(overhead(TREE, folder, arguments.ref, arguments.pairs))
sys.exit(not all(met))
