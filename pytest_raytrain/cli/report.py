"""`raytrain report`."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.report import formats, terminal
from pytest_raytrain.report import run as summary
from pytest_raytrain.results import result_file
from pytest_raytrain.results.files import write_atomically
from pytest_raytrain.text import plain_text


def run(options: argparse.Namespace) -> int:
    file = result_file.read(options.result)
    show(file.results, file.complete, options, [options.result])
    return 0


def show(
    results: Sequence[Result], complete: bool, options: argparse.Namespace, read: Sequence[Path]
) -> None:
    forms = {"markdown": formats.MARKDOWN, "html": formats.HTML, "json": formats.JSON}
    for name, form in forms.items():
        if path := getattr(options, name):
            write(path, form.render(results, complete), read)
    for result in results:
        if result.failure:
            print(plain_text(f"{result.test}\n{result.failure}\n", keep="\n"))
    for text, _ in terminal.summary(results, [], max(100, shutil.get_terminal_size().columns)):
        print(text)
    if not complete:
        print(summary.INCOMPLETE)
    print(summary.headline(results))


def write(path: Path, text: str, read: Sequence[Path] = ()) -> None:
    if any(path.resolve() == one.resolve() for one in read):
        raise RaytrainError(f"{path} is a file that this command reads. Choose another name.")
    try:
        write_atomically(path, text)
    except OSError as error:
        raise RaytrainError(f"Could not write {path}: {error.strerror}.") from None
