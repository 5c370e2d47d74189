"""A program written for a release keeps working. The files in released/ are never edited."""

import json
from pathlib import Path

import pytest
from public_surface import surface

RELEASED = {
    f"{path.stem} {name}": parameters
    for path in sorted(Path(__file__).parent.with_name("released").glob("*.json"))
    for name, parameters in json.loads(path.read_text()).items()
}


def breaks(then, now):
    """How a call that fitted the parameters `then` could fail, or mean something else, `now`."""
    then, now = ({one.split()[0]: one.split(" ", 2)[1:] for one in side} for side in (then, now))
    for place, (name, (kind, default)) in enumerate(then.items()):
        if name not in now:
            yield f"{name} is gone"
            continue
        if kind != "KEYWORD_ONLY" and now[name][0] != kind:
            yield f"{name} is passed in another way"
        elif kind == "POSITIONAL_OR_KEYWORD" and list(now).index(name) != place:
            yield f"{name} has moved"
        if default not in ("required", now[name][1]):
            yield f"{name} has another default"
    for name, (kind, default) in now.items():
        if name not in then and default == "required" and not kind.startswith("VAR"):
            yield f"{name} is new, and required"


@pytest.fixture(scope="module")
def present():
    return surface()


@pytest.mark.parametrize("name", RELEASED)
def test_it_is_still_offered(present, name):
    assert list(breaks(RELEASED[name], present[name.partition(" ")[2]])) == []


@pytest.mark.parametrize(
    ("now", "found"),
    [
        (["a POSITIONAL_OR_KEYWORD 1", "b KEYWORD_ONLY None"], []),
        ([], ["a is gone"]),
        (["a KEYWORD_ONLY 1"], ["a is passed in another way"]),
        (["b POSITIONAL_OR_KEYWORD 0", "a POSITIONAL_OR_KEYWORD 1"], ["a has moved"]),
        (["a POSITIONAL_OR_KEYWORD 2"], ["a has another default"]),
        (["a POSITIONAL_OR_KEYWORD 1", "b KEYWORD_ONLY required"], ["b is new, and required"]),
    ],
)
def test_what_counts_as_a_break(now, found):
    assert list(breaks(["a POSITIONAL_OR_KEYWORD 1"], now)) == found
