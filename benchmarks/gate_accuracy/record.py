"""Records separate pytest runs: of the jobs, or of the pipelines with an occasional neighbour."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NEIGHBOUR_EVERY = 4
# These take turns, to keep a recording under an hour.
EXTRAS = ("threads", "memory")


def record(folder: Path, runs: int, *, jobs: bool) -> None:
    """Goes on from the runs that the folder already holds. The jobs bring their own neighbour."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(list(folder.glob("*.json"))), runs):
        noisy = not jobs and number % NEIGHBOUR_EVERY == NEIGHBOUR_EVERY - 1
        path = folder / f"{number:02}-{'neighbour' if noisy else 'quiet'}.json"
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as baselines:
            draft = Path(baselines) / "result.json"
            here, command = Path(__file__).parent, [sys.executable, "-m", "pytest"]
            if jobs:
                command += [str(here / "jobs.py")]
            else:
                command += [f"{here / 'pipelines.py'}::test_pipeline"]
                command += [
                    "-k",
                    f"same or drop or {EXTRAS[(number + number // NEIGHBOUR_EVERY) % 2]}",
                ]
            command += ["--raytrain-save", f"--raytrain-baselines={baselines}"]
            log = folder / "last.log"
            with (
                log.open("w") as output,
                subprocess.Popen([*command, f"--raytrain-json={draft}"], stdout=output) as run,
            ):
                if noisy:
                    be_a_neighbour(run, random.Random(number))
            if run.returncode:
                sys.exit(f"pytest failed; see {log}")
            path.write_bytes(draft.read_bytes())
        print(f"{path.name}: {time.monotonic() - started:.0f} s", flush=True)


def be_a_neighbour(run: "subprocess.Popen[bytes]", chance: random.Random) -> None:
    """Computes in bursts until the run ends. To the run, its parent is another program."""
    while run.poll() is None:
        for busy, seconds in ((False, chance.uniform(2, 14)), (True, chance.uniform(0.3, 10))):
            end = time.monotonic() + seconds
            while time.monotonic() < end and run.poll() is None:
                if busy:
                    sum(range(100_000))
                else:
                    time.sleep(0.1)
