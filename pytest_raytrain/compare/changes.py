"""How today's inputs of a test differ from those of other code, or of a baseline."""

from collections.abc import Collection
from pathlib import Path

from pytest_raytrain.compare.packages.followed import may_list_packages, pin_changes
from pytest_raytrain.compare.trees.baseline_code import baseline_code
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.current import CurrentInputs
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import Inputs, Run
from pytest_raytrain.report.inputs import OTHER_FILES


def changes_from(
    code: Code, now: CurrentInputs, reached: Collection[str], *, is_traced: bool
) -> InputChanges:
    """Compares with that code. If the test `is_traced` there, `reached` is all that it reaches."""
    project = now.project
    theirs = code.entries(Repository(project.top))
    reached_there = now.from_top(reached)

    def counts(name: str) -> bool:
        if project.always_counts_in(name, theirs):
            return True
        # Only the other code can tell whether it reads a file that is gone.
        if not is_traced and name not in project.entries:
            return True
        return name in reached_there or project.top / name in now.reach.files

    files = list(filter(counts, project.differing_from(theirs)))
    pinned = []
    if any(map(may_list_packages, files)):
        old_pins = pin_changes(project, theirs, now.installed).packages.values()
        pinned = [pin.change for pin in old_pins]
    return InputChanges(files=now.names(project.top / name for name in files), pinned=pinned)


def changes_since(path: Path, run: Run, now: CurrentInputs, *, is_own: bool) -> InputChanges | None:
    """Compares with `run`, the latest of the baseline at `path`. Returns None if that is unknown.

    `is_own` says that the baseline's rounds are of this machine class, and so can judge the test.
    """
    if (then := run.inputs) is None:
        return None
    packages = now.other_packages(then)
    edited = now.edited_since(then)
    digest = now.digest_without(then.files)
    if digest is None:
        # A baseline from inside git has no ids of what git ignored there, which would look new.
        added = [] if then.other_files else now.unrecorded(now.reach.own_files, then)
        return InputChanges(sorted([*edited, *added]), unpinned=packages)
    if digest == then.other_files and not (edited or now.unrecorded(now.reach.files, then)):
        return InputChanges(unpinned=packages)
    try:
        code, is_exact = baseline_code(now.project, path, run)
        files, pinned, *_ = changes_from(code, now, then.files, is_traced=True)
    except RaytrainError:
        return _without_history(then, now, digest)
    # Where rounds can judge the test, a stand-in does not overrule what the baseline recorded.
    if is_own:
        counted = (name for name in edited if not now.is_ignored(name))
        files = sorted({*files, *counted}) or ([] if is_exact else [OTHER_FILES])
    # A pin may only have caught up with what the baseline measured. One from 0.3 lists too few.
    differing = {change.name for change in packages}
    pinned = [change for change in pinned if change.name in differing or not then.other_files]
    names = {change.name for change in pinned}
    unpinned = [change for change in packages if change.name not in names or change.on_workers]
    stand_in = None if is_exact else code.commit
    return InputChanges(files=files, pinned=pinned, unpinned=unpinned, stand_in=stand_in)


def _without_history(then: Inputs, now: CurrentInputs, digest: str) -> InputChanges | None:
    """Only a file that the test reaches by itself is new, or the choice of tests would matter."""
    files = sorted([*now.edited_since(then), *now.unrecorded(now.reach.own_files, then)])
    if then.other_files is None and not files:
        return None
    if then.other_files not in (None, digest):
        files.append(OTHER_FILES)
    return InputChanges(files, unpinned=now.other_packages(then))
