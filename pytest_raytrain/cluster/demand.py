"""Works out whether a request for resources can ever be met."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pytest_raytrain.errors import RaytrainError

Resources = Mapping[str, float]
_MEMORY = {"memory", "object_store_memory"}


def totals(parts: Sequence[Resources]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)


def with_present(
    possible: Sequence[Resources], present: Sequence[Resources]
) -> list[dict[str, float]]:
    """Returns an autoscaler's possible nodes, with each running node in place of a like one."""
    to_come = list(possible)
    for node in present:
        if kinds := [kind for kind in to_come if _is_of_kind(node, kind)]:
            to_come.remove(max(kinds, key=len))
    return [dict(node) for node in (*present, *to_come)]


def _is_of_kind(node: Resources, kind: Resources) -> bool:
    # A running node has more resources than were configured, and measures its own memory.
    return all(node.get(name, 0) == kind.get(name, 0) for name in {"CPU", "GPU", *kind} - _MEMORY)


def shortfall(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> str | None:
    """Says why the nodes cannot hold all the bundles at once even when idle, if they cannot."""
    for bundle in bundles:
        if any(all(node.get(name, 0) >= bundle[name] for name in bundle) for node in nodes):
            continue
        for name, amount in bundle.items():
            if amount > (most := max((node.get(name, 0) for node in nodes), default=0)):
                has = f"no node has more than {most:g}" if most else "the cluster has none"
                return f"{amount:g} {name}, and {has}"
        amounts = " with ".join(f"{amount:g} {name}" for name, amount in bundle.items())
        return f"{amounts}, and no one node has both"
    have = totals(nodes)
    for name, amount in totals(bundles).items():
        if amount > have.get(name, 0) + 1e-6:
            return f"{amount:g} {name} in all, and the cluster has {have.get(name, 0):g}"
    return None


def require(what: str, bundles: Sequence[Resources], nodes: Sequence[Resources]) -> None:
    if reason := shortfall(bundles, nodes):
        raise RaytrainError(f"{what} needs {reason}.")
