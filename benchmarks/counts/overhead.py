"""Whether timed rounds are slower in this tree than at a commit that has no counts."""

import json
import math
import os
import shutil
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

from pytest_raytrain.process.git import git

_LONGEST_TURN_S = 300


class Side:
    """A pytest process with one tree's plugin, which runs a test whenever it is given a turn."""

    def __init__(self, tree: Path, project: Path, pairs: int) -> None:
        self.is_done = self.has_failed = False
        project.mkdir()
        shutil.copy(Path(__file__).with_name("timed.py"), project / "test_timed.py")
        (project / "pytest.ini").write_text("[pytest]\n")
        self._report, self._output = project / "result.json", project / "output.txt"
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_LONGEST_TURN_S)
        variables = {"PYTHONPATH": str(tree), "PAIRS": str(pairs), "TURNS_FD": str(theirs.fileno())}
        with theirs, self._output.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pytest", "-x", f"--raytrain-json={self._report}"],
                cwd=project,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )

    def wait_until_idle(self) -> None:
        if not (state := self._channel.recv(4)):
            sys.exit("A side ended before its tests.")
        self.is_done = state == b"done"

    def take_turn(self) -> None:
        self._channel.sendall(b".")
        self.wait_until_idle()

    def close(self) -> None:
        self._channel.close()
        self.has_failed = self._process.wait() != 0
        if self.has_failed:
            print(self._output.read_text(), file=sys.stderr)

    def rates(self) -> dict[str, list[float]]:
        rates = defaultdict(list)
        for result in json.loads(self._report.read_text())["results"]:
            name = result["test"].rpartition("::test_")[2].partition("[")[0]
            rates[name].append(result["rows_per_s"])
        return rates

    def has_counts(self) -> bool:
        results = json.loads(self._report.read_text())["results"]
        return any(result.get("counts") for result in results)


def overhead(tree: Path, folder: Path, ref: str, pairs: int) -> bool:
    checkout = folder / "checkout"
    git(tree, "clone", "--quiet", ".", str(checkout))
    git(checkout, "checkout", "--quiet", git(tree, "rev-parse", ref).strip())
    # This tree has its bytecode, which a fresh clone lacks.
    compile_all = [sys.executable, "-m", "compileall", "-q", str(checkout / "pytest_raytrain")]
    subprocess.run(compile_all, check=True)
    with ExitStack() as stack:
        here, there = Side(tree, folder / "here", pairs), Side(checkout, folder / "there", pairs)
        sides = [here, there]
        for side in sides:
            stack.callback(side.close)
        for side in sides:
            side.wait_until_idle()
        while not (here.is_done or there.is_done):
            for side in sides:
                side.take_turn()
            sides.reverse()

    if here.has_failed or there.has_failed:
        sys.exit("A side's tests failed.")
    print(f"\n| Work | Pairs | Rate here over that at {ref} | 95% interval |\n|---|---|---|---|")
    is_slower, before = False, there.rates()
    for name, rates in here.rates().items():
        logs = [math.log(now / then) for now, then in zip(rates, before[name], strict=True)]
        error = stats.t.ppf(0.975, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
        ratio, low, high = (math.exp(fmean(logs) + shift) for shift in (0, -error, error))
        print(f"| {name} | {len(logs)} | {ratio:.3f} | {low:.3f} to {high:.3f} |")
        is_slower |= high < 1
    if there.has_counts() or not here.has_counts():
        print(f"\nThis shows nothing about counts, unless this tree takes them and {ref} does not.")
        return False
    return not is_slower
