"""Saving, extending and finding baselines, through real pytest runs."""

import pytest
from builders import ONE


def listed(project, *options, **env):
    """Runs pytest, and returns the tests whose baselines its summary lists as stale."""
    text = project.run(*options, **env).text
    return sorted(path.name.partition("-")[0] for path in project.baselines() if path.name in text)


def test_extending_adds_a_run_and_never_absorbs_a_regression(saved, subtests):
    assert saved.run("--raytrain-extend").result["saved"] == "extended"
    before = saved.baselines()
    for change in ({"SECONDS_A_ROUND": 1.3}, {"SECONDS_A_ROUND": 0.5}, {"ROWS": 7}):
        with subtests.test(**change):
            done = saved.run("--raytrain-extend", "--raytrain-fail-on=", **change)
            assert (done.status, done.result["baseline"]["runs"]) == (1, 2)
            assert "not added to the baseline" in done.text
    assert saved.baselines() == before


def test_a_disturbed_run_does_not_replace_or_join_a_baseline(saved, subtests):
    before = saved.baselines()
    saved.write(
        "test_it.py",
        """
        from pytest_raytrain.model.measurement import Reading
        from pytest_raytrain.measure.instruments import Readings
        from pytest_raytrain.measure.instruments.probe import LocalProbe

        def test_job(throughput, job, monkeypatch):
            loud = Reading(probes={}, cpus=2.0, own=1.0, busiest=1.0, others=1.0, steal=0.0)
            monkeypatch.setattr(LocalProbe, "stop", lambda *_: Readings(loud))
            throughput(job)
        """,
    )
    for option in ("--raytrain-save", "--raytrain-extend"):
        with subtests.test(option):
            done = saved.run(option)
            assert (done.status, done.result["disturbed_rounds"]) == (1, 15)
            assert "disturbed nearly every round" in done.result["failure"]
    assert saved.baselines() == before


def test_the_baselines_of_a_file_that_skipped_itself_are_not_listed(project):
    project.write("test_a.py", ONE)
    skipping = "import os, pytest\npytest.importorskip(os.environ['NEEDS'])\n" + ONE
    named = "@pytest.mark.throughput(name='named')\n" + ONE.replace("test_job", "test_named")
    project.write("test_b.py", skipping + named)
    project.run("--raytrain-save", NEEDS="os")
    assert len(project.baselines()) == 3
    assert listed(project, NEEDS="absent") == []


def test_a_save_writes_only_for_tests_that_passed(saved):
    before = saved.baselines()
    saved.write("test_it.py", ONE + "    assert False\n" + ONE.replace("test_job", "test_new"))
    assert saved.run("--raytrain-save", SECONDS_A_ROUND=2).status == 1
    after = saved.baselines()
    assert len(after) == 2
    assert after.items() > before.items()


def test_a_damaged_baseline_fails_its_test_and_is_not_overwritten(saved):
    (path,) = saved.baselines()
    path.write_text('{"format": 99}')
    for options in ([], ["--raytrain-save"]):
        done = saved.run(*options)
        assert done.status == 1
        assert f"{path} cannot be used: it has format 99" in done.text
    assert path.read_text() == '{"format": 99}'


def test_baselines_whose_test_is_gone_are_listed_after_a_full_run(saved):
    (path,) = saved.baselines()
    saved.write("test_it.py", ONE.replace("test_job", "test_a") + ONE.replace("test_job", "test_b"))
    assert path.name in saved.run().text
    assert path.name not in saved.run("-k", "test_a").text
    assert path.name not in saved.run("test_it.py::test_a").text


def test_the_key_is_the_same_from_any_directory_and_survives_a_rename(project, monkeypatch):
    (project.path / "pytest.ini").unlink()
    (project.path / ".git").mkdir()
    named = "import pytest\n@pytest.mark.throughput(name='kept')\n" + ONE.replace(
        "test_job", "test_old"
    )
    project.write("sub/test_it.py", named + ONE)
    project.run("--raytrain-save")
    project.write("sub/test_it.py", named.replace("test_old", "test_new") + ONE)
    monkeypatch.chdir(project.path / "sub")
    found = {one["test"]: one["verdict"] for one in project.run("--confcutdir=..").results}
    assert found == {"kept": "ok", "sub/test_it.py::test_job": "ok"}


FAILURES = """
import pytest, unittest
from pytest_check import check

def test_subtest(throughput, job, subtests):
    throughput(job)
    with subtests.test():
        assert False

class TestWithUnittest(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _fixtures(self, throughput, job):
        self.measure = lambda: throughput(job)

    def test_assertion(self):
        self.measure()
        self.fail()

    def test_cleanup(self):
        self.measure()
        self.addCleanup(self.fail)

def test_soft_check(throughput, job):
    throughput(job)
    check.equal(1, 2)

@pytest.fixture
def checked_afterwards():
    yield
    assert False

def test_teardown(checked_afterwards, throughput, job): throughput(job)

@pytest.mark.xfail(strict=True)
def test_passes_unexpectedly(throughput, job): throughput(job)
"""


def test_a_test_that_fails_in_any_way_is_not_saved(project):
    project.without.remove("check")
    project.write("test_it.py", FAILURES)
    done = project.run("--raytrain-save")
    assert [(one["rounds"], one["saved"]) for one in done.results] == [(10, None)] * 6
    assert (done.status, project.baselines()) == (1, {})


def test_a_save_shows_the_drop_that_it_detects(project):
    project.write("test_it.py", ONE)
    done = project.run("--raytrain-save", "--raytrain-tolerance=0.5%")
    assert done.result["detectable_drop"] == pytest.approx(0.04, abs=0.01)
    assert "detects" in done.text
    assert "warning: this baseline detects only drops of 4%" in done.text


def test_a_test_that_pytest_did_not_look_for_is_not_listed(project, subtests):
    named = "@pytest.mark.throughput(name='named')\n" + ONE.replace("test_job", "test_named")
    project.write("unit/test_a.py", ONE)
    elsewhere = project.write("perf/test_b.py", "import pytest\n" + ONE + named)
    project.run("--raytrain-save")
    for option in ("-otestpaths=unit", "-onorecursedirs=perf", "--ignore=perf/test_b.py"):
        with subtests.test(option):
            assert listed(project, option) == []
    elsewhere.unlink()
    assert listed(project) == ["named", "test_job"]
