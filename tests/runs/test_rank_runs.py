"""--raytrain-rank and --raytrain-explain in real pytest runs."""

SWEEP = """
import os, pytest

@pytest.fixture
def rounds_of(monkeypatch, seconds):
    monkeypatch.setenv("SECONDS_A_ROUND", str(seconds))

@pytest.mark.parametrize("seconds", [4, 2, 8, 2.0])
def test_it(throughput, job, rounds_of, seconds):
    throughput(job, work={"seconds": seconds})
"""


def test_cases_are_ranked_in_every_report_and_are_still_saved(project):
    project.write("test_it.py", SWEEP)
    done = project.run("--raytrain-rank", "--raytrain-save", "--raytrain-html=page.html", "-n", "2")
    by_case = {result["params"]["seconds"]: result for result in done.results}
    assert {name: it["rank"] for name, it in by_case.items()} == {"2": 1, "2.0": 1, "4": 3, "8": 4}
    assert (done.status, len(project.baselines())) == (0, 4)
    assert round(by_case["8"]["ranking"]["change"], 6) == -0.75
    for text in (done.text, (project.path / "page.html").read_text()):
        assert "test_it.py::test_it, best first" in text
        assert "cannot be told apart, and share rank 1." in text


def test_a_run_says_where_it_has_nothing_to_rank_or_to_tell_apart(saved):
    done = saved.run("--raytrain-rank", "--raytrain-explain")
    assert (done.status, done.result["rank"], done.result["explained"]) == (0, None, True)
    assert "Nothing was ranked" in done.text
    assert "This work has no stages that can be told apart." in done.text
    assert "nothing to explain" in saved.run("--raytrain-rank", "--benchmark-disable").text
