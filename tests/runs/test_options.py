"""Options, ini keys, and what a run that does not use us pays."""

import os
import subprocess

import pytest
import torch

from pytest_raytrain.plugin.options import SETTINGS


@pytest.fixture
def settings(pytester):
    return lambda *args: pytester.parseconfigure(*args).stash[SETTINGS]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--raytrain-tolerance=10", "such as 0.1"),
        ("--raytrain-tolerance=nan", "such as 0.1"),
        ("--raytrain-cluster=tpu", "not one of cpu, gpu"),
        ("--raytrain-fail-on=new,slow", "'slow' is not one of"),
        ("--raytrain-timeout=0", "positive number"),
        ("--raytrain-s3=localhost:9000", "http"),
        ("--raytrain-address=ray://head:10001", "Ray Client"),
        ("--raytrain-address=head", "HOST:PORT"),
        ("--raytrain-set batches", "KEY=VALUE"),
        ("--raytrain-storage=s3://bucket", "Say which store"),
        ("--raytrain-images=s3://bucket", "Say which store"),
        ("--raytrain-save --raytrain-extend", "Choose one"),
        ("--raytrain-against=main --raytrain-save", "store nothing"),
        ("--raytrain-against=", "the value is empty"),
        ("--benchmark-disable --raytrain-save", "measures nothing"),
        ("--benchmark-disable --raytrain-fail-on=new", "measures nothing"),
    ],
)
def test_bad_options_are_usage_errors(settings, args, message):
    with pytest.raises(pytest.UsageError, match=message):
        settings(*args.split())


def test_the_deadline_follows_the_scale_unless_it_is_given(settings):
    scales = [f"--raytrain-scale={scale}" for scale in ("small", "standard", "full")]
    assert [settings(scale).timeout_s for scale in scales] == [600, 3600, 7200]
    assert settings(scales[2], "--raytrain-timeout=5").timeout_s == 5


def test_an_option_overrides_its_ini_key_even_with_zero(pytester, settings):
    pytester.makeini("[pytest]\nraytrain_tolerance = 15%\nraytrain_set =\n  a=1\n  b=2\n")
    assert settings().tolerance == 0.15
    found = settings("--raytrain-tolerance=0", "--raytrain-set", "b=3")
    assert (found.tolerance, found.overrides) == (0, {"a": "1", "b": "3"})


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_toml_numbers_need_no_quotes(pytester, settings, table):
    if table == "tool.pytest" and pytest.version_tuple < (9, 2):
        pytest.skip("this table takes our numbers from pytest 9.2")
    pytester.makepyprojecttoml(
        f'[{table}]\nraytrain_tolerance = 0.2\nraytrain_timeout = 5\nraytrain_fail_on = "new"'
    )
    found = settings()
    assert (found.tolerance, found.timeout_s, found.fail_on) == (0.2, 5, {"new"})


def test_an_ini_path_is_relative_to_its_file(pytester, settings, monkeypatch):
    pytester.makeini("[pytest]\nraytrain_baselines = perf/base\n")
    monkeypatch.chdir(pytester.mkdir("sub"))
    assert settings().baselines == pytester.path / "perf/base"


def test_the_short_forms_yield_to_the_hosts_own(pytester, settings):
    assert settings("--mock-gpu").cluster == "mock-gpu"
    pytester.makeconftest(
        "def pytest_addoption(parser): parser.addoption('--gpu', action='store_true')"
    )
    assert settings("--gpu").cluster == "cpu"


def test_an_unwritable_report_is_refused_before_the_run(project):
    done = project.run("--raytrain-json=pytest.ini/out.json")
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "cannot write" in done.text
    os.mkfifo(project.path / "pipe")
    assert "not an ordinary file" in project.run("--raytrain-json=pipe").text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_a_device_gpu_is_a_usage_error_and_the_fixture_skips(project):
    project.write("test_it.py", "def test_it(ray_gpu_cluster): pass")
    done = project.run("--gpu")
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "use --mock-gpu" in done.text
    done = project.run("-rs")
    assert "1 skipped" in done.text
    assert "finds no CUDA device" in done.text


def test_a_run_that_does_not_use_us_loads_nothing_and_writes_nothing(project, tmp_path):
    project.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            heavy = {"ray", "torch", "numpy", "scipy", "pydantic", "boto3", "pyarrow", "PIL"}
            heavy |= {"matplotlib", "jinja2"}
            print("loaded:", sorted(heavy & set(sys.modules)))
        """,
    )
    project.write("test_it.py", "def test_it(): pass\ndef test_left_out(throughput): pass")
    project.write("pytest.ini", "[pytest]\naddopts = -k 'not left_out'")
    env = {"PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    # Whatever pytest and pytest-benchmark leave by themselves.
    subprocess.run(project.command("-p", "no:raytrain"), env=env, capture_output=True, check=True)
    before = set(project.path.rglob("*"))
    for options in ([], ["-n", "2"]):
        done = subprocess.run(project.command(*options), env=env, capture_output=True, check=True)
        assert b"loaded: []" in done.stdout
        assert b"throughput" not in done.stdout
        assert set(project.path.rglob("*")) == before
        assert [path for path in tmp_path.iterdir() if "pytest-of" not in path.name] == []
