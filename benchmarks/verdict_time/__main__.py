"""python -m benchmarks.verdict_time [comparison replays plain slow_start] [--commits main HEAD]

It prints a line for each run as it ends. pytest's own output goes to the standard error.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.verdict_time.runs import RUNS
from pytest_raytrain.process.git import git

parser = argparse.ArgumentParser(description="How long a verdict takes.")
parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
parser.add_argument("--commits", nargs="+", default=["HEAD"])
arguments = parser.parse_args()

for name in arguments.runs:
    for commit in arguments.commits:
        with tempfile.TemporaryDirectory() as folder:
            clone = Path(folder, "clone")
            git(Path.cwd(), "clone", "--quiet", ".", str(clone))
            git(clone, "checkout", "--quiet", git(Path.cwd(), "rev-parse", commit).strip())
            timing = RUNS[name](clone)
        print(f"{name} at {commit}: {timing.seconds} s, {timing.verdicts}", flush=True)
