"""The deaths of workers that Ray hid during a measurement."""

from pytest_raytrain.model.measurement import DEATHS, Measurement


def deaths_in(measurement: Measurement) -> dict[str, int]:
    """Counts the deaths of each kind that was recorded. A disturbed run counts too."""
    return {
        name: round(sum(count for run in measurement.runs for count in run.samples.get(name, ())))
        for name in DEATHS
        if name in measurement.metrics
    }
