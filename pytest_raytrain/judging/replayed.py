"""Which verdict holds once another side has run, or could not: the stored one or that of pairs."""

from dataclasses import replace

from pytest_raytrain.explain.cause import other_versions
from pytest_raytrain.gate.second_opinion import weigh
from pytest_raytrain.judging.explaining import explain_result
from pytest_raytrain.judging.judged import Judged
from pytest_raytrain.model.figures import with_inputs
from pytest_raytrain.model.result import Result
from pytest_raytrain.report import comparing, inputs
from pytest_raytrain.report.verdict import with_remarks
from pytest_raytrain.results.baselines import StoredBaseline

_FAILING = ("regressed", "changed")


def after_replay(stored: Judged, replayed: Judged, baseline: StoredBaseline) -> Result:
    """`stored` was judged by the baseline's rounds, if those are of this machine class."""
    against = replayed.result.against
    assert against
    if replayed.judgement.by_counts:
        return _with_todays_inputs(against_a_ref(replayed), stored)
    assert replayed.before
    opinion = weigh(stored.before, stored.now, replayed.comparison, replayed.before, stored.rules)
    if opinion.objection:
        return _without_a_second_opinion(
            stored, comparing.objection(opinion, against.name), baseline
        )
    remarks = [comparing.stored_verdict(opinion)] if stored.before else []
    if uncompared := against.uncompared_inputs:
        # The inputs that the old side did get can show a drop, but cannot rule one out.
        if replayed.comparison.verdict not in _FAILING:
            return _without_a_second_opinion(stored, inputs.not_a_comparison(uncompared), baseline)
        remarks.append(inputs.uncompared(uncompared))
    if against.uncompared_dependencies:
        remarks.append(comparing.unfollowed(against.uncompared_dependencies))
    # A baseline without inputs does not say which packages it had, so the summary cannot.
    saved_run, todays_run = baseline.run, stored.now.runs[-1]
    is_upgraded = saved_run.distributions not in (None, todays_run.distributions)
    if is_upgraded and not stored.before and stored.result.changed.changed_inputs is None:
        remarks.append(comparing.uncompared_upgrade(other_versions(saved_run, todays_run)))
    result = _with_todays_inputs(explain_result(replayed), stored)
    return result.ended(note=with_remarks(result.ending.note, remarks))


def _with_todays_inputs(result: Result, stored: Judged) -> Result:
    """A side records no inputs, and `raytrain promote` needs them."""
    assert result.observed.measurement
    measurement = with_inputs(result.observed.measurement, stored.now.runs[-1].inputs)
    return result.but(observed=result.observed.but(measurement=measurement))


def without_replay(stored: Judged, why: str, baseline: StoredBaseline) -> Result:
    return _without_a_second_opinion(stored, comparing.not_replayed(why), baseline)


def _without_a_second_opinion(stored: Judged, remark: str, baseline: StoredBaseline) -> Result:
    """The stored verdict stands. Where there is none, a baseline went unused, and that fails."""
    remarks = [remark, *stored.remarks]
    result = explain_result(replace(stored, remarks=remarks))
    if stored.before or stored.judgement.by_counts:
        return result
    changed = result.changed.changed_inputs
    return _inconclusive(result).ended(
        outcome="failed",
        failure=comparing.uncompared(baseline.key.place, changed, "\n".join(remarks)),
        note=with_remarks(None, remarks),
    )


def against_a_ref(judged: Judged) -> Result:
    """A comparison whose other side used today's version of a change cannot say `ok`."""
    result = explain_result(judged)
    if not (result.against and result.against.uncompared_inputs and result.compared):
        return result
    uncompared, side = result.against.uncompared_inputs, result.against.name
    result = result.ended(note=with_remarks(result.ending.note, [inputs.uncompared(uncompared)]))
    if result.decision.verdict in _FAILING or result.ending.failure:
        return result
    if judged.rules.accept:
        return _inconclusive(result, accepted=judged.rules.accept.reason)
    failure = inputs.uncompared_with_ref(uncompared, side)
    return _inconclusive(result).ended(outcome="failed", failure=failure)


def _inconclusive(result: Result, accepted: str | None = None) -> Result:
    return result.but(decision=result.decision.but(verdict="inconclusive", accepted=accepted))
