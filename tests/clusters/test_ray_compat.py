"""Ray's private names are where we look for them, and one that moves costs only its feature."""

import logging
import shlex

import pytest
import ray

from pytest_raytrain.ray_compat.feature import Feature

# Each feature in turn would take a cluster of its own. These can all be lost at once.
MOVED = """
import pytest, ray.data
from pytest_raytrain.ray_compat import core, data
from pytest_raytrain.ray_compat.datasets import timings

for feature in (core.ACTORS, core.SPILLING, core.REQUESTS, data.PIPELINES, timings.OPERATORS):
    feature.names["moved"] = "ray._private.no_such_module:name"

@pytest.mark.throughput(max_rounds=1)
def test_it(throughput, ray_cluster):
    throughput.ingest(lambda: ray.data.from_items([1, 2]).iter_batches())
"""


@pytest.fixture
def _own_log(monkeypatch):
    """Or the losses that these tests make up would count as real ones."""
    monkeypatch.setattr("pytest_raytrain.ray_compat.feature._log", logging.getLogger("made_up"))


@pytest.mark.usefixtures("_own_log")
@pytest.mark.parametrize("name", ["ray._private.gone:x", "ray._private.state:gone"])
def test_a_name_that_has_moved_gives_one_warning_and_the_fallback(name, caplog):
    feature = Feature("a figure", here="ray:init", gone=name)
    figure = feature.or_else("unknown")(lambda: feature.gone())
    plain = ray.init
    with feature.set_to("here", None):
        assert (figure(), figure(), ray.init) == ("unknown", "unknown", plain)
    (warning,) = caplog.messages
    assert f"does without a figure: it has no {name.replace(':', '.')}" in warning


@pytest.mark.usefixtures("_own_log")
@pytest.mark.parametrize(("error", "warnings"), [(AttributeError, 1), (TimeoutError, 0)])
def test_a_field_that_has_moved_warns_and_a_busy_cluster_is_only_logged(
    error, warnings, caplog, monkeypatch
):
    @Feature("a figure").or_else(None)
    def figure():
        raise error("the cause")

    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    with caplog.at_level(logging.DEBUG):
        assert [figure(), figure()] == [None, None]
    levels = [record.levelname for record in caplog.records]
    assert (levels.count("DEBUG"), levels.count("WARNING")) == (2, warnings)


@pytest.mark.usefixtures("_own_log")
def test_a_function_is_patched_once_and_a_hook_that_fails_costs_the_call_nothing(caplog):
    feature, plain, calls = Feature("a figure", join="shlex:join"), shlex.join, []

    def before(plain, words):
        return words.moved

    def after(plain, words):
        calls.append(plain(words))
        return words.moved

    with feature.around("join", before):
        patched = shlex.join
        with feature.around("join", after):
            assert (shlex.join(["a", "b"]), shlex.join, calls) == ("a b", patched, ["a b"])
            with pytest.raises(TypeError):
                shlex.join(None)
    assert (shlex.join, len(caplog.messages)) == (plain, 1)


def test_a_test_is_still_measured_and_the_summary_names_what_was_lost(project):
    project.write("test_it.py", MOVED)
    done = project.run("-n", "1", "-W", "error::UserWarning")
    assert (done.status, done.result["rows"]) == (0, 2)
    assert "spilled_bytes" not in done.result["metrics"]
    assert "fetch" in done.result["stages"]
    assert done.text.count("and the metric spilled_bytes: it has no ray._private.no_") == 1
