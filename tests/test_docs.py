"""The manual's examples run, and its reference is whole."""

import re
from pathlib import Path

import pytest_raytrain
from pytest_raytrain import workloads
from pytest_raytrain.report.result import Result

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def test_the_examples_run(project):
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    for number, example in enumerate(examples):
        project.write(f"test_example_{number}.py", example)
    done = project.run("--benchmark-disable", "--raytrain-set=images=8")
    assert done.status == 0
    assert int(re.search(r"(\d+) passed", done.text)[1]) >= len(examples) > 5


def test_the_reference_has_every_public_name(project):
    options = set(
        re.findall(r"--raytrain-[a-z3-]*[a-z3]\b(?=[= ][A-Z ])", project.run("--help").text)
    )
    assert len(options) > 10
    for name in [*pytest_raytrain.__all__, *workloads.__all__, *Result.model_fields, *options]:
        assert re.search(rf"`{name}\b", REFERENCE), name
    assert all(
        hasattr(module, name) for module in (pytest_raytrain, workloads) for name in module.__all__
    )
