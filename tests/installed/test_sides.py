"""Each side of a comparison runs its own code, in its own environment."""

import pytest
from builders import write_files
from environments import commit_all, environment, install
from test_against import TESTS, verdicts

ON_WORKERS = """
import os, pytest, ray, mine

@pytest.mark.throughput(max_rounds=1)
def test_on_workers(throughput, ray_cluster):
    def seconds():
        import mine
        return mine.SECONDS
    with open(os.environ["LOG"], "a") as log:
        print(f"{mine.SECONDS}:{ray.get(ray.remote(seconds).remote())}", file=log)
    throughput(lambda: 1, work={"seconds": mine.SECONDS})
"""


@pytest.mark.parametrize(
    ("folder", "how", "test"),
    [
        ("src", ["-e"], TESTS),
        ("src/firm", [], TESTS.replace("import mine", "from firm import mine")),
        ("lib/python", ["-e"], ON_WORKERS),
    ],
    ids=["editable", "built-into-a-namespace", "editable-by-import-hook-on-workers"],
)
def test_each_side_runs_its_own_code_however_it_is_installed(repo, tmp_path, folder, how, test):
    repo.write("tests/test_it.py", test)
    repo.write(f"{folder}/mine/__init__.py", "SECONDS = 1")
    hook = f'[tool.setuptools]\npackages = ["mine"]\npackage-dir = {{mine = "{folder}/mine"}}'
    repo.write(
        "pyproject.toml", f'[project]\nname = "mine"\nversion = "1"\n{hook * ("src" not in folder)}'
    )
    commit_all(repo.path)
    repo.write(f"{folder}/mine/__init__.py", "SECONDS = 2")
    repo.python = environment(repo.path / "venv")
    # Another project's clone inside this one, as a CI job makes of a tool that it installs.
    repo.write("clone/tool.py", "")
    repo.write("clone/pyproject.toml", '[project]\nname = "tool"\nversion = "1"')
    commit_all(repo.path / "clone")
    install(repo.python, repo.path / "clone", *how, repo.path)
    assert repo.run("--raytrain-against=HEAD").status == 1
    seen = [set(line.split(":")) for line in (tmp_path / "log").read_text().split()]
    assert seen == [{"1"}, {"2"}]


def test_another_environment_runs_the_same_code(repo):
    repo.write("test_it.py", TESTS)
    repo.write("mine.py", "from library import SECONDS")
    repo.write("pytest.ini", "[pytest]\naddopts = --cov=. --random-order\ntimeout = 120")
    repo.without = []
    repo.python, other = (environment(repo.path / name) for name in ("ours", "other"))
    for name, seconds in (("ours", 2), ("other", 1)):
        packages = next(repo.path.glob(f"{name}/lib/*/site-packages"))
        (packages / "library.py").write_text(f"SECONDS = {seconds}")
        shipped = f"assert {name!r} == 'ours'\ndef test_shipped(throughput): throughput(lambda: 1)"
        write_files(packages, {"suite/__init__.py": b"", "suite/test_it.py": shipped.encode()})
    options = [f"--raytrain-against-python={repo.path / 'other'}", "--pyargs", "suite"]
    done = repo.run(*options, "test_it.py")
    assert verdicts(done) == {"slowed": "regressed", "same": "ok", "shipped": None}
    assert {result["against"]["name"] for result in done.results} == {str(other)}
    assert "did not pass on" in done.text
