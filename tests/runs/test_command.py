"""The `raytrain` command, on result files from real pytest runs and from builders."""

import gzip
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tracemalloc

import pytest
from builders import FORMAT1, ONE, measurement, new_result, reading, result_of, run

from pytest_raytrain.cli import main
from pytest_raytrain.cli.project import baselines_folder
from pytest_raytrain.explain.trend import Point, trend
from pytest_raytrain.model.measurement import Machine
from pytest_raytrain.report.formats import JSON
from pytest_raytrain.results.baselines import Baselines


@pytest.fixture
def raytrain(capsys, tmp_path, monkeypatch, request):
    if "project" not in request.fixturenames:
        monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, " ".join("".join(capsys.readouterr()).split())

    return command


def result(seconds, test="t.py::test_a", machine="big", day=0, rounds=None, **fields):
    one = (rounds or run(seconds)).but(commit=f"{day:07}", time=f"{2000 + day}-01-01T00:00:00Z")
    blank = new_result(test, machine=Machine(name=machine))
    return result_of(None, measurement(one, **fields), blank=blank)


def write(path, *results):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(JSON.render(results, True))
    return path


def test_a_failed_ci_run_becomes_the_baseline(saved, raytrain):
    assert saved.run(SECONDS_A_ROUND=2).result["verdict"] == "regressed"
    status, text = raytrain("promote", shutil.copy("result.json", "artifact.json"))
    assert (status, "Wrote 1 baseline" in text) == (0, True)
    assert len(saved.baselines()) == 1
    assert saved.run(SECONDS_A_ROUND=2).result["verdict"] == "ok"


def test_what_a_save_would_refuse_is_not_promoted(project, raytrain):
    tests = """
    import pytest
    @pytest.fixture
    def dirty():
        yield
        raise OSError
    def test_teardown(throughput, job, dirty): throughput(job)
    def test_body(throughput, job): assert not throughput(job)
    @pytest.mark.throughput(min_rows_per_s=1e9)
    def test_floor(throughput, job): throughput(job)
    def test_fine(throughput, job): throughput(job)
    """
    project.write("test_it.py", tests)
    project.run("--raytrain-fail-on=new")
    status, text = raytrain("promote", "result.json")
    assert (status, text.count("not saved"), "below the floor" in text) == (1, 3, True)
    assert [path.name.partition("-")[0] for path in project.baselines()] == ["test_fine"]


def test_only_the_whole_rounds_of_a_comparison_are_promoted(raytrain, tmp_path):
    def paired(whole):
        rounds = [
            one.but(pair=place, sliced=place >= whole) for place, one in enumerate(run(1.0).rounds)
        ]
        found = result(1.0, f"test_{whole}", rounds=run(1.0).but(rounds=rounds))
        return found.having(method="slices")

    status, text = raytrain("promote", write(tmp_path / "r.json", paired(2), paired(4)))
    assert (status, "test_2: not saved: it ran mostly in slices" in text) == (1, True)
    ((_, baseline),) = Baselines(tmp_path / "baselines").stored()
    assert [(one.pair, one.sliced) for one in baseline.measurement.runs[0].rounds] == [
        (None, None)
    ] * 4


@pytest.mark.parametrize(
    ("name", "text", "folder"),
    [
        ("pytest.ini", "\ufeff[pytest]\r\nraytrain_baselines = perf/b\r\n", "perf/b"),
        ("pyproject.toml", '[tool.pytest.ini_options]\nraytrain_baselines = "b"', "b"),
        ("pyproject.toml", '[tool.pytest]\nraytrain_baselines = "b"', "b"),
        ("setup.cfg", "[tool:pytest]\nraytrain_baselines: b", "b"),
        ("pyproject.toml", "[project]", "baselines"),
    ],
)
def test_the_baselines_are_where_pytest_keeps_them(name, text, folder, tmp_path, monkeypatch):
    (tmp_path / name).write_text(text)
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    assert baselines_folder(None) == tmp_path / folder


def test_compare_judges_like_with_like(raytrain, tmp_path):
    before = write(tmp_path / "a.json", result(1.0), result(1.0, "gone"))
    slower = write(tmp_path / "b.json", result(1.5))
    status, text = raytrain("compare", before, slower, "--markdown", "out/r.md")
    assert (status, "Throughput fell 33%" in text, "a.json has gone" in text) == (1, True, True)
    assert "1 regressed" in (tmp_path / "out/r.md").read_text()
    assert raytrain("compare", slower, before)[0] == 0
    status, text = raytrain("compare", before, write(tmp_path / "c.json", result(9.0, machine="x")))
    assert (status, "another class of machine, big" in text) == (2, True)
    assert raytrain("compare", before, slower, "--json", slower)[0] == 2


def test_the_first_releases_files_open_in_every_command(raytrain, tmp_path):
    old = FORMAT1 / "results.json"
    status, text = raytrain("report", old, "--html", "r.html")
    assert (status, "2 regressed; 1 inconclusive" in text) == (1, True)
    assert (tmp_path / "r.html").read_text().count("<svg") >= 4
    assert raytrain("compare", old, old)[0] == 0
    assert "Wrote 3 baselines" in raytrain("promote", old)[1]
    status, text = raytrain("baselines", "--baselines", FORMAT1 / "baselines")
    assert (status, "unknown" in text, "test_ingest" in text) == (0, True, True)
    (tmp_path / "history").mkdir()
    shutil.copy(old, tmp_path / "history")
    assert "3 had too few runs" in raytrain("history", "history")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_another_program_saved_again_reads_alike(raytrain, tmp_path, encoding):
    path = write(tmp_path / "r.json", result(1.0, "tëst"))
    clean = raytrain("report", path)
    text = json.dumps(json.loads(path.read_text()), indent="\t", ensure_ascii=False)
    path.write_text(
        text.replace(": 1,", ": 1.0,").replace(": 100,", ": 100.0,"), encoding, newline="\r\n"
    )
    assert raytrain("report", path) == clean


GOOD = JSON.render([result(1.0)], True).encode()


@pytest.mark.parametrize("command", ["report", "promote", "history"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (GOOD[:200], "truncated"),
        (gzip.compress(GOOD, mtime=0), "Unpack it first"),
        (b'{"benchmarks": []}', "not written by --raytrain-json"),
        (b'{"format": 1, "measurement": {}}', "it is a baseline"),
        (b'{"format": 7, "results": []}', "format 7. Upgrade"),
        (b'{"format": 1, "results": [3]}', "no list of results"),
        (GOOD.replace(b'"seconds": 1.0', b'"seconds": -1.0'), "seconds"),
    ],
    ids=range(8),
)
def test_a_damaged_or_foreign_file_is_named(raytrain, tmp_path, command, data, cause):
    (tmp_path / "bad.json").write_bytes(data)
    status, text = raytrain(command, "." if command == "history" else "bad.json")
    assert (status, "bad.json cannot be used" in text, cause in text) == (2, True, True)


def test_prune_removes_only_with_consent(project, raytrain, monkeypatch):
    project.write("test_it.py", ONE + ONE.replace("test_job", "test_old"))
    project.run("--raytrain-save")
    status, text = raytrain("baselines")
    assert (status, text.count("0 days"), "2 baselines" in text) == (0, 2, True)
    project.write("test_it.py", "import missing")
    assert raytrain("baselines", "--prune", "--yes")[0] == 2
    project.write("test_it.py", ONE + ONE.replace("test_job", "test_new"))
    assert "no baseline to remove" in raytrain("baselines", "--prune", "--yes", "--", "-kjob")[1]
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))  # It is a pipe, and no terminal.
    status, text = raytrain("baselines", "--prune")
    assert (status, "test_old-" in text, "--yes" in text) == (1, True, True)
    assert len(project.baselines()) == 2
    assert "Removed 1 baseline." in raytrain("baselines", "--prune", "--yes")[1]
    (kept,) = project.baselines()
    assert kept.name.startswith("test_job")
    kept.write_text("{")
    status, text = raytrain("baselines")
    assert (status, f"{kept} cannot be used" in text) == (1, True)


def test_history_finds_a_drift_that_no_one_run_shows(raytrain, tmp_path):
    for day in range(55):
        drifting = result(1 / 0.98 ** (day // 5), day=day)
        # Neither another machine nor other work is a step.
        elsewhere = result(1.0, machine="small", day=day)
        reworked = result(1 + (day >= 30), "t.py::test_b", day=day, work={"size": day >= 30})
        write(tmp_path / f"runs/{54 - day}/r.json", drifting, elsewhere, reworked)
    status, text = raytrain("history", "runs", "--html", "h.html")
    assert (status, "1 of 3 tests drifted" in text) == (1, True)
    assert "Left out: 30 runs that did other work" in text
    page = (tmp_path / "h.html").read_text()
    assert (page.count("<svg"), "Drifted: 8" in page) == (3, True)


def test_history_names_the_commits_around_a_step(raytrain, tmp_path):
    for day in range(12):
        write(tmp_path / f"{day}.json", result(1.05 if day >= 7 else 1.0, day=day))
    status, text = raytrain("history", ".")
    assert (status, "A step of -5% between 0000006 and 0000007." in text) == (0, True)


def test_a_slower_machine_and_an_odd_run_are_no_drift():
    chance = random.Random(0)
    speeds = [1.0] * 10 + [1.15] * 10
    points = [Point(100 / s**1.55 * chance.gauss(1, 0.01), reading(s)) for s in speeds]
    assert trend([Point(one.rate) for one in points], 0.1).drifted
    found = trend([*points, Point(30, reading())], 0.1)
    assert not found.drifted


def test_the_command_imports_neither_ray_nor_torch(tmp_path):
    path = write(tmp_path / "r.json", result(1.0))
    script = """
import sys
from pytest_raytrain.cli import main
for command in (["report", "r.json"], ["compare", "r.json", "r.json"], ["history", "."],
                ["promote", "r.json", "--baselines=b"], ["baselines", "--baselines=b"]):
    assert main(command) == 0
assert not {"ray", "torch", "pytest"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True)


@pytest.mark.parametrize(("answer", "is_kept"), [("y\n", False), ("\n", True), ("", True)])
def test_prune_asks_on_a_terminal(raytrain, tmp_path, monkeypatch, answer, is_kept):
    stale = tmp_path / "stale.json"
    stale.touch()
    monkeypatch.setattr("pytest_raytrain.cli.baselines._find_stale", lambda *_: [str(stale)])
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    status, text = raytrain("baselines", "--prune", "--baselines", tmp_path)
    assert (status, stale.exists()) == (int(is_kept), is_kept)
    assert text.index("stale.json") < text.index("[y/N]")


def test_a_failed_or_cut_short_run_gives_status_1(raytrain, tmp_path):
    fine = write(tmp_path / "fine.json", result(1.0))
    torn = result(1.0).ended(outcome="failed", teardown_failed=True, failure="rows were lost")
    cut = tmp_path / "cut.json"
    cut.write_text(JSON.render([result(1.0)], False))
    for path, status in [(fine, 0), (write(tmp_path / "torn.json", torn), 1), (cut, 1)]:
        assert (raytrain("report", path)[0], raytrain("compare", fine, path)[0]) == (status, status)
    more = write(tmp_path / "more.json", result(1.0), result(1.0, "t.py::test_b"))
    assert (raytrain("compare", cut, more)[0], raytrain("compare", fine, more)[0]) == (1, 0)


def test_results_are_not_all_held_whole_and_a_file_beyond_the_limit_is_refused(raytrain, tmp_path):
    whole = result(1.0, rounds=run(1.0, rounds=100, machine=reading()))
    path = write(
        tmp_path / "r.json", *(whole.but(test=f"t{n}", nodeid=f"t{n}") for n in range(100))
    )
    tracemalloc.start()
    assert raytrain("report", path, "--json", "again.json")[0] == 0
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most_bytes < 1.2 * path.stat().st_size
    assert (tmp_path / "again.json").read_text() == path.read_text()
    os.truncate(path, 10**9 + 1)
    status, text = raytrain("report", path)
    assert (status, "it is over 1 GB" in text) == (2, True)
