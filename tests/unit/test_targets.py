"""What `throughput.script` and `raytrain run` are asked to run."""

import sys

import pytest
from builders import write_files

from pytest_raytrain import RaytrainError
from pytest_raytrain.cli import main
from pytest_raytrain.scripts.targets import target_of

PACKAGE = {
    "a_shop/__init__.py": b"",
    "a_shop/sizes.py": b"ROWS = 3",
    "a_shop/train.py": b"from .sizes import ROWS\nraise SystemExit((__name__, ROWS))",
    "a_shop/broken/__init__.py": b"import a_missing_library",
}


@pytest.fixture
def run_module(tmp_path, monkeypatch):
    write_files(tmp_path, PACKAGE)

    def run(name):
        target = target_of(None, name, (), tmp_path)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(sys, "argv", list(sys.argv))
        target.run_as_main()

    yield run
    for name in [name for name in sys.modules if name.startswith("a_shop")]:
        del sys.modules[name]


def test_a_module_under_the_rootdir_runs_as_main_with_its_relative_imports(run_module):
    with pytest.raises(SystemExit) as ending:
        run_module("a_shop.train")
    assert ending.value.code == ("__main__", 3)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("a_shop.trian", RaytrainError, "There is no module a_shop.trian"),
        ("a_shop.sizes.rows", RaytrainError, "There is no module a_shop.sizes.rows"),
        ("no_shop.train", RaytrainError, "There is no module no_shop "),
        ("a_shop", RaytrainError, "a package without a __main__.py"),
        ("a_shop/train.py", RaytrainError, "is named as in"),
        (".train", RaytrainError, "is named as in"),
        (None, RaytrainError, "either a path or module="),
        ("a_shop.broken.train", ModuleNotFoundError, "a_missing_library"),
    ],
)
def test_a_module_that_cannot_run_says_why(run_module, name, error, message):
    with pytest.raises(error, match=message):
        run_module(name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "There is no script at missing.py"),
        (["job.py", "--against", "main"], "--against main: "),
        (["job.py", "--rows", "3"], "The script's arguments follow `--`"),
        (["job.py", "--for", "0"], "--for takes a number of seconds above 0"),
        (["job.py", "--in-place", "--gpu"], "--gpu would have no effect"),
        (["job.py", "--write", "new/model.pt"], "may be a file or a folder"),
        (["job.py", "--write", ""], "Is a variable not set?"),
        ([], "SCRIPT -m is required"),
    ],
)
def test_the_command_refuses_before_it_starts_anything(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(write_files(tmp_path, {"job.py": b""}))
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["run", *arguments]))
    assert message in capsys.readouterr().err
