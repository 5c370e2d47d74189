"""python -m benchmarks.job_advice [JOB...]

It explains each job, makes the change that the advice names, and runs the job on ten times the
input. It prints a line for each job as that ends.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.job_advice.jobs import JOBS, LIMITING
from benchmarks.pytest_run import results_of
from pytest_raytrain.model.explanation import LARGER

TIMES = 10
OPTIONS = ["--raytrain-explain", "--raytrain-profile=never", "--raytrain-workers=fresh"]
RECORDINGS = Path("recordings/job_advice")
"""Each result is kept here, to look into a prediction."""


class Score(NamedTuple):
    is_named: bool
    advice_holds: bool
    scaling_holds: bool


def measured(job: str, folder: Path, prediction: dict[str, Any]) -> Any:
    (result,) = results_of(
        Path(__file__).with_name("measuring.py"),
        str(folder),
        *OPTIONS,
        JOB=job,
        CHANGE=json.dumps(prediction),
        TIMES=str(TIMES),
        LARGER_SECONDS=str(folder / "seconds"),
        # By default eight actors read Parquet's footers, and starting them would be the limit.
        RAY_DATA_PARQUET_FOOTER_NUM_ACTORS="1",
    )
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    (RECORDINGS / f"{job}{'-changed' if prediction else ''}.json").write_text(json.dumps(result))
    return result


def error_of_advice(job: str, folder: Path, explanation: Any) -> tuple[str, float]:
    """Makes the change of settings that is advised, or else lets the stage cost nothing."""
    predictions = [
        prediction
        for prediction in explanation["predictions"]
        if prediction["stage"] == explanation["bottleneck"]
        and (prediction["settings"] or not prediction["count"])
    ]
    if not predictions:
        return "none", math.nan
    chosen = max(predictions, key=lambda prediction: bool(prediction["settings"]))
    settings = [f"{name}={value}" for name, value in (chosen["settings"] or {}).items() if value]
    error = chosen["rows_per_s"] / measured(job, folder, chosen)["rows_per_s"] - 1
    return ", ".join(settings) or "no cost", error


def error_of_scaling(result: Any, larger_s: float) -> float:
    """The seconds are interpolated between the job as it is and the middle of the prediction."""
    if not (scaling := result["explanation"]["scaling"]):
        return math.nan
    rows = result["measurement"]["runs"][-1]["rounds"][-1]["rows"]
    small_s = rows / result["rows_per_s"]
    large_s = LARGER * rows / math.sqrt(scaling["least_rows_per_s"] * scaling["most_rows_per_s"])
    predicted_s: float = small_s + (large_s - small_s) * (TIMES - 1) / (LARGER - 1)
    return larger_s / predicted_s - 1


def score(job: str, folder: Path) -> Score:
    result = measured(job, folder, {})
    explanation = result["explanation"]
    scaling_error = error_of_scaling(result, float((folder / "seconds").read_text()))
    is_named = LIMITING in explanation["bottleneck"].lower()
    change, error = error_of_advice(job, folder, explanation) if is_named else ("", math.nan)
    limit = f"{explanation['bottleneck']} ({explanation['reason']})"
    print(f"| {job} | {limit} | {change} | {error:+.0%} | {scaling_error:+.0%} |", flush=True)
    return Score(is_named, abs(error) <= 0.15, abs(scaling_error) <= 0.2)


print("| Job | Limit | Change | Predicted over measured | The same, on ten times the input |")
with tempfile.TemporaryDirectory() as name:
    scores = [score(job, Path(name)) for job in sys.argv[1:] or JOBS]
named, advised, scaled = map(sum, zip(*scores, strict=True))
print(
    f"Of {len(scores)} jobs, {named} had the right limit, {advised} were within 15% after the "
    f"change, and {scaled} within 20% on ten times the input."
)
