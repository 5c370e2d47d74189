"""Whether a request can ever be met. Pure."""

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
    """An autoscaler's nodes, where each that is running stands in for one of its own kind."""
    to_come = list(possible)
    for node in present:
        # A running node has more resources than were configured, and measures its own memory.
        kinds = [
            one
            for one in to_come
            if all(node.get(name, 0) == one.get(name, 0) for name in {"CPU", "GPU", *one} - _MEMORY)
        ]
        if kinds:
            to_come.remove(max(kinds, key=len))
    return [dict(node) for node in (*present, *to_come)]


def shortfall(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> str | None:
    """Why these nodes cannot hold all these bundles at once, even when idle; or None."""
    for bundle in bundles:
        if any(all(node.get(k, 0) >= amount for k, amount in bundle.items()) for node in nodes):
            continue
        for name, amount in bundle.items():
            if amount > (most := max((node.get(name, 0) for node in nodes), default=0)):
                has = f"no node has more than {most:g}" if most else "the cluster has none"
                return f"{amount:g} {name}, and {has}"
        return f"{' with '.join(f'{v:g} {k}' for k, v in bundle.items())}, and no one node has both"
    have = totals(nodes)
    for name, amount in totals(bundles).items():
        if amount > have.get(name, 0) + 1e-6:
            return f"{amount:g} {name} in all, and the cluster has {have.get(name, 0):g}"
    return None


def require(what: str, bundles: Sequence[Resources], nodes: Sequence[Resources]) -> None:
    if reason := shortfall(bundles, nodes):
        raise RaytrainError(f"{what} needs {reason}.")
