"""Replays, through real repositories and pytest runs."""

import contextlib
import json
import socket
from xml.etree import ElementTree

import pytest
from builders import write_files
from environments import commit_all, git
from test_against import state, verdicts

from pytest_raytrain.sandbox.confinement import landlock_version

TESTS = """
import mine, os, pytest, time

@pytest.fixture
def take(throughput, job, monkeypatch):
    assert "OF_A_FIXTURE" not in os.environ
    monkeypatch.setenv("OF_A_FIXTURE", "1")
    def take(seconds):
        monkeypatch.setenv("SECONDS_A_ROUND", str(seconds * float(os.environ.get("MACHINE", 1))))
        throughput(job)
    return take
"""
SLOWED = "\ndef test_slowed(take): take(mine.SECONDS)\n"
SAME = "\ndef test_same(take): take(1)\n"
LAPTOP = "--raytrain-machine=laptop"


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


def save(repo, tests, mine="SECONDS = 1", **env):
    """Commits the code, and then its baselines for a laptop."""
    repo.write("test_it.py", TESTS + tests)
    repo.write("mine.py", mine)
    commit_all(repo.path)
    assert repo.run("--raytrain-save", LAPTOP, **env).status == 0
    commit_all(repo.path)


def hide_landlock(repo):
    without = (
        "\nfrom pytest_raytrain.sandbox import confinement\nconfinement.landlock_version = int"
    )
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + without)


def halved(done):
    return (done.status, done.result["change"]) == (1, pytest.approx(-0.5))


LAST = """
import fcntl

@pytest.fixture(scope="session", autouse=True)
def lock_and_log():
    with open(os.environ["LOG"], "a", buffering=1) as log:
        side = "side" if "RAYTRAIN_PAUSES" in os.environ else "run"
        print(f"{side} up", file=log)
        yield
        print(f"{side} down", file=log)

@pytest.mark.xfail(strict=True)
def test_known(take): take(mine.SECONDS)
"""


@pytest.mark.parametrize("xdist", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_replays_come_last_share_a_launch_and_are_their_tests_outcomes(repo, tmp_path, xdist):
    save(repo, SLOWED + SAME + LAST.replace("strict=True", "strict=False"))
    measured = git(repo.path, "rev-parse", "--short=7", "HEAD^")
    repo.write("mine.py", "SECONDS = 2")
    repo.write("test_it.py", TESTS + SLOWED + SAME + LAST + "def test_new(take): take(1)")
    (tmp_path / "log").unlink()
    before = state(repo.path)
    reports = [f"--junitxml={tmp_path}/junit.xml", f"--benchmark-json={tmp_path}/rounds.json"]
    done = repo.run(*xdist, *reports, MACHINE=3)
    expected = {"slowed": "regressed", "same": "ok", "known": "regressed", "new": "new"}
    assert (done.status, verdicts(done)) == (1, expected)
    assert "1 failed, 2 passed, 1 xfailed" in done.text
    (failed,) = (result for result in done.results if result["outcome"] == "failed")
    assert (failed["change"], failed["against"]["commit"]) == (pytest.approx(-0.5), measured)
    assert "For 3 tests, the baseline's code ran in turn" in done.text
    log = (tmp_path / "log").read_text().splitlines()
    assert log[-5:] == ["run down", "side up", "side up", "side down", "side down"]
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    found = sorted((case.get("name"), [child.tag for child in case]) for case in cases)
    assert found == [
        *(("test_known", ["skipped"]), ("test_new", []), ("test_same", [])),
        ("test_slowed", ["failure"]),
    ]
    entries = json.loads((tmp_path / "rounds.json").read_text())["benchmarks"]
    assert {entry["name"][5:]: entry["extra_info"]["verdict"] for entry in entries} == expected
    assert state(repo.path) == before


def test_bad_luck_is_cleared_and_a_cause_that_both_sides_share_is_not(repo, tmp_path):
    unlucky = (
        "\ndef test_unlucky(take): take(1 if 'RAYTRAIN_PAUSES' in os.environ else mine.luck())"
    )
    shared = "\ndef test_shared(take): take(float(open(os.environ['DATA']).read()))"
    mine = "import os\ndef luck(): return float(os.environ.get('LUCK', 1))"
    data = write_files(tmp_path, {"data": b"1"}) / "data"
    save(repo, unlucky + shared, mine, DATA=data)
    data.write_text("2")
    repo.write("mine.py", f"{mine}  # An edit.")
    repo.without.remove("timeout")
    done = repo.run(LAPTOP, "--timeout=60", DATA=data, LUCK=3)
    assert verdicts(done) == {"unlucky": "ok", "shared": "regressed"}
    assert "the stored rounds gave regressed at -67%" in done.results[0]["note"]
    assert "that code no longer gives its stored rate (-50%" in done.results[1]["failure"]
    assert done.results[1]["method"] == "stored"


@pytest.mark.parametrize("options", [[], ["-p", "mine"]], ids=["by-a-test", "by-a-plugin"])
def test_the_old_side_does_not_inherit_a_variable_that_the_code_sets(repo, options):
    mine = "import os\nSECONDS = float(os.environ.setdefault('DELAY', '{}'))"
    save(repo, SLOWED, mine.format(1))
    repo.write("mine.py", mine.format(2))
    assert halved(repo.run(*options, process=True))


def test_a_dirty_save_is_replayed_as_it_was_and_not_as_it_was_committed(repo):
    repo.write("test_it.py", TESTS + SLOWED)
    repo.write("mine.py", "from other import SECONDS")
    repo.write("other.py", "SECONDS = 1")
    commit_all(repo.path)
    repo.write("notes.txt", "to do")
    repo.write("mine.py", "from other import SECONDS  # An edit.")
    assert repo.run("--raytrain-save", LAPTOP).status == 0
    repo.write("other.py", "SECONDS = 2")
    commit_all(repo.path)
    assert halved(repo.run())


IGNORED = """
import pathlib
try:
    from _speedups import FACTOR
except ImportError:
    FACTOR = 9
SECONDS = {} * FACTOR * len(list(pathlib.Path(__file__).parent.glob("data/*.csv")))
"""


def test_the_old_side_has_the_build_products_and_the_data_that_git_ignores(repo):
    with (repo.path / ".gitignore").open("a") as ignored:
        ignored.write("\n_speedups.py\ndata/*\n!data/sample.csv\n")
    write_files(
        repo.path, {"_speedups.py": b"FACTOR = 1", "data/sample.csv": b"", "data/a.csv": b""}
    )
    save(repo, SLOWED, IGNORED.format(1))
    repo.write("mine.py", IGNORED.format(2))
    assert halved(repo.run())


FIXED_PATH = """
import fcntl

@pytest.fixture(scope="session")
def data():
    with open(os.environ["OUT"] + "/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with open(os.environ["OUT"] + "/data", "w") as file:
            file.write(str(mine.SECONDS))
        yield file.name

def test_it(take, data): take(float(open(data).read()))
"""


def test_a_lock_and_a_fixed_path_are_used_by_one_side_at_a_time(repo, outside):
    save(repo, FIXED_PATH, OUT=outside)
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run(OUT=outside)
    assert (halved(done), done.result["method"]) == (True, "runs")


DELETES = """
import pathlib, shutil

def test_it(take):
    out = pathlib.Path(os.environ["OUT"])
    if mine.SECONDS == 1:
        shutil.rmtree(out)
        out.mkdir()
    (out / "scores").write_text("some")
    take(1)
"""


def test_old_code_deletes_nothing_unasked_and_the_unused_baseline_fails_its_test(repo, outside):
    save(repo, DELETES, OUT=outside)
    repo.write("mine.py", "SECONDS = 2")
    (outside / "model").write_text("precious")
    done = repo.run(OUT=outside)
    assert sorted(path.name for path in outside.iterdir()) == ["model", "scores"]
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    for part in ("could not be compared", "PermissionError", "--raytrain-replay=trusted"):
        assert part in done.result["failure"]
    assert repo.run("--raytrain-replay=trusted", OUT=outside).result["verdict"] == "ok"


TALKS = """
import socket, subprocess, sys

def test_talks(take):
    # Another process sends it, and for only a moment.
    address = "127.0.0.1", int(os.environ["PORT"])
    send = f"import socket; socket.create_connection({address}).send(b'{mine.SECONDS}')"
    subprocess.run([sys.executable, "-S", "-c", send])
    take(1)

def test_with_its_own_server(take):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    take(1)
"""


def test_old_code_reaches_no_server_unasked_and_trust_replays_only_what_is_unsettled(repo):
    def received():
        found = set()
        with contextlib.suppress(BlockingIOError):
            while True:
                with server.accept()[0] as connection:
                    found.add(connection.recv(1))
        return found

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        port = server.getsockname()[1]
        save(repo, TALKS, PORT=port)
        assert repo.run("--raytrain-replay=trusted", PORT=port).results[0]["method"] == "inputs"
        received()
        repo.write("mine.py", "SECONDS = 2")
        done = repo.run(PORT=port)
        assert verdicts(done) == {"talks": "inconclusive", "with_its_own_server": "ok"}
        assert (done.status, received()) == (1, {b"2"})
        for part in (f"port {port} of this machine", "--raytrain-replay=trusted"):
            assert part in done.results[0]["failure"]
        done = repo.run("--raytrain-replay=trusted", "-k", "talks", PORT=port)
        assert (done.result["verdict"], received()) == ("ok", {b"1", b"2"})


def test_a_reason_that_several_tests_share_is_said_once(repo, tmp_path):
    save(repo, SLOWED + SAME + "def test_third(take): take(1)")
    repo.write("mine.py", "SECONDS = 2")
    commit_all(repo.path)
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    done = repo.run(tmp_path / "shallow", f"--raytrain-markdown={tmp_path}/report.md", "-rN")
    assert all("fetch-depth: 0" in result["failure"] for result in done.results)
    assert done.text.count("failed for the same reason as test_it.py::test_slowed") == 2
    for text in (done.text, (tmp_path / "report.md").read_text()):
        assert text.count("To gate this one by its own rounds") == 1


def test_where_it_cannot_run_the_reason_is_given(repo, tmp_path):
    save(repo, SLOWED)
    repo.write("mine.py", "SECONDS = 2")
    commit_all(repo.path)
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    done = repo.run(LAPTOP, tmp_path / "shallow")
    assert (halved(done), "fetch-depth: 0" in done.result["failure"]) == (True, True)
    done = repo.run(tmp_path / "shallow")
    assert (done.status, "fetch-depth: 0" in done.result["failure"]) == (1, True)
    done = repo.run("--raytrain-replay=never")
    assert (done.status, done.result["verdict"]) == (0, "new")
    hide_landlock(repo)
    assert "without Landlock" in repo.run().result["failure"]


def test_a_run_that_is_cut_short_still_reports_the_stored_verdict(repo):
    save(repo, SLOWED)
    repo.write("mine.py", "SECONDS = 2")
    repo.write("test_later.py", "def test_interrupt(): raise KeyboardInterrupt")
    done = repo.run(LAPTOP)
    assert (done.status, done.result["verdict"]) == (pytest.ExitCode.INTERRUPTED, "regressed")
    assert "The run was cut short" in done.result["failure"]


def test_the_likeliest_failure_is_replayed_first_and_told_at_once(repo):
    save(repo, "\ndef test_faster(take): take(1 / mine.SECONDS)\n" + SLOWED)
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run(LAPTOP)
    assert list(verdicts(done).items()) == [("slowed", "regressed"), ("faster", "improved")]
    told = done.text.index("test_it.py::test_slowed: Throughput fell 50%")
    assert told < done.text.index("Comparing test_it.py::test_faster")


ALONE = """
def test_alone(throughput, job):
    measured = throughput(job)
    if "RAYTRAIN_PAUSES" not in os.environ:
        with open(os.environ["LOG"], "w") as log:
            print(measured.rounds, file=log)
"""


@pytest.mark.parametrize(
    ("marker", "rounds"), [("", 1), ("\n@pytest.mark.throughput(min_rows_per_s=1)", 5)]
)
def test_only_a_limit_makes_a_test_take_rounds_that_no_baseline_can_judge(
    repo, tmp_path, marker, rounds
):
    save(repo, marker + ALONE)
    repo.write("mine.py", "SECONDS = 1  # An edit.")
    result = repo.run().result
    assert (result["verdict"], result["method"]) == ("ok", "rounds")
    assert int((tmp_path / "log").read_text()) == rounds
