"""Letting one change be slower."""

import pytest
from builders import measurement, result_of, run
from environments import commit_all, git

from pytest_raytrain import Gate
from pytest_raytrain.model.accepting import Acceptance, accepted_for
from pytest_raytrain.model.measurement import Metric
from pytest_raytrain.model.rules import Rules

THIRTY = Acceptance(pattern="a", bound=0.3, reason="sharper images")
TESTS = """
import mine
def test_slowed(throughput, job, monkeypatch):
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    throughput(job)
"""


@pytest.mark.parametrize(
    ("now", "verdict", "passes"),
    [
        (measurement(run(1.25)), "regressed", True),
        (measurement(run(1.6)), "regressed", False),
        (measurement(run(1.25), work={"size": 2}), "changed", True),
        (measurement(run(9.0), work={"size": 2}), "changed", False),
        (measurement(run(9.0, rows=900)), "changed", True),
        (measurement(run(10.0, rows=88)), "changed", False),
        (measurement(run(1.0, rows=3), unit="files"), "changed", True),
        (measurement(run(9.0, rows=9000), unit="tokens"), "changed", False),
    ],
)
def test_the_verdict_stays_and_passes_up_to_the_bound(now, verdict, passes):
    found = result_of(measurement(run(1.0)), now, Rules(accept=THIRTY))
    assert (found.verdict, not found.failure) == (verdict, passes)
    assert found.accepted == ("sharper images" if passes else None)
    assert passes or "beyond the 30% accepted for a" in found.failure


@pytest.mark.parametrize("rows", [100, 50])
def test_a_metric_that_rises_from_zero_is_beyond_any_bound(rows):
    metrics = {"spilled": Metric(unit="B", better="lower")}
    before = measurement(run(1.0, spilled=0), metrics=metrics)
    now = measurement(run(rows / 100, rows=rows, spilled=5e9), metrics=metrics)
    failure = result_of(before, now, Rules(accept=THIRTY, metrics={"spilled": Gate()})).failure
    assert "spilled went from 0 to 5,000,000,000 B" in failure


def test_a_floor_a_worse_metric_and_an_extension_are_not_accepted():
    before, now = (
        measurement(run(s, wait=w), metrics={"wait": Metric(unit="B", better="lower")})
        for s, w in ((1.0, 1.0), (1.25, 2.0))
    )
    assert not result_of(before, now, Rules(accept=THIRTY)).failure
    for more in ({"min_rows_per_s": 90}, {"metrics": {"wait": Gate()}}, {"purpose": "extend"}):
        assert result_of(before, now, Rules(accept=THIRTY, **more)).failure


@pytest.mark.parametrize(
    ("text", "pattern", "bound"),
    [
        (" test_a[x-1] 30% sharper images", "test_a[x-1]", 0.3),
        ("`s3_*` 12.5 %: sharper images\r", "s3_*", 0.125),
        ("test_a[two words]=30% sharper\timages", "test_a[two words]", 0.3),
    ],
)
def test_a_trailer_as_people_type_it(text, pattern, bound):
    assert Acceptance.from_trailer(text) == Acceptance(
        pattern=pattern, bound=bound, reason="sharper images"
    )


@pytest.mark.parametrize("text", ["test_a", "test_a=0.3", "=30%", "test_a=100%", "test_a=-3%"])
def test_an_unclear_option_is_refused(text):
    with pytest.raises(ValueError, match="%"):
        Acceptance.from_option(text)


def test_only_the_star_is_special_in_a_pattern():
    given = [Acceptance.from_option(text) for text in ("test_a[x=1*=20%", "[ab]=30%")]
    assert accepted_for("t.py::test_a[x=1-y]", given) == given[0]
    assert accepted_for("t.py::test_a", given) is None


def test_the_option_holds_against_a_stored_baseline_and_the_reports_say_so(saved):
    options = ["--raytrain-accept", "test_job=30%", "--raytrain-accept=typo=30%"]
    done = saved.run(*options, "--raytrain-markdown=r.md", SECONDS_A_ROUND=1.25)
    assert (done.status, done.result["verdict"]) == (0, "regressed")
    assert "regressed, accepted" in done.text
    assert "The accepted pattern typo matches no measured test." in done.text
    assert "accepted up to 30%: --raytrain-accept" in (saved.path / "r.md").read_text()
    assert "--raytrain-accept=PATTERN=30%" in saved.run("--help").text


def test_a_trailer_holds_until_the_other_side_has_it(repo):
    def commit(seconds, message):
        repo.write("mine.py", f"SECONDS = {seconds}")
        git(repo.path, "commit", "--all", f"--message={message}")

    repo.write("test_it.py", TESTS)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    commit(1.25, "Sharpen\n\nRaytrain-Accept: test_slowed 30% sharper images\n\n* Mend a typo")
    done = repo.run("--raytrain-against=HEAD^")
    assert (done.status, done.result["accepted"]) == (0, "sharper images")
    commit(1.5625, "Slow it again")
    done = repo.run("--raytrain-against=HEAD^")
    assert (done.status, "Raytrain-Accept: TEST 30% REASON" in done.text) == (1, True)
    commit(2, "Forget the bound\n\nraytrain-accept: test_slowed")
    done = repo.run("--raytrain-against=HEAD^")
    assert (done.status, "expected Raytrain-Accept: PATTERN 30% REASON" in done.text) == (4, True)
