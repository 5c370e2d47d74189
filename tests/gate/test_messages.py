"""The figures in one message agree with each other, or it says why not."""

import pytest
from builders import measurement, reading, result_of, run

from pytest_raytrain import Gate
from pytest_raytrain.model.measurement import Metric, Round, Run
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import markdown, terminal


def test_a_metrics_interval_reads_in_the_direction_of_its_change():
    metrics = {"wait": Metric(unit="B", better="lower")}
    before, now = (measurement(run(1.0, wait=wait), metrics=metrics) for wait in (100, 139))
    failure = result_of(before, now, Rules(metrics={"wait": Gate()})).failure
    assert "wait went from 100 to 139 B: 39% worse (36% to 43%); the" in failure


def test_rows_that_vary_are_rounded_and_called_a_mean():
    rounds = [Round(rows=rows, seconds=1.0) for rows in (850, 850, 851)]
    failure = result_of(measurement(run(1.0, rows=1000)), measurement(Run(rounds=rounds))).failure
    assert "rows a round: 1,000 → 850 on average" in failure


def test_figures_that_differ_never_read_the_same():
    before, now = measurement(run(1.0)), measurement(run(1.004))
    failure = result_of(None, now, Rules(min_rows_per_s=99.61)).failure
    assert "is 99.6 rows/s, below the floor of 99.61" in failure
    assert "fell 10.3% " in result_of(before, measurement(run(1.115))).failure


def test_a_change_that_the_two_rates_do_not_show_has_its_reason():
    before = measurement(run(1.0, machine=reading()))
    now = measurement(run(1.235, machine=reading(speed=0.77)))
    failure = result_of(before, now).failure
    assert "Throughput fell 43%" in failure
    assert (
        "differ by -19%, but the change takes 56.9 for now, after adjusting for a machine"
        in failure
    )
    assert "why" not in result_of(before, measurement(run(1.5, machine=reading()))).failure


@pytest.mark.parametrize(
    ("units", "heading", "cell"),
    [(["tokens"], "tokens/s", "100"), (["tokens", "rows"], "rate", "100 tokens/s")],
)
def test_a_rate_stands_under_its_own_unit(units, heading, cell):
    results = [result_of(None, measurement(run(1.0), unit=unit)) for unit in units]
    header, first, *_ = (text for text, _ in terminal.summary(results, []))
    assert (header.split()[1], cell in first) == (heading, True)
    assert f"| test | {heading} |" in markdown.render(results, complete=True)


def test_a_table_that_is_too_wide_loses_a_column_and_keeps_its_verdicts_whole():
    before = measurement(run(1.0, machine=reading()))
    results = [result_of(before, measurement(run(1.4, machine=reading(speed=1.4))))]
    wide = [text for text, _ in terminal.summary(results, [])]
    narrow = [text for text, _ in terminal.summary(results, [], width=len(wide[0]) - 1)]
    assert "adjusted" in wide[0]
    assert narrow[0].split() == [title for title in wide[0].split() if title != "adjusted"]
    assert narrow[1].endswith(results[0].verdict)
