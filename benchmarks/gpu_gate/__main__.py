"""python -m benchmarks.gpu_gate [TRIALS]: nine layers are saved, and three changes compared.

They are none, a tenth layer, and a `.item()` that ends the overlap of the loader and the GPU.
Each trial is a pytest run, with a tolerance of 5%.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.pytest_run import results_of

WORK = Path(__file__).with_name("work.py")
EXPECTED = {"none": "ok", "layer": "regressed", "item": "regressed"}

trials = int(sys.argv[1]) if sys.argv[1:] else 3
wrong = 0
with tempfile.TemporaryDirectory() as folder:
    options = ["--gpu", "--raytrain-tolerance=0.05", "--raytrain-profile=never"]
    results_of(WORK, folder, *options, "--raytrain-save")
    print("| Test | Edit | Verdict | Change | GPU utilisation |\n" + "|---" * 5 + "|")
    for edit in list(EXPECTED) * trials:
        for result in results_of(WORK, folder, *options, CHANGE=edit):
            wrong += result["verdict"] != EXPECTED[edit]
            busy = result["metrics"]["gpu_utilisation"]["value"]
            cells = [result["test"].partition("::")[2], edit, result["verdict"]]
            print(f"| {' | '.join(cells)} | {result['change']:+.1%} | {busy:.0%} |", flush=True)
sys.exit(wrong > 0)
