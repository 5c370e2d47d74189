"""What limits a test's rate, and what would raise it, in words."""

from collections.abc import Iterator

from pytest_raytrain.model.explanation import FED, Explanation, Prediction
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.stage_seconds import SCHEDULING
from pytest_raytrain.report import script
from pytest_raytrain.report.cause import hot_spot_lines
from pytest_raytrain.text import duration, number, per_row, percent, plural

# A smaller gain is within the error of a prediction.
_WORTH_A_LINE = 0.05
_MOST_PREDICTIONS = 4


def bound_by(result: Result) -> str:
    """A result from an earlier release knows only the kind of the stage."""
    return (
        result.diagnosis.explanation.bottleneck
        if result.diagnosis.explanation
        else result.diagnosis.bound or ""
    )


def starved(result: Result) -> str:
    share = result.diagnosis.explanation.starved if result.diagnosis.explanation else None
    return "" if share is None else f"{share:.0%}"


def labelled_lines(result: Result) -> Iterator[tuple[str, str]]:
    """Each is a label and its text."""
    yield from script.time_lines(result)
    yield from _limit_lines(result)
    yield from script.remark_lines(result)


def _limit_lines(result: Result) -> Iterator[tuple[str, str]]:
    found = result.diagnosis.explanation
    if found is None:
        return
    yield "limit", _limit(found, result)
    if found.starved is not None:
        yield "starved", f"The consumer waited for batches {found.starved:.0%} of the time."
    if found.cpu_s_per_row:
        yield (
            "CPU",
            f"{number(1e6 * found.cpu_s_per_row)} CPU seconds a million {result.figures.unit}.",
        )
    if feeding := _feeding(found, result):
        yield "predicted", feeding
    if result.diagnosis.stages:
        yield from (("predicted", text) for text in _predictions(found, result))
    if any(spot.baseline is not None for spot in result.diagnosis.hot_spots):
        yield from (("grew", text) for text in hot_spot_lines(result))
        return
    for spot in result.diagnosis.hot_spots:
        cost = f"{duration(spot.s_per_row)} {per_row(result.figures.unit)}"
        yield "hottest", f"{spot.file}:{spot.line} in {spot.function}: {cost}"


def _limit(found: Explanation, result: Result) -> str:
    if found.s_per_row is None:
        return "This work has no stages that can be told apart."
    text = f"{found.bottleneck} takes {duration(found.s_per_row)} {per_row(result.figures.unit)}"
    if found.count and found.workers:
        text += f" on {plural(found.count, found.workers)}, busy {found.busy:.0%} of the time"
    if found.computing is not None:
        text += f", and computes for {found.computing:.0%} of that"
    return f"{text}. {_reason(found, result)}".rstrip()


def _reason(found: Explanation, result: Result) -> str:
    if found.bottleneck == SCHEDULING[1]:
        return "No task ran for that long, so try larger blocks."
    if result.diagnosis.bound == "start-up":
        return "That is paid once for each pass, epoch or job."
    more = "Raise prefetch_batches, for up to four threads."
    if found.workers != "thread":
        more = f"It has too few {found.workers or 'task'}s, while the cores have room."
    if found.kept_cpus:
        more += f" Ray Data keeps {found.kept_cpus:.2g} of its CPUs for the other operators."
    return {
        "cost": "",
        "parallelism": more,
        "scheduling": "Its tasks are so short that Ray's scheduling takes longer than their work, "
        "so make larger blocks.",
        "cores": "The cores are full, so it takes less computing or more cores.",
        "store": "It waits for the store.",
        "backpressure": "Ray Data holds its tasks back, as it does when it is short of object "
        "store memory, and in the first second of a pass.",
        "start": "The consumer waits mostly for the first batch of each pass. throughput.stream "
        "measures the running pipeline.",
        "unclear": "Nothing is full, so look for uneven blocks or for workers that start late.",
    }[found.reason]


def _feeding(found: Explanation, result: Result) -> str:
    parts = []
    if found.cores_needed:
        cores = (
            f"{found.cores_needed:.2g}" if found.cores_needed < 10 else number(found.cores_needed)
        )
        parts.append(f"It takes {cores} cores to keep the consumer {FED:.0%} busy.")
    if found.consumers_fed:
        # Producers that are not full show only that they can do at least so much.
        about = "at least" if result.diagnosis.bound == "consumer" else "about"
        count = number(round(found.consumers_fed, 2))
        parts.append(f"This cluster feeds {about} {count} such consumers.")
    return " ".join(parts)


def _predictions(found: Explanation, result: Result) -> Iterator[str]:
    assert result.figures.rows_per_s
    gains = [(it, it.rows_per_s / result.figures.rows_per_s - 1) for it in found.predictions]
    worthwhile = [(prediction, gain) for prediction, gain in gains if gain >= _WORTH_A_LINE]
    for prediction, gain in worthwhile[:_MOST_PREDICTIONS]:
        rate = f"{number(prediction.rows_per_s)} {result.figures.unit}/s ({percent(gain)})"
        yield f"{rate} {_condition(prediction)}; then {prediction.next_bottleneck} limits it."
    if futile := [name for name, gain in found.gains.items() if gain < _WORTH_A_LINE]:
        yield f"Under {_WORTH_A_LINE:.0%} more if {' or '.join(futile)} cost nothing."
    if found.bottleneck not in found.gains:
        yield f"The evidence is too weak for the rate without the cost of {found.bottleneck}."


def _condition(prediction: Prediction) -> str:
    if not (prediction.count and prediction.workers):
        return f"if {prediction.stage} cost nothing"
    text = f"if {prediction.stage} had {plural(prediction.count, prediction.workers)}"
    if prediction.workers == "thread":
        return f"{text} (prefetch_batches={prediction.count})"
    if not prediction.needs_cpus:
        return text
    fused = ", ".join(prediction.fused_with)
    return f"{text}, at half the num_cpus" + (f" (also for {fused})" if fused else "")
