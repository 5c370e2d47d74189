"""`raytrain report`."""

import argparse
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.report import formats, terminal
from pytest_raytrain.report import run as summary
from pytest_raytrain.results import result_file
from pytest_raytrain.results.files import write_atomically
from pytest_raytrain.results.result_file import ResultFile
from pytest_raytrain.text import plain_text


def run(options: argparse.Namespace) -> int:
    file = result_file.read(options.result)
    return exit_status(show(file, options, [options.result]), complete=file.complete)


def exit_status(results: Sequence[Result], *, complete: bool) -> int:
    has_failed = any(result.ending.outcome == "failed" for result in results)
    return int(not complete or has_failed or summary.fails_overall(results))


def show(file: ResultFile, options: argparse.Namespace, read: Sequence[Path]) -> list[Result]:
    """Prints the summary and writes the reports, none of which may replace a file in `read`.

    It returns the results without their rounds, since thousands may not fit in memory whole.
    """
    results, complete = list(map(_without_rounds, file.results())), file.complete
    if options.markdown:
        write(options.markdown, formats.MARKDOWN.render(results, complete), read)
    if options.html:
        drawn = summary.nodeids_to_draw(results)
        in_part = [
            file.result(packed) if result.nodeid in drawn else result
            for result, packed in zip(results, file.packed, strict=True)
        ]
        write(options.html, formats.HTML.render(in_part, complete), read)
    if options.json:
        write(options.json, formats.json_parts(file.results(), complete=complete), read)
    for result in results:
        if result.ending.failure:
            print(plain_text(f"{result.test}\n{result.ending.failure}\n", keep="\n"))
    for text, _ in terminal.summary(results, [], max(100, shutil.get_terminal_size().columns)):
        print(text)
    if not complete:
        print(summary.INCOMPLETE)
    print(summary.headline(results))
    return results


def _without_rounds(result: Result) -> Result:
    decision = result.decision
    if decision.baseline:
        decision = decision.but(baseline=decision.baseline.but(measurement=None, profile=None))
    observed = result.observed.but(measurement=None, profile=None, fits=[], recoveries=[])
    return result.but(decision=decision, observed=observed)


def write(path: Path, text: str | Iterable[str], read: Sequence[Path] = ()) -> None:
    if path.resolve() in map(Path.resolve, read):
        raise RaytrainError(f"{path} is a file that this command reads. Choose another name.")
    try:
        write_atomically(path, text)
    except OSError as error:
        raise RaytrainError(f"Could not write {path}: {error.strerror}.") from None
