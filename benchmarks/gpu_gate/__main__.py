"""python -m benchmarks.gpu_gate [TRIALS] [--mock-gpu]

Nine layers are saved, and three changes compared. They are none, a tenth layer, and a `.item()`
that ends the overlap of the loader and the GPU. Each trial is a pytest run, with a tolerance of 5%.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.pytest_run import results_of

WORK = Path(__file__).with_name("work.py")
EXPECTED = {"none": "ok", "layer": "regressed", "item": "regressed"}

parser = argparse.ArgumentParser(description="The gate's verdicts on work that a GPU bounds.")
parser.add_argument("trials", nargs="?", type=int, default=3)
parser.add_argument("--gpu", action="store_const", const="--gpu", dest="cluster", default="--gpu")
parser.add_argument("--mock-gpu", action="store_const", const="--mock-gpu", dest="cluster")
arguments = parser.parse_args()
# Without a GPU the sleeping loader sets the pace, so neither change would show.
edits = list(EXPECTED) if arguments.cluster == "--gpu" else ["none"]
wrong = 0
with tempfile.TemporaryDirectory() as folder:
    options = [arguments.cluster, "--raytrain-tolerance=0.05", "--raytrain-profile=never"]
    results_of(WORK, folder, *options, "--raytrain-save")
    print("| Test | Edit | Verdict | Change | GPU utilisation |\n" + "|---" * 5 + "|")
    for edit in edits * arguments.trials:
        for result in results_of(WORK, folder, *options, CHANGE=edit):
            wrong += result["verdict"] != EXPECTED[edit]
            gpu = result["metrics"].get("gpu_utilisation")
            busy = f"{gpu['value']:.0%}" if gpu else "not read"
            cells = [result["test"].partition("::")[2], edit, result["verdict"]]
            print(f"| {' | '.join(cells)} | {result['change']:+.1%} | {busy} |", flush=True)
sys.exit(wrong > 0)
