"""Ranking the cases of each parametrised test. Each takes turns with the case that leads."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.session import Session
from pytest_raytrain.explain.sweeps import function_of, scaling
from pytest_raytrain.gate.ranking import RankingEvidence, Standing, best_first, ranks
from pytest_raytrain.model.result import Ranking, Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import comparing


class _Duel(PairedTest):
    """Our side runs this case, and the other side runs the leader as its rival."""

    evidence_type = RankingEvidence

    @property
    def rules(self) -> Rules:
        return replace(super().rules, metrics={}, purpose="gate")


class Sweep:
    """A sweep holds the cases of one test whose rates can be compared."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = {result.test: result for result in results}
        # Each case has run by itself. That only chooses whom the others meet first.
        self._leader = max(results, key=lambda result: result.figures.rows_per_s or 0.0).test
        self._leaders = {self._leader}
        self._standings = {self._leader: Standing()}
        self._waiting = [name for name in self._results if name != self._leader]
        self._pairs = dict.fromkeys(self._results, 0)
        self._notes: dict[str, str] = {}

    def next_duels(self) -> list[PairedTest]:
        waiting, self._waiting = self._waiting, []
        return [
            _Duel(self._results[name].blank, name.partition("::")[0], rival=self._leader)
            for name in waiting
        ]

    def add_outcomes(self, duels: Sequence[PairedTest]) -> None:
        for duel in duels:
            evidence = duel.evidence()
            if evidence and evidence.has_minimum_pairs and not duel.has_failed:
                throughput = evidence.comparison.throughput
                self._standings[duel.name] = Standing.of(throughput)
                self._pairs[duel.name] += throughput.samples
                self._pairs[self._leader] += throughput.samples
            else:
                self._notes[duel.name] = comparing.not_ranked(duel.missing, duel.spent_budget_s)
        self._follow_a_new_leader()

    def _follow_a_new_leader(self) -> None:
        """Only the cases that may be as good as the new leader meet it. The rest have lost."""
        standings, leader = self._standings, best_first(self._standings)[0]
        best = standings[leader]
        if leader in self._leaders or not best.differs_from(standings[self._leader]):
            return
        self._waiting = [
            name for name in standings if name != leader and not standings[name].differs_from(best)
        ]
        self._standings = {name: standing.against(best) for name, standing in standings.items()}
        self._leader = leader
        self._leaders.add(leader)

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


def _with_scaling(ranked: list[Result]) -> Iterator[Result]:
    scaling_by_test = scaling(ranked)
    for result in ranked:
        if result.ranking and result.test in scaling_by_test:
            workers, efficiency = scaling_by_test[result.test]
            ranking = result.ranking.but(workers=workers, scaling_efficiency=efficiency)
            result = result.but(ranking=ranking)
        yield result


def sweeps_among(results: Sequence[Result]) -> list[Sweep]:
    """A rate is comparable only in one unit, and a stream's not with a pass's."""
    groups = defaultdict(list)
    for result in results:
        is_judged = result.decision.verdict and not result.ending.unfinished
        if is_judged and result.params and (measurement := result.observed.measurement):
            groups[function_of(result), result.figures.unit, measurement.kind].append(result)
    return [Sweep(cases) for cases in groups.values() if len(cases) > 1]


def rank(sweeps: Sequence[Sweep], session: Session) -> list[Result]:
    """Returns the cases with their ranks. Both sides of the session run the same code."""
    while duels := {duel: sweep for sweep in sweeps for duel in sweep.next_duels()}:
        settled = list(session.compared(list(duels)))
        for sweep in sweeps:
            sweep.add_outcomes([duel for duel in settled if duels[duel] is sweep])
    return [result for sweep in sweeps for result in sweep.results()]
