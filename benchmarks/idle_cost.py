"""What the plugin costs a pytest run that does not use it: python -m benchmarks.idle_cost"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.pytest_run import commit_all

PAIRS, IMAGES = 40, 200_000


def seconds(folder: str, *options: str) -> float:
    # Hypothesis's plugin is left out, since its start-up would make ours look smaller.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
    command.append("test_one.py")
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def report(folder: str, where: str) -> None:
    seconds(folder)  # Fills the bytecode caches.
    pairs = [(seconds(folder), seconds(folder, "-p", "no:raytrain")) for _ in range(PAIRS)]
    extra = median(ours / bare for ours, bare in pairs) - 1
    usual = median(bare for _, bare in pairs)
    print(f"{where}, one empty test takes {usual:.3f} s; we add {extra:.1%}.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "test_one.py").write_text("def test_one():\n    assert True\n")
        report(folder, "Without baselines")
        for name in ("baselines", "images"):
            (project / name).mkdir()
            (project / name / "README").touch()
        (project / ".gitignore").write_text("*.jpg\n__pycache__\n")
        commit_all(project, "A project with baselines")
        for number in range(IMAGES):
            (project / f"images/{number}.jpg").touch()
        report(folder, f"With baselines and {IMAGES:,} ignored images")


if __name__ == "__main__":
    main()
