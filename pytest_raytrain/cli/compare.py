"""`raytrain compare`."""

import argparse
from collections import defaultdict

from pytest_raytrain.cli.report import exit_status, show
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.reuse import compared
from pytest_raytrain.model.result import Result
from pytest_raytrain.results import result_file


def run(options: argparse.Namespace) -> int:
    before, now = map(result_file.read, (options.before, options.now))
    earlier = defaultdict(list)
    for packed in before.packed:
        earlier[before.result(packed).test].append(packed)

    def judged_again(result: Result) -> Result:
        same_test = list(map(before.result, earlier.get(result.test, ())))
        return compared(same_test, result, str(options.before))

    judged = now.with_results(map(judged_again, now.results()))
    results = show(judged, options, [options.before, options.now])
    if gone := earlier.keys() - {result.test for result in results}:
        print(f"Only {options.before} has {', '.join(sorted(gone))}.")
    if not any(result.decision.baseline for result in results):
        raise RaytrainError(f"{options.before} and {options.now} have no measurement to compare.")
    if not before.complete and any(result.decision.verdict == "new" for result in results):
        print(f"The run of {options.before} was cut short, so it may lack tests that are new here.")
        return 1
    return exit_status(results, complete=now.complete)
