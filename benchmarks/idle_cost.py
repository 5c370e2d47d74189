"""What the plugin costs a pytest run that does not use it: python -m benchmarks.idle_cost"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PAIRS = 40


def seconds(folder: str, *options: str) -> float:
    # Without Hypothesis's plugin, whose own start-up would make ours look smaller.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "test_one.py").write_text("def test_one():\n    assert True\n")
        seconds(folder)  # Fills the bytecode caches.
        pairs = [(seconds(folder), seconds(folder, "-p", "no:raytrain")) for _ in range(PAIRS)]
    extra = median(ours / bare for ours, bare in pairs) - 1
    print(f"One empty test takes {median(bare for _, bare in pairs):.3f} s; we add {extra:.1%}.")


if __name__ == "__main__":
    main()
