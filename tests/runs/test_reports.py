"""The reports, from results and from real pytest runs."""

import json
import shutil
import signal
import subprocess
from html.parser import HTMLParser

import pytest
from builders import ONE, measurement, new_result, result_of, staged
from markdown_it import MarkdownIt

from pytest_raytrain.cli import main
from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.model.measurement import Machine
from pytest_raytrain.model.result import MetricResult, Pooling
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import formats, html, markdown, terminal
from pytest_raytrain.report.file import ReportFile
from pytest_raytrain.report.html.axes import axes

HOSTILE = r"<img src=x onerror=alert(1)> | `a` **b** [c](http://d) @e $\frac$ {{ 7*7 }} &amp; 日本"
FAULT = {"fault": "kill_worker(step=3)", "at_s": 1.0, "recovery_s": 5.0, "restarted": True}
FAULT |= {f"{part}_s": 1.0 for part in ("detect", "restart", "download", "load", "replay")}
REPORTS = ["--raytrain-markdown=out/a.md", "--raytrain-html=out/a.html"]


def result(name, seconds, stage="Map(decode)", unit="rows", **fields):
    before, now = (measurement(staged(s, {stage: s}), unit=unit) for s in (1.0, seconds))
    found = result_of(before, now, blank=new_result(name, **fields))
    failed = {"outcome": "failed", "failure": f"```\n{found.cause}"}
    return found.ended(**failed) if found.verdict == "regressed" else found


RESULTS = [
    result("t.py::test_a[fine]", 1.0, params={HOSTILE: "fine"}),
    new_result(test="t.py::test_b", nodeid="b", outcome="skipped", note=f"skipped ({HOSTILE})"),
    result("t.py::test_c[\x1b[2J\n]", 1.3, recoveries=[{"seconds": 9.0, "faults": [FAULT]}]),
    result(f"t.py::test_a[{HOSTILE}]", 2.0, stage=HOSTILE, params={HOSTILE: HOSTILE}),
    result("t.py::test_d[" + "long-" * 40 + "]", 1.0, unit="<b>|"),
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())


def paired(name, seconds):
    """By itself it is `inconclusive` with 1.12 s, and `ok` with 1 s."""
    fields = {"verdict": "inconclusive" if seconds > 1.1 else "ok", "change": 1 / seconds - 1}
    fields |= {"interval": [0.85 / seconds - 1, 1.15 / seconds - 1]}
    fields["pooling"] = Pooling(lasting_change=fields["change"], launch_margin=0.025)
    return new_result(test=name, nodeid=name, rules=Rules(side_by_side=True), **fields)


@pytest.mark.parametrize(("seconds", "verdict", "status"), [(1, "ok", 0), (1.12, "regressed", 1)])
def test_every_report_has_the_overall_change_and_a_drop_there_fails(
    tmp_path, capsys, seconds, verdict, status
):
    results = [paired(f"t{number}", seconds) for number in range(9)]
    accepted = Rules(side_by_side=True, accept=Acceptance.from_option("slow=60%"))
    results.append(paired("slow", 2).having(rules=accepted))
    (tmp_path / "r.json").write_text(formats.JSON.render(results, True))
    overall = json.loads((tmp_path / "r.json").read_text())["overall"]
    assert (overall["verdict"], overall["tests"]) == (verdict, 9)
    assert overall["change"] == pytest.approx(1 / seconds - 1)
    assert main(["report", str(tmp_path / "r.json")]) == status
    for text in (
        capsys.readouterr().out,
        markdown.render(results, True),
        html.render(results, True),
    ):
        assert "Overall, the 9 tests that were compared side by side changed by" in text
        assert ("regressed overall" in text) == bool(status)


def test_the_terminal_table_fits_100_columns_and_holds_no_control_character():
    lines = [text for text, _ in terminal.summary(RESULTS, [])]
    assert max(map(len, lines)) == 100
    assert all(line.isprintable() for line in lines)
    assert any("long-long" in line and "…" in line for line in lines)
    assert any(line.split()[-2:] == ["Map(decode)", "regressed"] for line in lines if line)


def test_a_slower_test_that_passes_still_shows_its_cause():
    unsure = result("t", 1.3).ended(outcome="passed", failure=None)
    lines = "".join(text for text, _ in terminal.summary([unsure], []))
    for text in (lines, markdown.render([unsure], complete=True)):
        assert "it looks slower: Map(decode): 10 → 13 ms a row" in text


def test_parameters_are_shown_without_printing_an_object_of_the_users(project):
    project.write(
        "test_it.py",
        """
        import dataclasses, pytest

        class Unprintable:
            __str__ = __repr__ = None

        Case = dataclasses.make_dataclass("Case", ["size", "step"])

        @pytest.mark.parametrize("case, thing, name", [(Case((2, 3), Case), Unprintable(), "")])
        def test_job(throughput, job, case, thing, name): throughput(job)
        """,
    )
    expected = {"size": "(2, 3)", "step": "Case", "thing": "thing0", "name": "''"}
    assert project.run().result["params"] == expected


def test_markdown_has_regressions_first_and_names_as_plain_text():
    text = markdown.render(RESULTS, complete=True)
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert page.texts[0] == "Throughput: 2 regressed; 2 ok; 1 skipped"
    names = [one for one in page.texts if one.startswith("t.py::")]
    assert names[:4] == [f"t.py::test_a[{HOSTILE}]", r"t.py::test_c[\x1b[2J\n]"] * 2
    assert f"skipped ({HOSTILE})" in page.texts
    assert not {"img", "a", "b"} & set(page.tags)
    assert page.tags.count("td") == 5 * page.tags.count("th")
    assert sum(one.startswith("-50% (-5") for one in page.texts) == 1


def test_the_page_has_every_chart_and_loads_nothing():
    page = Page(html.render(RESULTS, complete=True))
    # The changes, four tests, a recovery, and one function's parameters.
    assert page.tags.count("svg") == 7
    assert all(link.startswith("#") for link in page.links)
    assert not {"img", "script", "link", "b"} & set(page.tags)
    assert f"t.py::test_a[{HOSTILE}]" in page.texts
    for label in ("baseline", "Map(decode)", "replay", "kill_worker(step=3)", "fine", "<b>|/s"):
        assert label in page.texts


def test_a_browser_draws_the_page(tmp_path, require):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    isolate = ["unshare", "--map-root-user", "--net"]  # It would look up its maker's hosts.
    require(browser and not subprocess.run([*isolate, "true"]).returncode, "chromium and unshare")
    probe = "<script>document.title = [...document.querySelectorAll('svg')].map(" + (
        "one => one.getBBox().width > 100 && one.getBoundingClientRect().right <= innerWidth)"
    )
    page = html.render(RESULTS, complete=True).replace("default-src 'none';", "")
    (tmp_path / "a.html").write_text(f"{page}{probe}</script>")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [*isolate, browser, *options, f"--user-data-dir={tmp_path}", "--dump-dom", "a.html"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert f"<title>{','.join(['true'] * 7)}</title>" in shown.stdout


def test_a_line_joins_only_tests_that_differ_in_one_parameter():
    grid = [(size, kind) for size in ("256", "32") for kind in "ab"][:3]
    results = [
        result(f"t[{size}-{kind}]", 100 / int(size), params={"size": size, "kind": kind, "n": "1"})
        for size, kind in grid
    ]
    by_size, by_kind = axes(results)["t"]
    assert (by_size.values, by_size.series) == (
        ["32", "256"],
        [{"256": 256, "32": 32}, {"256": 256}],
    )
    assert by_kind.name == "kind"


def test_the_release_file_has_rates_and_durations_in_any_unit_of_time():
    kinds = {"min": "lower", "B": "lower", "rows/sec": "higher", "seconds": "higher"}
    metrics = {unit: MetricResult(value=1.0, unit=unit, better=way) for unit, way in kinds.items()}
    text = formats.RELEASE.render([new_result(test="t", nodeid="t", metrics=metrics)], True)
    found = [
        (m["perf_metric_name"], m["perf_metric_type"]) for m in json.loads(text)["perf_metrics"]
    ]
    assert found == [("t:min", "LATENCY"), ("t:rows/sec", "THROUGHPUT")]


@pytest.mark.parametrize("name", ["JSON", "RELEASE", "MARKDOWN", "HTML"])
def test_a_growing_report_is_whole_after_each_test_and_is_never_written_again(name, tmp_path):
    file = ReportFile(tmp_path / "report", getattr(formats, name))
    file.begin()
    with file.path.open() as same_file:
        for count, one in enumerate(RESULTS, 1):
            file.add(one)
            same_file.seek(0)
            text = same_file.read()
            if name == "JSON":
                assert json.loads(text)["results"][count - 1]["test"] == one.test
            elif name == "RELEASE":
                assert len(json.loads(text)["perf_metrics"]) == max(1, count - 1)
            else:
                page = Page(MarkdownIt().render(text) if name == "MARKDOWN" else text)
                assert (page.tags.count("pre"), "img" in page.tags) == (count, False)


def test_a_run_writes_every_report(saved):
    summary = saved.write("summary.md", "An earlier command's summary.")
    release = saved.path / "release.json"
    saved.write("test_it.py", ONE + "    open('summary.md', 'a').write('The test adds this.')\n")
    options = [f"--raytrain-markdown={summary}", REPORTS[1], "-W", "error::UserWarning", "-n", "1"]
    env = {"GITHUB_STEP_SUMMARY": summary, "TEST_OUTPUT_JSON": release}
    assert saved.run(*options, SECONDS_A_ROUND=2, **env).status == 1
    text = summary.read_text()
    assert text.startswith("An earlier command's summary.The test adds this.\n## Throughput: 1 reg")
    assert (text.count("## Throughput"), "cut short" in text) == (1, False)
    assert Page((saved.path / "out/a.html").read_text()).tags.count("svg") == 2
    assert json.loads(release.read_text())["success"] == 0

    saved.run(TEST_OUTPUT_JSON=release)
    figure = {"name": "test_it.py::test_job:rows_per_s", "value": 100, "type": "THROUGHPUT"}
    warm_up = {"name": "test_it.py::test_job:warm_up_s", "value": 1, "type": "LATENCY"}
    figures = [{f"perf_metric_{key}": one[key] for key in one} for one in (figure, warm_up)]
    assert json.loads(release.read_text()) == {"success": 1, "perf_metrics": figures}

    saved.write("test_it.py", ONE + "def test_unmeasured(): assert False")
    saved.run(TEST_OUTPUT_JSON=release)
    assert json.loads(release.read_text()) == {"success": 0, "perf_metrics": figures}

    saved.write("test_it.py", "def test_unrelated(): pass")
    saved.run(TEST_OUTPUT_JSON=release)
    assert json.loads(release.read_text())["perf_metrics"] == figures


def test_a_report_that_cannot_be_written_is_refused_before_any_test(project, subtests):
    project.write("test_it.py", "def test_job(throughput): open('ran', 'w').close()")
    for options, env, message in [
        (["--raytrain-html=test_it.py/a.html"], {}, "is no writable folder"),
        ([f"--raytrain-markdown={'a' * 300}/b"], {}, "--raytrain-markdown: cannot write"),
        (["--raytrain-markdown=a", "--raytrain-html=./a"], {}, "name the same file"),
        ([], {"TEST_OUTPUT_JSON": "."}, "TEST_OUTPUT_JSON: "),
        (["-n", "1"], {"TEST_OUTPUT_JSON": "."}, "TEST_OUTPUT_JSON: "),
    ]:
        with subtests.test(" ".join([*options, *env])[:40]):
            done = project.run(*options, **env)
            assert (done.status, message in done.text) == (pytest.ExitCode.USAGE_ERROR, True)
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_reports_what_finished(project, how):
    stop = f"def test_stop(throughput): os.kill(os.getpid(), {int(how)}); time.sleep(60)"
    # A shell's background job inherits an ignored SIGINT.
    head = "import os, signal, time\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    project.write("test_it.py", f"{head}{ONE}{stop}")
    done = project.run(*REPORTS, TEST_OUTPUT_JSON="release.json")
    assert done.result["rows_per_s"] == 100
    for name in ("a.md", "a.html"):
        text = (project.path / "out" / name).read_text()
        assert "test_it.py::test_job" in text
        assert "The run was cut short" in text
    release = json.loads((project.path / "release.json").read_text())
    assert (release["success"], len(release["perf_metrics"])) == (0, 2)


@pytest.mark.parametrize(
    ("store", "cores", "share", "bound", "said"),
    [
        ("moto", 16, 0.06, "reading", True),
        ("moto", 2, 0.06, "reading", False),
        ("moto", 16, 0.06, "consumer", False),
        ("minio", 16, 0.06, "reading", False),
        ("minio", 2, 0.8, "reading", True),
    ],
)
def test_a_run_that_our_own_server_held_up_says_so(store, cores, share, bound, said):
    one = result("t.py::test_jpeg", 1.0).having(
        setting={"store": store},
        bound=bound,
        machine=Machine(name="big", facts={"cores": str(cores)}),
        metrics={"store_cpu_share": MetricResult(value=share, unit="", better="lower")},
    )
    text = " ".join(line.strip() for line, _ in terminal.summary([one], []))
    assert ("embedded S3 server was as busy as it can be during test_jpeg" in text) == said


@pytest.mark.parametrize(("failures", "passes"), [(40, 0), (3, 900), (500, 500)])
def test_markdown_fits_a_comment_with_the_failures_first(failures, passes):
    failed, passed = result("a", 2.0).ended(failure="long\n" * 900), result("b", 1.0)
    results = [passed.but(test=f"passes_{n}_{'x' * 80}") for n in range(passes)]
    results += [failed.but(test=f"fails_{n}") for n in range(failures)]
    text = markdown.render(results, True)
    assert 45_000 < len(text) < 65_000
    assert text.index("### `fails_0`") < text.index("| `fails_0`")
    assert "left out for length" in text
    assert text.count("```") % 2 == 0
