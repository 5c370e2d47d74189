"""Once a measured test has run: its inputs, its verdict, and whether it needs a second side."""

from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_raytrain.compare import changes
from pytest_raytrain.compare.replays import why_not_unasked
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import second_opinion
from pytest_raytrain.inputs.current import CurrentInputs
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import Key, Run
from pytest_raytrain.plugin.conditions import Outlook, baselines_of
from pytest_raytrain.plugin.input_hooks import recording, unrecorded
from pytest_raytrain.plugin.keys import baseline_key
from pytest_raytrain.plugin.options import SETTINGS, Settings
from pytest_raytrain.plugin.stash import AGAINST, PARTNER, WHY_NO_INPUTS
from pytest_raytrain.plugin.suites import name_without_cuda
from pytest_raytrain.report import inputs as words
from pytest_raytrain.results import baseline_file


class Pending(NamedTuple):
    """A test's outcome waits for a comparison."""

    baseline: Path | None
    """The file to replay. None under --raytrain-against."""
    changes: InputChanges | None


def current_inputs(item: pytest.Item) -> CurrentInputs | str:
    """Or why they are unknown."""
    if (hooks := recording(item.config)) is None:
        return item.config.stash.get(WHY_NO_INPUTS, "a conftest was imported before the plugin")
    try:
        inputs = hooks.of(item)
        with unrecorded(item.config):
            assert inputs.recorded
    except RaytrainError as error:
        return str(error)
    except OSError as error:
        return f"a file could not be read ({error.strerror})"
    return inputs


def changes_since(
    config: pytest.Config, path: Path, run: Run, now: CurrentInputs | str, *, is_own: bool
) -> InputChanges | None:
    """As in `compare.changes`, and None where today's inputs are unknown too."""
    if isinstance(now, str):
        return None
    with unrecorded(config):
        return changes.changes_since(path, run, now, is_own=is_own)


def outlook(item: pytest.Item, key: Key) -> Outlook:
    """Before the rounds, so that none are taken and no profile is made only to be thrown away."""
    config, settings = item.config, item.config.stash[SETTINGS]
    if AGAINST in config.stash or settings.save or settings.extend or settings.disabled:
        return Outlook()
    with unrecorded(config):
        path = baselines_of(config).serving(key, name_without_cuda(item))
        baseline = baseline_file.read(path) if path else None
    if not (path and baseline):
        return Outlook()
    run, is_own = baseline.measurement.runs[-1], path == baselines_of(config).path(key)
    if not run.inputs:
        return Outlook()
    found = changes_since(config, path, run, current_inputs(item), is_own=is_own)
    if found is None:
        return Outlook()
    with unrecorded(config):
        may_be_replayed = not found.is_unchanged and _can_replay(settings, run)
    return Outlook(found.is_unchanged, may_be_replayed)


def earlier_kind(item: pytest.Function) -> str | None:
    """Of the other side's measurement, or else of the baseline that this run is to keep to."""
    config, settings = item.config, item.config.stash[SETTINGS]
    if partner := config.stash.get(PARTNER, None):
        return partner.expected_kind
    if AGAINST in config.stash or settings.save:
        return None
    with unrecorded(config):
        path = baselines_of(config).serving(baseline_key(item), name_without_cuda(item))
        baseline = baseline_file.read(path) if path else None
    return baseline.measurement.kind if baseline else None


def _can_replay(settings: Settings, run: Run) -> bool:
    if settings.replay == "never" or not run.commit:
        return False
    if why_not_unasked(settings.replay, is_attached=bool(settings.address)):
        return False
    try:
        Repository.around(settings.root).commit_of(run.commit)
    except RaytrainError:
        return False
    return True


def decide(item: pytest.Item, test: MeasuredTest) -> Pending | None:
    """The test has passed so far, and has measured."""
    config, inputs = item.config, current_inputs(item)
    with unrecorded(config):
        known = None if isinstance(inputs, str) else inputs
        if known:
            test.note_inputs(known.recorded)
        if AGAINST in config.stash:
            return _against_a_ref(config, test, known)
        return _against_a_baseline(item, test, inputs)


def _against_a_ref(
    config: pytest.Config, test: MeasuredTest, inputs: CurrentInputs | None
) -> Pending | None:
    other = config.stash[AGAINST]
    found = other.changes(inputs) if inputs else None
    if not (found and found.is_unchanged):
        return Pending(None, found)
    test.result = test.result.but(against=other.unstarted)
    test.judge(found, words.same_as_ref(other.name))
    return None


def _against_a_baseline(
    item: pytest.Item, test: MeasuredTest, inputs: CurrentInputs | str
) -> Pending | None:
    config, key, rules = item.config, test.result.key, test.result.rules
    assert rules
    if rules.saving:
        test.judge(None)
        test.remarks_on_a_save = _remarks_on_a_save(inputs)
        return None
    path = baselines_of(config).serving(key, name_without_cuda(item))
    if not (path and (baseline := baseline_file.read(path))):
        test.judge(None)
        return None
    run, is_own = baseline.measurement.runs[-1], path == baselines_of(config).path(key)
    found = changes_since(config, path, run, inputs, is_own=is_own)
    remarks = [words.unknown(inputs)] if isinstance(inputs, str) and run.inputs else []
    if found and found.stand_in:
        remarks.append(words.stand_in(found.stand_in))
    has_same_setting = not is_own and baseline.key.setting == key.setting
    elsewhere = baseline.measurement if has_same_setting else None
    test.judge(found, words.same_as_baseline(baseline.key, key), remarks, elsewhere)
    result, mode = test.result, config.stash[SETTINGS].replay
    saved = result.baseline.measurement if result.baseline else None
    assert result.measurement
    assert result.rules
    if mode == "never" or result.verdict == "changed":
        return None
    is_wanted = second_opinion.is_wanted(saved, result.measurement, result.rules, mode)
    return Pending(path, found) if is_wanted else None


def _remarks_on_a_save(inputs: CurrentInputs | str) -> list[str]:
    if isinstance(inputs, str):
        return [words.unknown(inputs)]
    untracked = inputs.names(inputs.reach.untracked_data)
    return [words.untracked(untracked)] if untracked else []
