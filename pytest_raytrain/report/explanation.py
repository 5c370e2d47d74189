"""What limits a test's rate, and what would raise it, in words."""

from collections.abc import Callable, Iterator
from functools import partial

from pytest_raytrain.model.explanation import FED, LARGER, Explanation, Prediction, Scaling
from pytest_raytrain.model.result import Diagnosis, Figures, Kind, Result
from pytest_raytrain.model.stage_seconds import OUTSIDE, SCHEDULING
from pytest_raytrain.report import script
from pytest_raytrain.report.arguments import arguments
from pytest_raytrain.report.cause import hot_spot_text
from pytest_raytrain.report.stage_lines import is_numbered, with_line
from pytest_raytrain.text import duration, number, per_row, percent, plural

Naming = Callable[[str], str]
"""It returns what to call a stage."""

# A smaller gain is within the error of a prediction.
_WORTH_A_LINE = 0.05
_MOST_PREDICTIONS = 4
_REASONS = {
    "cost": "",
    "scheduling": "Its tasks are so short that Ray's scheduling takes longer than their work, so "
    "make larger blocks.",
    "blocks": "Its rows make too few tasks to keep more workers busy.",
    "cores": "The cores are full, so it takes less computing or more cores.",
    "store": "It waits for the store.",
    "backpressure": "Ray Data holds its tasks back, as it does when it is short of object store "
    "memory, and in the first second of a pass.",
    "start": "The consumer waits mostly for the first batch of each pass. throughput.stream "
    "measures the running pipeline.",
    "unclear": "Nothing is full, so look for uneven blocks or for workers that start late.",
}


def bound_by(result: Result) -> str:
    """Returns the bottleneck, of which a result from an earlier release knows only the kind."""
    if (explanation := result.diagnosis.explanation) is None:
        return result.diagnosis.bound or ""
    stage = explanation.bottleneck
    return with_line(stage, result.observed.executions) if is_numbered(stage) else stage


def starved(diagnosis: Diagnosis) -> str:
    share = diagnosis.explanation.starved if diagnosis.explanation else None
    return "" if share is None else f"{share:.0%}"


def labelled_lines(result: Result) -> Iterator[tuple[str, str]]:
    """Yields a label and a text for each line."""
    yield from script.time_lines(result.observed, result.figures)
    yield from _limit_lines(result.diagnosis, result.figures, partial(_named, result))
    yield from script.remark_lines(result.observed, result.figures)


def _named(result: Result, stage: str) -> str:
    if stage == OUTSIDE[1]:
        return "the rest of your code"
    return with_line(stage, result.observed.executions)


def _limit_lines(
    diagnosis: Diagnosis, figures: Figures, named: Naming
) -> Iterator[tuple[str, str]]:
    explanation, unit = diagnosis.explanation, figures.unit
    if explanation is None:
        return
    yield "limit", _limit(explanation, diagnosis.bound, unit, named)
    if explanation.scaling:
        yield "scaling", _scaling(explanation.scaling, unit)
    if share := starved(diagnosis):
        yield "starved", f"The consumer waited for batches {share} of the time."
    if explanation.cpu_s_per_row:
        yield "CPU", f"{number(1e6 * explanation.cpu_s_per_row)} CPU seconds a million {unit}."
    if feeding := " ".join(_feeding(explanation, diagnosis.bound)):
        yield "predicted", feeding
    if diagnosis.stages:
        yield from (("predicted", text) for text in _predictions(explanation, figures, named))
    for spot in diagnosis.hot_spots:
        yield "hottest" if spot.baseline is None else "grew", hot_spot_text(spot, unit)


def _limit(explanation: Explanation, bound: Kind | None, unit: str, named: Naming) -> str:
    if explanation.s_per_row is None:
        return "This work has no stages that can be told apart."
    cost = f"{duration(explanation.s_per_row)} {per_row(unit)}"
    if explanation.fixed_s:
        cost = duration(explanation.fixed_s)
    text = f"{named(explanation.bottleneck)} takes {cost}"
    if explanation.count and explanation.workers:
        workers = plural(explanation.count, explanation.workers)
        text += f" on {workers}, busy {explanation.busy:.0%} of the time"
    if explanation.computing is not None:
        text += f", and computes for {explanation.computing:.0%} of that"
    sentences = [f"{text}.", _reason(explanation, bound)]
    if change := arguments(explanation.bottleneck, explanation.workers, explanation.settings):
        sentences.append(f"Try {change}.")
    if explanation.rival and explanation.lead_s is not None:
        sentences.append(
            f"The branch of {named(explanation.rival)} runs beside it and ends "
            f"{duration(explanation.lead_s)} sooner, which bounds the gain."
        )
    return " ".join(filter(None, sentences))


def _scaling(scaling: Scaling, unit: str) -> str:
    ends = dict.fromkeys(map(number, (scaling.least_rows_per_s, scaling.most_rows_per_s)))
    fixed = f"{duration(scaling.fixed_s)} whatever its input, and " if scaling.fixed_s else ""
    return (
        f"It takes {fixed}{duration(scaling.s_per_row)} {per_row(unit)}. "
        f"{LARGER} times the input would run at {' to '.join(ends)} {unit}/s."
    )


def _reason(explanation: Explanation, bound: Kind | None) -> str:
    if explanation.bottleneck == SCHEDULING[1]:
        return "No task ran for that long, so try larger blocks."
    if bound == "start-up":
        return "That is paid once for each pass, epoch or job."
    if explanation.reason != "parallelism":
        return _REASONS[explanation.reason]
    text = f"It has too few {explanation.workers or 'task'}s, while the cores have room."
    if explanation.workers == "thread":
        text = "Raise prefetch_batches, for up to four threads."
    if explanation.kept_cpus:
        text += f" Ray Data keeps {explanation.kept_cpus:.2g} of its CPUs for the other operators."
    return text


def _feeding(explanation: Explanation, bound: Kind | None) -> Iterator[str]:
    if cores := explanation.cores_needed:
        count = f"{cores:.2g}" if cores < 10 else number(cores)
        yield f"It takes {count} cores to keep the consumer {FED:.0%} busy."
    if consumers := explanation.consumers_fed:
        # Producers that are not full show only that they can do at least so much.
        about = "at least" if bound == "consumer" else "about"
        yield f"This cluster feeds {about} {number(round(consumers, 2))} such consumers."


def _predictions(explanation: Explanation, figures: Figures, named: Naming) -> Iterator[str]:
    assert figures.rows_per_s
    texts = []
    for prediction in explanation.predictions:
        if (gain := prediction.rows_per_s / figures.rows_per_s - 1) >= _WORTH_A_LINE:
            rate = f"{number(prediction.rows_per_s)} {figures.unit}/s ({percent(gain)})"
            then = f"then {named(prediction.next_bottleneck)} limits it"
            if prediction.next_bottleneck == prediction.stage:
                then = "it is then still the limit"
            texts.append(f"{rate} {_condition(prediction, named)}; {then}.")
    yield from texts[:_MOST_PREDICTIONS]
    if futile := [stage for stage, gain in explanation.gains.items() if gain < _WORTH_A_LINE]:
        yield f"Under {_WORTH_A_LINE:.0%} more if {' or '.join(map(named, futile))} cost nothing."
    if (bottleneck := explanation.bottleneck) not in explanation.gains:
        yield f"The evidence is too weak for the rate without the cost of {named(bottleneck)}."


def _condition(prediction: Prediction, named: Naming) -> str:
    if not (prediction.count and prediction.workers):
        return f"if {named(prediction.stage)} cost nothing"
    text = f"if {named(prediction.stage)} had {plural(prediction.count, prediction.workers)}"
    if prediction.workers == "thread":
        return f"{text} (prefetch_batches={prediction.count})"
    if change := arguments(prediction.stage, prediction.workers, prediction.settings):
        text += f" at work, with {change}"
    elif prediction.needs_cpus:
        text += ", at half the num_cpus"
    fused = ", ".join(map(named, prediction.fused_with))
    return f"{text} (also for {fused})" if fused and prediction.needs_cpus else text
