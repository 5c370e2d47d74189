"""The `raytrain` command. Each subcommand's module is imported only when it runs."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.environment import environment

USAGE_ERROR = 2
_FOR_THE_SCRIPT = (
    "The script's arguments follow `--`. Before that, --gpu and any --raytrain-OPTION=VALUE work "
    "as they do for pytest."
)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    # argparse would take the first of pytest's arguments for an optional one of ours.
    cut = words.index("--") if "--" in words else len(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    options, others = parser.parse_known_args(words[:cut])
    options.after_dashes, options.plugin_options = words[cut + 1 :], others
    runs_pytest = options.command in ("bisect", "run") or getattr(options, "prune", False)
    if others and not (options.command == "run" and all(map(_is_the_plugins, others))):
        hint = f". {_FOR_THE_SCRIPT}" if options.command == "run" else ""
        parser.error(f"unrecognized arguments: {' '.join(others)}{hint}")
    if options.after_dashes and not runs_pytest:
        parser.error("only `run`, `bisect` and `baselines --prune` take arguments after `--`")
    # On SIGTERM as on Ctrl-C, the command's processes and temporary copies are cleared away.
    outer_handler = signal.signal(signal.SIGTERM, _exit_in_order)
    try:
        # NumPy and SciPy reserve memory for a thread on each core, which a limit counts as used.
        with environment({} if runs_pytest else {"OPENBLAS_NUM_THREADS": "1"}):
            status: int = importlib.import_module(f"{__name__}.{options.command}").run(options)
    except RaytrainError as error:
        print(f"raytrain: {error}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except MemoryError:
        remedy = "Split the tests between several result files."
        print(f"raytrain: This needs more memory than it may use. {remedy}", file=sys.stderr)
        return USAGE_ERROR
    finally:
        signal.signal(signal.SIGTERM, outer_handler)
    return status


def _is_the_plugins(argument: str) -> bool:
    return argument.startswith("--raytrain-") or argument in ("--gpu", "--mock-gpu")


def _exit_in_order(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "raytrain", description="Measures a script, and works with result files and baselines."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    for_pytest = "Arguments for pytest follow `--`."
    run = command("run", "Run a script once in a copy of the project, and say what limits it.")
    run.epilog, run.allow_abbrev = _FOR_THE_SCRIPT, False
    target = run.add_mutually_exclusive_group(required=True)
    target.add_argument("script", type=Path, nargs="?", metavar="SCRIPT")
    target.add_argument("-m", dest="module", metavar="MODULE", help="As for `python -m`.")
    text = "Compare with this git ref, side by side."
    run.add_argument("--against", "--raytrain-against", metavar="REF", help=text)
    text = "A path or a URL that it may really write. May be repeated."
    run.add_argument("--write", action="append", default=[], metavar="PLACE", help=text)
    text = "Run it as `python` would: here, with all its effects, to its end."
    run.add_argument("--in-place", action="store_true", help=text)
    text = "End it then, as Ctrl-C would, and not when its rate has settled."
    run.add_argument("--for", dest="for_s", type=float, metavar="SECONDS", help=text)
    report = command("report", "Show a result file, or write it as a report.")
    report.add_argument("result", type=Path, metavar="RESULT.json")
    compare = command("compare", "Judge one result file by another. Exits with 1 on a failure.")
    compare.add_argument("before", type=Path, metavar="BEFORE.json")
    compare.add_argument("now", type=Path, metavar="NOW.json")
    for reporting in (run, report, compare):
        for option in ("--markdown", "--html", "--json"):
            reporting.add_argument(option, type=Path, metavar="PATH", help="Write this report.")

    promote = command("promote", "Make baselines of a result file, such as a CI artifact.")
    promote.add_argument("result", type=Path, metavar="RESULT.json")
    promote.add_argument("--only", metavar="TEXT", help="Only tests whose name holds this.")
    baselines = command("baselines", "List the baselines.")
    baselines.epilog = for_pytest
    text = "List the baselines that no collected test uses, and ask whether to remove them."
    baselines.add_argument("--prune", action="store_true", help=text)
    baselines.add_argument("--yes", action="store_true", help="With --prune, do not ask.")
    for with_folder in (promote, baselines):
        text = "Their folder. Default: that of the pytest project around this one."
        with_folder.add_argument("--baselines", type=Path, metavar="DIR", help=text)

    history = command("history", "Follow each test over time. Exits with 1 if one has drifted.")
    history.add_argument("folder", type=Path, metavar="DIR", help="A folder of result files.")
    history.add_argument("--html", type=Path, metavar="PATH", help="Draw the trends on one page.")

    bisect = command("bisect", "Find the commit that made a test slower, side by side.")
    bisect.add_argument("good", metavar="GOOD")
    bisect.add_argument("bad", metavar="BAD", nargs="?", default="HEAD")
    bisect.epilog = for_pytest
    return parser
