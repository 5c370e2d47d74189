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
    """It has a commit, another environment, or both."""

    @property
    def unstarted(self) -> Against:
        """For the result of a test that did not need this side."""
        commit = self.commit and short_commit(self.commit)
        return Against(name=self.name, commit=commit, uncompared_dependencies=[])

    def changes(self, inputs: CurrentInputs, reached: Collection[str] = ()) -> InputChanges | None:
        """Returns None where git cannot tell them, as for another environment.

        `reached` are further files that the test is known to reach.
        """
        if self.python or self.commit is None or not inputs.project.in_git:
            return None
        return changes_from(Code(self.commit), inputs, reached, is_traced=False)
