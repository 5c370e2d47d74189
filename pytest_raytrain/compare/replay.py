"""When a baseline's code is run beside the working tree, and what that decides. Pure."""

from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison, compare
from pytest_raytrain.gate.explanation import other_versions
from pytest_raytrain.gate.judge import broken_limits
from pytest_raytrain.gate.model import Run
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import percent, span

_UNSETTLED = ("regressed", "inconclusive")


def is_wanted(stored: Result, mode: str) -> bool:
    """Given that the test has a baseline, if only for another machine class."""
    rules, now = stored.rules, stored.measurement
    if mode == "never" or not (stored.verdict and rules and now) or rules.saving:
        return False
    # Neither is a matter of the machine's noise, so a second opinion could only hide it.
    if _comparison(stored).differences or any(broken_limits(now, rules)):
        return False
    unsettled = stored.verdict in _UNSETTLED and not stored.accepted
    return mode == "always" or not stored.baseline or unsettled


def decided(stored: Result, replayed: Result, saved: Run) -> Result:
    """`saved` is the baseline's latest run."""
    assert stored.measurement
    assert replayed.against
    was = f"the stored rounds gave {_summary(stored)}" if stored.baseline else None
    libraries = _other_libraries(saved, stored.measurement.runs[-1])
    if replayed.verdict in ("regressed", "changed"):
        return _with_note(replayed, was)
    beside = f"Beside {replayed.against.name} it is {_summary(replayed)}"
    before, now = _comparison(stored).changes, _comparison(replayed).changes
    regressed = [name for name, one in before.items() if one.verdict == "regressed"]
    if not all(_refutes(now.get(name), before[name]) for name in regressed):
        return standing(stored, f"{beside}, which does not rule out this drop.")
    if libraries and (regressed or any(one.beyond_tolerance for one in before.values())):
        return standing(
            stored, f"{beside}, so the code does not explain the drop; but {libraries}."
        )
    return _with_note(replayed, was, libraries and f"an upgrade was not compared, and {libraries}")


def standing(stored: Result, why: str, details: str = "") -> Result:
    """The stored verdict stands. Only a test that fails has room for the `details`."""
    if stored.failure:
        stored = stored.but(failure="\n".join(filter(None, [stored.failure, why, details])))
    return _with_note(stored, why[0].lower() + why[1:].removesuffix("."))


def _refutes(replayed: Change | None, stored: Change) -> bool:
    if replayed is None or replayed.verdict == "new":
        return False
    if replayed.verdict != "inconclusive":
        return True
    if replayed.interval is None or stored.change is None or replayed.beyond_tolerance:
        return False
    return replayed.interval[0] > (stored.overruled or stored.change)


def _other_libraries(saved: Run, now: Run) -> str | None:
    """Both sides of a replay run in today's environment."""
    if saved.distributions and saved.distributions == now.distributions:
        return None
    if versions := ", ".join(other_versions(saved, now)):
        return f"the installed packages are not the baseline's ({versions})"
    if saved.distributions:
        return (
            "the installed packages are not the baseline's, in one whose version it does not list"
        )
    return "the baseline is too old to say which packages were installed"


def _comparison(result: Result) -> Comparison:
    assert result.measurement
    assert result.rules
    before = result.baseline.measurement if result.baseline else None
    return compare(before, result.measurement, result.rules)


def _summary(result: Result) -> str:
    if result.change is None or result.interval is None:
        return str(result.verdict)
    return f"{result.verdict} at {percent(result.change)} ({span(result.interval)})"


def _with_note(result: Result, *notes: str | None) -> Result:
    return result.but(note="; ".join(filter(None, [result.note, *notes])) or None)
