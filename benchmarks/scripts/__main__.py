"""Runs ten scripts with `python` and with `raytrain run`: python -m benchmarks.scripts [NAME...]

It needs the extra `scripts`. Each script has one stage that does nearly all of its work, and that
stage, or the operator that Ray has fused it into, is the right limit.
The plain runs start Ray as it comes, so run this without a network.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.scripts import data

_PAIRS = int(os.environ.get("PAIRS", "3"))


class Case(NamedTuple):
    target: list[str]
    rows: int
    """The rows that the sources give, or for a training those of the epochs after the first."""
    limit: str
    args: tuple[str, ...] = ()


CASES = [
    Case(["join_orders.py"], data.ORDERS + data.CUSTOMERS, "MapBatches(fraud_score)"),
    Case(["sort_logs.py"], data.LOG_LINES, "Map(parse)"),
    Case(["count_duplicates.py"], data.REVIEWS, "Filter(looks_like_spam)"),
    Case(["embed_products.py"], data.PRODUCTS, "MapBatches(Embedder)", ("--output", "out/norms")),
    Case(["train_hydra.py"], 5 * 4096, "step", ("epochs=6",)),
    Case(["prepare_and_train.py"], 2 * data.PRODUCTS * 3 // 4, "MapBatches(augment)"),
    Case(["-m", "reports.revenue"], data.ORDERS, "MapBatches(with_weekday)"),
    Case(["thumbnails.py"], data.PHOTOGRAPHS, "Map(thumbnail)"),
    Case(["upload_orders.py"], data.ORDERS, "step"),
    Case(["shuffle_reviews.py"], data.REVIEWS, "MapBatches(fingerprint)"),
]


def seconds(command: list[str], project: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    taken_s = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    for name in ("out", "outputs"):
        shutil.rmtree(project / name, ignore_errors=True)
    return taken_s


def report(case: Case, project: Path) -> None:
    file = project.parent / "result.json"
    ours = [str(Path(sys.executable).with_name("raytrain")), "run", *case.target]
    plain_s, our_s, reported = [], [], []
    for _ in range(_PAIRS):
        plain_s.append(seconds([sys.executable, *case.target, *case.args], project))
        our_s.append(seconds([*ours, f"--json={file}", "--", *case.args], project))
        (result,) = json.loads(file.read_text())["results"]
        reported.append((result["rows"], result["explanation"]["bottleneck"]))
    plain, taken = median(plain_s), median(our_s)
    wrong = [
        (rows, limit) for rows, limit in reported if rows != case.rows or case.limit not in limit
    ]
    print(
        f"{case.target[-1]}: {plain:.1f} s plain, {taken:.1f} s ours, "
        f"{1.2 * plain + 5:.1f} s allowed; right in {_PAIRS - len(wrong)} of {_PAIRS}",
        *wrong,
        flush=True,
    )


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(shutil.copytree(Path(__file__).with_name("project"), f"{folder}/project"))
        data.write_data(project / "data")
        for case in CASES:
            if not names or case.target[-1] in names:
                report(case, project)


if __name__ == "__main__":
    main(sys.argv[1:])
