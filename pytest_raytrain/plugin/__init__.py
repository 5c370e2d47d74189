"""The pytest entry point.

Every pytest run in the environment loads this, so it imports little and does nothing until a test
asks for one of our fixtures or markers.
"""

from collections.abc import Generator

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


def pytest_addoption(parser: pytest.Parser) -> None:
    options.register(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    yield
    options.translate_short_forms(parser, args)


# First, since a comparison changes options that other plugins act on when they are configured.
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
    config.pluginmanager.register(Hooks(config, settings), "raytrain-hooks")


def _compare(config: pytest.Config, settings: options.Settings) -> options.Settings:
    if config.pluginmanager.has_plugin("xdist"):  # Only one test is measured at a time anyway.
        config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0
    if settings.is_side:
        from pytest_raytrain.plugin.side_worker import SideWorker

        side = SideWorker(config, config.getoption("raytrain_side"))
        config.pluginmanager.register(side, "raytrain-side")
        return side.settings(settings)
    from pytest_raytrain.plugin.side_by_side_hooks import SideBySideHooks

    config.pluginmanager.register(SideBySideHooks(config, settings), "raytrain-comparing")
    return settings
