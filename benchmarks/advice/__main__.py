"""python -m benchmarks.advice [limits | sweeps] [--only TEXT ...]

It prints a line for each pipeline or sweep as that ends.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.advice.known_limits import CASES, Case
from benchmarks.advice.sweeps import SWEEPS
from benchmarks.pytest_run import results_of

_WITHIN = 0.1


def _is_chosen(name: str, only: list[str]) -> bool:
    return any(text in name for text in only)


def measured(name: str, change: dict[str, Any] | None = None) -> Any:
    """The hottest lines are not scored here, so no profile is taken."""
    options = ["--raytrain-explain", "--raytrain-profile=never"]
    with tempfile.TemporaryDirectory() as folder:
        tests = Path(__file__).with_name("pipelines.py")
        (result,) = results_of(tests, folder, *options, CASE=name, CHANGE=json.dumps(change))
    return result


def follow_the_advice(name: str, case: Case) -> tuple[bool, bool]:
    """Returns whether the limit was named, and each change came within 10% of its prediction."""
    result = measured(name)
    explanation, rate = result["explanation"], result["rows_per_s"]
    is_named = explanation["bottleneck"] == case.limit
    print(
        f"{name}: {rate:.0f} rows/s, bound by {explanation['bottleneck']} ({explanation['reason']})"
    )
    errors = []
    for prediction in explanation["predictions"]:
        if (
            is_named
            and prediction["stage"] == case.limit
            and prediction["rows_per_s"] > 1.05 * rate
        ):
            expected, real = prediction["rows_per_s"], measured(name, prediction)["rows_per_s"]
            errors.append(expected / real - 1)
            how = (
                f"{prediction['count']} {prediction['workers']}s" if prediction["count"] else "free"
            )
            print(f"  {how}: predicted {expected:.0f}, measured {real:.0f} ({errors[-1]:+.1%})")
    print("" if errors else "  no prediction\n", end="", flush=True)
    return is_named, bool(errors) and max(map(abs, errors)) <= _WITHIN


def limits(only: list[str]) -> None:
    scores = [
        follow_the_advice(name, case) for name, case in CASES.items() if _is_chosen(name, only)
    ]
    named, predicted = map(sum, zip(*scores, strict=True))
    print(f"Of {len(scores)} pipelines, {named} were named and {predicted} predicted within 10%.")


def sweeps(only: list[str]) -> None:
    for name, best in SWEEPS.items():
        if not _is_chosen(name, only):
            continue
        with tempfile.TemporaryDirectory() as folder:
            tests = Path(__file__).with_name("sweeps.py")
            results = results_of(tests, folder, "--raytrain-rank", "-k", name)
        ranks: dict[str, set[int]] = {}
        lines = []
        for result in sorted(results, key=lambda result: result["rank"]):
            value, ranking = result["params"]["setting"], result["ranking"]
            ranks.setdefault(value, set()).add(result["rank"])
            low, high = ranking["interval"]
            figures = f"{ranking['change']:+.1%} ({low:+.1%} to {high:+.1%})"
            lines.append(f"  {result['rank']}. {value}: {figures}, {ranking['pairs']} pairs")
        is_first, share = ranks[best] == {1}, all(len(places) == 1 for places in ranks.values())
        print(f"{name}: the best has rank 1: {is_first}; identical cases share a rank: {share}")
        print(*lines, sep="\n", flush=True)


PARTS = {"limits": limits, "sweeps": sweeps}
parser = argparse.ArgumentParser(description="Whether the advice is right.")
parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
parser.add_argument("--only", nargs="+", default=[""], help="Only names that hold one of these.")
arguments = parser.parse_args()
for part in arguments.parts:
    PARTS[part](arguments.only)
