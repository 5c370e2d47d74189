"""Eight jobs. In each, the stage `limiting` takes five seconds or more, and no other as long."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
import ray.data

ROWS, BLOCKS = 24_000, 24
LIMITING = "limiting"

Batch = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Job:
    folder: Path
    times: int = 1
    """The input has this many times the rows and blocks."""
    prediction: dict[str, Any] = field(default_factory=dict)
    """The job is run after the change that this assumes."""

    def make_tables(self) -> None:
        self._orders.mkdir()
        for ids in np.array_split(np.arange(ROWS * self.times), BLOCKS * self.times):
            table = pyarrow.table({"id": ids, "key": ids * 7919 % 500})
            pyarrow.parquet.write_table(table, self._orders / f"{ids[0]}.parquet")

    def orders(self) -> Any:
        return ray.data.read_parquet(str(self._orders), **self._cpus_of("Read"))

    def numbers(self) -> Any:
        return ray.data.range(ROWS * self.times, override_num_blocks=BLOCKS * self.times)

    def limited(
        self, rows: Any, work: Callable[[int], None], *, actors: bool = False, **arguments: Any
    ) -> Any:
        """Adds the stage that limits the job. `size` among the arguments is that of its pool."""
        is_free = bool(self.prediction) and not self.prediction["count"]

        def limiting(batch: Batch) -> Batch:
            if not is_free:
                work(len(batch["id"]))
            return batch

        class Limiting:
            def __call__(self, batch: Batch) -> Batch:
                return limiting(batch)

        arguments = {"batch_size": 500} | arguments | self._settings
        if blocks := arguments.pop("blocks", None):
            rows = rows.repartition(blocks)
        if size := arguments.pop("size", None):
            pool = ray.data.ActorPoolStrategy if actors else ray.data.TaskPoolStrategy
            arguments["compute"] = pool(size=size)
        return rows.map_batches(Limiting if actors else limiting, **arguments)

    def write(self, rows: Any) -> None:
        options = {"ray_remote_args": self._cpus_of("Write")}
        rows.write_parquet(str(self.folder / "output"), mode="overwrite", **options)

    @property
    def _orders(self) -> Path:
        return self.folder / f"orders-{self.times}"

    @property
    def _settings(self) -> dict[str, Any]:
        settings = self.prediction.get("settings") or {}
        return {name: value for name, value in settings.items() if value is not None}

    def _cpus_of(self, stage: str) -> dict[str, Any]:
        is_fused = any(name.startswith(stage) for name in self.prediction.get("fused_with", ()))
        cpus = self._settings.get("num_cpus")
        return {"num_cpus": cpus} if is_fused and cpus else {}


def waiting(seconds: float) -> Callable[[int], None]:
    """Returns work that sleeps for this long in all, on the smaller input."""
    return lambda rows: time.sleep(seconds * rows / ROWS)


def hashing(rows: int) -> None:
    for row in range(rows):
        hashlib.pbkdf2_hmac("sha256", str(row).encode(), b"salt", 2000)


def lighter(batch: Batch) -> Batch:
    waiting(1.5)(len(batch["id"]))
    return batch


def scrambled(batch: Batch) -> Batch:
    return batch | {"key": batch["id"] * 7919 % 500}


def join(job: Job) -> None:
    names = pyarrow.table({"key": range(500), "name": list(map(str, range(500)))})
    orders = job.limited(job.orders(), hashing)
    job.write(orders.join(ray.data.from_arrow(names), "inner", num_partitions=2, on=("key",)))


def sort(job: Job) -> None:
    job.write(job.limited(job.numbers().map_batches(scrambled), waiting(5), size=1).sort("key"))


def two_branches(job: Job) -> None:
    pool = ray.data.TaskPoolStrategy(size=1)
    slow = job.limited(job.numbers(), waiting(5), size=1, num_cpus=0.25)
    quick = job.numbers().map_batches(lighter, batch_size=500, compute=pool, num_cpus=0.25)
    job.write(slow.union(quick))


def aggregation(job: Job) -> None:
    job.write(job.limited(job.orders(), hashing).groupby("key", num_partitions=2).sum("id"))


def one_actor(job: Job) -> None:
    job.write(job.limited(job.numbers(), waiting(6), actors=True, size=1, num_cpus=0.25))


def one_batch(job: Job) -> None:
    pool = {"size": 2, "num_cpus": 0.25, "batch_size": ROWS}
    job.write(job.limited(job.numbers(), waiting(6), actors=True, **pool))


def counted_filter(job: Job) -> None:
    rows = job.limited(job.numbers(), waiting(5), size=1)
    rows.filter(lambda row: row["id"] % 3 == 0).count()


def two_maps(job: Job) -> None:
    rows = job.limited(job.numbers(), waiting(5), size=1, num_cpus=0.5)
    job.write(rows.map_batches(lighter, batch_size=500, num_cpus=0.25))


JOBS = {
    job.__name__: job
    for job in (
        join,
        sort,
        two_branches,
        aggregation,
        one_actor,
        one_batch,
        counted_filter,
        two_maps,
    )
}
