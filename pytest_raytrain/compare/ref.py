"""The other side that --raytrain-against names."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.compare.changes import changes_from
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.inputs.current import CurrentInputs
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.result import Against
from pytest_raytrain.text import short_commit


@dataclass(frozen=True)
class Ref:
    name: str
    commit: str | None
    python: Path | None
    """A ref has a commit, another Python, or both."""

    @property
    def unstarted(self) -> Against:
        """Returns what the result of a test says of this side, if that did not need to run."""
        return Against(name=self.name, commit=self.commit and short_commit(self.commit))

    def changes(self, inputs: CurrentInputs, reached: Collection[str] = ()) -> InputChanges | None:
        """Returns how a test's inputs differ there, or None where git cannot tell that.

        `reached` are further files that the test is known to reach.
        """
        if self.python or self.commit is None or not inputs.project.in_git:
            return None
        return changes_from(Code(self.commit), inputs, reached, is_traced=False)
