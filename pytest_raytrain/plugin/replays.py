"""--raytrain-replay: a second opinion on one test, from its baseline's own code."""

from functools import partial

import pytest

from pytest_raytrain.compare import replay
from pytest_raytrain.compare.baseline_code import baseline_code
from pytest_raytrain.compare.paired_runs import PairedRuns
from pytest_raytrain.compare.repository import Repository
from pytest_raytrain.compare.side_process import SidePair
from pytest_raytrain.compare.sides import SideBySide
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.marker import blank_result, file_key, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.progress import show_progress
from pytest_raytrain.plugin.side_setup import SideSetup
from pytest_raytrain.plugin.time_limit import without_time_limit
from pytest_raytrain.results.baselines import Baselines
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import short_commit


class Replays:
    def __init__(self, config: pytest.Config) -> None:
        """Before any fixture has changed the environment."""
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._setup = SideSetup(config)
        self._sides: dict[str, SidePair] = {}

    def settle(self, item: pytest.Item, stored: Result) -> Result:
        """`stored` was judged by the baseline's rounds, if this machine class has any."""
        if not replay.is_wanted(stored, self._settings.replay):
            return stored
        if not (found := Baselines(self._settings.baselines).of_any_machine(stored.key)):
            return stored
        path, saved = found
        try:
            commit = baseline_code(Repository.around(self._settings.root), path, saved)
        except RaytrainError as error:
            return replay.standing(stored, f"The baseline's code was not replayed. {error}")
        try:
            with without_time_limit(item):
                replayed = self._compare(item, commit)
        except RaytrainError as error:
            details = str(error)
        else:
            if replayed.baseline:
                return replay.decided(stored, replayed, saved)
            details = replayed.failure or replayed.note or ""
        why = (
            "The baseline's code could not be compared with this test. To see why, run it with "
            f"--raytrain-against={short_commit(commit)}."
        )
        return replay.standing(stored, why, details)

    def _compare(self, item: pytest.Item, commit: str) -> Result:
        if commit not in self._sides:
            self._sides[commit] = self._setup.prepare(f"commit {short_commit(commit)}", commit)
        file = file_key(item.path, self._config)
        test = PairedRuns(blank_result(item), file, replayed=True, accept=rules_of(item).accept)
        show = partial(show_progress, self._config)
        try:
            return SideBySide(self._sides[commit], [test], show).result(test)
        finally:
            show("")
