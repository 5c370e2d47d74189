"""Records of what Ray Data ran. Workers make them too, so they need only the standard library."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ExecutedOperator:
    """One of a dataset's operators. A figure that Ray does not tell is None."""

    name: str
    """The name is Ray's own, in which arrows join the stages that it has fused."""
    rows: int | None = None
    """These are the rows that it gave, or for a write those that it wrote."""
    bytes: int | None = None
    tasks: int | None = None
    seconds: float | None = None
    """This is the sum over its tasks."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    """A dataset that ran."""

    file: str | None = None
    line: int | None = None
    """The user's code started it at this file and line. A trainer's datasets have neither."""
    seconds: float
    rows_in: int | None = None
    """Its sources gave this many rows. A materialised dataset is no source."""
    rows_out: int | None = None
    """It wrote, counted or delivered this many rows."""
    operators: list[ExecutedOperator] = field(default_factory=list)
    stage_lines: dict[str, str] = field(default_factory=dict)
    """Each stage has the `file:line` that added it to the dataset, where that is known."""
    runs: int = 1
    """That line ran these operators this often. The figures are the totals."""
    repeated: list[str] = field(default_factory=list)
    first_ran_at: str | None = None
    """The `repeated` stages had already run on the same source, at this other `file:line`."""

    @property
    def place(self) -> str | None:
        return self.file and f"{self.file}:{self.line}"


@dataclass(frozen=True, kw_only=True)
class ScriptRun:
    """Where a script's time went. Its datasets are the result's `executions`."""

    seconds: float
    imports_s: float
    connecting_s: float
    datasets_s: float
    """For this long its own process had a dataset running, outside a fit."""
    waiting_s: float = 0.0
    """For this part of `datasets_s` they were planned, or waited for their first workers."""
    fit_s: float = 0.0
    fit_place: str | None = None
    ending: str | None = None
    """This says why the script did not run to its end."""
    kept_in: str | None = None
    """This folder holds the files that the script wrote."""
    kept_files: int = 0
