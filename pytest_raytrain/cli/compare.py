"""`raytrain compare`."""

import argparse

from pytest_raytrain.cli.report import show
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.reuse import compared
from pytest_raytrain.results import result_file


def run(options: argparse.Namespace) -> int:
    before, now = map(result_file.read, (options.before, options.now))
    results = [compared(before.results, one, str(options.before)) for one in now.results]
    show(results, now.complete, options, [options.before, options.now])
    if gone := {one.test for one in before.results} - {one.test for one in results}:
        print(f"Only {options.before} has {', '.join(sorted(gone))}.")
    if not any(one.baseline for one in results):
        raise RaytrainError(f"{options.before} and {options.now} have no measurement to compare.")
    return int(any(one.outcome == "failed" for one in results))
