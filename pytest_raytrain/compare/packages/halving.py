"""Finding the package that made a test slower, by halving the set of those that differ."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from packaging.requirements import Requirement

from pytest_raytrain.compare.packages.overlay import OldPackage, allows

Group = frozenset[str]
Explains = Callable[[Sequence[Group], Set[str]], set[str]]
"""Returns those of the tests that are fast again with the old versions of just these packages."""


def groups(
    packages: Mapping[str, OldPackage], required_now: Callable[[str], Iterable[Requirement]]
) -> list[Group]:
    """Groups two packages where the old version of one does not fit the other's new version."""
    group_of = {name: frozenset([name]) for name in packages}
    for name, package in packages.items():
        old = ((needed, "now") for needed in package.requires)
        new = ((needed, "before") for needed in required_now(name))
        for needed, other_version in itertools.chain(old, new):
            other = packages.get(needed.name)
            if other and not allows(needed, getattr(other.change, other_version)):
                joined = group_of[name] | group_of[needed.name]
                group_of |= dict.fromkeys(joined, joined)
    return sorted(set(group_of.values()), key=sorted)


def culprits(
    suspects: Sequence[Group], tests: Set[str], explains: Explains, *, confirmed: bool
) -> dict[str, Group]:
    """Returns each test's culprit. `confirmed` says that all the suspects together explain them."""
    if not tests or not suspects:
        return {}
    if len(suspects) == 1:
        return dict.fromkeys(tests if confirmed else explains(suspects, tests), suspects[0])
    first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    explained = explains(first, tests)
    in_first = culprits(first, explained, explains, confirmed=True)
    return in_first | culprits(second, tests - explained, explains, confirmed=False)
