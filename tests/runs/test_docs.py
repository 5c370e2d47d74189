"""The manual's links hold, and its reference is whole. tests/installed runs its examples."""

import re
from pathlib import Path

from builders import new_result

import pytest_raytrain
from pytest_raytrain import workloads
from pytest_raytrain.model.result import flattened

ROOT = Path(__file__).parents[2]
LINK = r"\]\(([^):]+)\)"
REFERENCE = "".join(
    page.read_text() for page in [ROOT / "docs/reference.md", *ROOT.glob("docs/reference/*.md")]
)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples/README.md"]:
        for name, _, anchor in (link.partition("#") for link in re.findall(LINK, page.read_text())):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, name, anchor)


def test_the_reference_has_every_public_name(project):
    options = set(
        re.findall(r"--raytrain-[a-z3-]*[a-z3]\b(?=[= ][A-Z ])", project.run("--help").text)
    )
    assert len(options) > 10
    for name in [*pytest_raytrain.__all__, *workloads.__all__, *flattened(new_result()), *options]:
        assert re.search(rf"`{name}\b", REFERENCE), name


def test_every_public_name_exists():
    """Apart from pytester, which unloads what its test imports. torch cannot be loaded twice."""
    assert all(
        hasattr(module, name) for module in (pytest_raytrain, workloads) for name in module.__all__
    )
