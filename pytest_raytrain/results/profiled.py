"""A judged result with its profiles, and the lines of the user's code that they point to. Pure."""

from collections.abc import Iterator

from pytest_raytrain.gate import hot_spots
from pytest_raytrain.gate.hot_spots import Side
from pytest_raytrain.gate.profile import Profile
from pytest_raytrain.gate.reasons import cause_line
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import duration_scale, number, per_row

_INDENT = " " * len(cause_line(""))


def wants_profile(result: Result, when: str) -> bool:
    """`when` is the value of --raytrain-profile."""
    if result.verdict is None or result.recoveries or when == "never":
        return False
    return when == "always" or (_has_slowed(result) and result.failure is not None)


def with_profiles(result: Result, before: Profile | None, now: Profile | None) -> Result:
    baseline = result.baseline and result.baseline.but(profile=before if now else None)
    result = result.but(profile=now, baseline=baseline, hot_spots=[])
    old, new = sides(result)
    if new is None:
        return result
    stage = _slowed_stage(result)
    if not _has_slowed(result):
        return result.but(hot_spots=hot_spots.largest(new, None))
    if old:
        result = result.but(hot_spots=hot_spots.grown(old, new, stage or _only_stage(result)))
    elif stage or not result.stages:
        result = result.but(hot_spots=hot_spots.largest(new, stage))
    if not (result.failure and result.cause):
        return result
    cause = cause_line(result.cause)
    lines = "".join(f"\n{_INDENT}{line}" for line in hot_spot_lines(result))
    return result.but(failure=result.failure.replace(cause, cause + lines, 1))


def sides(result: Result) -> tuple[Side | None, Side | None]:
    """The baseline's and this one's. A row's time differs between them by the gate's change."""
    if not (result.profile and result.rows_per_s):
        return None, None
    now = Side(result.profile, 1 / result.rows_per_s)
    if not (result.baseline and result.baseline.profile) or result.change is None:
        return None, now
    return Side(result.baseline.profile, now.s_per_row * (1 + result.change)), now


def hot_spot_lines(result: Result) -> Iterator[str]:
    for spot in result.hot_spots:
        seconds = spot.s_per_row - (spot.baseline or 0.0)
        factor, unit = duration_scale(seconds)
        figure = f"{number(seconds * factor)} {unit} {per_row(result.unit)}"
        figure = f"now takes {figure}" if spot.baseline is None else f"+{figure}"
        yield f"{spot.file}:{spot.line} in {spot.function}: {figure}"


def _has_slowed(result: Result) -> bool:
    """Its throughput, and not only a gated metric."""
    return result.verdict == "regressed" and -(result.change or 0.0) > (result.tolerance or 0.0)


def _slowed_stage(result: Result) -> str | None:
    return next((one for one in result.stages if (result.cause or "").startswith(f"{one}: ")), None)


def _only_stage(result: Result) -> str | None:
    """A plain function is all one step."""
    return None if result.stages else "step"
