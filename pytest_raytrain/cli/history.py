"""`raytrain history` follows each test over a folder of result files."""

import argparse

from pytest_raytrain.cli.report import write
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.report import trends
from pytest_raytrain.results import history
from pytest_raytrain.text import plain_text


def run(options: argparse.Namespace) -> int:
    if not (all_series := trends.worst_first(history.read(options.folder))):
        raise RaytrainError(f"No result file under {options.folder} holds a measured test.")
    for series in all_series:
        lines = [f"{series.test} ({series.place})", *trends.lines(series)]
        print(*map(plain_text, lines), sep="\n  ")
    print(f"{trends.headline(all_series)}.")
    if options.html:
        from pytest_raytrain.report.html import render_history  # It loads matplotlib.

        write(options.html, render_history(all_series))
    return int(any(series.trend.drifted for series in all_series))
