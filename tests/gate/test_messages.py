"""The figures in one message agree with each other, or it says why not."""

import pytest
from builders import measurement, new_result, reading, result_of, run, staged

from pytest_raytrain import Gate
from pytest_raytrain.model.measurement import Metric, Round, Run
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import markdown, terminal
from pytest_raytrain.report.changes import with_interval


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
    assert "-19%, but the machine is 42% faster today, so today's rate counts as 56.9" in failure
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


def table_of(*ids):
    before, now = (measurement(staged(s, {"MapBatches(decode_and_crop)": s})) for s in (1.0, 1.5))
    results = [result_of(before, now, blank=new_result(f"t.py::test[{id_}]")) for id_ in ids]
    lines = [text for text, _ in terminal.summary(results, [])]
    return lines[1 : lines.index("")]


def test_a_row_is_one_line_with_the_part_of_its_id_that_tells_it_apart():
    cases = ["random_crop-bs32-stream-pf1", "random_crop-bs32x16-pf1", "scale_up-bs32-stream-pf1"]
    header, *rows = table_of(*(f"s3_parquet-{case}-cols1-step1ms-train" for case in cases))
    assert (header.split()[0], "bound by" in header) == ("s3_parquet-…", True)
    names = [row.split()[0].removesuffix("…") for row in rows]
    assert [case[: len(name)] for case, name in zip(cases, names, strict=True)] == names
    assert len(set(names)) == 3
    assert all(row.endswith("regressed") for row in rows)


def test_ids_that_differ_only_at_a_far_end_stay_whole_and_cost_no_column():
    ids = ["a" * 80 + "1", "a" * 80 + "2"]
    header, *rows = table_of(*ids)
    assert (rows[::2], "adjusted" in header) == (ids, True)


@pytest.mark.parametrize(
    ("high", "text"), [(-0.003, "-0.3%"), (-1e-6, "-0.1%"), (-0.02, "-2%"), (0.003, "+0%")]
)
def test_an_interval_below_zero_does_not_seem_to_reach_it(high, text):
    assert with_interval(-0.12, (-0.23, high)) == f"-12% (-23% to {text})"


def test_a_verdict_that_the_change_beside_it_does_not_show_has_its_grounds():
    def row(before, now, rules=None):
        return list(terminal.summary([result_of(before, now, rules)], []))[1][0]

    metrics = {"wait": Metric(unit="s", better="lower")}
    waits = (measurement(run(1.0, wait=wait), metrics=metrics) for wait in (1, 2))
    assert row(*waits, Rules(metrics={"wait": Gate()})).endswith("regressed (not the rate)")
    days = (measurement(run(s, machine=reading(speed=s))) for s in (1.0, 2.2))
    assert row(*days).endswith("regressed (halved)")
