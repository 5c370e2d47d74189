"""The `raytrain_suite` marker: from --raytrain-scale and --raytrain-set to test cases."""

import difflib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS, Settings
from pytest_raytrain.text import digest
from pytest_raytrain.workloads.suite import Suite

# A split has enough images for a round of the scale's largest batches, without repeats.
_CORPUS_SIZES = {"small": 512, "standard": 4096, "full": 8192}
IMAGE_CHOICES = ("image_layout", "parquet_image", "parquet_label")


class _Refused(NamedTuple):
    reason: str


def _suite(marker: pytest.Mark) -> Suite[Any]:
    if len(marker.args) != 1 or not isinstance(marker.args[0], Suite) or marker.kwargs:
        raise RaytrainError("The raytrain_suite marker takes one argument, a Suite.")
    return marker.args[0]


def parametrize(metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
    settings = metafunc.config.stash[SETTINGS]
    try:
        cases = _suite(marker).cases(settings.scale, settings.overrides, **_hardware(settings))
    except RaytrainError as error:
        # The value may be meant for another suite with that key, so it matters only if selected.
        metafunc.parametrize("case", [_Refused(str(error))], ids=["refused"])
    else:
        metafunc.parametrize("case", cases, ids=str)


def _hardware(settings: Settings) -> dict[str, Any]:
    """Returns the keywords of `Suite.cases`. An attached cluster's GPUs are not yet known."""
    gpus = 0
    if settings.cluster in ("gpu", "a100") and not settings.address:
        from pytest_raytrain.cluster.shape import local_shape

        shape = local_shape(settings.cluster)
        gpus = shape.num_gpus if shape.cuda else 0
    return {"cuda": settings.cluster == "gpu", "gpus": gpus}


def _refusals(items: Sequence[pytest.Item]) -> list[str]:
    cases = [item.callspec.params.get("case") for item in items if hasattr(item, "callspec")]
    return [case.reason for case in cases if isinstance(case, _Refused)]


def suite_setting(item: pytest.Function) -> dict[str, str]:
    """Returns a suite's part of a baseline's key. Other tests do not depend on the scale."""
    marker = item.get_closest_marker("raytrain_suite")
    if marker is None:
        return {}
    settings = item.config.stash[SETTINGS]
    suite, case = _suite(marker), item.callspec.params["case"]
    keys = suite.changed_keys(case, settings.scale, settings.overrides, **_hardware(settings))
    if not keys:
        return {"scale": settings.scale}
    text = " ".join(f"{key}={_shown(getattr(case, key))}" for key in keys)
    return {"scale": settings.scale, "set": text}


def name_without_cuda(item: pytest.Item) -> str | None:
    """Returns the name that a --gpu case has without a GPU, where it runs the same code."""
    marker = item.get_closest_marker("raytrain_suite")
    if marker is None or item.config.stash[SETTINGS].cluster != "gpu":
        return None
    assert isinstance(item, pytest.Function)
    case = item.callspec.params["case"]
    return key_of(item).replace(str(case), str(_suite(marker).without_cuda(case)))


def _shown(value: object) -> str:
    """Hides text, which may be a host or a path. Only a path's end counts, as checkouts move."""
    plain = isinstance(value, int | float | None)
    return str(value) if plain else digest(PurePath(str(value)).name, 6)


def corpus_size(settings: Settings) -> int:
    text = settings.overrides.get("images", str(_CORPUS_SIZES[settings.scale]))
    if not text.isdecimal() or int(text) < 1:
        raise RaytrainError(f"--raytrain-set images={text}: expected a whole number of 1 or more.")
    return int(text)


def check_overrides(
    config: pytest.Config, items: Sequence[pytest.Item], selected: Sequence[pytest.Item]
) -> str | None:
    """Says what is wrong with --raytrain-set, where a misspelt key would measure the default."""
    if config.stash[SETTINGS].is_side:
        return None  # The comparison has checked them, and this side may lack a newer key.
    # A refused case has no id for -k to match, so it may be the reason why no case is selected.
    any_case = any(item.get_closest_marker("raytrain_suite") for item in selected)
    if refusals := _refusals(selected if any_case else items):
        return refusals[0]
    has_images = any("image_corpus" in getattr(item, "fixturenames", ()) for item in items)
    known = {"images", *IMAGE_CHOICES} if has_images else set()
    for item in items:
        if marker := item.get_closest_marker("raytrain_suite"):
            known.update(_suite(marker).keys)
    for key in config.stash[SETTINGS].overrides.keys() - known:
        if not known and not config.getoption("raytrain_set"):
            return None  # The ini file sets it for a suite that this run leaves out.
        problem = f"--raytrain-set: the collected tests have no setting {key}."
        if close := difflib.get_close_matches(key, known, n=1):
            return f"{problem} Did you mean {close[0]}?"
        return f"{problem} They have: {', '.join(sorted(known))}." if known else problem
    return None
