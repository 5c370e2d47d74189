"""One side of a comparison: a tree and a Python, in which pytest runs as a process of its own."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.compare.protocol import Answer, Outcome, Request
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.service import supervised
from pytest_raytrain.results.result import Against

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
    timeout_s: float

    def run(self, tests: Sequence[str], *, profiled: bool = False) -> Answer:
        """From its start to its end, with nothing beside it."""
        asked = {"tests": list(tests), "profiled": profiled}
        with self.new_folder() as folder, self.started(folder, asked) as run:
            ending = f"ended with status {run.process.wait()}:\n{_end_of(folder / 'log')}"
            answer = run.answer()
        if answer.finished:
            return answer
        if (test := answer.running) is None or test not in tests:
            raise RaytrainError(f"pytest could not run on {self.name}, and {ending}\n{self.advice}")
        answer.outcomes[test] = Outcome(
            result={"test": test, "nodeid": test, "outcome": "failed"},
            traceback=f"During this test, pytest {ending}",
        )
        if rest := [one for one in tests if one not in answer.outcomes]:
            answer.outcomes |= self.run(rest, profiled=profiled).outcomes
        return answer

    @contextmanager
    def new_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.request.folder) as name:
            yield Path(name)

    @contextmanager
    def started(
        self, folder: Path, asked: Mapping[str, object], env: Mapping[str, str] | None = None
    ) -> Iterator["SideRun"]:
        """`asked` holds further fields of its request."""
        request = self.request.model_copy(update={**asked, "folder": str(folder)})
        (folder / REQUEST).write_text(request.model_dump_json())
        command = [str(self.python), "-P", "-m", "pytest", f"--raytrain-side={folder / REQUEST}"]
        path = os.pathsep.join([str(self.python.parent), self.env.get("PATH", os.defpath)])
        with (folder / "log").open("wb") as log:
            try:
                process = subprocess.Popen(
                    supervised([*command, *self.arguments], folder, _TEARDOWN_S),
                    cwd=self.directory,
                    env={**self.env, **(env or {}), "PWD": str(self.directory), "PATH": path},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is to reach it once, from us.
                )
            except OSError as error:
                raise RaytrainError(f"{self.python} could not be run: {error.strerror}.") from None
        try:
            yield SideRun(self, process, folder)
        finally:
            process.terminate()
            process.wait()


@dataclass(frozen=True)
class SideRun:
    side: SideProcess
    process: "subprocess.Popen[bytes]"
    """Its supervisor."""
    folder: Path

    def answer(self) -> Answer:
        """So far."""
        found = self.folder / ANSWER
        answer = Answer.model_validate_json(found.read_bytes()) if found.exists() else Answer()
        if answer.strays:
            raise RaytrainError(
                f"The run on {self.side.name} imported {', '.join(answer.strays[:5])} from the "
                "working tree, so it did not measure its own code. Look for an absolute path in "
                "sys.path, or for a module that only the working tree has, such as a generated one."
            )
        return answer


@dataclass(frozen=True)
class SidePair:
    other: SideProcess
    ours: SideProcess
    against: Against
    """What reports say of the other."""
    remote_store: bool
    """Whether their S3 store is one that cannot be suspended with them."""
    profile: str
    """The value of --raytrain-profile."""


def _end_of(log: Path) -> str:
    """Without the stacks of all threads, which follow the reason for a crash."""
    text = re.split(r"(?m)^(?:Current t|T)hread 0x", log.read_text(errors="replace"))[0]
    return "\n".join(f"  {line}" for line in text.strip().splitlines()[-_LOG_LINES:])
