"""Finding the baselines whose test is gone."""

import os
from collections.abc import Collection, Sequence

import pytest

from pytest_raytrain.gate.baselines import Baselines
from pytest_raytrain.plugin.marker import file_key
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.suites import suite_setting


def gone_baselines(
    session: pytest.Session, collected: Sequence[pytest.Item], tests: Collection[str], selected: int
) -> list[str]:
    """Only what a run of everything can be sure of: a listed file is one the user will delete."""
    config, settings = session.config, session.config.stash[SETTINGS]
    narrowed = selected < len(collected) or any("::" in arg for arg in config.args)
    if narrowed or session.testsfailed or config.getoption("lf", False):
        return []
    files = {file_key(item.path, config) for item in collected}
    folders = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
    everything = not config.getoption("ignore") and not config.getoption("ignore_glob")
    everything &= settings.root.resolve() in folders
    # A suite's ids depend on its scale, its overrides and the kind of cluster.
    suites = [setting for item in collected if (setting := suite_setting(item))]
    gone = []
    for path, key in Baselines(settings.baselines).stored():
        file, separator, _ = key.test.partition("::")
        if key.test in tests:
            continue
        if "scale" in key.setting:
            own = {name: key.setting[name] for name in ("scale", "set") if name in key.setting}
            cluster = key.setting.get("cluster", settings.cluster).removesuffix("-attached")
            if file in files and (own not in suites or cluster != settings.cluster):
                continue
        if separator:
            source = (settings.root / file).resolve()
            covered = any(source.is_relative_to(folder) for folder in folders)
            is_gone = file in files or (
                covered and not source.exists() and "scale" not in key.setting
            )
        else:
            is_gone = everything
        if is_gone:
            gone.append(os.path.relpath(path, config.invocation_params.dir))
    return gone
