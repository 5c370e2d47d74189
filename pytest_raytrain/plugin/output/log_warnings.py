"""Puts the plugin's logged warnings into the summary, as pytest shows a log only on a failure."""

import logging
import warnings

import pytest


class LogWarnings(logging.Handler):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(logging.WARNING)
        self._config = config
        logger = logging.getLogger("pytest_raytrain")
        logger.addHandler(self)
        config.add_cleanup(lambda: logger.removeHandler(self))

    def emit(self, record: logging.LogRecord) -> None:
        # With `filterwarnings = error`, warnings.warn would turn this into a failure.
        warning = warnings.WarningMessage(
            UserWarning(record.getMessage()), UserWarning, record.name, 0
        )
        self._config.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": warning, "when": "runtest", "nodeid": "", "location": None}
        )
