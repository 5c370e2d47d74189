"""--raytrain-affected: skipping the tests whose inputs are their baseline's, before any setup."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_raytrain.compare.changes import changes_since
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.current import CurrentInputs, InputsUnknown
from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import Key, Machine
from pytest_raytrain.plugin.gating.conditions import baselines_of
from pytest_raytrain.plugin.gating.keys import expected_setting, machine_name
from pytest_raytrain.plugin.input_hooks import current_inputs, unrecorded
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import AGAINST, UNAFFECTED
from pytest_raytrain.plugin.suites import name_without_cuda
from pytest_raytrain.report import inputs as words
from pytest_raytrain.report.verdict import with_remarks


def skip_unaffected(items: Sequence[pytest.Item]) -> None:
    # Before any of them has run, the tests of one file have reached the same.
    by_file: dict[Path, CurrentInputs | None] = {}
    for item in filter(is_measured, items):
        assert isinstance(item, pytest.Function)
        if item.path not in by_file:
            try:
                by_file[item.path] = current_inputs(item)
            except InputsUnknown:
                by_file[item.path] = None
        if (inputs := by_file[item.path]) is None:
            continue
        try:
            changes = _if_unaffected(item, inputs)
        except RaytrainError:
            continue  # The test runs, and fails with that error.
        if changes is not None:
            remarks = [words.stand_in(changes.stand_in)] if changes.stand_in else []
            reason = with_remarks(words.UNAFFECTED, remarks)
            item.add_marker(pytest.mark.skip(reason=reason or ""))
            item.stash[UNAFFECTED] = words.unpinned(changes)


def _if_unaffected(item: pytest.Function, inputs: CurrentInputs) -> InputChanges | None:
    """Returns what git and the packages say of a test that may be skipped, and otherwise None."""
    config, setting = item.config, expected_setting(item)
    if setting is None:
        return None
    machine = Machine(name=config.stash[SETTINGS].machine or machine_name(local_facts()))
    key = Key(test=key_of(item), machine=machine, setting=setting)
    changes = None
    for baseline in baselines_of(config).that_may_serve(key, name_without_cuda(item)):
        run, is_own = baseline.run, baseline.is_own
        if run.inputs is None:
            return None
        with unrecorded(config):
            changes = changes_since(baseline.path, run, inputs, is_own=is_own)
        # Other packages are no change, but this machine's rounds can show what they cost.
        if not (changes and changes.is_unchanged) or (is_own and changes.unpinned):
            return None
        # A change that comes with its own new baseline still differs from the ref.
        if AGAINST in config.stash:
            from_ref = config.stash[AGAINST].changes(inputs, run.inputs.files)
            if not (from_ref and from_ref.is_unchanged):
                return None
    return changes
