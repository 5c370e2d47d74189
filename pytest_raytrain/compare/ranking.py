"""Ranking the cases of each parametrised test. Each takes turns with the case that leads."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.session import Session
from pytest_raytrain.compare.side import OTHER, OURS, Side
from pytest_raytrain.explain.sweeps import function_of, scaling
from pytest_raytrain.gate.ranking import RankingEvidence, Standing, best_first, ranks
from pytest_raytrain.model.result import Ranking, Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import comparing


@dataclass(kw_only=True)
class _Duel(PairedTest):
    """Our side runs this case, and the other side runs the leader."""

    leader: str

    def name_on(self, side: int) -> str:
        return self.leader if side == OTHER else self.name

    def opponent(self, other_side: str) -> str:
        return self.leader.rpartition("::")[2]

    @property
    def rules(self) -> Rules:
        return replace(super().rules, metrics={}, purpose="gate")

    def evidence(self, sides: Sequence[Side] = ()) -> RankingEvidence | None:
        both = self.so_far(sides)
        return RankingEvidence(*both, self.rules, self.repeats) if both else None


class Sweep:
    """Cases whose rates can be compared."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = {result.test: result for result in results}
        # Each case has run by itself. That only chooses whom the others meet first.
        self._leader = max(results, key=lambda result: result.figures.rows_per_s or 0.0).test
        self._leaders = {self._leader}
        self._standings = {self._leader: Standing()}
        self._waiting = [name for name in self._results if name != self._leader]
        self._pairs = dict.fromkeys(self._results, 0)
        self._notes: dict[str, str] = {}

    def next_duels(self) -> list[_Duel]:
        waiting, self._waiting = self._waiting, []
        return [
            _Duel(self._results[name].blank, name.partition("::")[0], leader=self._leader)
            for name in waiting
        ]

    def hear(self, duels: Sequence[_Duel]) -> None:
        for duel in duels:
            evidence = duel.evidence()
            if evidence and evidence.has_minimum_pairs and not duel.has_failed:
                found = evidence.comparison.throughput
                self._standings[duel.name] = Standing.of(found)
                self._pairs[duel.name] += found.samples
                self._pairs[duel.leader] += found.samples
            else:
                missing = duel.missing.get(OURS) or duel.missing.get(OTHER)
                self._notes[duel.name] = comparing.not_ranked(missing, duel.spent_budget_s)
        self._follow_a_new_leader()

    def _follow_a_new_leader(self) -> None:
        """Only the cases that may be as good as the new one meet it. The rest have lost."""
        standings, name = self._standings, best_first(self._standings)[0]
        best = standings[name]
        if name in self._leaders or not best.differs_from(standings[self._leader]):
            return
        self._waiting = [
            other
            for other, own in standings.items()
            if other != name and not own.differs_from(best)
        ]
        self._standings = {other: own.against(best) for other, own in standings.items()}
        self._leader = name
        self._leaders.add(name)

    def results(self) -> list[Result]:
        # A leader that no other case could be compared with is the best of nothing.
        standings = self._standings if len(self._standings) > 1 else {}
        rank_of, ranked = ranks(standings), []
        for name in (order := best_first(standings)):
            change, margin = standings[name].against(standings[order[0]])
            ranking = Ranking(
                best=order[0],
                change=math.expm1(change),
                interval=[math.expm1(change - margin), math.expm1(change + margin)],
                pairs=self._pairs[name],
            )
            ranked.append(self._results[name].but(rank=rank_of[name], ranking=ranking))
        unranked = [
            result.but(ranking=Ranking(note=self._notes.get(name, comparing.NO_RIVAL)))
            for name, result in self._results.items()
            if name not in standings
        ]
        return [*_with_scaling(ranked), *unranked]


def _with_scaling(ranked: list[Result]) -> list[Result]:
    found = scaling(ranked)
    return [
        result.but(ranking=result.ranking.but(workers=own[0], scaling_efficiency=own[1]))
        if result.ranking and (own := found.get(result.test))
        else result
        for result in ranked
    ]


def sweeps_among(results: Sequence[Result]) -> list[Sweep]:
    """A rate is comparable only in one unit, and a stream's not with a pass's."""
    groups = defaultdict(list)
    for result in results:
        if (
            result.decision.verdict
            and result.observed.measurement
            and result.params
            and not result.ending.unfinished
        ):
            groups[
                function_of(result), result.figures.unit, result.observed.measurement.kind
            ].append(result)
    return [Sweep(cases) for cases in groups.values() if len(cases) > 1]


def rank(sweeps: Sequence[Sweep], session: Session) -> list[Result]:
    """Both sides of the session run the same code."""
    while any(duels := [sweep.next_duels() for sweep in sweeps]):
        session.settle([duel for own in duels for duel in own])
        for sweep, own in zip(sweeps, duels, strict=True):
            sweep.hear(own)
    return [result for sweep in sweeps for result in sweep.results()]
