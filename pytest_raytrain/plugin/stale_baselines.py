"""Finding the baselines whose test is gone."""

import functools
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import pytest

from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.measurement import Key
from pytest_raytrain.plugin.marker import file_key, key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.results.baselines import Baselines


def stale_baselines(
    session: pytest.Session,
    collected: Sequence[pytest.Item],
    tests: Collection[str],
    selected: int,
    *,
    left_out: Sequence[Path] | None,
) -> list[str]:
    """Only what a run of everything can be sure of: a listed file is one the user will delete.

    `left_out` is what pytest did not look into, or None if it skipped a file whole.
    """
    config, settings = session.config, session.config.stash[SETTINGS]
    narrowed = selected < len(collected) or any("::" in arg for arg in config.args)
    if narrowed or session.testsfailed or config.getoption("lf", False):
        return []
    files = {file_key(item.path, config) for item in collected}
    functions = {test.partition("[")[0] for test in tests}
    folders = [(config.invocation_params.dir / arg).resolve() for arg in config.args]

    @functools.cache
    def ran_everything() -> bool:
        """A test with a name= could be in any file."""
        patterns = config.getini("python_files")
        return (
            settings.root.resolve() in folders
            and left_out is not None
            and not any(_may_hold_tests(path, patterns) for path in left_out)
        )

    here = local_facts()

    def is_gone(key: Key) -> bool:
        if key.test in tests:
            return False
        if key.test.partition("[")[0] in functions:
            # Parameters may depend on the machine, and a suite's on its scale and overrides.
            return key.machine.facts == here and "scale" not in key.setting
        file, separator, _ = key.test.partition("::")
        if not separator:
            return ran_everything()
        source = (settings.root / file).resolve()
        # The bundled suite's file may be in the installed package instead.
        deleted = not source.exists() and "scale" not in key.setting
        return file in files or (deleted and any(map(source.is_relative_to, folders)))

    return [
        os.path.relpath(path, config.invocation_params.dir)
        for path, baseline in Baselines(settings.baselines).stored()
        if is_gone(baseline.key)
    ]


def write_listing(
    path: Path,
    session: pytest.Session,
    collected: Sequence[pytest.Item],
    measured: Sequence[pytest.Item],
    selected: int,
    left_out: Sequence[Path] | None,
) -> None:
    """For `raytrain baselines --prune`."""
    tests = set(map(key_of, measured))
    path.write_text(
        json.dumps(stale_baselines(session, collected, tests, selected, left_out=left_out))
    )


def _may_hold_tests(path: Path, patterns: Sequence[str]) -> bool:
    if not path.is_dir():
        return path.suffix == ".py"
    if path.name.startswith(".") or (path / "pyvenv.cfg").exists():
        return False
    return any(found for pattern in patterns for found in path.rglob(pattern))
