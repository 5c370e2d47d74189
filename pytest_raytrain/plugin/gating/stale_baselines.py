"""Finds the baselines that belong to no collected test.

Such a test may still exist on another machine, under another option, or in another project that
shares the folder. So these baselines are only listed, and the user decides whether to delete them.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.plugin.input_hooks import unrecorded
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.results.baselines import Baselines


def stale_baselines(
    session: pytest.Session, collected: Sequence[pytest.Item], selected: int
) -> list[str]:
    """Returns their paths. A collection that failed, or that selects among its tests, has none."""
    config, settings = session.config, session.config.stash[SETTINGS]
    is_narrowed = selected < len(collected) or any("::" in arg for arg in config.args)
    if is_narrowed or session.testsfailed or config.getoption("lf", False):
        return []
    files_with_tests = {path.resolve() for path in {item.path for item in collected}}
    places = [(config.invocation_params.dir / arg).resolve() for arg in config.args]

    def was_searched(test_file: Path) -> bool:
        # A file that exists and gave no test may have been ignored, or may have skipped itself.
        if os.path.lexists(test_file):
            return test_file.resolve() in files_with_tests
        return any(map(test_file.resolve().is_relative_to, places))

    in_files, named = [], []
    with unrecorded(config):
        for path, baseline in Baselines(settings.baselines).of_other_tests(map(key_of, collected)):
            # A suite has other cases at another scale, so no one run collects them all.
            if "scale" in baseline.key.setting:
                continue
            test_file = baseline.key.test.partition("::")[0]
            if not test_file.endswith(".py"):
                named.append(path)
            elif was_searched(settings.root / test_file):
                in_files.append(path)
        # A test whose marker has a name= could be in any file.
        if named and not _covers_the_project(config, files_with_tests):
            named = []
    return [os.path.relpath(path, config.invocation_params.dir) for path in in_files + named]


def _covers_the_project(config: pytest.Config, files_with_tests: set[Path]) -> bool:
    """Returns whether pytest collected tests from every test file of the project."""
    try:
        files = Project(config.stash[SETTINGS].root).files
    except (RaytrainError, OSError):
        return False
    patterns = config.getini("python_files")
    return all(path in files_with_tests for path in files if any(map(path.match, patterns)))
