"""python -m benchmarks.ramp_up [CPUS...]: a stream's first rounds against its later ones."""

import sys
import tempfile
from pathlib import Path

from benchmarks.pytest_run import results_of
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.rules import MIN_ROUNDS

STREAMS = Path(__file__).with_name("streams.py")


def reads_true(cpus: str, folder: str) -> bool:
    (result,) = results_of(STREAMS, folder, "--raytrain-workers=fresh", CPUS=cpus)
    (run,) = Measurement.model_validate(result["measurement"]).runs
    first, settled = rate(run.rounds[:MIN_ROUNDS]), rate(run.rounds[MIN_ROUNDS:])
    print(
        f"{cpus} CPUs: {first:,.0f} rows/s after a warm-up of "
        f"{result['metrics']['warm_up_s']['value']:.0f} s, and then {settled:,.0f}: "
        f"{first / settled - 1:+.1%}",
        flush=True,
    )
    return abs(first / settled - 1) <= 0.05


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as baselines:
        right = [reads_true(cpus, baselines) for cpus in sys.argv[1:] or ["2", "8", "32"]]
    sys.exit(not all(right))
