"""The pytest entry point.

Every pytest run in the environment loads this, so it imports little and does nothing until a test
asks for one of our fixtures or markers.
"""

import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_raytrain.plugin import options
from pytest_raytrain.plugin.fixtures import (  # noqa: F401
    _raytrain_checkpoints,
    _raytrain_connect,
    _raytrain_connection,
    _raytrain_pool,
    _raytrain_store,
    _raytrain_throughput,
    _raytrain_trainers,
    image_corpus,
    make_trainer,
    proxied_s3_store,
    ray_a100_cluster,
    ray_cluster,
    ray_cpu_cluster,
    ray_gpu_cluster,
    ray_mock_gpu_cluster,
    run_on_workers,
    s3_store,
    throughput,
    train_faults,
)
from pytest_raytrain.plugin.hooks import Hooks
from pytest_raytrain.plugin.stash import STARTING_ENV


def pytest_addoption(parser: pytest.Parser) -> None:
    options.register(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    early_config.stash[STARTING_ENV] = _starting_environment(early_config)
    if sys.platform == "linux" and options.may_need_inputs(early_config):
        from pytest_raytrain.plugin.input_hooks import start_recording

        start_recording(early_config)
    yield
    options.translate_short_forms(parser, args)


# This runs first, since a comparison changes options that other plugins read in this hook.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "throughput(tolerance=, min_rows_per_s=, min_rounds=, max_rounds=, name=, metrics=): "
        "how pytest-raytrain gates this test.",
    )
    config.addinivalue_line(
        "markers", "raytrain_suite(suite): run this test once for each `case` of a Suite."
    )
    settings = options.read(config)
    if settings.is_side or settings.against or settings.against_python:
        settings = _compare(config, settings)
    config.stash[options.SETTINGS] = settings
    # A conftest may have loaded this plugin, too late for the hook above.
    if STARTING_ENV not in config.stash:
        config.stash[STARTING_ENV] = _starting_environment(config)
    config.pluginmanager.register(Hooks(config, settings), "raytrain-hooks")


def _starting_environment(config: pytest.Config) -> dict[str, str]:
    """Returns the variables from before the project's code ran, which is all that a side gets."""
    is_pytest = "pytest" in Path(sys.argv[0]).parts[-2:]
    is_this_run = list(config.invocation_params.args) == sys.argv[1:]
    variables = dict(os.environ)
    # A plugin of the project may have been imported already, which the kernel's copy has not seen.
    # But what a program sets before it calls `pytest.main` is meant for the whole run.
    if is_pytest and is_this_run and sys.platform == "linux":
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    return {name: text for name, text in variables.items() if not name.startswith("PYTEST_XDIST_")}


def _compare(config: pytest.Config, settings: options.Settings) -> options.Settings:
    if config.pluginmanager.has_plugin("xdist"):  # Only one test is measured at a time anyway.
        config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0
    if settings.is_side:
        from pytest_raytrain.plugin.comparing.side_worker import SideWorker

        side = SideWorker(config, config.getoption("raytrain_side"))
        config.pluginmanager.register(side, "raytrain-side")
        return side.settings(settings)
    from pytest_raytrain.plugin.input_hooks import unrecorded

    with unrecorded(config):
        from pytest_raytrain.plugin.comparing.against_hooks import AgainstHooks

    config.pluginmanager.register(AgainstHooks(), "raytrain-comparing")
    return settings
