"""The ranked cases of each parametrised test, as a table and in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_raytrain.explain.sweeps import effects, function_of, relative_rate
from pytest_raytrain.model.measurement import PEAK_MEMORY
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.changes import with_interval
from pytest_raytrain.report.run import Row, without_empty_columns
from pytest_raytrain.text import number

NOTHING_RANKED = (
    "Nothing was ranked. That takes a whole run, and a parametrised test with two measured cases."
)


def rankings(results: Sequence[Result]) -> list[list[Result]]:
    """Returns the cases of each ranked test, best first."""
    by_best = defaultdict(list)
    for result in results:
        if result.rank and result.ranking:
            by_best[result.ranking.best].append(result)
    return [sorted(cases, key=relative_rate, reverse=True) for cases in by_best.values()]


def title(ranked: Sequence[Result]) -> str:
    return f"{function_of(ranked[0])}, best first"


def case_name(case: Result) -> str:
    return case.test.partition("[")[2].removesuffix("]")


def rate_in_turns(case: Result, best: Result) -> float:
    """Each case's own run met the machine at another moment, so only the best's rate is used."""
    return (best.figures.rows_per_s or 0.0) * relative_rate(case)


def table(ranked: Sequence[Result]) -> list[Row]:
    return without_empty_columns([_row(case, best=ranked[0]) for case in ranked])


def _row(case: Result, best: Result) -> Row:
    assert case.ranking
    change = with_interval(case.ranking.change, case.ranking.interval)
    memory, efficiency = case.figures.metrics.get(PEAK_MEMORY), case.ranking.scaling_efficiency
    return {
        f"{best.figures.unit}/s": number(rate_in_turns(case, best)),
        "against the best": "best" if case is best else change,
        "memory": f"{number(memory.value / 1e6)} MB" if memory else "",
        "scaling": "" if efficiency is None else f"{efficiency:.0%}",
        "rank": str(case.rank),
    }


def findings(ranked: Sequence[Result]) -> Iterator[str]:
    by_rank = defaultdict(list)
    for case in ranked:
        by_rank[case.rank].append(case_name(case))
    for rank, names in by_rank.items():
        if len(names) > 1:
            yield f"{_listed(names)} cannot be told apart, and share rank {rank}."
    all_effects = effects(ranked)
    if clear := [effect for effect in all_effects if effect.is_clear]:
        most, *rest = clear
        text = f"{most.setting} mattered most: {most.factor:.2f}× from its worst value to its best"
        others = [f"{effect.setting} ({effect.factor:.2f}×)" for effect in rest]
        yield f"{text}. Then came {_listed(others)}." if others else f"{text}."
    if unclear := [effect.setting for effect in all_effects if not effect.is_clear]:
        yield f"{_listed(unclear)} made no difference that could be told."
    if not all_effects:
        yield "No two cases differ in only one setting, so none can be singled out."
    if any(case.ranking and case.ranking.workers for case in ranked):
        yield "Scaling is the rate for each worker, against the like case with the fewest workers."


def _listed(names: Sequence[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
