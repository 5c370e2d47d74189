"""The `throughput` marker, and the name under which a test keeps its baseline."""

import difflib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import recovery
from pytest_raytrain.model.accepting import accepted_for
from pytest_raytrain.model.measurement import UNDER_FAULTS
from pytest_raytrain.model.result import Changed, Result
from pytest_raytrain.model.rules import MAX_ROUNDS, MIN_ROUNDS, Rules
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.parameters import parameter_texts
from pytest_raytrain.plugin.stash import UNAFFECTED
from pytest_raytrain.process.user_code import PACKAGE_FOLDERS
from pytest_raytrain.text import printable

_KEYWORDS = ("tolerance", "min_rows_per_s", "min_rounds", "max_rounds", "name", "metrics")


def _keywords(item: pytest.Item) -> dict[str, Any]:
    """The function's marker overrides its class's and its module's, keyword by keyword."""
    merged: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("throughput"))):
        if marker.args:
            raise RaytrainError("The throughput marker takes keywords only, as in tolerance=0.15.")
        merged |= marker.kwargs
    for keyword in merged.keys() - _KEYWORDS:
        close = difflib.get_close_matches(keyword, _KEYWORDS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(_KEYWORDS)}."
        raise RaytrainError(f"The throughput marker has no keyword {keyword}. {hint}")
    return {keyword: value for keyword, value in merged.items() if value is not None}


def rules_of(item: pytest.Item, kind: str | None = None) -> Rules:
    keywords = _keywords(item)
    name = keywords.pop("name", "-")
    if not isinstance(name, str) or not name:
        raise RaytrainError(f"The throughput marker's name must be a string, not {name!r}.")
    settings = item.config.stash[SETTINGS]
    tolerance = settings.tolerance
    usual_min, usual_max = MIN_ROUNDS, MAX_ROUNDS
    if kind == UNDER_FAULTS:
        tolerance = max(tolerance, recovery.TOLERANCE)
        usual_min, usual_max = recovery.MIN_FITS, recovery.MAX_FITS
    keywords.setdefault("tolerance", tolerance)
    if isinstance(gates := keywords.get("metrics"), Mapping):
        keywords["metrics"] = {printable(str(metric)): gate for metric, gate in gates.items()}
    keywords["may_overrun"] = "max_rounds" not in keywords
    # Setting one bound moves the other out of its way.
    if isinstance(most := keywords.get("max_rounds", usual_max), int):
        keywords.setdefault("min_rounds", max(1, min(usual_min, most)))
    if isinstance(least := keywords.get("min_rounds"), int):
        keywords.setdefault("max_rounds", max(usual_max, least))
    purpose: Any = "save" if settings.save else "extend" if settings.extend else "gate"
    keywords["counts_only"] = settings.counts
    keywords["accept"] = accepted_for(key_of(item), settings.accept)
    try:
        return Rules(**keywords, fail_on=tuple(sorted(settings.fail_on)), purpose=purpose)
    except RaytrainError as error:
        raise RaytrainError(f"In the throughput marker, {error}") from None


def key_of(item: pytest.Item) -> str:
    """Returns the test's name. Its node id would vary with the rootdir and the xdist group."""
    names = [m.kwargs["name"] for m in item.iter_markers("throughput") if m.kwargs.get("name")]
    if names:
        callspec = getattr(item, "callspec", None)
        return printable(f"{names[0]}[{callspec.id}]" if callspec else str(names[0]))
    inner = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return printable("::".join([file_key(item.path, item.config), *inner, item.name]))


def blank_result(item: pytest.Item) -> Result:
    changed = Changed()
    if UNAFFECTED in item.stash:
        changed = Changed(changed_inputs=[], other_packages=item.stash[UNAFFECTED])
    return Result(
        test=key_of(item),
        nodeid=printable(item.nodeid),
        params=parameter_texts(item),
        explained=item.config.stash[SETTINGS].explain,
        changed=changed,
    )


def file_key(path: Path, config: pytest.Config) -> str:
    package = Path(__file__).parents[1]
    if path.is_relative_to(package):  # The bundled suite keeps its name from a checkout.
        return path.relative_to(package).as_posix()
    for folder in map(Path, sys.path):
        if folder.name in PACKAGE_FOLDERS and path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    return Path(os.path.relpath(path, config.stash[SETTINGS].root)).as_posix()
