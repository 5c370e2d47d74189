"""`raytrain run` measures a script, through a pytest run of one bundled test."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.sandbox.places import granted

_TEST = "pytest_raytrain.plugin.script_test"
_CLUSTER_OPTIONS = {"--gpu", "--mock-gpu", "--raytrain-cluster", "--raytrain-address"}
_NO_BASELINES = Path(__file__).with_name("no such folder")


def run(options: argparse.Namespace) -> NoReturn:
    root = _root(options)
    names = {option.partition("=")[0] for option in options.plugin_options}
    _check_together(options, names)
    target = {
        "args": options.after_dashes,
        **_target(options, root),
        # Both sides of a comparison are to have the same places.
        "writes": granted(options.write),
        "in_place": options.in_place,
        "for_s": options.for_s,
        "is_compared": bool(options.against),
        "chooses_a_cluster": bool(names & _CLUSTER_OPTIONS),
    }
    command = [sys.executable, "-P", "-m", "pytest", "--pyargs", _TEST, f"--rootdir={root}"]
    # Neither the project's settings for its tests nor other plugins have a say in a script's run.
    command += ["-c", os.devnull, "--noconftest", "-praytrain", "-pbenchmark", "-pno:cacheprovider"]
    command += ["-qq", "-rN", "--tb=short", "--disable-warnings", "--raytrain-explain"]
    command.append(f"--raytrain-script={json.dumps(target)}")
    if options.against:
        command += [f"--raytrain-against={options.against}", "--raytrain-replay=always"]
    else:
        command.append("--capture=no")
    for form in ("json", "markdown", "html"):
        if path := getattr(options, form):
            command.append(f"--raytrain-{form}={path}")
    env = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command += [*options.plugin_options, f"--raytrain-baselines={_NO_BASELINES}"]
    # pytest takes this process's place, so that the terminal and every signal reach it directly.
    os.execve(sys.executable, command, env)


def _check_together(options: argparse.Namespace, plugin_options: set[str]) -> None:
    if options.for_s is not None and not options.for_s > 0:
        raise RaytrainError(f"--for takes a number of seconds above 0, not {options.for_s:g}.")
    if options.against and (options.in_place or options.for_s):
        raise RaytrainError(
            "--against runs both versions many times, each in a copy and for as long as the "
            "verdict takes, so it goes with neither --in-place nor --for."
        )
    if options.in_place and (others := sorted(plugin_options & _CLUSTER_OPTIONS)):
        raise RaytrainError(
            f"With --in-place the script has the cluster that it asks for, so {others[0]} would "
            "have no effect. To choose a running cluster, set RAY_ADDRESS."
        )


def _root(options: argparse.Namespace) -> Path:
    try:
        return Repository.around(Path.cwd()).top
    except RaytrainError as error:
        if options.against:
            raise RaytrainError(f"--against {options.against}: {error}") from None
        return Path.cwd()


def _target(options: argparse.Namespace, root: Path) -> dict[str, str]:
    if options.module:
        return {"module": options.module}
    script: Path = options.script.expanduser()
    if not script.is_file():
        raise RaytrainError(f"There is no script at {script}. For a module, use -m.")
    if not script.resolve().is_relative_to(root):
        if options.against:
            raise RaytrainError(
                f"{script} lies outside {root}, so both sides would run the same file. "
                "Run this in the script's own repository."
            )
        return {"path": str(script)}
    # A relative path leads each side of a comparison to its own copy.
    return {"path": os.path.relpath(script.resolve())}
