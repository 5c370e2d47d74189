"""One side of a comparison: a tree and a Python, in which pytest runs as a process of its own."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.compare.protocol import Answer, Outcome, Request
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.service import supervised

REQUEST, ANSWER = "request.json", "answer.json"
_LOG_LINES = 25
_TEARDOWN_S = 30


@dataclass(frozen=True)
class SideProcess:
    name: str
    python: Path
    env: Mapping[str, str]
    directory: Path
    arguments: list[str]
    request: Request
    """But for its tests and its folder."""
    advice: str
    """What to do if it cannot run."""

    def run(self, tests: Sequence[str]) -> Answer:
        with tempfile.TemporaryDirectory(dir=self.request.folder) as name:
            folder = Path(name)
            request = self.request.model_copy(update={"tests": list(tests), "folder": name})
            (folder / REQUEST).write_text(request.model_dump_json())
            with (folder / "log").open("wb") as log:
                status = self._pytest(folder, log.fileno())
            ending = f"ended with status {status}:\n{_end_of(folder / 'log')}"
            found = folder / ANSWER
            answer = Answer.model_validate_json(found.read_bytes()) if found.exists() else Answer()
        if answer.strays:
            raise RaytrainError(
                f"The run on {self.name} imported {', '.join(answer.strays[:5])} from the working "
                "tree, so it did not measure its own code. Look for an absolute path in sys.path, "
                "or for a module that only the working tree has, such as a generated one."
            )
        if answer.finished:
            return answer
        if (test := answer.running) is None or test not in tests:
            raise RaytrainError(f"pytest could not run on {self.name}, and {ending}\n{self.advice}")
        answer.outcomes[test] = Outcome(
            result={"test": test, "nodeid": test, "outcome": "failed"},
            traceback=f"During this test, pytest {ending}",
        )
        if rest := [one for one in tests if one not in answer.outcomes]:
            answer.outcomes |= self.run(rest).outcomes
        return answer

    def _pytest(self, folder: Path, log: int) -> int:
        command = [str(self.python), "-P", "-m", "pytest", f"--raytrain-side={folder / REQUEST}"]
        path = os.pathsep.join([str(self.python.parent), self.env.get("PATH", os.defpath)])
        env = {**self.env, "PWD": str(self.directory), "PATH": path}
        try:
            process = subprocess.Popen(
                supervised([*command, *self.arguments], folder, _TEARDOWN_S),
                cwd=self.directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is to reach it once, from us.
            )
        except OSError as error:
            raise RaytrainError(f"{self.python} could not be run: {error.strerror}.") from None
        try:
            return process.wait()
        finally:
            process.terminate()
            process.wait()


def _end_of(log: Path) -> str:
    """Without the stacks of all threads, which follow the reason for a crash."""
    text = re.split(r"(?m)^(?:Current t|T)hread 0x", log.read_text(errors="replace"))[0]
    return "\n".join(f"  {line}" for line in text.strip().splitlines()[-_LOG_LINES:])
