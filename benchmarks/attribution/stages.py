"""python -m benchmarks.attribution.stages [TRIALS]: each is a pytest run with one stage slowed."""

import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.pytest_run import results_of

STAGES = {
    "read": "ReadFiles",
    "transform": "MapBatches(transform)",
    "collate": "collate",
    "step": "step",
    "checkpoint": "checkpoint",
}


def run(folder: str, slowed: str, *options: str) -> Any:
    tests, always = Path(__file__).with_name("pipeline.py"), "--raytrain-profile=never"
    return results_of(tests, folder, "--mock-gpu", always, *options, SLOWED=slowed)[0]


trials = int(sys.argv[1]) if sys.argv[1:] else 10
right = 0
with tempfile.TemporaryDirectory() as baselines:
    print(f"Baseline: {run(baselines, ':', '--raytrain-save')['rows_per_s']:.0f} rows/s\n")
    print("| Slowed | Verdict | Change | Bound by | Cause |\n" + "|---" * 5 + "|")
    plan = itertools.cycle(itertools.product(("computes", "waits"), STAGES))
    for how, stage in itertools.islice(plan, trials):
        result = run(baselines, f"{stage}:{how}")
        right += (result["cause"] or "").startswith(f"{STAGES[stage]}: ")
        cells = [f"{stage} {how}", result["verdict"], f"{result['change']:.0%}", result["bound"]]
        print(f"| {' | '.join(cells)} | {result['cause']} |", flush=True)
print(f"\nThe right stage was named in {right} of {trials} trials.")
sys.exit(right < 0.9 * trials)
