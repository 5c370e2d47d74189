"""How long the seven headline cases take to get their verdicts, by counts and by the clock."""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path


def headline(tree: Path, folder: Path) -> bool:
    print()
    by_counts = _seconds(tree, folder / "counts.json", "--raytrain-counts")
    by_the_clock = _seconds(tree, folder / "clock.json")
    print(f"Counts took {by_counts / by_the_clock:.0%} of the time.")
    return by_counts <= by_the_clock / 2


def _seconds(tree: Path, report: Path, *options: str) -> float:
    arguments = ["pytest", "perf_tests", "-k", "s3_parquet", *options]
    command = [sys.executable, "-m", *arguments, f"--raytrain-json={report}"]
    began = time.monotonic()
    done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
    seconds = time.monotonic() - began
    results = json.loads(report.read_text())["results"] if report.exists() else []
    if not results or any(result["verdict"] in (None, "new") for result in results):
        sys.exit(f"{done.stdout}{done.stderr}\nA case was not compared with a baseline.")
    verdicts = Counter(f"{result['verdict']} by {result['method']}" for result in results)
    print(f"`{' '.join(arguments)}` took {seconds:.0f} s: {dict(verdicts)}.", flush=True)
    return seconds
