"""Which code is the user's."""

import json
from pathlib import Path

import pytest

from pytest_raytrain.process import user_code
from pytest_raytrain.process.stacks.samples import Call, sample_of
from pytest_raytrain.process.user_code import is_library, is_own

RUNTIME = "/tmp/ray/session_latest/runtime_resources"


@pytest.mark.parametrize(
    "file",
    [
        json.__file__,
        pytest.__file__,
        user_code.__file__,
        "<frozen importlib._bootstrap>",
        "/usr/lib64/python3.11/threading.py",
        "/opt/venv/lib64/python3.11/site-packages/numpy/__init__.py",
        "/usr/lib/python3/dist-packages/yaml/__init__.py",
        f"{RUNTIME}/pip/1a2b/virtualenv/lib/python3.11/site-packages/PIL/Image.py",
        f"{RUNTIME}/py_modules_files/_ray_pkg_1a2b/pytest_raytrain/measure/events.py",
    ],
    ids=lambda file: Path(file).parent.name or "frozen",
)
def test_python_its_packages_and_the_plugin_are_libraries_on_any_machine(file):
    assert is_library(file)


@pytest.mark.parametrize(
    "file",
    [
        "/home/me/shop/lib/python/images.py",
        "/home/me/shop/lib/python_tools/images.py",
        "/home/me/site-packages-report/main.py",
        "/usr/src/app/train.py",
        f"{RUNTIME}/working_dir_files/_ray_pkg_1a2b/lib/python/images.py",
    ],
)
def test_the_users_code_may_lie_in_a_folder_with_a_name_like_a_librarys(file):
    assert not is_library(file)
    assert is_own(Path(file), Path(file).parents[1])


def test_a_profile_has_the_users_line_and_not_that_of_a_library_under_lib64():
    mine = Call("/shop/lib/python/images.py", 20, "decode")
    library = Call("/venv/lib64/python3.11/site-packages/PIL/Image.py", 900, "load")
    sample = sample_of([Call("/venv/bin/pytest", 1, "<module>"), mine, library])
    assert (sample.calls, sample.library) == ((mine,), "Image.py: load")


def test_an_environment_inside_the_project_is_no_part_of_it():
    assert not is_own(Path("/shop/env/lib64/python3.11/site-packages/ray/setup.py"), Path("/shop"))
