"""The ranked cases of each parametrised test, as a table and in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_raytrain.explain.sweeps import effects, function_of, relative_rate
from pytest_raytrain.model.measurement import PEAK_MEMORY
from pytest_raytrain.model.result import Result
from pytest_raytrain.text import number, percent, span

NOTHING_RANKED = (
    "Nothing was ranked. That takes a whole run, and a parametrised test with two measured cases."
)


def rankings(results: Sequence[Result]) -> list[list[Result]]:
    """The cases of each, best first."""
    by_best = defaultdict(list)
    for result in results:
        if result.rank and result.ranking:
            by_best[result.ranking.best].append(result)
    return [sorted(cases, key=relative_rate, reverse=True) for cases in by_best.values()]


def title(ranked: Sequence[Result]) -> str:
    return f"{function_of(ranked[0])}, best first"


def case_name(result: Result) -> str:
    return result.test.partition("[")[2].removesuffix("]")


def rate_in_turns(result: Result, best: Result) -> float:
    """Each case's own run met the machine at another moment, so only the best's rate is used."""
    return (best.figures.rows_per_s or 0.0) * relative_rate(result)


def table(ranked: Sequence[Result]) -> list[dict[str, str]]:
    """Each case's line, by column."""
    rows = []
    for result in ranked:
        found, memory = result.ranking, result.figures.metrics.get(PEAK_MEMORY)
        assert found
        assert found.interval
        against = f"{percent(found.change or 0.0)} ({span(found.interval)})"
        efficiency = found.scaling_efficiency
        rows.append(
            {
                f"{result.figures.unit}/s": number(rate_in_turns(result, ranked[0])),
                "against the best": "best" if result is ranked[0] else against,
                "memory": f"{number(memory.value / 1e6)} MB" if memory else "",
                "scaling": "" if efficiency is None else f"{efficiency:.0%}",
                "rank": str(result.rank),
            }
        )
    used = [name for name in rows[0] if any(row[name] for row in rows)]
    return [{name: row[name] for name in used} for row in rows]


def findings(ranked: Sequence[Result]) -> Iterator[str]:
    by_rank = defaultdict(list)
    for result in ranked:
        by_rank[result.rank].append(case_name(result))
    for rank, names in by_rank.items():
        if len(names) > 1:
            yield f"{_listed(names)} cannot be told apart, and share rank {rank}."
    found = effects(ranked)
    if clear := [effect for effect in found if effect.is_clear]:
        first, *rest = clear
        text = (
            f"{first.setting} mattered most: {first.factor:.2f}× from its worst value to its best"
        )
        others = [f"{effect.setting} ({effect.factor:.2f}×)" for effect in rest]
        yield f"{text}. Then came {_listed(others)}." if others else f"{text}."
    if unclear := [effect.setting for effect in found if not effect.is_clear]:
        yield f"{_listed(unclear)} made no difference that could be told."
    if not found:
        yield "No two cases differ in only one setting, so none can be singled out."
    if any(result.ranking and result.ranking.workers for result in ranked):
        yield "Scaling is the rate for each worker, against the like case with the fewest workers."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
