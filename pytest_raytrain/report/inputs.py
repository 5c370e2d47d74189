"""What a test's inputs had to do with its verdict, in words."""

from collections.abc import Mapping, Sequence

from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.measurement import Key
from pytest_raytrain.text import plural

UNAFFECTED = "its inputs are its baseline's"
OUTSIDE = (
    "The test's files and packages are the baseline's, so the cause lies outside the code and the "
    "packages. Look at data, a variable or a server."
)
IGNORED = "git ignores that file"
ON_WORKERS = "the packages of an attached cluster cannot be changed from here"
NOT_FROM_AN_INDEX = "it was installed from a URL or a path, so no index is asked for it"
_SHOWN = 8


def package_text(change: PackageChange) -> str:
    where = " on the workers" if change.on_workers else ""
    return f"{change.name} {change.before or 'none'} → {change.now or 'none'}{where}"


def listed(changes: InputChanges | None) -> list[str] | None:
    if changes is None:
        return None
    return [*sorted([*changes.edited, *changes.added]), *map(package_text, changes.packages)]


def changed_line(names: Sequence[str]) -> str:
    return f"  changed   {some(names)}"


def some(names: Sequence[str]) -> str:
    more = f"; and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return "; ".join(names[:_SHOWN]) + more


def same_as_baseline(baseline: Key, here: Key) -> str:
    whose = "the baseline's" if baseline == here else f"those of the baseline for {baseline.place}"
    return f"its inputs are {whose}"


def same_as_ref(name: str) -> str:
    return f"it reaches nothing that differs from {name}"


def unknown(why: str) -> str:
    return f"Its inputs are unknown, as {why}."


def no_second_run(count: int) -> str:
    return (
        f"For {plural(count, 'test')}, the files and packages are the baseline's, so no second run "
        "was needed."
    )


def unaffected(count: int) -> str:
    return f"--raytrain-affected skipped {plural(count, 'test')} whose inputs have not changed."


def downloading(requirement: str, side: str) -> str:
    return f"Downloading {requirement} for {side}"


def uncompared(reasons: Mapping[str, str]) -> str:
    return f"Both sides ran with today's {_with_reasons(reasons)}."


def lost(reasons: Mapping[str, str]) -> str:
    return f"It cannot have its own {_with_reasons(reasons)}."


def _with_reasons(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{name}, as {why}" for name, why in reasons.items())


def uncompared_with_ref(reasons: Mapping[str, str], side: str) -> str:
    return (
        f"This test could not be compared with {side}. {uncompared(reasons)}\nInstall its versions "
        "apart and pass --raytrain-against-python, or accept the change with a trailer."
    )
