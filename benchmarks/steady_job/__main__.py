"""python -m benchmarks.steady_job: it needs Transformers, and downloads a model of 90 MB."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from transformers import AutoModel, AutoTokenizer

from benchmarks.pytest_run import commit_all, results_of
from benchmarks.steady_job.embedding import MODEL
from benchmarks.steady_job.known_pool import ROWS_PER_S

HERE = Path(__file__).parent


class Edit(NamedTuple):
    old: str
    new: str
    verdict: str
    named: str = ""
    """The text that the failure must contain."""


_RETURN = '        return {"id": batch["id"], "embedding"'
EDITS = {
    "a comment": Edit("ACTORS = 2", "ACTORS = 2  # One a core.", "ok"),
    "a slowed step": Edit(
        _RETURN,
        f"        self.model(tokens['input_ids'][:8])\n{_RETURN}",
        "regressed",
        "cause     MapBatches(Embed)",
    ),
    "a halved pool": Edit("ACTORS = 2", "ACTORS = 1", "regressed", "MapBatches(Embed): 2 → 1"),
    "zeros for output": Edit(
        "self.pooled(tokens)", "np.zeros((25, 384))", "changed", "first embedding"
    ),
}


def pools_read_true(folder: str) -> bool:
    errors: list[float] = []
    for result in results_of(HERE / "known_pool.py", folder, "--raytrain-save"):
        errors.append(result["rows_per_s"] / ROWS_PER_S - 1)
        start_s = result["metrics"]["startup_s"]["value"]
        print(f"{result['test']}: {errors[-1]:+.1%}, after a start of {start_s:.1f} s", flush=True)
    return max(map(abs, errors)) <= 0.05


def edits_are_caught(project: Path) -> bool:
    source, test = (HERE / "embedding.py").read_text(), project / "test_embedding.py"
    test.write_text(source)
    (project / "pytest.ini").write_text("[pytest]\n")
    (project / ".gitignore").write_text("__pycache__\nresult.json\n")
    (project / "baselines").mkdir()
    commit_all(project, "An embedding job")
    (saved,) = results_of(test, "baselines", "--raytrain-save")
    print(f"Saved {saved['rows_per_s']:.0f} rows/s, {saved['metrics']['startup_s']['value']} s.")
    right = []
    for name, edit in EDITS.items():
        test.write_text(source.replace(edit.old, edit.new))
        began = time.monotonic()
        (result,) = results_of(test, "baselines")
        failure, seconds = result["failure"] or "", time.monotonic() - began
        print(f"{name}: {result['verdict']} by {result['method']} in {seconds:.0f} s")
        print(failure or result["change"], flush=True)
        right.append(result["verdict"] == edit.verdict and edit.named in failure)
    return all(right)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as pools, tempfile.TemporaryDirectory() as project:
        AutoModel.from_pretrained(MODEL)
        AutoTokenizer.from_pretrained(MODEL)
        os.environ["HF_HUB_OFFLINE"] = "1"
        reads_true = pools_read_true(pools)
        with contextlib.chdir(project):
            sys.exit(not (edits_are_caught(Path(project)) and reads_true))
