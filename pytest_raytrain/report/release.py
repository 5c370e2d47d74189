"""The results in the format of Ray's own release tests."""

import json
from collections.abc import Iterator, Sequence

from pytest_raytrain.model.measurement import TIME_UNITS
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.run import fails_overall


def render(results: Sequence[Result], success: bool) -> str:
    """`success` stands for a whole run in which nothing failed."""
    found = [one for result in results for one in metrics(result)]
    content = {
        "success": int(success and bool(found) and not fails_overall(results)),
        "perf_metrics": found,
    }
    return json.dumps(content, indent=2) + "\n"


def metrics(result: Result) -> list[dict[str, object]]:
    return [
        {
            "perf_metric_name": f"{result.test}:{name}",
            "perf_metric_value": value,
            "perf_metric_type": kind,
        }
        for name, value, kind in _figures(result)
    ]


def _figures(result: Result) -> Iterator[tuple[str, float, str]]:
    """The format knows only rates and durations."""
    if result.figures.rows_per_s is not None:
        yield f"{result.figures.unit}_per_s", result.figures.rows_per_s, "THROUGHPUT"
    for name, metric in result.figures.metrics.items():
        _, per, last = metric.unit.rpartition("/")
        if metric.better == "higher" and per and last in TIME_UNITS:
            yield name, metric.value, "THROUGHPUT"
        elif metric.better == "lower" and metric.unit in TIME_UNITS:
            yield name, metric.value, "LATENCY"
