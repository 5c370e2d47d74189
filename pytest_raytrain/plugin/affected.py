"""--raytrain-affected: skipping the tests whose inputs are their baseline's, before any setup."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.current import CurrentInputs
from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import Key, Machine
from pytest_raytrain.plugin.conditions import baselines_of
from pytest_raytrain.plugin.keys import expected_setting, machine_name
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import AGAINST, IS_UNAFFECTED
from pytest_raytrain.plugin.suites import name_without_cuda
from pytest_raytrain.plugin.verdicts import changes_since, current_inputs
from pytest_raytrain.report.inputs import UNAFFECTED
from pytest_raytrain.results import baseline_file


def skip_unaffected(items: Sequence[pytest.Item]) -> None:
    # Before any of them has run, the tests of one file have reached the same.
    by_file: dict[Path, CurrentInputs | str] = {}
    for item in filter(is_measured, items):
        assert isinstance(item, pytest.Function)
        if item.path not in by_file:
            by_file[item.path] = current_inputs(item)
        try:
            if _is_unaffected(item, by_file[item.path]):
                item.add_marker(pytest.mark.skip(reason=UNAFFECTED))
                item.stash[IS_UNAFFECTED] = True
        except RaytrainError:
            continue  # The test runs, and fails with that error.


def _is_unaffected(item: pytest.Function, inputs: CurrentInputs | str) -> bool:
    config, setting = item.config, expected_setting(item)
    if setting is None or isinstance(inputs, str):
        return False
    machine = Machine(name=config.stash[SETTINGS].machine or machine_name(local_facts()))
    key = Key(test=key_of(item), machine=machine, setting=setting)
    paths = baselines_of(config).that_may_serve(key, name_without_cuda(item))
    for baseline in map(baseline_file.read, paths):
        run = baseline.measurement.runs[-1] if baseline else None
        if not (run and run.inputs) or changes_since(config, run, inputs) != InputChanges():
            return False
        # A change that comes with its own new baseline still differs from the ref.
        if AGAINST in config.stash and config.stash[AGAINST].touches(inputs, run.inputs):
            return False
    return bool(paths)
