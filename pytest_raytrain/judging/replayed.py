"""A test's result once its baseline's code has been replayed, or could not be."""

from pytest_raytrain.explain.cause import other_versions
from pytest_raytrain.gate.second_opinion import weigh
from pytest_raytrain.judging.judged import judged
from pytest_raytrain.model.figures import with_inputs
from pytest_raytrain.model.result import Result
from pytest_raytrain.report import comparing, inputs
from pytest_raytrain.report.verdict import with_remarks
from pytest_raytrain.results.baseline_file import Baseline


def after_replay(stored: Result, replayed: Result, baseline: Baseline) -> Result:
    """`stored` was judged by the baseline's rounds, if those are of this machine class."""
    assert stored.measurement
    assert stored.rules
    assert replayed.against
    before = replayed.baseline and replayed.baseline.measurement
    if not (before and replayed.measurement):
        why = replayed.failure or replayed.note or ""
        return without_replay(stored, why, baseline)
    saved = stored.baseline.measurement if stored.baseline else None
    opinion = weigh(saved, stored.measurement, (before, replayed.measurement), stored.rules)
    if opinion.objection:
        return _standing(stored, comparing.objection(opinion, replayed.against.name))
    was, now = baseline.measurement.runs[-1], stored.measurement.runs[-1]
    remarks = [comparing.stored_verdict(opinion)] if saved else []
    if uncompared := replayed.against.uncompared_inputs:
        # The inputs that the old side did get can show a drop, but cannot rule one out.
        if replayed.verdict not in ("regressed", "changed"):
            return _unsettled(stored, inputs.not_a_comparison(uncompared), baseline)
        remarks.append(inputs.uncompared(uncompared))
    if files := replayed.against.uncompared_dependencies:
        remarks.append(comparing.unfollowed(files))
    # A baseline without inputs does not say which packages it had, so the summary cannot.
    is_upgraded = was.distributions and was.distributions != now.distributions
    if is_upgraded and not saved and stored.changed_inputs is None:
        remarks.append(comparing.uncompared_upgrade(other_versions(was, now)))
    return replayed.but(
        note=with_remarks(replayed.note, remarks),
        measurement=with_inputs(replayed.measurement, now.inputs),
    )


def with_stand_in(result: Result, commit: str) -> Result:
    remark = inputs.stand_in(commit)
    failure = result.failure and f"{result.failure}\n{remark}"
    return result.but(note=with_remarks(result.note, [remark]), failure=failure)


def against_a_ref(result: Result) -> Result:
    """A comparison whose other side used today's version of a change cannot say `ok`."""
    if not (result.against and result.against.uncompared_inputs and result.compared):
        return result
    uncompared, side = result.against.uncompared_inputs, result.against.name
    accept = result.rules.accept if result.rules else None
    result = result.but(note=with_remarks(result.note, [inputs.uncompared(uncompared)]))
    if result.verdict in ("regressed", "changed") or result.failure:
        return result
    if accept:
        return result.but(verdict="inconclusive", accepted=accept.reason)
    failure = inputs.uncompared_with_ref(uncompared, side)
    return result.but(verdict="inconclusive", outcome="failed", failure=failure)


def without_replay(stored: Result, why: str, baseline: Baseline) -> Result:
    return _unsettled(stored, comparing.not_replayed(why), baseline)


def _unsettled(stored: Result, remark: str, baseline: Baseline) -> Result:
    """The stored verdict stands. Where there is none, a baseline went unused, and that fails."""
    if stored.baseline:
        return _standing(stored, remark)
    return stored.but(
        verdict="inconclusive",
        outcome="failed",
        failure=comparing.uncompared(baseline.key.place, stored.changed_inputs, remark),
        note=with_remarks(None, [remark]),
    )


def _standing(stored: Result, remark: str) -> Result:
    assert stored.baseline
    assert stored.measurement
    assert stored.rules
    saved = stored.baseline.measurement
    return judged(stored, saved, stored.measurement, stored.rules, remarks=[remark])
