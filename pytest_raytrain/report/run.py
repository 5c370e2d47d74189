"""What every report says of a run as a whole, and in which order it lists the tests. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

from pytest_raytrain.gate.overall import overall
from pytest_raytrain.model.measurement import WARM_UP, Verdict
from pytest_raytrain.model.result import Against, Result
from pytest_raytrain.report import comparing, explanation, inputs
from pytest_raytrain.text import number, percent, plain_text, plural, shortened, span

TITLE = "Throughput"
INCOMPLETE = "The run was cut short, and this report holds only what had been measured."
NOTHING_COMPARED = (
    "Nothing was compared with a baseline, so this run shows no regression or lack of one."
)
_COARSE_CLOCKS = (
    "This kernel's CPU clocks are too coarse to read the machine's speed, as under gVisor, so "
    "stored rounds show only large drops. Pairs need no such reading: compare with "
    "--raytrain-against=REF, or with --raytrain-replay=always where a replay does not run unasked."
)
_SATURATED = 0.75
_NAMED = 3
_STAGE_CHARACTERS = 24
_RATE = "rate"
MOST_DRAWN = 200
"""The HTML report has charts of so many tests, the worst first."""


def status(result: Result) -> str:
    word: str = result.ending.saved or result.decision.verdict or result.ending.outcome
    failed = result.ending.outcome == "failed" and word in ("ok", "improved", "new", "inconclusive")
    if result.decision.accepted and result.ending.outcome == "passed":
        return f"{word}, accepted"
    return word + ", failed" * failed


def worst_first(results: Sequence[Result]) -> list[Result]:
    """Regressions, the largest first; then other failures; then the rest by verdict."""

    def place(result: Result) -> tuple[bool, bool, int, float]:
        verdict = None if result.ending.saved else result.decision.verdict
        rank = get_args(Verdict).index(verdict) if verdict else -1
        return (
            verdict != "regressed",
            result.ending.outcome != "failed",
            -rank,
            result.decision.change or 0.0,
        )

    return sorted(results, key=place)


def headline(results: Sequence[Result]) -> str:
    counts = Counter(map(status, worst_first(results)))
    parts = [f"{count} {word}" for word, count in counts.items()]
    if fails_overall(results):
        parts.insert(0, "regressed overall")
    return "; ".join(parts) or "no test was measured"


def fails_overall(results: Sequence[Result]) -> bool:
    found = overall(results)
    return found is not None and found.verdict == "regressed"


def overall_text(results: Sequence[Result]) -> str | None:
    if (found := overall(results)) is None:
        return None
    figures = f"{percent(found.change)} ({span(found.interval)})"
    text = f"Overall, the {found.tests} tests that were compared side by side changed by {figures}"
    tolerance = f"the tolerance of {100 * found.tolerance:.3g}%"
    if found.verdict == "regressed":
        return f"{text}. That is beyond {tolerance}, so the run fails."
    if found.interval[1] < 0:
        return f"{text}: {found.verdict}. They are slower, but by less than {tolerance}."
    return f"{text}: {found.verdict}."


def warnings(results: Sequence[Result], *, complete: bool) -> list[str]:
    found = [INCOMPLETE] * (not complete)
    if (other := other_side(results)) and other.uncompared_dependencies:
        text = comparing.unfollowed(other.uncompared_dependencies)
        found.append(f"{text} To compare it, pass --raytrain-against-python.")
    if other and other.missing_tests:
        found.append(
            f"Only {other.name} has {', '.join(other.missing_tests)}, so nothing was compared "
            "there. A test that moves is still compared if its marker has a name=."
        )
    if held_up := [one.test.split("::")[-1] for one in results if _bound_by_our_store(one)]:
        who = ", ".join(held_up) if len(held_up) <= _NAMED else plural(len(held_up), "test")
        found.append(
            f"The embedded S3 server was as busy as it can be during {who}, so that figure is the "
            "server's as much as the pipeline's. MinIO is faster than moto (--raytrain-s3=minio), "
            "and a store on another machine takes no CPU from the test."
        )
    if any(result.figures.coarse_clocks and not result.against for result in results):
        found.append(_COARSE_CLOCKS)
    missed = sum(not (one.compared or one.ending.saved or is_unaffected(one)) for one in results)
    if missed == len(results):
        return [*found, NOTHING_COMPARED]
    return found + [f"{missed} of {plural(len(results), 'test')} not compared."] * bool(missed)


def _bound_by_our_store(result: Result) -> bool:
    share = result.figures.metrics.get("store_cpu_share")
    if share is None or result.diagnosis.bound == "consumer":
        return False
    facts = result.conditions.machine.facts if result.conditions.machine else {}
    cores = float(facts.get("cores", "1").partition(" ")[0])
    # moto is one Python process, and so can use one core, however many there are.
    usable = 1.0 if result.conditions.setting.get("store") == "moto" else cores
    return share.value * cores >= _SATURATED * usable


def circumstances(results: Sequence[Result]) -> list[str]:
    machines = dict.fromkeys(
        result.conditions.machine.name for result in results if result.conditions.machine
    )
    found = [f"Machine class: {', '.join(machines)}"] * bool(machines)
    if other := other_side(results):
        commit = f" ({other.commit})" if other.commit else ""
        ran = any(result.against and result.decision.baseline for result in results)
        how = ", measured in turn with this code" if ran else ""
        found.append(f"The baseline is {other.name}{commit}{how}.")
    if count := sum(map(_needed_no_second_run, results)):
        found.append(inputs.no_second_run(count))
    if packages := dict.fromkeys(
        name for result in results for name in result.changed.other_packages
    ):
        found.append(inputs.of_the_machine(list(packages)))
    if count := sum(map(is_unaffected, results)):
        found.append(inputs.unaffected(count))
    if count := sum(map(_was_replayed, results)):
        found.append(
            f"For {plural(count, 'test')}, the baseline's code ran in turn with this code."
        )
    for kind in ("mock", "logical"):
        if count := sum(result.conditions.accelerator == kind for result in results):
            found.append(f"{plural(count, 'test')} ran on {kind} GPUs, with batches on the CPU.")
    return found


def remark(result: Result) -> str | None:
    """A test that looks slower and passes has no failure to carry its cause."""
    cause = (
        f"it looks slower: {result.diagnosis.cause}"
        if result.diagnosis.cause and not result.ending.failure
        else None
    )
    names = None if result.ending.failure else result.changed.changed_inputs
    changed = f"changed: {inputs.some(names)}" if names else None
    remarks = [
        acceptance(result),
        "the run ended after its rounds and before the test did"
        if result.ending.unfinished
        else None,
        None if result.ending.note == f"skipped ({inputs.UNAFFECTED})" else result.ending.note,
        cause,
        changed,
        f"not ranked, as {result.ranking.note}" if result.ranking and result.ranking.note else None,
        _slower_warm_up(result),
        result.diagnosis.advice,
        result.diagnosis.guessed,
    ]
    return "; ".join(filter(None, remarks)) or None


def tests_by_remark(results: Sequence[Result]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for result in results:
        if text := remark(result):
            found[text].append(result.test)
    return found


def shared_reason(result: Result) -> str | None:
    """Returns its failure without what is particular to the test, if that left it uncompared."""
    if not result.ending.failure or result.decision.verdict not in (None, "inconclusive"):
        return None
    lines = result.ending.failure.splitlines()
    return "\n".join(line for line in lines if not line.startswith(inputs.CHANGED))


def acceptance(result: Result) -> str | None:
    if not (
        result.decision.accepted and result.conditions.rules and result.conditions.rules.accept
    ):
        return None
    return f"accepted up to {result.conditions.rules.accept.bound:.0%}: {result.decision.accepted}"


def _slower_warm_up(result: Result) -> str | None:
    """It is gated only on request, as it varies with what ran before it."""
    found = result.figures.metrics.get(WARM_UP)
    if found and found.baseline and found.value > max(2 * found.baseline, found.baseline + 0.1):
        return (
            f"its warm-up took longer ({WARM_UP}: {number(found.baseline)} → {number(found.value)})"
        )
    return None


def is_unaffected(result: Result) -> bool:
    """Whether --raytrain-affected skipped it."""
    return result.decision.verdict is None and result.changed.changed_inputs == []


def _needed_no_second_run(result: Result) -> bool:
    return bool(
        result.conditions.rules
        and result.conditions.rules.same_inputs
        and result.ending.outcome == "passed"
    )


def _was_replayed(result: Result) -> bool:
    return bool(result.conditions.rules and result.conditions.rules.replayed)


def other_side(results: Sequence[Result]) -> Against | None:
    """Of a whole run. Each replay has one of its own."""
    return next((one.against for one in results if one.against and not _was_replayed(one)), None)


def table(results: Sequence[Result]) -> list[dict[str, str]]:
    """Each test's line, by column. Where units differ, each rate names its own."""
    units = {
        result.figures.unit for result in results if result.figures.rows_per_s is not None
    } or {"rows"}
    heading = f"{units.pop()}/s" if len(units) == 1 else _RATE
    return [_cells(result, plain_text(heading)) for result in results]


def _cells(result: Result, heading: str) -> dict[str, str]:
    unit = f" {result.figures.unit}/s" if heading == _RATE else ""
    change = ""
    if result.decision.change is not None and result.decision.interval is not None:
        change = f"{percent(result.decision.change)} ({span(result.decision.interval)})"
    return {
        heading: ""
        if result.figures.rows_per_s is None
        else number(result.figures.rows_per_s) + unit,
        "adjusted": number(result.decision.adjusted_rows_per_s)
        if result.decision.adjusted_rows_per_s
        else "",
        "baseline": number(result.decision.baseline.rows_per_s) if result.decision.baseline else "",
        "change": change,
        "detects": ""
        if result.ending.detectable_drop is None
        else percent(-result.ending.detectable_drop),
        "starved": explanation.starved(result),
        "bound by": shortened(explanation.bound_by(result), _STAGE_CHARACTERS),
        "verdict": status(result),
    }


def alone(result: Result) -> str:
    """All that there is to say of one test, as plain text."""
    figures = "; ".join(f"{name} {text}" for name, text in table([result])[0].items() if text)
    lines = [plain_text(result.test), figures, remark(result), result.ending.failure]
    return plain_text("\n".join(filter(None, lines)), keep="\n")
