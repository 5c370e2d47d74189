"""`raytrain promote`."""

import argparse

from pytest_raytrain.cli.project import baselines_folder
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.comparison import detectable_drop
from pytest_raytrain.judging.reuse import why_no_baseline
from pytest_raytrain.model.figures import by_itself
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.verdict import about_a_save
from pytest_raytrain.results import result_file
from pytest_raytrain.results.baselines import Baselines
from pytest_raytrain.text import plain_text, plural


def run(options: argparse.Namespace) -> int:
    file = result_file.read(options.result)
    # All the results are validated here, so a damaged file changes no baseline.
    file = file.with_results(
        result
        for result in file.results()
        if (options.only or "") in result.test and result.ending.outcome != "skipped"
    )
    if not file.packed:
        which = f" whose name holds {options.only}" if options.only else ""
        raise RaytrainError(f"{options.result} has no test that ran{which}.")
    baselines, refused = Baselines(baselines_folder(options.baselines)), 0
    for result in file.results():
        try:
            outcome = _promote(result, baselines)
        except RaytrainError as error:
            outcome = f"not saved: {error}"
            refused += 1
        print(plain_text(f"{result.test}: {outcome}"))
    print(f"Wrote {plural(len(file.packed) - refused, 'baseline')} in {baselines.folder}.")
    return 1 if refused else 0


def _promote(result: Result, baselines: Baselines) -> str:
    before = baselines.load(result.key) if result.conditions.machine else None
    if why := why_no_baseline(result, before):
        raise RaytrainError(why)
    now = result.observed.measurement and by_itself(result.observed.measurement)
    assert now
    drop, tolerance = detectable_drop(baselines.save(result.key, now), result.stored_rules)
    saved, remark = f"saved, detects {drop:.0%}", about_a_save(now, drop, tolerance, before)
    return f"{saved}; {remark}" if remark else saved
