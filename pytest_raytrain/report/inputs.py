"""What a test's inputs had to do with its verdict, in words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.measurement import Key
from pytest_raytrain.model.result import Changed
from pytest_raytrain.text import plural, short_commit

UNAFFECTED = "its inputs are its baseline's"
OTHER_FILES = "other tracked files"
ON_WORKERS = "the packages of an attached cluster cannot be changed from here"
UNWATCHED_FILES = "files, for all that can be told"
CHANGED = "  changed   "
_SHOWN, _SHOWN_IN_A_SENTENCE = 8, 3

# These are the reasons why the other side had today's version of a file, and their remedies.
OPENED_HERE = "the other side opened it in the working tree, as by an absolute path"
UNWATCHED = "inotify is at its limit"
_NOT_REBUILT, _NOT_IN_GIT = "raytrain_prepare did not build it again", "git does not have it"
_MADE_FROM = ", and it may be made from "
_PREPARE = (
    "Set raytrain_prepare to the command that builds or fetches it. If it is not made from those "
    "files, list them in raytrain_unrelated."
)
_REMEDIES = {
    OPENED_HERE: "Name that file relative to the project, so that each side opens its own.",
    UNWATCHED: "Raise the limits under /proc/sys/fs/inotify.",
    _NOT_REBUILT: _PREPARE,
    _NOT_IN_GIT: _PREPARE,
}


def package_text(change: PackageChange) -> str:
    where = " on the workers" if change.on_workers else ""
    return f"{change.name} {change.before or 'none'} → {change.now or 'none'}{where}"


def changed(changes: InputChanges | None) -> Changed:
    if changes is None:
        return Changed()
    names = [*changes.files, *map(package_text, changes.pinned)]
    return Changed(changed_inputs=names, other_packages=unpinned(changes))


def unpinned(changes: InputChanges | None) -> list[str]:
    """Packages that both sides have come first, as they are the likelier cause of a drop."""
    packages = changes.unpinned if changes else []
    in_order = sorted(packages, key=lambda change: not (change.before and change.now))
    return list(map(package_text, in_order))


def outside(other_packages: Sequence[str]) -> str:
    if other_packages:
        return (
            "The test's files and pins are the baseline's, so the cause lies outside the code. "
            "Look at those packages, or at data, a variable or a server."
        )
    return (
        "The test's files and packages are the baseline's, so the cause lies outside the code and "
        "the packages. Look at data, a variable or a server."
    )


def of_the_machine(packages: Sequence[str]) -> str:
    differ = "differs" if len(packages) == 1 else "differ"
    return (
        f"{plural(len(packages), 'package')} {differ} from the baseline's, with no "
        f"change of a pin: {some(packages, _SHOWN_IN_A_SENTENCE)}."
    )


def changed_line(names: Sequence[str]) -> str:
    return CHANGED + some(names)


def some(names: Sequence[str], most: int = _SHOWN) -> str:
    more = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def same_as_baseline(baseline: Key, here: Key) -> str:
    whose = "the baseline's" if baseline == here else f"those of the baseline for {baseline.place}"
    return f"its inputs are {whose}"


def same_as_ref(name: str) -> str:
    return f"it reaches nothing that differs from {name}"


def unknown(why: str) -> str:
    return f"Its inputs are unknown, as {why}."


def untracked(names: Sequence[str]) -> str:
    return (
        f"Git does not track {some(names, _SHOWN_IN_A_SENTENCE)}, so no change there counts; add "
        "what should count, and save again."
    )


def stand_in(commit: str) -> str:
    return (
        f"The baseline's exact code is lost, so commit {short_commit(commit)} stands for it until "
        "it is saved again."
    )


def installing(requirement: str, side: str) -> str:
    return f"Installing {requirement} for {side}"


def may_be_made_from(sources: Sequence[str], is_prepared: bool) -> str:
    reason = _NOT_REBUILT if is_prepared else _NOT_IN_GIT
    return reason + _MADE_FROM + some(sources, _SHOWN_IN_A_SENTENCE)


def prepare_failed(status: int, last_lines: Sequence[str]) -> str:
    return "\n".join(
        [
            f"raytrain_prepare ended with status {status} in the other side's copy.",
            *(f"  {line}" for line in last_lines),
            "It may write only in that copy, its temporary folder and your cache. A large ignored "
            "folder is a link to yours there, which the command must remove before it fills it.",
        ]
    )


def prepare_is_overdue(timeout_s: float) -> str:
    return f"raytrain_prepare did not end in {timeout_s:g} s. Raise --raytrain-timeout."


def uncompared(reasons: Mapping[str, str]) -> str:
    """`reasons` has the reason for each changed input that the other side could not have."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    parts = (
        f"{some(names, _SHOWN_IN_A_SENTENCE)}, as {reason}"
        for reason, names in names_by_reason.items()
    )
    return f"Both sides ran with today's {'; and with '.join(parts)}."


def not_a_comparison(reasons: Mapping[str, str]) -> str:
    remedies = dict.fromkeys(map(_remedy, reasons.values()))
    return "\n".join([uncompared(reasons), *filter(None, remedies)])


def _remedy(reason: str) -> str | None:
    return _REMEDIES.get(reason.partition(_MADE_FROM)[0])


def uncompared_with_ref(reasons: Mapping[str, str], side: str) -> str:
    lines = [f"This test could not be compared with {side}.", not_a_comparison(reasons)]
    if not all(map(_remedy, reasons.values())):
        lines.append("Install its versions apart and pass --raytrain-against-python.")
    return "\n".join([*lines, "To let it pass as it is, accept the change with a trailer."])
