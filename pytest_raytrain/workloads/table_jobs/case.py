"""One case of the transform suite."""

from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from pytest_raytrain.workloads.sizing import check_minimums

if TYPE_CHECKING:
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.workloads.table_jobs.job import TableJob


@dataclass(frozen=True, kw_only=True)
class TransformCase:
    operation: Literal["aggregate", "join", "sort"] = "aggregate"
    files: int = 4
    rows_per_file: int = 250_000
    partitions: int = 2
    """The number of parts into which an aggregation or a join divides its keys."""

    def __post_init__(self) -> None:
        check_minimums(self, files=1, rows_per_file=100, partitions=1)
        if self.operation == "sort":
            # A sort has no such setting, so cases that differ only in it are the same case.
            object.__setattr__(self, "partitions", 1)

    def __str__(self) -> str:
        size = f"{self.operation}-{self.files}x{self.rows_per_file}"
        return size if self.operation == "sort" else f"{size}-partitions{self.partitions}"

    def unavailable(self) -> str | None:
        """Says why this case cannot run here. Returns None if it can."""
        if self.operation == "join" and find_spec("polars") is None:
            return "Ray Data's join needs polars: pip install polars"
        return None

    def prepare(self, store: "S3Store") -> "TableJob":
        """Generates the tables that the store lacks, and returns the job."""
        from pytest_raytrain.workloads.table_jobs.job import TableJob

        return TableJob(store, **asdict(self))
