"""What happened in a comparison or a replay, in words."""

from collections.abc import Mapping, Sequence

from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.second_opinion import SecondOpinion
from pytest_raytrain.model.findings import Conflict, Missing
from pytest_raytrain.report.cause import upgrades
from pytest_raytrain.report.inputs import changed_line
from pytest_raytrain.report.verdict import difference_text
from pytest_raytrain.text import percent, plural, span

_TRUST = "To run it all the same, pass --raytrain-replay=trusted."
AGAIN = "again, as the verdict is not settled. --raytrain-budget limits the time."
NO_RIVAL = "no other case could be compared with it"


def advice(*, is_copy: bool, has_own_python: bool, unasked: bool) -> str:
    """Returns what the user can do about a failure on the other side."""
    sentences = []
    if is_copy:
        sentences.append(
            "Its copy has the files that git tracks there, and those that it does not track here. "
            "If it needs a build of its own, set raytrain_prepare. If it needs other packages than "
            "it got, install them apart and pass --raytrain-against-python."
        )
    if has_own_python:
        sentences.append(
            "That environment needs this release of pytest-raytrain, and all that the tests use."
        )
    if unasked:
        sentences.append(
            "A replay that was not asked for writes only in its own copy, its temporary folder, "
            "your cache and the files that today's test writes. To let it write elsewhere, pass "
            "--raytrain-replay=trusted."
        )
    return " ".join(sentences)


def not_ranked(missing: Missing | None, spent_budget_s: float | None) -> str:
    if missing is None:
        return f"the budget of {spent_budget_s:g} s ran out" if spent_budget_s else NO_RIVAL
    last_line = missing.detail.strip().rpartition("\n")[2][:200]
    return f"it or the leader gave no measurement in turns ({last_line or missing.reason})"


def whole_runs(conflict: Conflict) -> str:
    return f"Compared in whole runs, as {_conflict_text(conflict)}."


def _conflict_text(conflict: Conflict) -> str:
    side, detail = conflict.side, conflict.detail
    text = {
        "gpu": "the two sides do not fit on the GPU together",
        "gpu memory": "the test gates the memory of a GPU that both sides would use",
        "memory": "the two sides do not fit in memory together",
        "ways": "the two sides measure in different ways",
        "fed": f"{side} is connected to {detail}, which a suspension does not stop",
        "stuck": f"{detail} while the other side was alive",
        "failed": f"it failed on {side} while both sides were alive",
        "own timing": f"the test times {detail} itself, which would count the other's turns",
        "unconfined": "this kernel or container lacks Landlock, which keeps the sides' files apart",
    }[conflict.reason]
    first_line = detail.strip().partition("\n")[0][:200]
    return f"{text} ({first_line})" if conflict.reason == "failed" and first_line else text


def unsettled(budget_s: float) -> str:
    return f"The budget of {budget_s:g} s ran out before this verdict was settled."


def beyond_the_budget(budget_s: float, conflict: Conflict | None) -> str:
    text = (
        f"The budget of {budget_s:g} s ran out before this test was compared. Raise "
        "--raytrain-budget, or select fewer tests."
    )
    return f"{text}\nIt needs whole runs, as {_conflict_text(conflict)}." if conflict else text


def progress(test: str, so_far: Change | None) -> str:
    """The figures come first, as a terminal may cut off the end of the line."""
    if so_far is None or so_far.interval is None:
        return f"starting {test}"
    return f"{plural(so_far.samples, 'pair')}: {_figures(so_far)}, in {test}"


def stuck(side: str, seconds: float) -> str:
    return f"{side} got no further in {seconds:.0f} s"


def ending(status: int | None, log: str) -> str:
    """A side that was given up has no status."""
    return f"was stopped, as {log}." if status is None else f"ended with status {status}:\n{log}"


def did_not_start(side: str, how_it_ended: str, remedy: str) -> str:
    return f"pytest could not run on {side}, and {how_it_ended}\n{remedy}"


def strays(side: str, modules: Sequence[str]) -> str:
    return (
        f"The run on {side} imported {', '.join(modules[:5])} from another checkout, so it did not "
        "measure its own code. Look for an absolute path in sys.path, or for a module that only "
        "the working tree has."
    )


def unconfined(where: str) -> str:
    return f"Old code cannot be kept from changing your files and servers {where}. {_TRUST}"


def connects_to(server: str) -> str:
    return (
        f"The test connects to {server}, where a server runs that pytest did not start. Old code "
        f"could change what that holds.\n{_TRUST}"
    )


def unfollowed(files: Sequence[str]) -> str:
    return (
        f"The other side has a different {', '.join(files[:5])}, but both ran in this environment, "
        "so an upgrade was not compared."
    )


def same_reason(first_test: str) -> str:
    return f"This test failed for the same reason as {first_test}."


def missing_note(missing: Missing) -> str:
    if missing.reason == "absent":
        return f"{missing.side} has no such test"
    if missing.reason == "skipped":
        return missing.detail if missing.is_ours else f"on {missing.side} it is {missing.detail}"
    return "failed before the gate" if missing.is_ours else f"failed on {missing.side}"


def missing_failure(missing: Missing) -> str | None:
    if missing.reason == "server":
        return connects_to(missing.detail)
    if missing.reason != "failed":
        return None
    why = missing.detail or "It was skipped or not collected. Does its id change from run to run?"
    if missing.is_ours:
        return why
    head = f"This test could not be compared, as it did not pass on {missing.side}."
    return f"{head}\n\n{why}\n\n{missing.advice}"


def not_replayed(why: str) -> str:
    return f"The baseline's code was not replayed. {why}"


def uncompared(place: str, changed: Sequence[str] | None, remark: str) -> str:
    head = f"This test's baseline is from another machine or cluster ({place}), and could not be "
    remedy = (
        "To gate this one by its own rounds, run with --raytrain-save and commit the baseline. To "
        "pass such tests as new, use --raytrain-replay=never."
    )
    lines = [f"{head}compared.", changed_line(changed) if changed else "", remark, remedy]
    return "\n".join(line for line in lines if line)


def stored_verdict(opinion: SecondOpinion) -> str:
    return f"The stored rounds gave {_summary(opinion.stored)}."


def uncompared_upgrade(versions: Mapping[str, tuple[str, str]]) -> str:
    which = ", ".join(upgrades(versions)) or "in one whose version the baseline does not list"
    return f"An upgrade was not compared: the installed packages are not the baseline's ({which})."


def objection(opinion: SecondOpinion, side: str) -> str:
    """Says why the stored verdict stands in spite of a replay."""
    beside = f"Beside {side} it is {_summary(opinion.replayed)}"
    if opinion.objection == "unrefuted":
        return f"{beside}, which does not rule out this drop."
    assert opinion.reproduction
    change = opinion.reproduction.changes[opinion.unreproduced]
    what = f"its stored {opinion.unreproduced or 'rate'} ({_figures(change)})"
    if opinion.reproduction.differences:
        what = f"its work ({'; '.join(map(difference_text, opinion.reproduction.differences))})"
    return (
        f"{beside}, but that code no longer gives {what}, so the replay does not count. Look "
        "outside the repository: at data, a variable, a server or an installed package."
    )


def _figures(change: Change) -> str:
    if change.change is None or change.interval is None:
        return change.verdict
    return f"{percent(change.change)}, {span(change.interval)}"


def _summary(comparison: Comparison) -> str:
    throughput = comparison.throughput
    if throughput.change is None or throughput.interval is None:
        return comparison.verdict
    return f"{comparison.verdict} at {percent(throughput.change)} ({span(throughput.interval)})"
