"""What Ray Data ran. Standard library only, since workers make these records too."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ExecutedOperator:
    """One of a dataset's operators. A figure that Ray does not tell is None."""

    name: str
    """Ray's own, in which arrows join the stages that it has fused."""
    rows: int | None = None
    """Those that it gave, or for a write those that it wrote."""
    bytes: int | None = None
    tasks: int | None = None
    seconds: float | None = None
    """The sum over its tasks."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    """A dataset that ran."""

    file: str | None = None
    line: int | None = None
    """These two say where the user's code started it. A trainer's datasets have no such line."""
    seconds: float
    rows_in: int | None = None
    """The rows that its sources gave. A materialised dataset is no source."""
    rows_out: int | None = None
    """The rows that it wrote, counted or delivered."""
    operators: list[ExecutedOperator] = field(default_factory=list)
    runs: int = 1
    """How often that line ran these operators. The figures are the totals."""
    repeated: list[str] = field(default_factory=list)
    """Its stages that had already run on the same source, at another line."""
    first_ran_at: str | None = None
    """That other line, as `file:line`."""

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
    """The time in which its own process had a dataset running, outside a fit."""
    waiting_s: float = 0.0
    """The part of that in which they were planned, or waited for their first workers."""
    fit_s: float = 0.0
    fit_place: str | None = None
    ending: str | None = None
    """Why it did not run to its end."""
    kept_in: str | None = None
    """The folder that holds the files which it wrote."""
    kept_files: int = 0
