"""Whether the gate names the one slower package among five real upgrades.

Usage: python -m benchmarks.slow_upgrade. It downloads ten wheels with pip.
"""

import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

from benchmarks.pytest_run import commit_all
from pytest_raytrain.results import result_file

UPGRADES = {
    "humanize": ("4.9.0", "4.12.3"),
    "inflection": ("0.4.0", "0.5.1"),
    "pyparsing": ("2.4.7", "3.0.9"),
    "toolz": ("0.12.1", "1.0.0"),
    "xmltodict": ("0.13.0", "0.14.2"),
}
SLOWER = "pyparsing"
TEST = """
import humanize, inflection, pyparsing, toolz, xmltodict

def rows():
    return ["<row><name>UserName%d</name><size>%d</size></row>" % (n, n * 999) for n in range(300)]

def clean(text):
    row = toolz.valmap(str.strip, xmltodict.parse(text)["row"])
    pair = pyparsing.Word(pyparsing.alphanums + "_") + "=" + pyparsing.Word(pyparsing.printables)
    size = humanize.naturalsize(row["size"], gnu=True)
    return pair.parseString(f"{inflection.underscore(row['name'])} = {size}")

def test_clean(throughput):
    throughput(lambda: len([clean(row) for _ in range(8) for row in rows()]))
"""


def _environment(folder: Path) -> Path:
    """Returns the Python of a new environment, which borrows every other library from this one."""
    venv.create(folder, symlinks=True)
    borrowed = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)
    return folder / "bin/python"


def _pin_and_install(python: Path, project: Path, side: int) -> None:
    wanted = [f"{name}=={versions[side]}" for name, versions in UPGRADES.items()]
    (project / "requirements.txt").write_text("\n".join(wanted))
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", *wanted], check=True)


def main(folder: Path) -> None:
    python, project = _environment(folder / "venv"), folder / "project"
    project.mkdir()
    (project / "test_clean.py").write_text(TEST)
    (project / "pytest.ini").write_text("[pytest]\n")
    _pin_and_install(python, project, 0)
    commit_all(project, "A pipeline")
    pytest = [str(python), "-m", "pytest", "-q", "--raytrain-profile=never"]
    subprocess.run(
        [*pytest, "--raytrain-save", "--raytrain-machine=other"], cwd=project, check=True
    )
    _pin_and_install(python, project, 1)
    began = time.monotonic()
    subprocess.run([*pytest, f"--raytrain-json={folder}/result.json"], cwd=project, check=False)
    (result,) = result_file.read(folder / "result.json").results()
    named = result.against.slower_packages if result.against else []
    print(
        f"In {time.monotonic() - began:.0f} s it was {result.decision.verdict}, and named {named}."
    )
    sys.exit([name.split()[0] for name in named] != [SLOWER])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
