"""python -m benchmarks.attribution: ten slowdowns of about 15%, each compared side by side.

Each of five kinds of work gets a line that computes, and then one that waits.
"""

import hashlib
import os
import sys
import tempfile
import timeit
from pathlib import Path

from benchmarks.attribution.planted import BATCH
from benchmarks.pytest_run import commit_all, results_of

DROP = 0.15
FUNCTIONS = {
    "map": "mirror",
    "actor": "Model.embed",
    "collate": "Collate.pad",
    "step": "loss_of",
    "plain": "checksum",
}
LANES = {"map": len(os.sched_getaffinity(0))}
ITERATION_S = timeit.timeit(lambda: hashlib.pbkdf2_hmac("sha1", b"", b"", 10**6), number=1) / 10**6


def line(how: str, seconds: float) -> str:
    if how == "waits":
        return f"time.sleep({seconds:.5f})"
    return f"hashlib.pbkdf2_hmac('sha1', b'', b'', {round(seconds / ITERATION_S)})"


text = "import hashlib, time\n" + Path(__file__).with_name("planted.py").read_text()
right = 0
with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as outputs:
    tests = Path(folder, "test_planted.py")
    tests.write_text(text)
    commit_all(Path(folder), "Unchanged")
    os.chdir(folder)
    rates = {
        result["test"].rpartition("test_")[2]: result["rows_per_s"]
        for result in results_of(tests, outputs)
    }
    print("| Slowed | Verdict | Change | Named | Right line |\n" + "|---" * 5 + "|")
    for how in sys.argv[1:] or ("computes", "waits"):
        lines, slowed = {}, text
        for kind, rate in rates.items():
            lines[kind] = line(how, DROP / (1 - DROP) * LANES.get(kind, 1) * BATCH / rate)
            slowed = slowed.replace(f"# {kind}\n", f"{lines[kind]}\n")
        tests.write_text(slowed)
        options = ["--raytrain-against=HEAD", "--raytrain-tolerance=0.05"]
        for result in results_of(tests, outputs, *options):
            kind, spots = result["test"].rpartition("test_")[2], result["hot_spots"]
            named = [spot["function"] for spot in spots]
            right += named[:1] == [FUNCTIONS[kind]]
            cells = [
                f"{kind} {how}",
                result["verdict"],
                f"{result['change']:.0%}",
                ", ".join(named),
            ]
            has_line = bool(spots) and spots[0]["source"] == lines[kind]
            print(f"| {' | '.join(cells)} | {'yes' if has_line else 'no'} |", flush=True)
print(f"\nThe right function was named first in {right} trials.")
sys.exit(right < 9)
