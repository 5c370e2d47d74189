"""What every report says of a run as a whole, and in which order it lists the tests."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from pytest_raytrain.gate.machine import HALF
from pytest_raytrain.gate.overall import overall
from pytest_raytrain.model.counts import TENSOR_OPERATIONS
from pytest_raytrain.model.measurement import WARM_UP, Verdict
from pytest_raytrain.model.result import Against, Result
from pytest_raytrain.report import comparing, counts, explanation, inputs
from pytest_raytrain.report.changes import with_interval
from pytest_raytrain.text import number, percent, plain_text, plural, shortened

Row = dict[str, str]
"""A row of a table has its cells by the title of their column."""

TITLE = "Throughput"
INCOMPLETE = "The run was cut short, and this report holds only what had been measured."
NOTHING_COMPARED = (
    "Nothing was compared with a baseline, so this run shows no regression or lack of one."
)
MOST_DRAWN = 200
MOST_NAMED = 3
"""A remark on more tests than this gives their number, and not their names."""
_COARSE_CLOCKS = (
    "This kernel's CPU clocks are too coarse to read the machine's speed, as under gVisor, so "
    "stored rounds show only large drops. Pairs need no such reading: compare with "
    "--raytrain-against=REF, or with --raytrain-replay=always where a replay does not run unasked."
)
_SATURATED = 0.75
_STAGE_CHARACTERS = 24


def status(result: Result) -> str:
    ending, decision = result.ending, result.decision
    word = ending.saved or decision.verdict or ending.outcome
    if ending.outcome == "passed" and decision.accepted:
        return f"{word}, accepted"
    if ending.outcome == "failed" and word in ("ok", "improved", "new", "inconclusive"):
        return f"{word}, failed"
    return word


def worst_first(results: Sequence[Result]) -> list[Result]:
    """Returns the regressions, the largest first, then other failures, then the rest by verdict."""

    def place(result: Result) -> tuple[bool, bool, int, float]:
        verdict = None if result.ending.saved else result.decision.verdict
        severity = get_args(Verdict).index(verdict) if verdict else -1
        change = result.decision.change or 0.0
        return verdict != "regressed", result.ending.outcome != "failed", -severity, change

    return sorted(results, key=place)


def nodeids_to_draw(results: Sequence[Result]) -> set[str]:
    """Returns the tests of which the HTML report has charts."""
    return {result.nodeid for result in worst_first(results)[:MOST_DRAWN]}


def short_names(results: Sequence[Result]) -> tuple[str, list[str]]:
    """Returns what the tests' names have in common, and the rest of each."""
    shared = os.path.commonprefix([result.test for result in results])  # noqa: RUF071
    cut = max(shared.rfind("[") + 1, shared.rfind("::") + 2 if "::" in shared else 0)
    end = "]" if shared[:cut].endswith("[") else ""
    return shared[:cut].rstrip("[:"), [result.test[cut:].removesuffix(end) for result in results]


def headline(results: Sequence[Result]) -> str:
    counts = Counter(map(status, worst_first(results)))
    parts = [f"{count} {word}" for word, count in counts.items()]
    if fails_overall(results):
        parts.insert(0, "regressed overall")
    return "; ".join(parts) or "no test was measured"


def fails_overall(results: Sequence[Result]) -> bool:
    pooled = overall(results)
    return pooled is not None and pooled.verdict == "regressed"


def overall_text(results: Sequence[Result]) -> str | None:
    if (pooled := overall(results)) is None:
        return None
    change = with_interval(pooled.change, pooled.interval)
    text = f"Overall, the {pooled.tests} tests that were compared side by side changed by {change}"
    tolerance = f"the tolerance of {100 * pooled.tolerance:.3g}%"
    if pooled.verdict == "regressed":
        return f"{text}. That is beyond {tolerance}, so the run fails."
    if pooled.interval[1] < 0:
        return f"{text}: {pooled.verdict}. They are slower, but by less than {tolerance}."
    return f"{text}: {pooled.verdict}."


def warnings(results: Sequence[Result], *, complete: bool) -> list[str]:
    texts = [] if complete else [INCOMPLETE]
    if (other := other_side(results)) and other.uncompared_dependencies:
        text = comparing.unfollowed(other.uncompared_dependencies)
        texts.append(f"{text} To compare it, pass --raytrain-against-python.")
    if other and other.missing_tests:
        texts.append(
            f"Only {other.name} has {', '.join(other.missing_tests)}, so nothing was compared "
            "there. A test that moves is still compared if its marker has a name=."
        )
    if held_up := [result.test.split("::")[-1] for result in results if _bound_by_store(result)]:
        who = ", ".join(held_up) if len(held_up) <= MOST_NAMED else plural(len(held_up), "test")
        texts.append(
            f"The embedded S3 server was as busy as it can be during {who}, so that figure is the "
            "server's as much as the pipeline's. MinIO is faster than moto (--raytrain-s3=minio), "
            "and a store on another machine takes no CPU from the test."
        )
    if any(map(is_untimed, results)):
        texts.append(counts.UNTIMED)
    if any(result.figures.coarse_clocks and not result.against for result in results):
        texts.append(_COARSE_CLOCKS)
    uncompared = sum(
        not (result.compared or result.ending.saved or _is_unaffected(result)) for result in results
    )
    if uncompared == len(results):
        texts.append(NOTHING_COMPARED)
    elif uncompared:
        texts.append(f"{uncompared} of {plural(len(results), 'test')} not compared.")
    return texts


def _bound_by_store(result: Result) -> bool:
    share, machine = result.figures.metrics.get("store_cpu_share"), result.conditions.machine
    if share is None or result.diagnosis.bound == "consumer":
        return False
    cores = float(machine.facts.get("cores", "1").partition(" ")[0]) if machine else 1.0
    # moto is one Python process, and so can use one core, however many there are.
    usable = 1.0 if result.conditions.setting.get("store") == "moto" else cores
    return share.value * cores >= _SATURATED * usable


def circumstances(results: Sequence[Result]) -> Iterator[str]:
    machines = [result.conditions.machine for result in results]
    if names := dict.fromkeys(machine.name for machine in machines if machine):
        yield f"Machine class: {', '.join(names)}"
    if other := other_side(results):
        commit = f" ({other.commit})" if other.commit else ""
        has_run = any(result.against and result.decision.baseline for result in results)
        how = ", measured in turn with this code" if has_run else ""
        yield f"The baseline is {other.name}{commit}{how}."
    if count := sum(map(_needed_no_second_run, results)):
        yield (
            f"For {plural(count, 'test')}, the files and pins are the baseline's, so no second run "
            "was needed."
        )
    if packages := [name for result in results for name in result.changed.other_packages]:
        yield inputs.of_the_machine(list(dict.fromkeys(packages)))
    if count := sum(map(_is_unaffected, results)):
        yield f"--raytrain-affected skipped {plural(count, 'test')} whose inputs have not changed."
    if count := sum(map(_was_replayed, results)):
        yield f"For {plural(count, 'test')}, the baseline's code ran in turn with this code."
    for kind in ("mock", "logical"):
        if count := sum(result.conditions.accelerator == kind for result in results):
            yield f"{plural(count, 'test')} ran on {kind} GPUs, with batches on the CPU."


def tests_by_remark(results: Sequence[Result]) -> dict[str, list[str]]:
    tests = defaultdict(list)
    for result in results:
        if remark := _remark(result):
            tests[remark].append(result.test)
    return tests


def _remark(result: Result) -> str:
    """Returns what there is to say of a test beside its row and its failure, if anything."""
    ending, diagnosis = result.ending, result.diagnosis
    clauses = [acceptance(result)]
    if ending.unfinished:
        clauses.append("the run ended before the test did")
    if ending.note != f"skipped ({inputs.UNAFFECTED})":  # The summary counts those in one line.
        clauses.append(ending.note)
    if diagnosis.cause and not ending.failure:
        clauses.append(f"it looks slower: {diagnosis.cause}")
    if not ((ending.failure and result.decision.method == "counts") or diagnosis.cause):
        clauses.append(counts.changed_text(result.figures.counts))
    if result.changed.changed_inputs and not ending.failure:
        clauses.append(f"changed: {inputs.some(result.changed.changed_inputs)}")
    if result.ranking and result.ranking.note:
        clauses.append(f"not ranked, as {result.ranking.note}")
    clauses += [_slower_warm_up(result), diagnosis.advice, diagnosis.guessed]
    return "; ".join(filter(None, clauses))


def shared_reason(result: Result) -> str | None:
    """Returns the failure of a test that was not compared, without what is particular to it."""
    if not result.ending.failure or result.decision.verdict not in (None, "inconclusive"):
        return None
    lines = result.ending.failure.splitlines()
    return "\n".join(line for line in lines if not line.startswith(inputs.CHANGED))


def acceptance(result: Result) -> str | None:
    reason, rules = result.decision.accepted, result.conditions.rules
    if reason and rules and rules.accept:
        return f"accepted up to {rules.accept.bound:.0%}: {reason}"
    return None


def _slower_warm_up(result: Result) -> str | None:
    """The warm-up is gated only on request, as its time varies with what ran before it."""
    metric = result.figures.metrics.get(WARM_UP)
    before, now = (metric.baseline, metric.value) if metric else (None, 0.0)
    # Counting torch's work slows the warm-up, and an older baseline's was not counted.
    operations = result.figures.counts.get(TENSOR_OPERATIONS)
    if operations and operations.baseline is None:
        return None
    if before and now > max(2 * before, before + 0.1):
        return f"its warm-up took longer ({WARM_UP}: {number(before)} → {number(now)})"
    return None


def is_untimed(result: Result) -> bool:
    return bool(result.observed.measurement and result.observed.measurement.untimed)


def _is_unaffected(result: Result) -> bool:
    """Returns whether --raytrain-affected skipped the test."""
    return result.decision.verdict is None and result.changed.changed_inputs == []


def _needed_no_second_run(result: Result) -> bool:
    rules = result.conditions.rules
    return bool(
        rules and rules.same_inputs and not rules.counts_only and result.ending.outcome == "passed"
    )


def _was_replayed(result: Result) -> bool:
    return bool(result.conditions.rules and result.conditions.rules.replayed)


def other_side(results: Sequence[Result]) -> Against | None:
    """Returns the side that the whole run was compared with. A replay's side is one test's."""
    sides = (result.against for result in results if not _was_replayed(result))
    return next(filter(None, sides), None)


def table(results: Sequence[Result]) -> list[Row]:
    """Returns a row for each test. If their units differ, each rate names its own."""
    units = {result.figures.unit for result in results if result.figures.rows_per_s is not None}
    shared_unit = units.pop() if len(units) == 1 else None
    return without_empty_columns([_row(result, shared_unit) for result in results])


def without_empty_columns(rows: Sequence[Row]) -> list[Row]:
    used = {title for row in rows for title, cell in row.items() if cell}
    return [{title: cell for title, cell in row.items() if title in used} for row in rows]


def _row(result: Result, shared_unit: str | None) -> Row:
    figures, decision, drop = result.figures, result.decision, result.ending.detectable_drop
    count_cells = counts.cells(figures.counts)
    rate_title, unit = "rate", f" {figures.unit}/s"
    if shared_unit is not None:
        rate_title, unit = plain_text(f"{shared_unit}/s"), ""
    return {
        **{title: cell if is_untimed(result) else "" for title, cell in count_cells.items()},
        rate_title: "" if figures.rows_per_s is None else number(figures.rows_per_s) + unit,
        "adjusted": number(decision.adjusted_rows_per_s) if decision.adjusted_rows_per_s else "",
        "baseline": number(decision.baseline.rows_per_s) if decision.baseline else "",
        "change": with_interval(decision.change, decision.interval),
        "detects": "" if drop is None else percent(-drop),
        "starved": explanation.starved(result.diagnosis),
        "bound by": shortened(explanation.bound_by(result), _STAGE_CHARACTERS),
        "verdict": status(result) + _grounds(result),
    }


def _grounds(result: Result) -> str:
    """Says what has regressed, where the change beside the verdict does not show it."""
    decision, rows_per_s = result.decision, result.figures.rows_per_s
    if status(result) != "regressed" or not decision.interval or decision.interval[1] < 0:
        return ""
    if decision.baseline and rows_per_s and rows_per_s <= HALF * decision.baseline.rows_per_s:
        return " (halved)"
    return " (not the rate)"


def alone(result: Result) -> str:
    """Returns all that there is to say of one test, as plain text."""
    figures = "; ".join(f"{title} {cell}" for title, cell in table([result])[0].items())
    lines = [plain_text(result.test), figures, _remark(result), result.ending.failure]
    return plain_text("\n".join(filter(None, lines)), keep="\n")
