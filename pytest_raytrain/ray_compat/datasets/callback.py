"""Ray loads this class by its name, and makes one for each execution of a dataset."""

from typing import Any

from pytest_raytrain.ray_compat.datasets.observer import CALLBACKS, begin_run


class Callback(CALLBACKS.base):  # type: ignore[misc,name-defined]
    def __init__(self) -> None:
        self._run, self._listeners = begin_run()

    @CALLBACKS.or_else(None)
    def before_execution_starts(self, executor: Any) -> None:
        self._run.executor = executor if self._listeners else None
        for listener in self._listeners:
            listener.starts(self._run)

    @CALLBACKS.or_else(None)
    def on_execution_step(self, executor: Any) -> None:
        for listener in self._listeners:
            listener.steps(self._run)

    @CALLBACKS.or_else(None)
    def after_execution_succeeds(self, executor: Any) -> None:
        if self._listeners:
            self._run.end()
        for listener in self._listeners:
            listener.ends(self._run)
        self._run.release()

    def after_execution_fails(self, executor: Any, error: BaseException) -> None:
        self._run.has_failed = True
        self.after_execution_succeeds(executor)
