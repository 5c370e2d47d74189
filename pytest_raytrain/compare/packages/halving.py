"""Finding the package that made a test slower, by halving the set of those that differ. Pure."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from packaging.requirements import Requirement

from pytest_raytrain.compare.packages.overlay import OldPackage, allows

Group = frozenset[str]
Explains = Callable[[Sequence[Group], Set[str]], set[str]]
"""Which of these tests are fast again with the old versions of just these packages."""


def groups(
    packages: Mapping[str, OldPackage], required_now: Callable[[str], Iterable[Requirement]]
) -> list[Group]:
    """Two packages stay together if one's old version and the other's new one do not fit."""
    found = {name: frozenset([name]) for name in packages}
    for name, package in packages.items():
        old = ((needed, "now") for needed in package.requires)
        new = ((needed, "before") for needed in required_now(name))
        for needed, other_version in itertools.chain(old, new):
            other = packages.get(needed.name)
            if other and not allows(needed, getattr(other.change, other_version)):
                joined = found[name] | found[needed.name]
                found |= dict.fromkeys(joined, joined)
    return sorted(set(found.values()), key=sorted)


def culprits(
    suspects: Sequence[Group], tests: Set[str], explains: Explains, *, confirmed: bool
) -> dict[str, Group]:
    """By test. `confirmed` says that all the suspects together were measured to explain them."""
    if not tests or not suspects:
        return {}
    if len(suspects) == 1:
        return dict.fromkeys(tests if confirmed else explains(suspects, tests), suspects[0])
    first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    explained = explains(first, tests)
    found = culprits(first, explained, explains, confirmed=True)
    return found | culprits(second, tests - explained, explains, confirmed=False)
