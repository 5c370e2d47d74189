"""python -m benchmarks.attribution [TRIALS]: each trial is a pytest run with one stage slowed."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

STAGES = {
    "read": "ReadFiles",
    "transform": "MapBatches(transform)",
    "collate": "collate",
    "step": "step",
    "checkpoint": "checkpoint",
}


def run(folder: str, slowed: str, *options: str) -> Any:
    report = Path(folder, "result.json")
    command = [sys.executable, "-m", "pytest", str(Path(__file__).with_name("pipeline.py"))]
    command += ["--mock-gpu", f"--raytrain-baselines={folder}", f"--raytrain-json={report}"]
    env = {**os.environ, "SLOWED": slowed}
    done = subprocess.run([*command, *options], env=env, capture_output=True, text=True)
    results = json.loads(report.read_text())["results"]
    if not results or results[0]["verdict"] is None:
        sys.exit(done.stdout + done.stderr)
    return results[0]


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
